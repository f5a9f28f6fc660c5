// Lets every rank see the per-tensor sums of all pipeline stages, through all-reduces alone.
#pragma once

#include <string>

#include "plan/layout.hpp"

namespace gradclip {

struct NamedSum {
  enum Kind : std::uint8_t { kParameter, kExempt, kTiedCopy, kLayer };
  std::string name;
  double sum;
  Kind kind;
};

// Stage after stage. If stages use the same names, each name gets its stage in front, as in
// "stage1/0.weight"; but with `joins_layers`, layers of one name are combined, by `how`.
std::vector<NamedSum> sums_of_all_stages(const Layout& layout, const std::vector<NamedSum>& mine,
                                         bool joins_layers, Reduce how);

}  // namespace gradclip
