// Runs a kernel that was compiled for the host, with one fiber for each CUDA thread.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>

namespace sim {

// Of the thread that is running.
extern uint3 thread_index;
extern uint3 block_index;
extern dim3 grid_size;

struct Kernel {
  const char* name;
  void (*function)();
  void (*call)(void (*function)(), const void* argument);  // Calls it with its true type.
  const void* argument;
  std::size_t argument_bytes;
};

// Copies the argument, as a launch does, and queues the grid.
cudaError_t launch_grid(const Kernel& kernel, dim3 blocks, dim3 threads, cudaStream_t stream);

// Returns once every thread of the block has called it.
void barrier();

// Returns, once all 32 threads of the warp have called it, whether any of them passed true.
bool any_in_warp(bool condition);

// Lets a test play a faulty GPU: a kernel for which the filter returns false does nothing.
using LaunchFilter = bool (*)(const char* name, const void* argument);
void set_launch_filter(LaunchFilter filter);

}  // namespace sim
