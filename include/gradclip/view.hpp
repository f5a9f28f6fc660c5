// A View describes the memory of one gradient. It does not own that memory.
#pragma once

#include <cstdint>
#include <span>
#include <stdexcept>
#include <vector>

namespace gradclip {

enum class DType : std::uint8_t { float32, bfloat16, float16, float64 };

constexpr std::int64_t size_of(DType dtype) {
  if (dtype == DType::float64) return 8;
  return dtype == DType::float32 ? 4 : 2;
}

// One dimension of a strided view. The step is in scalars and not negative.
struct Dim {
  std::int64_t size = 1;
  std::int64_t step = 1;
  bool operator==(const Dim&) const = default;
};

// A view of `size` scalars at `data`, which may have any alignment.
struct View {
  void* data = nullptr;
  std::int64_t size = 0;
  DType dtype = DType::float32;
  bool complex = false;  // Scalars come in (real, imaginary) pairs.
  // It is empty for a dense view. Otherwise the innermost dimension comes first, and the product of
  // the sizes is `size`.
  std::span<const Dim> dims{};
};

inline View view(std::span<float> values) { return {values.data(), std::ssize(values)}; }
inline View view(std::span<double> values) {
  return {values.data(), std::ssize(values), DType::float64};
}

// Throws std::invalid_argument for a view that contradicts itself.
void validate(std::span<const View> views);

// Returns the views to write through, so that each element is written once. If several views are
// identical, all but the first are emptied. Throws std::invalid_argument if elements are shared in
// any other way. It compares addresses only, so it also serves views of device memory.
std::vector<View> for_writing(std::span<const View> views);

}  // namespace gradclip
