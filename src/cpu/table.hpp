// What each instruction set provides: kernels over one dense piece of at most kPieceBytes.
#pragma once

#include <cstdint>

namespace gradclip::cpu {

inline constexpr std::int64_t kPieceBytes = 65536;

// The least and greatest magnitude, as bits. NaN is greatest.
struct Range {
  std::uint64_t least;
  std::uint64_t greatest;
};

struct FormatKernels {
  double (*sum_abs)(const char* data, std::int64_t bytes);
  double (*sum_squares)(const char* data, std::int64_t bytes);
  Range (*range)(const char* data, std::int64_t bytes);
  void (*scale)(char* data, std::int64_t bytes, double factor);
  void (*clamp)(char* data, std::int64_t bytes, std::uint64_t limit);
};

struct Kernels {
  const char* name;
  FormatKernels formats[4];  // Indexed by DType.
  // The memory floor for benchmarks: the same traffic with next to no arithmetic.
  std::uint64_t (*read)(const char* data, std::int64_t bytes);
  void (*rewrite)(char* data, std::int64_t bytes);
};

extern const Kernels kBaseline;
extern const Kernels kAvx2;
extern const Kernels kAvx512;
extern const Kernels kNeon;

const Kernels& kernels();

}  // namespace gradclip::cpu
