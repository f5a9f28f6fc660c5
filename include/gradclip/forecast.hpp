// A rule's next action, as a function of a norm that is not known yet. A GPU works it out by
// itself, so the host need not wait for that norm. src/core/forecast.hpp has the arithmetic.
#pragma once

#include "gradclip/partial_norm.hpp"

namespace gradclip {

// The limit is the least of `max_norm` and those that follow from the two curves.
struct Forecast {
  // With z = (norm - mean) / spread above `threshold`, the limit is mean + reach / z.
  struct ZScore {
    double threshold = kInfinity;
    double mean = 0;
    double spread = 1;
    double reach = 0;
  };
  // Three neighbours among the sorted earlier norms. Once this norm has joined them, the limit lies
  // `share` of the way from the second of the four to the third.
  struct Percentile {
    double least = kInfinity;
    double middle = kInfinity;
    double most = kInfinity;
    double share = 0;
  };

  double max_norm = kInfinity;
  double eps = 0;
  double skip_above = kInfinity;
  ZScore z_score{};
  Percentile percentile{};
};

}  // namespace gradclip
