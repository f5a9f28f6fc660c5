// Each text is a file in shared memory, which its reader removes.
#include <atomic>
#include <chrono>
#include <filesystem>
#include <fstream>
#include <thread>

#include "ranks.hpp"

namespace {

std::atomic<int> patience = 120;  // Seconds.

std::string path_of(const std::string& name, int from, int to, std::int64_t number) {
  return "/dev/shm/gpu_sim." + name + '.' + std::to_string(from) + '.' + std::to_string(to) + '.' +
         std::to_string(number);
}

}  // namespace

void sim::Mail::send(int to, const std::string& text) {
  const std::string path = path_of(name_, rank_, to, sent_[to]++);
  if (!(std::ofstream(path + ".part", std::ios::binary) << text << std::flush)) {
    throw RanksError("cannot write " + path);
  }
  std::filesystem::rename(path + ".part", path);
}

std::string sim::Mail::receive(int from) {
  using Clock = std::chrono::steady_clock;
  const std::string path = path_of(name_, from, rank_, received_[from]++);
  const Clock::time_point start = Clock::now();
  while (!std::filesystem::exists(path)) {
    const Clock::duration waited = Clock::now() - start;
    if (waited > std::chrono::seconds(patience)) {
      throw RanksError("NCCL would hang: rank " + std::to_string(from) +
                       " makes no such call, or makes it from another device than before");
    }
    std::this_thread::sleep_for(waited / 20 + std::chrono::microseconds(50));
  }
  std::string text(std::filesystem::file_size(path), 0);
  std::ifstream(path, std::ios::binary).read(text.data(), std::ssize(text));
  std::filesystem::remove(path);
  return text;
}

// For a test of a hang. It returns the earlier setting.
extern "C" int sim_set_patience(int seconds) { return patience.exchange(seconds); }
