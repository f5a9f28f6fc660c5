// Blocks run one after another in a random order, and so do a block's threads between two barriers.
// The compiler reports each memory access of a kernel to the checks at the end of this file.
#include "grid.hpp"

#include <link.h>
#include <ucontext.h>

#include <algorithm>
#include <cfenv>
#include <csetjmp>
#include <map>
#include <numeric>
#include <random>
#include <span>
#include <unordered_map>
#include <utility>
#include <vector>

#include "sim.hpp"

uint3 sim::thread_index;
uint3 sim::block_index;
dim3 sim::grid_size;

namespace {

constexpr unsigned kMostThreads = 1024;
constexpr unsigned kWarpSize = 32;
constexpr std::size_t kMostArgumentBytes = 32764;

struct Fiber {
  std::jmp_buf place;
  bool started;
  bool ended;
  bool voting;  // It waits for the other threads of its warp.
  bool vote;    // Its own condition, and then the warp's result.
  alignas(64) char stack[64 << 10];
};

Fiber fibers[kMostThreads];
std::jmp_buf scheduler;
sim::LaunchFilter launch_filter = nullptr;

// The bytes of device memory that a grid has read, or written.
class Touched {
 public:
  void add(const char* address, std::size_t bytes) {
    const std::uintptr_t block = reinterpret_cast<std::uintptr_t>(address) / kBlockBytes;
    Range& range = blocks_.try_emplace(block, address, address).first->second;
    range = {std::min(range.first, address), std::max(range.second, address + bytes)};
  }

  void report(cudaStream_t stream, bool writes, const char* kernel) const {
    std::vector<Range> ranges;
    for (const auto& [block, range] : std::map(blocks_.begin(), blocks_.end())) {
      if (ranges.empty() || ranges.back().second < range.first) ranges.push_back(range);
      ranges.back().second = range.second;
    }
    for (const auto& [begin, end] : ranges) sim::touch(stream, begin, end - begin, writes, kernel);
  }

 private:
  using Range = std::pair<const char*, const char*>;
  static constexpr std::uintptr_t kBlockBytes = 512;  // torch puts no two tensors into one.
  std::unordered_map<std::uintptr_t, Range> blocks_;
};

// The grid that this thread is running, and the host memory that stands for a GPU's own.
struct Running {
  sim::Kernel kernel;
  int device;
  sim::Allocation program;  // The kernel's constants and shared memory.
  sim::Allocation latest{};
  Touched reads{};
  Touched writes{};
};
[[gnu::tls_model("initial-exec")]] thread_local Running* running = nullptr;

// A fiber is made once. Switching with _longjmp then needs no system call, unlike swapcontext.
void fiber_main() {
  for (;;) {
    running->kernel.call(running->kernel.function, running->kernel.argument);
    fibers[sim::thread_index.x].ended = true;
    sim::barrier();
  }
}

[[gnu::noinline]] void resume(unsigned thread) {
  Fiber& fiber = fibers[sim::thread_index.x = thread];
  if (_setjmp(scheduler) != 0) return;
  if (fiber.started) _longjmp(fiber.place, 1);
  fiber.started = true;
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {fiber.stack, 0, sizeof fiber.stack};
  makecontext(&context, fiber_main, 0);
  setcontext(&context);
}

std::vector<unsigned> shuffled(unsigned count) {
  static std::minstd_rand random;  // NOLINT(cert-msc51-cpp): the same orders on every run.
  std::vector<unsigned> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, random);
  return order;
}

// Settles the votes that are open, and returns the threads that can now go on.
std::vector<unsigned> count_votes(unsigned threads) {
  std::vector<unsigned> released;
  for (unsigned first = 0; first < threads; first += kWarpSize) {
    const std::span warp(fibers + first, std::min(kWarpSize, threads - first));
    const auto voters = std::ranges::count_if(warp, &Fiber::voting);
    if (voters == 0) continue;
    if (voters != kWarpSize) sim::fault("only some threads of a warp reached a vote");
    const bool any = std::ranges::any_of(warp, &Fiber::vote);
    for (const unsigned lane : shuffled(kWarpSize)) {
      warp[lane].voting = false;
      warp[lane].vote = any;
      released.push_back(first + lane);
    }
  }
  return released;
}

void run_block(unsigned threads) {
  for (unsigned ended = 0; ended != threads;) {
    for (auto ready = shuffled(threads); !ready.empty(); ready = count_votes(threads)) {
      for (const unsigned thread : ready) {
        resume(thread);
        ended += std::exchange(fibers[thread].ended, false) ? 1 : 0;
      }
    }
    if (ended != 0 && ended != threads)
      sim::fault("only some threads of a block reached a barrier");
  }
}

// The addresses of the program or library that holds this function.
sim::Allocation program_of(void (*function)()) {
  sim::Allocation found{reinterpret_cast<char*>(function)};
  const auto look = [](dl_phdr_info* object, std::size_t, void* data) {
    auto& wanted = *static_cast<sim::Allocation*>(data);
    sim::Allocation whole{reinterpret_cast<char*>(object->dlpi_addr)};  // NOLINT
    for (const auto& part : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
      whole.size = std::max<std::size_t>(whole.size, part.p_vaddr + part.p_memsz);
    }
    if (!whole.holds(wanted.begin, 1)) return 0;
    wanted = whole;
    return 1;
  };
  dl_iterate_phdr(look, &found);
  return found;
}

