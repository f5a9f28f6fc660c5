// Pinned host memory for copies. A copy from or to ordinary memory may make the host wait for the
// stream, and so may freeing pinned memory, so blocks are kept and used again.
#pragma once

#include <bit>
#include <memory>
#include <mutex>
#include <vector>

#include "cuda/runtime.hpp"

namespace gradclip::cuda {

// A point in a stream of the device that was current when the event was made.
class Event {
 public:
  Event() { check(cudaEventCreateWithFlags(&event_, cudaEventDisableTiming)); }
  ~Event() { cudaEventDestroy(event_); }
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;

  void record(const Queue& queue) { check(cudaEventRecord(event_, stream_of(queue))); }
  void hold_back(const Queue& queue) { check(cudaStreamWaitEvent(stream_of(queue), event_, 0)); }
  void wait() { check(cudaEventSynchronize(event_)); }
  bool reached() {
    const cudaError_t status = cudaEventQuery(event_);
    if (status != cudaErrorNotReady) check(status);
    return status == cudaSuccess;
  }

 private:
  cudaEvent_t event_ = nullptr;
};

struct StagingBlock {
  explicit StagingBlock(std::size_t size) : bytes(size) {
    check(cudaHostAlloc(&memory, bytes, cudaHostAllocPortable));
  }
  ~StagingBlock() { cudaFreeHost(memory); }
  StagingBlock(const StagingBlock&) = delete;
  StagingBlock& operator=(const StagingBlock&) = delete;

  Event copied;  // Recorded after the last copy that uses the block.
  void* memory = nullptr;
  std::size_t bytes;
};

class StagingPool {
 public:
  // A block that nobody holds and no copy still uses.
  std::shared_ptr<StagingBlock> take(std::size_t bytes) {
    const std::lock_guard lock(mutex_);
    for (const auto& block : blocks_) {
      if (block.use_count() == 1 && block->bytes >= bytes && block->copied.reached()) return block;
    }
    return blocks_.emplace_back(std::make_shared<StagingBlock>(std::bit_ceil(bytes | 2048)));
  }

 private:
  std::mutex mutex_;
  std::vector<std::shared_ptr<StagingBlock>> blocks_;
};

}  // namespace gradclip::cuda
