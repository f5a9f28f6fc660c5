#include "diagnose/blame.hpp"

#include <cmath>

#include "diagnose/stages.hpp"

namespace gradclip {
namespace {

constexpr std::size_t kNamed = 5;
constexpr double kMemory = 0.9;     // Of the moving averages, which...
constexpr double kMaxEmaRatio = 2;  // ...a spike raises no more than a norm this many times theirs.

double joined(double a, double b, double order) {
  return order == kInfinity && std::isfinite(a + b) ? std::max(a, b) : a + b;
}

std::vector<NamedSum> sums_of(const Plan& plan, const NormTask& task) {
  const std::span<const double> parts = elements<double>(task.parts);
  std::vector<NamedSum> sums;
  sums.reserve(plan.parameters.size() + plan.layers.names.size());
  for (std::size_t i = 0; i < plan.parameters.size(); ++i) {
    const double local = parts[plan.places[i].local];
    const bool exempt = plan.parameters[i].group + 1 == std::ssize(plan.groups);
    NamedSum::Kind kind = exempt ? NamedSum::kExempt : NamedSum::kParameter;
    if (!plan.role(i).first_stage) kind = NamedSum::kTiedCopy;
    sums.push_back({plan.parameters[i].name,
                    std::isfinite(local) ? parts[plan.places[i].whole] : local, kind});
  }
  for (std::size_t layer = 0; layer < plan.layers.names.size(); ++layer) {
    double sum = 0;
    bool here = !plan.layout.pipelined;
    for (const std::int32_t i : plan.layers.tensors[layer]) {
      if (sums[i].kind == NamedSum::kTiedCopy) continue;
      sum = joined(sum, sums[i].sum, task.order);
      here = true;
    }
    if (here) sums.push_back({plan.layers.names[layer], sum, NamedSum::kLayer});
  }
  return sums;
}

NamedNumbers top(std::vector<std::pair<const std::string*, double>> numbers) {
  const auto last = numbers.begin() + std::ptrdiff_t(std::min(kNamed, numbers.size()));
  // Of equal numbers, the earlier name comes first.
  std::partial_sort(numbers.begin(), last, numbers.end(), [](const auto& a, const auto& b) {
    return a.second != b.second ? a.second > b.second : a.first < b.first;
  });
  NamedNumbers named;
  for (const auto& [name, number] : std::span(numbers.begin(), last))
    named.emplace_back(*name, number);
  return named;
}

}  // namespace

void assign_blame(const Plan& plan, const NormTask& task, double loss_scale,
                  const BlameOptions& options, RecentNorms& recent, StepRecord& record) {
  const bool has_layers = !plan.layers.names.empty();
  const bool whole = (task.joins_parts || plan.joined_parts == 0) && plan.parts_are_whole &&
                     (options.across_stages || plan.layout.stages.empty());
  const bool largest = whole && (options.largest || options.per_parameter);
  if (!largest && !has_layers && !options.across_stages && !record.overflowed()) return;
  const auto norm_of = [&](double sum) {
    return (task.order == 2 ? std::sqrt(sum) : sum) / loss_scale;
  };

  std::vector<NamedSum> sums = sums_of(plan, task);
  for (std::size_t i = 0; options.per_parameter && i < plan.parameters.size(); ++i) {
    record.norms.emplace_back(sums[i].name, norm_of(sums[i].sum));
  }
  if (options.across_stages) {
    sums = sums_of_all_stages(plan.layout, sums, plan.layers.by_pattern, reduction(task.order));
  }

  const bool by_layer = std::ranges::count(sums, NamedSum::kLayer, &NamedSum::kind) > 0;
  std::vector<std::pair<const std::string*, double>> sizes;
  std::vector<std::pair<const std::string*, double>> ratios;
  for (const auto& [name, sum, kind] : sums) {
    const double norm = norm_of(sum);
    if (kind == NamedSum::kLayer) {
      record.layers.emplace_back(name, norm);
    } else if (!std::isfinite(sum)) {
      record.nonfinite.push_back(name);
    }
    record.parameter_count += kind == NamedSum::kLayer ? 0 : 1;
    if (!(norm > 0 && norm < kInfinity)) continue;
    if (largest && kind == NamedSum::kParameter) sizes.emplace_back(&name, norm);
    if (by_layer ? kind != NamedSum::kLayer
                 : !options.per_parameter || kind != NamedSum::kParameter) {
      continue;
    }
    double& average = recent.try_emplace(name, norm).first->second;
    if (norm > average) ratios.emplace_back(&name, norm / average);
    if (record.overflowed()) continue;
    average = kMemory * average + (1 - kMemory) * std::min(norm, kMaxEmaRatio * average);
  }
  record.largest = top(std::move(sizes));
  record.grew = top(std::move(ratios));
}

}  // namespace gradclip
