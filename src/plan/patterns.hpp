// Picks parameters by name: for groups, and for the layers of a report.
#pragma once

#include "plan/plan.hpp"

namespace gradclip {

class NameIndex {
 public:
  explicit NameIndex(std::vector<std::string> names);

  // The positions of the names that equal `pattern`, or match it as a shell's pattern would.
  [[nodiscard]] std::vector<std::int32_t> matches(const std::string& pattern) const;

 private:
  std::vector<std::string> names_;
  std::vector<std::int32_t> sorted_;
};

// Moves a parameter from the main group to another. Throws if it is in a third.
void put_in_group(ParameterInfo& parameter, int group);

// One layer for each pattern; or, with none, for each module `depth` levels down; or no layers.
Layers layers_of(const std::vector<ParameterInfo>& parameters, int depth,
                 const std::vector<std::string>& patterns);

// One layer for each of a model's repeated blocks, and for each other module. Frozen parameters are
// left out.
Layers repeated_blocks(const std::vector<ParameterInfo>& parameters);

}  // namespace gradclip
