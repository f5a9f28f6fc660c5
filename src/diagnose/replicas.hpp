// Compares the norms of gradients that several ranks are supposed to replicate. The layout checks
// of the Python package and of the C++ API both go by these tolerances.
#pragma once

#include <vector>

namespace gradclip {

// A layout is checked in this many steps. A step whose norm is zero or not finite does not count,
// but the check ends after `kMostCheckedCalls` calls in any case.
inline constexpr int kCheckedSteps = 6;
inline constexpr int kMostCheckedCalls = 100;

// Returns the relative difference that two replicas' norms may have. Ranks that each compute the
// same gradient may differ in its last bits.
double replica_tolerance(bool is_half_precision);

// Returns whether two norms of one tensor differ by more than `tolerance`. A gradient that should
// be zero consists of rounding noise, so differences far below the rank's `total_norm` are ignored.
bool norms_differ(double first, double second, double total_norm, double tolerance);

// One rank's norms of the tensors that it should share with other ranks.
struct ReplicaNorms {
  std::vector<double> norms;
  double total_norm = 0;  // The norm of all the rank's gradients, replicated or not.
  double tolerance = 0;
  bool is_counted = true;  // This rank's replicas go into the global norm, so none may be absent.
};

// Returns whether two ranks hold the same tensors. They may list them in any order, and a rank that
// is not counted may lack some. Non-finite gradients agree, since all ranks skip such a step.
bool replicas_agree(const ReplicaNorms& first, const ReplicaNorms& second);

// Returns the positions at which two lists of norms differ. Lists of different lengths cannot be
// lined up, so the result is then empty.
std::vector<int> differing_replicas(const ReplicaNorms& first, const ReplicaNorms& second);

}  // namespace gradclip
