// NCCL's reductions. Floating-point types are combined in float64, and rounded once.
#include <algorithm>
#include <cstring>
#include <type_traits>

#include "ranks.hpp"

namespace {

// Calls `body` with a value of the type.
template <class Body>
auto with_type(ncclDataType_t type, Body body) {
  if (type == ncclInt8) return body(std::int8_t{});
  if (type == ncclUint8) return body(std::uint8_t{});
  if (type == ncclInt32) return body(std::int32_t{});
  if (type == ncclInt64) return body(std::int64_t{});
  if (type == ncclFloat16) return body(__half{});
  if (type == ncclBfloat16) return body(__nv_bfloat16{});
  if (type == ncclFloat32) return body(float{});
  if (type == ncclFloat64) return body(double{});
  throw sim::RanksError("the stand-in lacks NCCL's type " + std::to_string(type));
}

template <class T>
T element_at(const void* array, std::size_t index) {
  T element;
  std::memcpy(&element, static_cast<const char*>(array) + index * sizeof(T), sizeof(T));
  return element;
}

// As with NCCL, whether a NaN survives MIN or MAX depends on where it stands.
template <class Number>
Number combined(Number a, Number b, ncclRedOp_t how) {
  if (how == ncclMax) return std::max(a, b);
  if (how == ncclMin) return std::min(a, b);
  return how == ncclProd ? a * b : a + b;
}

}  // namespace

std::size_t sim::size_of(ncclDataType_t type) {
  return with_type(type, [](auto element) { return sizeof element; });
}

double sim::number_at(const void* element, ncclDataType_t type) {
  return with_type(type,
                   [&]<class T>(T) { return static_cast<double>(element_at<T>(element, 0)); });
}

std::string sim::reduced(const std::vector<std::string>& arrays, ncclDataType_t type,
                         ncclRedOp_t how, double factor) {
  return with_type(type, [&]<class T>(T) {
    using Number = std::conditional_t<std::is_integral_v<T>, std::int64_t, double>;
    std::string result(arrays[0].size(), 0);
    for (std::size_t i = 0; i < result.size() / sizeof(T); ++i) {
      Number total = 0;
      for (std::size_t rank = 0; rank < arrays.size(); ++rank) {
        const Number its = static_cast<Number>(element_at<T>(arrays[rank].data(), i)) *
                           static_cast<Number>(factor);
        total = rank == 0 ? its : combined(total, its, how);
      }
      const auto element = static_cast<T>(how == ncclAvg ? total / std::ssize(arrays) : total);
      std::memcpy(result.data() + i * sizeof(T), &element, sizeof(T));
    }
    return result;
  });
}
