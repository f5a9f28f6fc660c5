// Picks parameters by name: for groups, and for the layers of a report.
#pragma once

#include "plan/plan.hpp"

namespace gradclip {

class NameIndex {
 public:
  explicit NameIndex(std::vector<std::string> names);

  // Returns the positions of the names that equal `pattern`, or match it as a shell's pattern
  // would.
  [[nodiscard]] std::vector<std::int32_t> matches(const std::string& pattern) const;

 private:
  std::vector<std::string> names_;
  std::vector<std::int32_t> sorted_;
};

// Moves a parameter from the main group to another. Throws if a third group already has it.
void put_in_group(ParameterInfo& parameter, int group);

// Returns one layer for each pattern. Without patterns, it returns one layer for each module that
// is `depth` levels down, or no layers if `depth` is 0.
Layers layers_of(const std::vector<ParameterInfo>& parameters, int depth,
                 const std::vector<std::string>& patterns);

// Returns one layer for each of a model's repeated blocks, and for each other module. Frozen
// parameters are left out.
Layers repeated_blocks(const std::vector<ParameterInfo>& parameters);

}  // namespace gradclip
