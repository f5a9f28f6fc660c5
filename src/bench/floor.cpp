#include "bench/floor.hpp"

#include "cpu/stream.hpp"
#include "cpu/task_list.hpp"

namespace gradclip::bench {
namespace {

using cpu::Access;
using cpu::Piece;

template <Access access, int Bytes>
[[gnu::always_inline]] inline void touch_vectors(const Piece& piece) {
  using Words = typename cpu::VectorOf<std::uint32_t, Bytes>::Type;
  Words seen{};
  cpu::stream<access>(
      piece, 0, piece.bytes, Words{}, [&](char* at, auto count) __attribute__((always_inline)) {
        for (int i = 0; i < count; ++i) {
          Words words;
          __builtin_memcpy(&words, at + i * Bytes, Bytes);
          if constexpr (access == Access::read) {
            seen |= words;
          } else {
            words ^= 0x80000000;
            __builtin_memcpy(at + i * Bytes, &words, Bytes);
          }
        }
      });
  [[maybe_unused]] const volatile Words kept = seen;  // Or the compiler would drop the loads.
}

template <Access access>
void touch_narrow(const Piece& piece) {
  touch_vectors<access, 16>(piece);
}

#if defined(__x86_64__)
template <Access access>
[[gnu::target("avx2")]] void touch_avx2(const Piece& piece) {
  touch_vectors<access, 32>(piece);
}

template <Access access>
[[gnu::target("avx512f")]] void touch_avx512(const Piece& piece) {
  touch_vectors<access, 64>(piece);
}
#endif

template <Access access>
void pass(const cpu::TaskList& work) {
  auto* kernel = touch_narrow<access>;
#if defined(__x86_64__)
  if (instruction_set() == "avx2") kernel = touch_avx2<access>;
  if (instruction_set() == "avx512") kernel = touch_avx512<access>;
#endif
  const auto on_slice = [&](std::size_t, const cpu::Slice& slice) {
    cpu::for_pieces<access>(slice, kernel);
  };
  work.on_threads([&](auto tasks) { tasks([&](auto task) { work.slices(task, on_slice); }); },
                  access == Access::write);
}

}  // namespace

void touch(std::span<const View> views, bool read, bool rewrite) {
  const cpu::TaskList work(views);
  if (read) pass<Access::read>(work);
  if (rewrite) pass<Access::write>(work);
}

}  // namespace gradclip::bench
