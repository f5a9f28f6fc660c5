// Binds the core's decision over plain lists, so that tests can compare the portable path with it.
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "bindings.hpp"
#include "core/require.hpp"
#include "gradclip/executor.hpp"

namespace gradclip::python {
namespace {

std::vector<double> values_of(const Buffer& buffer) {
  if (buffer.type == Buffer::Type::float32) {
    return {buffer.data<float>(), buffer.data<float>() + buffer.size};
  }
  return {buffer.data<double>(), buffer.data<double>() + buffer.size};
}

std::vector<std::vector<double>> decide_on_host(
    const std::vector<std::int64_t>& words, double order,
    const std::vector<std::tuple<double, double, bool>>& groups, bool float64, bool skips,
    double tolerance, std::int64_t schedule, bool shared, double peak, double loss_scale) {
  const auto count = static_cast<int>(groups.size());
  require(count >= 1 && count <= FixedLimits::kMostGroups, "There must be 1 to 32 groups.");
  require(std::ssize(words) == message_words(count), "The message needs a norm for each group.");
  FixedLimits limits{order, float64, skips, tolerance, schedule, shared, count};
  std::ranges::transform(groups, limits.groups, [](const auto& group) {
    return FixedLimits::Group{{std::get<0>(group), std::get<1>(group)}, std::get<2>(group)};
  });
  const Buffer message = host_device()->zeros(Buffer::Type::int64, std::ssize(words));
  std::ranges::copy(words, message.data<std::int64_t>());
  const DeviceDecision decision = host_device()->decide(message, limits, {peak}, {loss_scale});
  return {values_of(decision.factors), values_of(decision.wide_norm), values_of(decision.norm),
          values_of(decision.divisor), values_of(decision.skip)};
}

}  // namespace

void bind_decide_on_host(nb::module_& module) {
  using namespace nb::literals;
  module.def("decide_on_host", &decide_on_host, "message"_a, "order"_a, "groups"_a, "float64"_a,
             "skips"_a, "tolerance"_a, "schedule"_a, "shared"_a, "peak"_a, "loss_scale"_a,
             "The fields of a DeviceDecision. The arguments are as for "
             "gradclip._backend.portable.decide.");
}

}  // namespace gradclip::python
