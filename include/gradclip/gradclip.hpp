// gradclip: exact gradient clipping.
//
//   std::vector<float> gradient = {3, 4};
//   gradclip::clip_norm({gradclip::view(gradient)}, 1.0);
//
// Bad input throws std::invalid_argument before anything is written.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "gradclip/clipper.hpp"
#include "gradclip/cpu.hpp"
#include "gradclip/partial_norm.hpp"
#include "gradclip/rules.hpp"
#include "gradclip/view.hpp"

namespace gradclip {

struct NormOptions {
  double order = 2;
  double eps = 1e-6;
  // It is called once for orders 0, 1, 2 and ±inf (twice on a near-tie), and twice for other
  // orders. A rank whose views are bad still calls it; every rank then throws.
  AllReduce all_reduce{};
};

// Returns the norm of all elements. For orders 1, 2 and ±inf, `rounded` is the nearest float32 to
// the true norm, whatever the order and splits of the views, the ranks, the threads or the
// processor.
Verdict total_norm(const std::vector<View>& views, const NormOptions& options = {});

// Multiplies each element by min(1, max_norm / (norm + eps)). One NaN spreads to all elements.
Verdict clip_norm(const std::vector<View>& views, double max_norm, const NormOptions& options = {});

// Clamps each element to [-limit, limit].
void clip_value(const std::vector<View>& views, double limit);

}  // namespace gradclip
