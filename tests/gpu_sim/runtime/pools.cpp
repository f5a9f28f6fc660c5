// The pools of the stream-ordered allocator. What is modelled is when a pool maps memory, which is
// slow on a GPU: at each wait, a pool gives back the unused memory above its release threshold.
#include <algorithm>
#include <list>

#include "sim.hpp"

struct CUmemPoolHandle_st {
  std::uint64_t release_threshold = 0;
  std::uint64_t mapped = 0;
  std::uint64_t used = 0;
};

namespace {

constexpr std::uint64_t kGranule = 2 << 20;

struct Pools {
  // Each GPU's default pool comes first.
  std::list<CUmemPoolHandle_st> all{sim::kMostDevices};
  std::map<const void*, std::pair<cudaMemPool_t, std::size_t>> allocations;
};

Pools& pools() {
  static auto* only = new Pools;
  return *only;
}

}  // namespace

void sim::trim_pools() {
  for (CUmemPoolHandle_st& pool : pools().all) {
    pool.mapped = std::max(pool.used, std::min(pool.mapped, pool.release_threshold));
  }
}

extern "C" {

cudaError_t cudaMemPoolCreate(cudaMemPool_t* pool, const cudaMemPoolProps* properties) {
  const auto held = sim::lock();
  if (properties->allocType != cudaMemAllocationTypePinned ||
      properties->location.type != cudaMemLocationTypeDevice) {
    return sim::fail(cudaErrorInvalidValue);
  }
  sim::use_context();
  return *pool = &pools().all.emplace_back(), cudaSuccess;
}

cudaError_t cudaMemPoolDestroy(cudaMemPool_t) { return sim::use_context(), cudaSuccess; }

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t pool, cudaMemPoolAttr attribute, void* value) {
  if (attribute != cudaMemPoolAttrReleaseThreshold) return sim::fail(cudaErrorNotSupported);
  pool->release_threshold = *static_cast<std::uint64_t*>(value);
  return cudaSuccess;
}

cudaError_t cudaMallocFromPoolAsync(void** memory, size_t bytes, cudaMemPool_t pool,
                                    cudaStream_t stream) {
  const auto held = sim::lock();
  const cudaError_t status = cudaMalloc(memory, bytes);
  if (status != cudaSuccess) return status;
  pools().allocations[*memory] = {pool, bytes};
  pool->used += bytes;
  if (pool->used > pool->mapped) {
    pool->mapped = (pool->used / kGranule + 1) * kGranule;
    sim::note("map", "pool", stream);
  }
  return cudaSuccess;
}

cudaError_t cudaMallocAsync(void** memory, size_t bytes, cudaStream_t stream) {
  const auto held = sim::lock();
  cudaMemPool_t pool = &*std::next(pools().all.begin(), sim::device_of(stream));
  return cudaMallocFromPoolAsync(memory, bytes, pool, stream);
}

// Memory that a captured graph uses stays allocated.
cudaError_t cudaFreeAsync(void* memory, cudaStream_t stream) {
  const auto held = sim::lock();
  sim::use_context();
  if (sim::is_capturing(stream)) return cudaSuccess;
  if (const auto found = pools().allocations.extract(memory)) {
    found.mapped().first->used -= found.mapped().second;
  }
  sim::release(memory);
  return cudaSuccess;
}
}
