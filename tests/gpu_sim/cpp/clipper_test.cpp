// The C++ Clipper over CUDA memory, and the device that it gets without torch.
#include "gradclip/clipper.hpp"

#include <gtest/gtest.h>

#include "gpu_memory.hpp"
#include "gradclip/rules.hpp"

extern "C" const char* sim_list(bool more);

namespace gradclip::test {
namespace {

// How often the host has waited since the last call.
int waits() {
  const std::string calls = std::string("\n") + sim_list(true);
  int count = 0;
  for (auto at = calls.find("\nwait"); at != std::string::npos; at = calls.find("\nwait", at + 1)) {
    ++count;
  }
  return count;
}

Model model_of(int seed, double special = 1) {
  std::mt19937 random(seed);
  Model model{{{DType::float32, random_values(random, 6000, seed % 7), 4},
               {DType::bfloat16, random_values(random, 36, 2), 2},
               {DType::float16, {special, 2, 3}}}};
  return model;
}

std::vector<Parameter> parameters_of(const std::vector<View>& gradients,
                                     const std::vector<View>& weights) {
  return {{"a", gradients[0], weights[0], 3},
          {"b", gradients[1], weights[1], 3},
          {"c", gradients[2], weights[2], 3}};
}

// Several steps, one of them skipped, beside the same on the CPU.
template <class... Rule>
void check_steps(int most_waits, ClipperOptions options, const Rule&... rules) {
  options.warn = [](const std::string&) {};
  Clipper on_cpu({std::make_shared<Rule>(rules)...}, options);
  options.queue = kQueue;
  Clipper on_gpu({std::make_shared<Rule>(rules)...}, options);
  Model weights = model_of(0);
  const GpuModel gpu_weights(weights);
  for (int step = 1; step <= 5; ++step) {
    Model cpu = model_of(step, step == 3 ? NAN : 1);
    GpuModel gpu(cpu);
    const StepOptions scaled{.loss_scale = 4};
    const Report expected = on_cpu.clip(parameters_of(cpu.views(), weights.views()), scaled);
    waits();
    const Report report = on_gpu.clip(parameters_of(gpu.views, gpu_weights.views), scaled);
    EXPECT_LE(waits(), most_waits);
    EXPECT_EQ(report.stats().skipped(), step == 3);
    EXPECT_EQ(report.stats().clipped(), expected.stats().clipped());
    EXPECT_TRUE(reference::same(report.stats().norm, expected.stats().norm));
    // A GPU clamps without waiting to learn of a skip.
    if (step == 3 && (std::is_same_v<Rule, Value> || ...)) continue;
    EXPECT_TRUE(same(gpu.values(), cpu.values())) << "step " << step;
  }
}

TEST(CudaClipper, FixedLimitsNeverWait) {
  check_steps(0, {}, Norm(1));
  check_steps(0, {.groups = {{"b", {"b"}, {std::make_shared<Norm>(0.1)}}, {"c", {"c"}, {}, true}}},
              Norm(1));
  check_steps(0, {.per_parameter = true}, Norm(2), Value(0.01));
}

TEST(CudaClipper, AdaptiveRulesWaitOnce) {
  check_steps(1, {}, ZClip());
  check_steps(1, {}, AdaGC());
  check_steps(1, {}, AGC());
}

TEST(CudaClipper, TheAllReduceGetsWordsWhereItAskedForThem) {
  for (const bool on_device : {false, true}) {
    ClipperOptions options{.ranks = 4, .queue = kQueue, .all_reduce_on_device = on_device};
    // As if three more ranks held the same gradients.
    options.all_reduce = [&](std::span<std::int64_t> words, Reduce how) {
      cudaPointerAttributes where{};
      cudaPointerGetAttributes(&where, words.data());
      EXPECT_EQ(where.type == cudaMemoryTypeDevice, on_device);
      std::vector<std::int64_t> copy(words.size());
      gpu_copy(copy.data(), words.data(), words.size_bytes());
      for (std::int64_t& word : copy) word *= how == Reduce::sum ? 4 : 1;
      gpu_copy(words.data(), copy.data(), words.size_bytes());
    };
    GpuModel gpu({{{DType::float32, {3, 4}}}});
    Clipper clipper({std::make_shared<Norm>(2.5, 2, 0)}, options);
    EXPECT_EQ(clipper.clip({{"a", gpu.views[0]}}).stats().norm, 10);
    EXPECT_EQ(gpu.values(), (std::vector<double>{0.75, 1}));
  }
}

TEST(CudaDevice, CopiesInFlightKeepTheirOwnMemoryAndGpusMerge) {
  const std::array devices{cuda::device({0}), cuda::device({1})};
  const auto numbers = host_device()->zeros(gradclip::Buffer::Type::float64, 2);
  std::vector<std::unique_ptr<Download>> downloads;
  waits();
  for (const Reduce how : {Reduce::sum, Reduce::max}) {
    std::ranges::copy(std::array{1.0, 5.0}, numbers.data<double>());
    const auto into = devices[0]->upload(numbers);
    std::ranges::copy(std::array{3.0, std::nan("")}, numbers.data<double>());
    devices[0]->merge(into, devices[1]->upload(numbers), how);
    downloads.push_back(devices[0]->download({into}));
  }
  EXPECT_EQ(waits(), 0);
  EXPECT_FALSE(downloads[1]->ready());
  for (const int i : {1, 0}) {
    const auto arrived = downloads[i]->wait()[0];
    EXPECT_EQ(arrived.data<double>()[0], i == 0 ? 4 : 3);
    EXPECT_TRUE(std::isnan(arrived.data<double>()[1]));
  }
  EXPECT_EQ(waits(), 1);
}

}  // namespace
}  // namespace gradclip::test