void run_grid(const sim::Kernel& kernel, unsigned blocks, unsigned threads, cudaStream_t stream) {
  Running grid{kernel, sim::device_of(stream), program_of(kernel.function)};
  std::fenv_t modes;  // A GPU knows nothing of the host's rounding and flushing.
  std::fegetenv(&modes);
  std::fesetenv(FE_DFL_ENV);  // NOLINT(performance-no-int-to-ptr)
  sim::open_device_memory();
  running = &grid;
  sim::grid_size = blocks;
  for (const unsigned block : shuffled(blocks)) {
    sim::block_index.x = block;
    run_block(threads);
  }
  running = nullptr;
  sim::close_device_memory();
  std::fesetenv(&modes);
  grid.reads.report(stream, false, kernel.name);
  grid.writes.report(stream, true, kernel.name);
}

bool lies_in(const void* address, std::size_t bytes, const void* begin, std::size_t size) {
  return sim::Allocation{static_cast<char*>(const_cast<void*>(begin)), size}.holds(address, bytes);
}

// Whether the bytes are registers, shared memory or constants on a GPU.
bool is_kernels_own(const Running& grid, const void* address, std::size_t bytes) {
  return lies_in(address, bytes, fibers, sizeof fibers) || grid.program.holds(address, bytes) ||
         lies_in(address, bytes, grid.kernel.argument, grid.kernel.argument_bytes) ||
         address == &sim::thread_index || address == &sim::block_index ||
         address == &sim::grid_size;
}

void check_access(const void* address, std::size_t bytes, bool writes) {
  Running* grid = running;
  if (grid == nullptr) return;
  if (!grid->latest.holds(address, bytes)) {
    if (is_kernels_own(*grid, address, bytes)) return;
    grid->latest = sim::allocation_at(address);
    const auto fault = [&](const char* what) {
      running = nullptr;  // A test's own copy of std::string may be checked too.
      sim::fault(what + std::string(grid->kernel.name));
    };
    if (!sim::is_device_address(address)) fault("a kernel used host memory: ");
    if (!grid->latest.holds(address, bytes)) fault("a kernel went out of bounds: ");
    if (grid->latest.device != grid->device) fault("a kernel used another GPU's memory: ");
  }
  (writes ? grid->writes : grid->reads).add(static_cast<const char*>(address), bytes);
}

}  // namespace

void sim::barrier() {
  if (_setjmp(fibers[thread_index.x].place) == 0) _longjmp(scheduler, 1);
}

bool sim::any_in_warp(bool condition) {
  Fiber& fiber = fibers[thread_index.x];
  fiber.voting = true;
  fiber.vote = condition;
  barrier();
  return fiber.vote;
}

void sim::set_launch_filter(LaunchFilter filter) { launch_filter = filter; }

cudaError_t sim::launch_grid(const Kernel& kernel, dim3 blocks, dim3 threads, cudaStream_t stream) {
  const auto held = lock();
  if (blocks.x == 0 || threads.x == 0 || threads.x > kMostThreads ||
      kernel.argument_bytes > kMostArgumentBytes) {
    return fail(cudaErrorInvalidConfiguration);
  }
  if (device_of(stream) != current_device()) return fail(cudaErrorInvalidResourceHandle);
  const std::string argument(static_cast<const char*>(kernel.argument), kernel.argument_bytes);
  launch(stream, "kernel", kernel.name, [=] {
    Kernel own = kernel;
    own.argument = argument.data();
    if (launch_filter != nullptr && !launch_filter(own.name, own.argument)) return;
    if (computes()) run_grid(own, blocks.x, threads.x, stream);
  });
  return cudaSuccess;
}

// What -fsanitize=kernel-address and -fsanitize=alignment call.
// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" {
#define SIM_ACCESS(BYTES)                                                                         \
  void __asan_load##BYTES##_noabort(const void* address) { check_access(address, BYTES, false); } \
  void __asan_store##BYTES##_noabort(const void* address) { check_access(address, BYTES, true); }
SIM_ACCESS(1)
SIM_ACCESS(2)
SIM_ACCESS(4)
SIM_ACCESS(8)
SIM_ACCESS(16)
void __asan_loadN_noabort(const void* address, std::size_t bytes) {
  check_access(address, bytes, false);
}
void __asan_storeN_noabort(const void* address, std::size_t bytes) {
  check_access(address, bytes, true);
}
void __asan_handle_no_return() {}
void __asan_before_dynamic_init(const char*) {}
void __asan_after_dynamic_init() {}
void __ubsan_handle_type_mismatch_v1(void*, void*) {
  sim::fault("a kernel's access is misaligned");
}
}
// NOLINTEND(bugprone-reserved-identifier)
