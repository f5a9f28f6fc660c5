// Describes a rule's next action as a function of a norm that is not known yet. A GPU evaluates the
// function, so the host need not wait for the norm. src/core/forecast.hpp has the arithmetic.
#pragma once

#include "gradclip/partial_norm.hpp"

namespace gradclip {

// The step is skipped if the norm is above `skip_above`. Otherwise its limit is the least of
// `max_norm` and the limits that the two curves give.
struct Forecast {
  // If z = (norm - mean) / spread is above `threshold`, the limit is mean + reach / z.
  struct ZScore {
    double threshold = kInfinity;
    double mean = 0;
    double spread = 1;
    double reach = 0;
  };
  // Holds three neighbours among the sorted earlier norms. The new norm is sorted in among them,
  // and the limit then lies `share` of the way from the second of the four to the third.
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
