#include "diagnose/blame.hpp"

#include <cmath>
#include <optional>

#include "diagnose/stages.hpp"

namespace gradclip {
namespace {

constexpr std::size_t kMostNamed = 5;
constexpr double kAverageDecay = 0.9;
// In a moving average, a spike counts as at most this many times that average.
constexpr double kLargestAveragedRatio = 2;

// The names point into one vector of NamedSum, so their addresses are in the model's order.
using Candidates = std::vector<std::pair<const std::string*, double>>;

// Returns the sum of each of this stage's parameters, followed by the sum of each of its layers.
std::vector<NamedSum> sums_of(const Plan& plan, const NormTask& task) {
  const std::span<const double> tensor_sums = elements<double>(task.tensor_sums);
  std::vector<NamedSum> sums;
  sums.reserve(plan.parameters.size() + plan.layers.names.size());
  for (std::size_t i = 0; i < plan.parameters.size(); ++i) {
    NamedSum::Kind kind = NamedSum::kParameter;
    if (!plan.role(i).first_stage) {
      kind = NamedSum::kTiedReplica;
    } else if (plan.parameters[i].group + 1 == std::ssize(plan.groups)) {
      kind = NamedSum::kExempt;
    }
    // This rank's NaN counts even if its replica is not part of the whole sum.
    const double local = tensor_sums[plan.places[i].local];
    const double sum = std::isfinite(local) ? tensor_sums[plan.places[i].whole] : local;
    sums.push_back({plan.parameters[i].name, sum, kind});
  }
  const Reduce operation = task.order == kInfinity ? Reduce::max : Reduce::sum;
  for (std::size_t layer = 0; layer < plan.layers.names.size(); ++layer) {
    double sum = 0;
    bool is_on_this_stage = !plan.layout.pipelined;
    for (const std::int32_t i : plan.layers.tensors[layer]) {
      if (sums[i].kind == NamedSum::kTiedReplica) continue;
      sum = combine_sums(sum, sums[i].sum, operation);
      is_on_this_stage = true;
    }
    if (is_on_this_stage) sums.push_back({plan.layers.names[layer], sum, NamedSum::kLayer});
  }
  return sums;
}

// Returns the largest few numbers. Of equal numbers, the earlier name comes first.
NamedNumbers largest_of(Candidates numbers) {
  const auto last = numbers.begin() + std::ptrdiff_t(std::min(kMostNamed, numbers.size()));
  std::partial_sort(numbers.begin(), last, numbers.end(), [](const auto& a, const auto& b) {
    if (a.second != b.second) return a.second > b.second;
    return a.first < b.first;
  });
  NamedNumbers named;
  for (const auto& [name, number] : std::span(numbers.begin(), last)) {
    named.emplace_back(*name, number);
  }
  return named;
}

}  // namespace

void assign_blame(const Plan& plan, const NormTask& task, double loss_scale,
                  const BlameOptions& options, RecentNorms& recent, StepRecord& record) {
  const bool sums_are_whole =
      (task.joins_tensor_sums || plan.joined_sum_count == 0) && plan.tensor_sums_are_whole;
  const bool sees_all_stages = options.across_stages || plan.layout.stages.empty();
  const bool lists_largest =
      sums_are_whole && sees_all_stages && (options.largest || options.per_parameter);
  if (!lists_largest && plan.layers.names.empty() && !options.across_stages &&
      !record.overflowed()) {
    return;
  }
  const auto norm_of = [&](double sum) {
    return (task.order == 2 ? std::sqrt(sum) : sum) / loss_scale;
  };

  std::vector<NamedSum> sums = sums_of(plan, task);
  if (options.per_parameter) {
    for (std::size_t i = 0; i < plan.parameters.size(); ++i) {
      record.norms.emplace_back(sums[i].name, norm_of(sums[i].sum));
    }
  }
  if (options.across_stages) {
    sums = sums_of_all_stages(plan.layout, sums, plan.layers.by_pattern, reduction(task.order));
  }

  // Growth is followed for the layers, or else for the parameters, or not at all.
  std::optional<NamedSum::Kind> followed;
  if (std::ranges::count(sums, NamedSum::kLayer, &NamedSum::kind) > 0) {
    followed = NamedSum::kLayer;
  } else if (options.per_parameter) {
    followed = NamedSum::kParameter;
  }

  Candidates norms;
  Candidates ratios;
  for (const auto& [name, sum, kind] : sums) {
    const double norm = norm_of(sum);
    if (kind == NamedSum::kLayer) {
      record.layers.emplace_back(name, norm);
    } else {
      ++record.parameter_count;
      if (!std::isfinite(sum)) record.nonfinite.push_back(name);
    }
    if (norm <= 0 || !std::isfinite(norm)) continue;
    if (lists_largest && kind == NamedSum::kParameter) norms.emplace_back(&name, norm);
    if (kind != followed) continue;

    double& average = recent.try_emplace(name, norm).first->second;
    if (norm > average) ratios.emplace_back(&name, norm / average);
    if (!record.overflowed()) {
      const double counted = std::min(norm, kLargestAveragedRatio * average);
      average = kAverageDecay * average + (1 - kAverageDecay) * counted;
    }
  }
  record.largest = largest_of(std::move(norms));
  record.grew = largest_of(std::move(ratios));
}

}  // namespace gradclip
