// Copies and fills. One between pinned memory and a device ends only when the host learns that it
// has: until then a download's target reads as garbage, and an upload's source must not change.
#include <algorithm>
#include <cstring>
#include <list>

#include "sim.hpp"

namespace {

struct InFlight {
  char* host;
  std::string bytes;
  bool download;
  bool watched = true;  // False for an upload from memory that a download also writes.

  [[nodiscard]] bool meets(const char* first, std::size_t size) const {
    return first < host + bytes.size() && host < first + size;
  }
};

std::list<InFlight>& in_flight() {
  static auto* copies = new std::list<InFlight>;
  return *copies;
}

void end_later(InFlight copy, cudaStream_t stream) {
  const auto at = in_flight().insert(in_flight().end(), std::move(copy));
  sim::when_finished(stream, [at] {
    if (at->download) {
      at->bytes.copy(at->host, at->bytes.size());
    } else if (at->watched && std::memcmp(at->host, at->bytes.data(), at->bytes.size()) != 0) {
      sim::fault("pinned memory was changed while a copy from it was still in flight");
    }
    in_flight().erase(at);
  });
}

void download(char* host, const char* source, std::size_t size, cudaStream_t stream) {
  for (InFlight& earlier : in_flight()) earlier.watched &= !earlier.meets(host, size);
  // Where nothing is computed, every result is zero.
  end_later({host, sim::computes() ? std::string(source, size) : std::string(size, 0), true},
            stream);
  std::memset(host, 0xff, size);
}

// The device sees what earlier downloads bring, though the host does not yet.
void upload(char* target, char* host, std::size_t size, cudaStream_t stream) {
  std::memcpy(target, host, size);
  bool watched = true;
  for (const InFlight& earlier : in_flight()) {
    if (!earlier.download || !earlier.meets(host, size)) continue;
    const char* first = std::max(host, earlier.host);
    const char* last = std::min(host + size, earlier.host + earlier.bytes.size());
    earlier.bytes.copy(target + (first - host), last - first, first - earlier.host);
    watched = false;
  }
  end_later({host, std::string(host, size), false, watched}, stream);
}

}  // namespace

extern "C" {

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t size, cudaMemcpyKind,
                            cudaStream_t stream) {
  if (size == 0) return cudaSuccess;
  const auto held = sim::lock();
  const bool up = !sim::is_device_address(from);
  const bool down = !sim::is_device_address(to);
  const bool pageable = (up || down) && sim::allocation_at(up ? from : to).begin == nullptr;
  if (pageable && sim::is_capturing(stream)) return sim::fail(cudaErrorStreamCaptureUnsupported);
  const char* direction = up ? "to_device" : "to_host";
  sim::note("copy", up || down ? direction : "on_device", stream);
  const bool skipped = sim::in_dry_run() && !up && !down;
  sim::enqueue(stream, [=, target = sim::reach(to, size), source = sim::reach(from, size)] {
    if (skipped || (!sim::computes() && size > (64 << 20))) return;
    if (!(pageable && up)) sim::touch(stream, from, size, false, "a copy");
    if (!(pageable && down)) sim::touch(stream, to, size, true, "a copy");
    if (pageable || up == down) {
      std::memmove(target, source, size);
    } else if (up) {
      upload(target, source, size, stream);
    } else {
      download(target, source, size, stream);
    }
  });
  // A copy into pageable memory returns only once it has ended.
  return pageable && down ? cudaStreamSynchronize(stream) : cudaSuccess;
}

cudaError_t cudaMemcpy(void* to, const void* from, size_t size, cudaMemcpyKind kind) {
  const cudaError_t status = cudaMemcpyAsync(to, from, size, kind, nullptr);
  return status == cudaSuccess ? cudaStreamSynchronize(nullptr) : status;
}

cudaError_t cudaMemcpyPeerAsync(void* to, int, const void* from, int, size_t size,
                                cudaStream_t stream) {
  return cudaMemcpyAsync(to, from, size, cudaMemcpyDeviceToDevice, stream);
}

cudaError_t cudaMemsetAsync(void* to, int byte, size_t size, cudaStream_t stream) {
  if (size == 0) return cudaSuccess;
  if (!sim::is_device_address(to)) return sim::fail(cudaErrorInvalidValue);
  const bool skipped = sim::in_dry_run();
  sim::launch(stream, "fill", "memset", [=, target = sim::reach(to, size)] {
    if (skipped) return;
    sim::touch(stream, to, size, true, "a fill");
    if (sim::computes() || size <= (1 << 20)) std::memset(target, byte, size);
  });
  return cudaSuccess;
}
}
