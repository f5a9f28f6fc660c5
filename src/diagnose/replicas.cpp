#include "diagnose/replicas.hpp"

#include <algorithm>
#include <cmath>

namespace gradclip {
namespace {

constexpr double kNoiseShare = 1e-3;  // A norm below this share of a rank's total is noise.

// Returns whether each norm of `subset` has a partner of its own in `superset`.
bool has_partners(const ReplicaNorms& subset, const ReplicaNorms& superset) {
  const double total_norm = std::max(subset.total_norm, superset.total_norm);
  const double tolerance = std::max(subset.tolerance, superset.tolerance);
  const double noise = kNoiseShare * total_norm;
  std::vector<double> norms = subset.norms;
  std::erase_if(norms, [&](double norm) { return norm <= noise; });
  // The factor of two keeps a norm at the edge of the noise from being present on one rank only.
  const auto is_needed = [&](double norm) { return norm > 2 * noise; };
  if (subset.is_counted && std::ssize(norms) < std::ranges::count_if(superset.norms, is_needed)) {
    return false;
  }

  std::vector<double> candidates = superset.norms;
  std::ranges::sort(norms);
  std::ranges::sort(candidates);
  auto next = candidates.begin();
  for (const double norm : norms) {
    next = std::find_if(next, candidates.end(), [&](double candidate) {
      return !norms_differ(norm, candidate, total_norm, tolerance);
    });
    if (next == candidates.end()) return false;
    ++next;
  }
  return true;
}

}  // namespace

double replica_tolerance(bool is_half_precision) { return is_half_precision ? 2e-2 : 1e-3; }

bool norms_differ(double first, double second, double total_norm, double tolerance) {
  const double allowed = std::max(tolerance * std::max(first, second), kNoiseShare * total_norm);
  return std::abs(first - second) > allowed;
}

bool replicas_agree(const ReplicaNorms& first, const ReplicaNorms& second) {
  if (!std::isfinite(first.total_norm + second.total_norm)) return true;
  return has_partners(first, second) || has_partners(second, first);
}

std::vector<int> differing_replicas(const ReplicaNorms& first, const ReplicaNorms& second) {
  std::vector<int> positions;
  if (first.norms.size() != second.norms.size()) return positions;
  const double total_norm = std::max(first.total_norm, second.total_norm);
  const double tolerance = std::max(first.tolerance, second.tolerance);
  for (int i = 0; i < std::ssize(first.norms); ++i) {
    if (norms_differ(first.norms[i], second.norms[i], total_norm, tolerance)) {
      positions.push_back(i);
    }
  }
  return positions;
}

}  // namespace gradclip
