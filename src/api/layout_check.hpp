// Checks a C++ caller's layout against its gradients, over the ranks that its all-reduce reaches.
#pragma once

#include "api/views.hpp"
#include "diagnose/replicas.hpp"
#include "gradclip/clipper.hpp"
#include "plan/communicator.hpp"

namespace gradclip {

// Every rank makes the same calls, so all ranks know whether a call is checked. A checked call
// takes one more all-reduce, and waits for the device.
class LayoutCheck {
 public:
  [[nodiscard]] bool is_due() const { return steps_ < kCheckedSteps && calls_ < kMostCheckedCalls; }

  // Throws std::invalid_argument, on some ranks, if replicated gradients differ, or if several
  // ranks hold a shard of a tensor that is marked in `by_rows`. A rank that `has_refused` its
  // gradients only joins the all-reduce.
  void run(const std::vector<Parameter>& parameters, const std::vector<bool>& by_rows,
           bool has_refused, const Memory& memory, Communicator& ranks, int rank);

 private:
  int steps_ = 0;
  int calls_ = 0;
};

}  // namespace gradclip
