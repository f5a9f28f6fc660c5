// Lets every rank see the per-tensor sums of all pipeline stages, through all-reduces alone.
#pragma once

#include <string>

#include "plan/layout.hpp"

namespace gradclip {

// A parameter's or a layer's sum of powers, from which its norm follows.
struct NamedSum {
  enum Kind : std::uint8_t { kParameter, kExempt, kTiedReplica, kLayer };
  std::string name;
  double sum;
  Kind kind;
};

// Returns the sum of two sums, or the larger. A NaN or an infinity in either is kept.
double combine_sums(double first, double second, Reduce operation);

// Returns all stages' sums, stage after stage. It communicates. If stages use the same names, each
// name gets its stage in front, as in "stage1/0.weight". With `joins_layers`, layers that have the
// same name are combined instead.
std::vector<NamedSum> sums_of_all_stages(const Layout& layout, const std::vector<NamedSum>& own,
                                         bool joins_layers, Reduce operation);

}  // namespace gradclip
