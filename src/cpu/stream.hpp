// The loop that every kernel shares. It is always inlined, so each instruction set has its own.
#pragma once

#include <cstdint>
#include <type_traits>

#include "cpu/table.hpp"

namespace gradclip::cpu {

template <class T, int Bytes>
struct VectorOf {
  typedef T Type __attribute__((vector_size(Bytes)));  // NOLINT(modernize-use-using): GCC needs it.
};

[[gnu::always_inline]] inline void prefetch(const char* at, std::int64_t ahead) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the address may lie outside any object.
  const auto* target = reinterpret_cast<char*>(reinterpret_cast<std::uintptr_t>(at) + ahead);
  __builtin_prefetch(target);
}

template <int N>
using Count = std::integral_constant<int, N>;

// Replaces all but the last `count` bytes of a vector with those of `pad`.
template <class Vector>
[[gnu::always_inline]] inline void keep_last(Vector& vector, std::int64_t count,
                                             const Vector& pad) {
  constexpr std::uint64_t kAll = ~std::uint64_t{0};
  static constexpr std::uint64_t kZerosThenOnes[16] = {
      0, 0, 0, 0, 0, 0, 0, 0, kAll, kAll, kAll, kAll, kAll, kAll, kAll, kAll};
  Vector mask;
  __builtin_memcpy(&mask, reinterpret_cast<const char*>(kZerosThenOnes + 8) - sizeof mask + count,
                   sizeof mask);
  vector = (vector & mask) | (pad & ~mask);
}

// Calls `body(at, count)` on bytes [begin, end) of a piece: on four vectors at a time, then on one.
// The last few bytes go through a copy. A reading `body` finds that copy filled up with `pad`. A
// writing `body` may find earlier elements in it again, with the values that they had at first.
template <Access access, class Vector, class Body>
[[gnu::always_inline]] inline void stream(const Piece& piece, std::int64_t begin, std::int64_t end,
                                          const Vector& pad, Body body) {
  constexpr std::int64_t kBytes = sizeof(Vector);
  constexpr std::int64_t kStride = 4 * kBytes;
  char* const data = piece.data;
  const std::int64_t turn = piece.bytes - kAhead;
  const std::int64_t jump = piece.jump;
  // A copy of a fixed size is several times as fast as one of a variable size, which matters for
  // short rows. So the copy takes the whole last vector, if there is one.
  const bool has_whole_vector = end >= kBytes;
  Vector copy = pad;
  if (has_whole_vector && access == Access::write) {
    __builtin_memcpy(&copy, data + end - kBytes, kBytes);
  }
  std::int64_t at = begin;
  for (; at + kStride <= end; at += kStride) {
    for (std::int64_t line = 0; line < kStride; line += 64) {
      prefetch(data + at + line, at < turn ? kAhead : jump);
    }
    body(data + at, Count<4>{});
  }
  for (; at + kBytes <= end; at += kBytes) {
    prefetch(data + at, jump);
    body(data + at, Count<1>{});
  }
  if (at == end) return;
  prefetch(data + at, jump);
  if (!has_whole_vector) {
    __builtin_memcpy(&copy, data + at, end - at);
  } else if (access == Access::read) {
    __builtin_memcpy(&copy, data + end - kBytes, kBytes);
    keep_last(copy, end - at, pad);
  }
  body(reinterpret_cast<char*>(&copy), Count<1>{});
  if (access == Access::read) return;
  if (has_whole_vector) {
    __builtin_memcpy(data + end - kBytes, &copy, kBytes);
  } else {
    __builtin_memcpy(data + at, &copy, end - at);
  }
}

}  // namespace gradclip::cpu
