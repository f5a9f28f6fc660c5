// The passes over CUDA memory: dense float32, bfloat16 and float16 views, each at a multiple of its
// scalar's size. Every pass only queues kernels on the caller's stream: none waits or
// touches host memory, so all can be captured in a graph. The norm has the same bits as on the CPU.
// No call changes the thread's current GPU, or creates a context on a GPU other than the queue's.
// A CUDA failure, or a build without CUDA, throws std::runtime_error.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "gradclip/executor.hpp"
#include "gradclip/partial_norm.hpp"
#include "gradclip/view.hpp"

namespace gradclip::cuda {

struct Queue {
  int device = 0;
  void* stream = nullptr;  // A cudaStream_t.
};

// Returns the kernels' architectures, such as "sm_90". A build without CUDA has none.
std::vector<std::string> architectures();

// Returns why the kernels cannot run on this GPU, or an empty string if they can.
std::string obstacle(int device);

// Runs the kernels over every dtype, awkward lengths and alignments, NaN and inf, and compares with
// the CPU's bits. Returns what went wrong, or an empty string. `memory` points to kSelfTestBytes of
// the GPU's memory, aligned to 16 bytes. Unlike the passes, it waits for the stream, so it cannot
// be captured.
inline constexpr std::int64_t kSelfTestBytes = 3 << 19;
std::string self_test(const Queue& queue, void* memory);

// Returns whether the kernels support this view. For an unsupported view, or an order other than 1,
// 2 and ±inf, a pass throws std::invalid_argument before it queues anything.
bool supports(const View& view);

// Returns a GPU's memory, for programs without torch. Buffers are allocated and freed in the order
// of the queue's stream, which must outlive them. They come from a pool that keeps its memory until
// the Device is destroyed.
std::shared_ptr<Device> device(const Queue& queue);

// Returns an executor over views of one GPU's memory. Pass an empty view for each tensor that lies
// elsewhere. `writes` comes from `for_writing(reads)`, or is empty if nothing is written. Workspace
// comes from `device`, whose memory must be ready for use on the queue's stream.
std::unique_ptr<Executor> executor(const Queue& queue, std::vector<View> reads,
                                   std::vector<View> writes, std::shared_ptr<Device> device);
// Does the same for a queue whose stream may change between passes.
std::unique_ptr<Executor> executor(std::shared_ptr<const Queue> queue, std::vector<View> reads,
                                   std::vector<View> writes, std::shared_ptr<Device> device);

// Does Device::new_message in the caller's memory, in one launch. `loss_scale` may be null.
void start_message(const Queue& queue, const Header& header, const float* loss_scale,
                   std::int64_t* words, std::int64_t size);

// The addresses at which `decide` writes the members of a DeviceDecision. `factors` has two numbers
// for each group.
struct DecisionPointers {
  double* factors;
  double* wide_norm;
  float* norm;  // May be null: under FixedLimits::float64, `wide_norm` is the norm.
  float* divisor;
  float* skip;
  float* overflow = nullptr;
};

// Does Device::decide in the caller's memory, in one launch. `device_loss_scale`, unless it is
// null, replaces `loss_scale`.
void decide(const Queue& queue, const std::int64_t* message, const FixedLimits& limits,
            double loss_scale, const float* device_loss_scale, const DecisionPointers& out);

// `measure` needs this many words of workspace: once, or for each view if `parts` is given. It
// zeroes them itself, so one workspace serves any number of calls or graph replays on a stream.
inline constexpr int kSlotWords = 23;

// Adds the views to `total`, for the order 1, 2 or ±inf. `total` is PartialNorm::kWords words. Zero
// them before the first call of each norm; in a graph, capture that fill too. `parts` is null or as
// in MeasureOptions, except that the entries of empty views are not written.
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

// These two functions give the same bits as on the CPU. `scale` writes nothing if *factor is 1.
void scale(const Queue& queue, std::span<const View> views, const double* factor);
void clamp(const Queue& queue, std::span<const View> views, double limit);

}  // namespace gradclip::cuda
