// What each instruction set provides: kernels over one dense piece of at most kPieceBytes.
#pragma once

#include <cstdint>

namespace gradclip::cpu {

inline constexpr std::int64_t kPieceBytes = 65536;
inline constexpr std::int64_t kAhead = 4096;  // How many bytes ahead the kernels prefetch.

enum class Access : bool { read, write };

struct Piece {
  char* data;
  std::int64_t bytes;
  // The prefetch distance over the last kAhead bytes. It reaches what the pass will read next,
  // which may be another view, or the next row of a strided one.
  std::int64_t jump = kAhead;
};

// The least and greatest magnitude, as bits. NaN is greatest.
struct Range {
  std::uint64_t least;
  std::uint64_t greatest;
};

// The orders that `sum_powers` takes.
inline constexpr double kLeastVectorOrder = 0.125;
inline constexpr double kGreatestVectorOrder = 64;
// Up to this order, multiples of 1/2 take only multiplications and a square root.
inline constexpr double kGreatestMultipliedOrder = 8;

struct FormatKernels {
  double (*sum_abs)(const Piece& piece);
  double (*sum_squares)(const Piece& piece);
  double (*sum_powers)(const Piece& piece, double scale, double order);  // Null for float64.
  std::int64_t (*count_nonzero)(const Piece& piece);
  Range (*range)(const Piece& piece);
  void (*scale)(const Piece& piece, double factor);
  void (*clamp)(const Piece& piece, std::uint64_t limit);
};

struct Kernels {
  const char* name;
  FormatKernels formats[4];  // Indexed by DType.
};

extern const Kernels kBaseline;
extern const Kernels kAvx2;
extern const Kernels kAvx512;
extern const Kernels kNeon;

const Kernels& kernels();

}  // namespace gradclip::cpu
