// The loop that every kernel shares. It is always inlined, so each instruction set has its own.
#pragma once

#include <cstdint>

#include "cpu/table.hpp"

namespace gradclip::cpu {

template <class T, int Bytes>
struct VectorOf {
  typedef T Type __attribute__((vector_size(Bytes)));  // NOLINT(modernize-use-using): GCC needs it.
};

// Calls `body(at)` on each four vectors in bytes [begin, end) of a piece. The last few bytes go
// through a copy that is filled up with `pad`.
template <Access access, class Vector, class Body>
[[gnu::always_inline]] inline void stream(const Piece& piece, std::int64_t begin, std::int64_t end,
                                          const Vector& pad, Body body) {
  constexpr std::int64_t kStride = 4 * sizeof(Vector);
  char* const data = piece.data;
  const std::int64_t turn = piece.bytes - kAhead;
  const std::int64_t jump = piece.jump;
  std::int64_t at = begin;
  for (; at + kStride <= end; at += kStride) {
    const auto ahead = reinterpret_cast<std::uintptr_t>(data + at) + (at < turn ? kAhead : jump);
    for (std::int64_t line = 0; line < kStride; line += 64) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr): the address may lie outside any object.
      __builtin_prefetch(reinterpret_cast<char*>(ahead + line));
    }
    body(data + at);
  }
  if (at == end) return;
  Vector copy[4] = {pad, pad, pad, pad};
  __builtin_memcpy(copy, data + at, end - at);
  body(reinterpret_cast<char*>(copy));
  if constexpr (access == Access::write) __builtin_memcpy(data + at, copy, end - at);
}

}  // namespace gradclip::cpu
