// The caller's all-reduce over one group of ranks.
#pragma once

#include <memory>
#include <vector>

#include "gradclip/executor.hpp"

namespace gradclip {

class Communicator {
 public:
  virtual ~Communicator() = default;

  // Combines the buffer in place. One that lies elsewhere than the group's messages is moved there
  // and back.
  virtual void all_reduce(const Buffer& buffer, Reduce how) = 0;

  bool on_host = true;  // Its messages lie in the host's memory, so every rank sees the results.
  // One number travels much faster than many, and all ranks get the same bits of a float64 sum.
  bool favours_one_number = false;

  // The settings on which all ranks agreed in their latest calls; see engine/one_number.hpp.
  struct Agreement {
    Header header;
    std::int64_t steps = 0;
    int calls = 0;
    std::int64_t layout = 0;  // The `serial` of this rank's last one.
  } agreement;
};

// Ranks in the order of their mesh, where they come from one.
using Ranks = std::vector<int>;

// A group that this rank belongs to.
struct ReduceGroup {
  Ranks ranks;
  std::shared_ptr<Communicator> communicator;
};

}  // namespace gradclip
