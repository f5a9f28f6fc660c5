// How the C++ API uses the CUDA runtime: graphs, contexts, memory pools, and the self-test.
#include <gtest/gtest.h>

#include <string_view>
#include <thread>

#include "../runtime/grid.hpp"
#include "cuda/write_kernels.hpp"
#include "gpu_memory.hpp"
#include "gradclip/clipper.hpp"
#include "gradclip/rules.hpp"

extern "C" const char* sim_list(bool more);
extern "C" bool sim_take_context_use(int device);

namespace gradclip::test {
namespace {

TEST(CudaRuntime, EachReplayOfAGraphMeasuresAndClips) {
  cudaStream_t stream = nullptr;
  cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  const cuda::Queue queue{0, stream};
  GpuModel gpu({{{DType::float32, {0, 0}}}});
  const auto workspace = GpuArray<std::int64_t>::zeros(cuda::kSlotWords);
  const auto total = GpuArray<std::int64_t>::zeros(PartialNorm::kWords);
  const auto outcome = GpuArray<cuda::Outcome>::zeros(1);
  const auto norm = GpuArray<float>::zeros(1);

  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  cudaMemsetAsync(total.data(), 0, sizeof(PartialNorm), stream);
  cuda::measure(queue, gpu.views, 2, workspace.data(), total.data());
  cuda::finish(queue, total.data(), {.max_norm = 2.5, .eps = 0}, outcome.data(), norm.data());
  cuda::scale(queue, gpu.views, &outcome.data()->factor);
  cudaGraph_t graph = nullptr;
  ASSERT_EQ(cudaStreamEndCapture(stream, &graph), cudaSuccess);
  cudaGraphExec_t replay = nullptr;
  cudaGraphInstantiateWithFlags(&replay, graph, 0);

  for (const float size : {1.0F, 4.0F, 2.0F}) {
    const std::array gradient{3 * size, 4 * size};
    gpu_copy(gpu.views[0].data, gradient.data(), sizeof gradient);
    cudaDeviceSynchronize();
    cudaGraphLaunch(replay, stream);
    cudaStreamSynchronize(stream);
    EXPECT_EQ(norm.read()[0], 5 * size);
    EXPECT_EQ(gpu.values(), (std::vector<double>{1.5, 2}));
  }
}

TEST(CudaRuntime, AClipperOnGpu1CreatesNoContextOnGpu0) {
  cudaSetDevice(1);
  const GpuModel gpu({{{DType::float32, {3, 4}}}});
  sim_take_context_use(0);
  // A new thread has not chosen a GPU, so the runtime takes GPU 0 for its current one.
  std::thread([&] {
    EXPECT_EQ(cuda::obstacle(1), "");
    Clipper clipper({std::make_shared<ZClip>()}, {.queue = cuda::Queue{1}});
    for (int step = 0; step < 2; ++step) {
      EXPECT_GT(clipper.clip({{"a", gpu.views[0]}}).stats().norm, 0);
    }
    int current = -1;
    cudaGetDevice(&current);
    EXPECT_EQ(current, 0);
  }).join();
  EXPECT_FALSE(sim_take_context_use(0));
  cudaSetDevice(0);
}

TEST(CudaRuntime, OnlyTheFirstStepMapsMemory) {
  const GpuModel gpu({{{DType::float32, {3, 4}}}});
  Clipper clipper({std::make_shared<Norm>(10)}, {.queue = kQueue});
  for (int step = 0; step < 4; ++step) {
    sim_list(true);
    EXPECT_EQ(clipper.clip({{"a", gpu.views[0]}}).stats().norm, 5);
    cudaDeviceSynchronize();
    const std::string calls = sim_list(false);
    EXPECT_EQ(calls.find("map pool") != std::string::npos, step == 0) << "step " << step;
  }
}

// Returns what the self-test says of a GPU that leaves out the Scale kernels that `Broken` picks.
template <auto Broken>
std::string self_test_without() {
  sim::set_launch_filter([](const char* name, const void* argument) {
    if (std::string_view(name) != typeid(cuda::Scale).name()) return true;
    return !Broken(static_cast<const cuda::Scale*>(argument)->factor);
  });
  std::string result = cuda::self_test(kQueue, gpu_allocate(cuda::kSelfTestBytes).get());
  sim::set_launch_filter(nullptr);
  return result;
}

bool reads_its_factor(const cuda::Factor& factor) { return factor.on_device != nullptr; }
bool divides(const cuda::Factor& factor) { return factor.divisor != nullptr; }

TEST(CudaRuntime, TheSelfTestTriesEachWayToScale) {
  EXPECT_NE(self_test_without<reads_its_factor>().find("read from the GPU"), std::string::npos);
  EXPECT_NE(self_test_without<divides>().find("the division"), std::string::npos);
}

}  // namespace
}  // namespace gradclip::test
