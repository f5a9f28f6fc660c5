// Checks a C++ caller's layout against its gradients, over the ranks that its all-reduce reaches.
#pragma once

#include "api/views.hpp"
#include "gradclip/clipper.hpp"
#include "plan/communicator.hpp"

namespace gradclip {

// Each rank makes the same calls, so all know whether one is checked. That takes one more
// all-reduce, and waits for the device.
class LayoutCheck {
 public:
  [[nodiscard]] bool is_due() const { return steps_ < kSteps && calls_ < kMostCalls; }

  // Throws std::invalid_argument, on some ranks, if replicated gradients differ, or if several
  // ranks hold a piece of a tensor that is marked in `by_rows`. A rank that `has_refused` its
  // gradients only joins.
  void run(const std::vector<Parameter>& parameters, const std::vector<bool>& by_rows,
           bool has_refused, const Memory& memory, Communicator& ranks, int rank);

 private:
  static constexpr int kSteps = 6;  // Those whose gradients are zero or not finite do not count.
  static constexpr int kMostCalls = 100;

  int steps_ = 0;
  int calls_ = 0;
};

}  // namespace gradclip
