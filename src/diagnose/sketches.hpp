// Sketches of a step's gradients, which go into the step log for `gradclip compare`.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace gradclip {

struct ParameterSketch {
  std::string name;
  std::vector<std::int64_t> shape;  // The shape of the whole parameter, over all ranks.
  std::vector<double> values;       // It is empty if no rank has a gradient.
};

struct Sketches {
  std::string precision;  // The coarsest number format that went into the gradients.
  std::vector<ParameterSketch> parameters;
};

}  // namespace gradclip
