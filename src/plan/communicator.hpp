// The caller's all-reduce over one group of ranks.
#pragma once

#include <memory>
#include <set>
#include <vector>

#include "gradclip/executor.hpp"

namespace gradclip {

class Communicator {
 public:
  virtual ~Communicator() = default;

  // Combines the buffer in place. One that lies elsewhere than the group's messages is moved there
  // and back.
  virtual void all_reduce(const Buffer& buffer, Reduce how) = 0;

  bool on_host = true;     // Its messages lie in the host's memory, so every rank sees the results.
  bool has_values = true;  // False for a group that only pretends, as when a program is traced.

  // Digests of the calls on which this rank has seen the others agree; see NormReducer.
  std::set<std::int64_t> agreed;
};

// Ranks in the order of their mesh, where they come from one.
using Ranks = std::vector<int>;

// A group that this rank belongs to.
struct ReduceGroup {
  Ranks ranks;
  std::shared_ptr<Communicator> communicator;
};

}  // namespace gradclip
