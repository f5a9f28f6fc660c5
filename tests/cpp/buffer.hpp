// Gradients for tests: any dtype at any address, ending where their allocation does.
#pragma once

#include <array>
#include <cstring>
#include <random>

#include "gradclip/gradclip.hpp"
#include "reference.hpp"

namespace gradclip::test {

inline constexpr std::array kDTypes{DType::float32, DType::bfloat16, DType::float16,
                                    DType::float64};
inline constexpr std::array kExactOrders{1.0, 2.0, kInfinity, -kInfinity};

class Buffer {
 public:
  Buffer(DType dtype, const std::vector<double>& values, int offset = 0)
      : dtype_(dtype), offset_(offset), bytes_(offset + values.size() * size_of(dtype), kGuard) {
    for (std::int64_t i = 0; i < std::ssize(values); ++i) {
      const std::uint64_t bits = reference::encode(dtype, values[i]);
      std::memcpy(&bytes_[offset + i * size_of(dtype)], &bits, size_of(dtype));
    }
  }

  View view() { return {bytes_.data() + offset_, size(), dtype_}; }
  [[nodiscard]] DType dtype() const { return dtype_; }
  [[nodiscard]] std::int64_t size() const {
    return (std::ssize(bytes_) - offset_) / size_of(dtype_);
  }
  [[nodiscard]] bool guard_intact() const {
    return std::count(bytes_.begin(), bytes_.begin() + offset_, kGuard) == offset_;
  }

  [[nodiscard]] std::vector<double> values() const {
    std::vector<double> result(size());
    for (std::int64_t i = 0; i < size(); ++i) {
      std::uint64_t bits = 0;
      std::memcpy(&bits, &bytes_[offset_ + i * size_of(dtype_)], size_of(dtype_));
      result[i] = reference::decode(dtype_, bits);
    }
    return result;
  }

 private:
  static constexpr std::uint8_t kGuard = 0xff;  // Reads as NaN in every dtype.
  DType dtype_;
  int offset_;
  std::vector<std::uint8_t> bytes_;
};

// Normal values, each times a power of two within ±spread.
inline std::vector<double> random_values(std::mt19937& random, std::size_t count, int spread = 4) {
  std::normal_distribution<double> normal;
  std::uniform_int_distribution<int> exponent(-spread, spread);
  std::vector<double> values(count);
  for (double& value : values) {
    value = normal(random);
    value = std::ldexp(value, exponent(random));
  }
  return values;
}

// Tensors of mixed dtypes, and all their values.
struct Model {
  std::vector<Buffer> buffers;

  std::vector<View> views() {
    std::vector<View> result;
    result.reserve(buffers.size());
    for (Buffer& buffer : buffers) result.push_back(buffer.view());
    return result;
  }
  [[nodiscard]] std::vector<double> values() const {
    std::vector<double> result;
    for (const Buffer& buffer : buffers) std::ranges::copy(buffer.values(), back_inserter(result));
    return result;
  }
};

// Float32 values whose norm lies exactly halfway between two float32 numbers: odd / 2^24.
inline std::vector<double> tie(int order, std::uint64_t odd) {
  std::vector<double> values;
  for (std::uint64_t left = order == 2 ? odd * odd : odd; left != 0;) {
    const std::uint64_t root =
        order == 2 ? static_cast<std::uint64_t>(std::sqrt(static_cast<double>(left))) : left;
    const std::uint64_t taken = std::min<std::uint64_t>(root, (1 << 24) - 1);
    values.push_back(std::ldexp(static_cast<double>(taken), -24));
    left -= order == 2 ? taken * taken : taken;
  }
  return values;
}

inline bool same(const std::vector<double>& a, const std::vector<double>& b) {
  return std::ranges::equal(a, b, reference::same);
}

}  // namespace gradclip::test
