// The stand-in finds each kind of fault that it is there to find.
// clang-format off
#include <gtest/gtest.h>
#include <cuda_runtime.h>
// clang-format on

namespace {

enum class Act {
  store_word,
  store_vector,
  diverge,
  vote,
  partial_vote,
  exchange,
  exchange_without_barrier
};

struct Arguments {
  Act act;
  char* memory;
};

struct alignas(16) Vector {
  int words[4];
};

__global__ void kernel(const Arguments __grid_constant__ arguments) {
  __shared__ unsigned shared[32];
  const unsigned thread = threadIdx.x;
  switch (arguments.act) {
    case Act::store_word:
      reinterpret_cast<int*>(arguments.memory)[thread] = 1;
      return;
    case Act::store_vector:
      *reinterpret_cast<Vector*>(arguments.memory) = {};
      return;
    case Act::diverge:
      if (thread != 3) __syncthreads();
      return;
    case Act::vote:
      for (const unsigned chosen : {3, 32}) {
        const int any = __any_sync(0xffffffff, thread == chosen ? 1 : 0);
        atomicAdd(reinterpret_cast<unsigned long long*>(arguments.memory), any);
      }
      return;
    case Act::partial_vote:
      if (thread != 3) __any_sync(0xffffffff, 1);
      return;
    default:
      shared[thread] = thread;
      if (arguments.act == Act::exchange) __syncthreads();
      const unsigned other = shared[31 - thread];
      shared[31 - thread] = 0;
      atomicAdd(reinterpret_cast<unsigned long long*>(arguments.memory), other);
  }
}

char* zeroed(std::size_t bytes) {
  void* memory = nullptr;
  cudaMalloc(&memory, bytes);
  cudaMemsetAsync(memory, 0, bytes, nullptr);
  return static_cast<char*>(memory);
}

void run(Act act, char* memory) {
  Arguments arguments{act, memory};
  void* list[] = {&arguments};
  ASSERT_EQ(cudaLaunchKernel<decltype(kernel)>(kernel, 1, 32, list, 0, nullptr), cudaSuccess);
}

std::int64_t* pinned_word() {
  void* memory = nullptr;
  cudaHostAlloc(&memory, 8, 0);
  return static_cast<std::int64_t*>(memory);
}

TEST(StandInDeathTest, AVoteReachesTheWholeWarpAndNeedsAllOfIt) {
  char* memory = zeroed(8);
  run(Act::vote, memory);
  std::int64_t ayes = 0;
  cudaMemcpy(&ayes, memory, sizeof ayes, cudaMemcpyDefault);
  EXPECT_EQ(ayes, 32);
  EXPECT_DEATH(run(Act::partial_vote, nullptr), "vote");
}

TEST(StandInDeathTest, BadAccessesAndBarriers) {
  run(Act::store_word, zeroed(128));
  EXPECT_DEATH(run(Act::store_word, zeroed(127)), "out of bounds");
  EXPECT_DEATH(run(Act::store_vector, zeroed(64) + 8), "misaligned");
  EXPECT_DEATH(run(Act::store_word, std::string(128, 0).data()), "host memory");
  EXPECT_DEATH(run(Act::diverge, nullptr), "barrier");
  char* first = zeroed(128);
  EXPECT_DEATH((cudaSetDevice(1), run(Act::store_word, first)), "another GPU");
  EXPECT_EXIT(*static_cast<volatile char*>(first) = 1, testing::KilledBySignal(SIGSEGV), "");
}

TEST(StandIn, AMissingBarrierChangesTheResult) {
  for (const Act act : {Act::exchange, Act::exchange_without_barrier}) {
    char* memory = zeroed(8);
    run(act, memory);
    std::int64_t sum = 0;
    cudaMemcpy(&sum, memory, 8, cudaMemcpyDefault);
    EXPECT_EQ(sum == 31 * 32 / 2, act == Act::exchange);
  }
}

TEST(StandIn, ADownloadLandsOnceTheHostKnowsOfIt) {
  std::int64_t* word = pinned_word();
  char* memory = zeroed(128);
  cudaEvent_t event = nullptr;
  cudaEventCreateWithFlags(&event, 0);
  cudaMemcpyAsync(word, memory, 8, cudaMemcpyDefault, nullptr);
  cudaEventRecord(event, nullptr);
  EXPECT_EQ(cudaEventQuery(event), cudaErrorNotReady);
  run(Act::store_word, memory);
  EXPECT_EQ(*word, -1);
  EXPECT_EQ(cudaEventQuery(event), cudaErrorNotReady);
  cudaEventSynchronize(event);
  EXPECT_EQ(*word, 0);
}

TEST(StandInDeathTest, AnUploadsSourceMustNotChange) {
  std::int64_t* word = pinned_word();
  *word = 1;
  cudaMemcpyAsync(zeroed(8), word, 8, cudaMemcpyDefault, nullptr);
  EXPECT_DEATH((*word = 2, cudaDeviceSynchronize()), "in flight");
  cudaDeviceSynchronize();
}

}  // namespace
