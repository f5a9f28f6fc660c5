// A preloaded stand-in for a network mount whose quota is full. Closing a file whose name ends in
// ".mounted" fails with EDQUOT, and the file "closes" records which thread had to wait for that.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

int close(int descriptor) {
  char link[64];
  char path[4096] = "";
  snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
  const int is_mounted = readlink(link, path, sizeof path - 1) > 0 && strstr(path, ".mounted");
  const int result = (int)syscall(SYS_close, descriptor);
  if (!is_mounted) return result;

  const int record = open("closes", O_WRONLY | O_APPEND | O_CREAT, 0666);
  dprintf(record, syscall(SYS_gettid) == getpid() ? "the main thread\n" : "another thread\n");
  syscall(SYS_close, record);
  errno = EDQUOT;
  return -1;
}
