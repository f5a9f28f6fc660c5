// The passes over CUDA memory: dense float32, bfloat16 and float16 views, each at a multiple of its
// scalar's size. Every call only queues kernels on the caller's stream: none allocates, waits or
// reads back, so all can be captured in a graph. The norm has the same bits as on the CPU.
// A CUDA failure, or a build without CUDA, throws std::runtime_error.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "gradclip/partial_norm.hpp"
#include "gradclip/view.hpp"

namespace gradclip::cuda {

struct Queue {
  // Runs the kernels' own code over host memory, one simulated thread after another, for tests.
  static constexpr int kSimulated = -1;
  int device = 0;
  void* stream = nullptr;  // A cudaStream_t.
};

// What the kernels were compiled for, such as "sm_90"; empty in a build without CUDA.
std::vector<std::string> architectures();

// Why the kernels cannot run on this device; empty if they can.
std::string obstacle(int device);

bool supports(const View& view);

// `measure` needs this many zeroed words of workspace: once, or for each view if parts are wanted.
inline constexpr int kSlotWords = 22;

// Adds the views to `total`: PartialNorm::kWords words, zeroed or from an earlier call. Orders 1, 2
// and ±inf. `parts` is null or as in MeasureOptions, but is not written for empty views.
void measure(const Queue& queue, std::span<const View> views, double order, std::int64_t* workspace,
             std::int64_t* total, double* parts = nullptr);

// A Verdict in a form that other kernels can read.
struct Outcome {
  double norm;
  double factor;
  double skip;  // 1 if an element is not finite or a rank refused, else 0.
};

void finish(const Queue& queue, const std::int64_t* total, const Question& question,
            Outcome* outcome, float* rounded);

// As on the CPU. The kernel returns at once if *factor is 1.
void scale(const Queue& queue, std::span<const View> views, const double* factor);
void clamp(const Queue& queue, std::span<const View> views, double limit);

}  // namespace gradclip::cuda
