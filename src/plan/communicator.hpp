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

  // Combines the buffer in place. A buffer on another device than the group's is moved there and
  // back.
  virtual void all_reduce(const Buffer& buffer, Reduce operation) = 0;

  bool on_host = true;     // The group's messages are in host memory, so every rank can read them.
  bool has_values = true;  // False for torch's fake backend, which is used for tracing.

  // Digests of the calls on which this rank has seen the others agree; see NormReducer.
  std::set<std::int64_t> agreed;
};

// A list of global ranks. Ranks that come from a device mesh are in the mesh's order.
using Ranks = std::vector<int>;

// A group that this rank belongs to.
struct ReduceGroup {
  Ranks ranks;
  std::shared_ptr<Communicator> communicator;
};

}  // namespace gradclip
