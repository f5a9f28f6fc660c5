// Pinned host memory for copies. A copy from or to ordinary memory may make the host wait for the
// stream, and so may freeing pinned memory, so blocks are kept and used again.
#pragma once

#include <bit>
#include <memory>
#include <mutex>
#include <vector>

#include "cuda/runtime.hpp"

namespace gradclip::cuda {

// A point in a stream of one GPU. Every call makes that GPU current, since the runtime would
// otherwise create a context on the calling thread's GPU.
class Event {
 public:
  explicit Event(int device) : device_(device) {
    const OnDevice guard(device_);
    check(cudaEventCreateWithFlags(&event_, cudaEventDisableTiming));
  }
  ~Event() {
    release_on(device_, [this] { return cudaEventDestroy(event_); });
  }
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;

  void record(const Queue& queue) {
    const OnDevice guard(device_);
    check(cudaEventRecord(event_, stream_of(queue)));
  }

  // Makes later work in the queue, which may be another GPU's, wait for this event.
  void hold_back(const Queue& queue) {
    const OnDevice guard(queue.device);
    check(cudaStreamWaitEvent(stream_of(queue), event_, 0));
  }

  void wait() {
    const OnDevice guard(device_);
    check(cudaEventSynchronize(event_));
  }

  bool reached() {
    const OnDevice guard(device_);
    const cudaError_t status = cudaEventQuery(event_);
    if (status != cudaErrorNotReady) check(status);
    return status == cudaSuccess;
  }

 private:
  int device_;
  cudaEvent_t event_ = nullptr;
};

struct StagingBlock {
  StagingBlock(int gpu, std::size_t size) : copied(gpu), device(gpu), bytes(size) {
    const OnDevice guard(device);
    check(cudaHostAlloc(&memory, bytes, cudaHostAllocPortable));
  }
  ~StagingBlock() {
    release_on(device, [this] { return cudaFreeHost(memory); });
  }
  StagingBlock(const StagingBlock&) = delete;
  StagingBlock& operator=(const StagingBlock&) = delete;

  Event copied;  // It is recorded after the last copy that uses the block.
  int device;
  void* memory = nullptr;
  std::size_t bytes;
};

class StagingPool {
 public:
  explicit StagingPool(int device) : device_(device) {}

  // Returns a block that nobody holds and no copy still uses.
  std::shared_ptr<StagingBlock> take(std::size_t bytes) {
    const std::lock_guard lock(mutex_);
    for (const auto& block : blocks_) {
      if (block.use_count() == 1 && block->bytes >= bytes && block->copied.reached()) return block;
    }
    return blocks_.emplace_back(
        std::make_shared<StagingBlock>(device_, std::bit_ceil(bytes | 2048)));
  }

 private:
  int device_;
  std::mutex mutex_;
  std::vector<std::shared_ptr<StagingBlock>> blocks_;
};

}  // namespace gradclip::cuda
