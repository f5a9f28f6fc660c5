// What the files of the stand-in CUDA runtime share. README.md says what it models.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <utility>

namespace sim {

inline constexpr int kMostDevices = 8;

// Two, unless GPU_SIM_CARDS says otherwise.
int device_count();

// Held by every call that touches shared state, and while a kernel runs.
std::unique_lock<std::recursive_mutex> lock();

// Ends the process: on a real GPU this would be a crash or a silently wrong result.
[[noreturn]] void fault(const std::string& what);

// Makes `error` this thread's last error, and returns it.
cudaError_t fail(cudaError_t error);

// Adds a line to the list that the tests count.
void note(const char* kind, const std::string& name, cudaStream_t stream);
int list_number();  // Changes whenever a list of such notes begins or ends.

int current_device();
// Records that a call has needed the current GPU's context, which creates it if there is none.
void use_context();

// False while only launches are being counted: nothing is then computed or copied.
bool computes();

// Whether this thread is in one of torch's CUDA operators, whose values the CPU will fill in.
bool in_dry_run();

// Memory (memory.cpp).

struct Allocation {
  char* begin = nullptr;
  std::size_t size = 0;
  int device = -1;  // -1 for pinned host memory.
  [[nodiscard]] bool holds(const void* address, std::size_t bytes) const {
    const auto* first = static_cast<const char*>(address);
    return first >= begin && first + bytes <= begin + size;
  }
};

// The allocation that contains this address; an empty one for ordinary host memory.
Allocation allocation_at(const void* address);
bool is_device_address(const void* address);

// Where the stand-in itself reads and writes these bytes. It faults if they leave their allocation.
char* reach(const void* address, std::size_t bytes);

// Device addresses can be used only between open and close, so host code that uses one crashes.
void open_device_memory();
void close_device_memory();

// Frees device memory without waiting for anything.
void release(void* memory);

// Makes each pool give back its unused memory above its release threshold (pools.cpp).
void trim_pools();

// Streams (streams.cpp).

// Waits for all streams of one GPU.
cudaError_t synchronize(int device);

// Runs `work` at once, or records it if the stream is being captured.
void enqueue(cudaStream_t stream, std::function<void()> work);
// The same for a kernel or a fill, which is counted.
void launch(cudaStream_t stream, const char* kind, const std::string& name,
            std::function<void()> work);
bool is_capturing(cudaStream_t stream);
int device_of(cudaStream_t stream);
// Calls `done` once the host has learned that all work now in the stream has run.
void when_finished(cudaStream_t stream, std::function<void()> done);

// For each stream, how many of its operations come before some point.
using Progress = std::map<const CUstream_st*, std::int64_t>;

// The stream that a handle stands for, and all that comes before the end of its queue.
std::pair<const CUstream_st*, const Progress&> end_of(cudaStream_t stream);

// Races (races.cpp).

// Says that the latest operation of a stream reads or writes these bytes, and reports it if one on
// another stream does too, with no order between them.
void touch(cudaStream_t stream, const void* begin, std::size_t bytes, bool writes,
           const std::string& by);
// Work that the host knows to have ended comes before all that it queues later.
void forget_touches(const Progress& known);
void forget_touches(const Allocation& freed);

}  // namespace sim
