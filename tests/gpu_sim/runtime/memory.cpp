// Device memory is one sparse file, mapped twice: at the addresses that programs are given, which
// only a kernel may use, and again behind those, for the stand-in's copies and torch's CPU
// operators.
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <map>

#include "sim.hpp"

namespace {

constexpr std::size_t kArenaBytes = std::size_t{1} << 38;
constexpr std::size_t kPage = 64 << 10;             // A multiple of every processor's page.
constexpr std::size_t kMostGarbageBytes = 2 << 20;  // Filling more would only cost time.

char* arena() {
  static char* const base = [] {
    auto* start = static_cast<char*>(mmap(nullptr, 2 * kArenaBytes, PROT_NONE,
                                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
    const int file = memfd_create("gpu_sim", MFD_CLOEXEC);
    const auto map = [&](char* at, int access) {
      return mmap(at, kArenaBytes, access, MAP_SHARED | MAP_FIXED, file, 0) == at;
    };
    if (start == MAP_FAILED || ftruncate(file, kArenaBytes) != 0 || !map(start, PROT_NONE) ||
        !map(start + kArenaBytes, PROT_READ | PROT_WRITE)) {
      sim::fault("cannot map the stand-in's device memory");
    }
    return start;
  }();
  return base;
}

auto& allocations() {
  static auto* all = new std::map<const char*, sim::Allocation>;
  return *all;
}

// The lowest free place, with a gap behind each allocation.
char* place_for(std::size_t bytes) {
  char* place = arena();
  for (auto at = allocations().lower_bound(place);
       at != allocations().end() && sim::is_device_address(at->first); ++at) {
    if (place + bytes < at->first) break;
    place = at->second.begin + (at->second.size / 256 + 2) * 256;
  }
  return place + bytes < arena() + kArenaBytes ? place : nullptr;
}

}  // namespace

void sim::release(void* memory) {
  const auto held = sim::lock();
  const auto found = allocations().find(static_cast<char*>(memory));
  if (found == allocations().end()) sim::fault("memory was freed that is not allocated");
  const std::size_t offset = found->first - arena();
  const std::size_t first = (offset + kPage - 1) / kPage * kPage;
  const std::size_t last = (offset + found->second.size) / kPage * kPage;
  if (first < last) madvise(arena() + kArenaBytes + first, last - first, MADV_REMOVE);
  sim::forget_touches(found->second);
  allocations().erase(found);
}

bool sim::is_device_address(const void* address) {
  return address >= arena() && address < arena() + kArenaBytes;
}

sim::Allocation sim::allocation_at(const void* address) {
  const auto held = lock();
  auto above = allocations().upper_bound(static_cast<const char*>(address));
  if (above == allocations().begin()) return {};
  return (--above)->second.holds(address, 1) ? above->second : Allocation{};
}

char* sim::reach(const void* address, std::size_t bytes) {
  auto* first = static_cast<char*>(const_cast<void*>(address));
  if (!is_device_address(address)) return first;
  if (!allocation_at(address).holds(address, bytes)) fault("a copy or fill is out of bounds");
  return first + kArenaBytes;
}

void sim::open_device_memory() { mprotect(arena(), kArenaBytes, PROT_READ | PROT_WRITE); }
void sim::close_device_memory() { mprotect(arena(), kArenaBytes, PROT_NONE); }

extern "C" {

// What to add to a device address to reach the same bytes from the host.
std::size_t sim_host_offset() { return kArenaBytes; }

cudaError_t cudaMalloc(void** memory, size_t bytes) {
  const auto held = sim::lock();
  sim::use_context();
  char* place = place_for(bytes);
  if (place == nullptr) return sim::fail(cudaErrorMemoryAllocation);
  allocations()[place] = {place, bytes, sim::current_device()};
  if (sim::computes()) std::memset(place + kArenaBytes, 0xff, std::min(bytes, kMostGarbageBytes));
  *memory = place;
  return cudaSuccess;
}

cudaError_t cudaFree(void* memory) {
  if (memory == nullptr) return cudaSuccess;
  const cudaError_t status = cudaDeviceSynchronize();
  sim::release(memory);
  return status;
}

cudaError_t cudaHostAlloc(void** memory, size_t bytes, unsigned) {
  const auto held = sim::lock();
  sim::use_context();
  auto* begin = static_cast<char*>(std::aligned_alloc(256, (bytes / 256 + 1) * 256));
  if (begin == nullptr) return sim::fail(cudaErrorMemoryAllocation);
  allocations()[begin] = {begin, bytes};
  *memory = begin;
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void* memory) {
  const auto held = sim::lock();
  sim::use_context();
  for (int device = 0; device < sim::device_count(); ++device) sim::synchronize(device);
  allocations().erase(static_cast<char*>(memory));
  std::free(memory);
  return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* address) {
  const sim::Allocation found = sim::allocation_at(address);
  *attributes = {};
  if (found.begin == nullptr) return cudaSuccess;
  attributes->type = found.device < 0 ? cudaMemoryTypeHost : cudaMemoryTypeDevice;
  attributes->device = std::max(found.device, 0);
  return cudaSuccess;
}
}
