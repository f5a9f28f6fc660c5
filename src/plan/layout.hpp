// Says which rank counts each gradient, and over which groups the sums are reduced. A layout
// follows from the parameters and the caller's arguments, never from which gradients this rank
// happens to have, so every rank runs the same collectives.
#pragma once

#include <functional>
#include <span>
#include <string>

#include "plan/communicator.hpp"

namespace gradclip {

// How one kind of tensor is spread over the ranks. Many parameters share one ResolvedSharding.
struct ResolvedSharding {
  Ranks mesh{};                            // It is empty if the tensor has no mesh.
  std::vector<ReduceGroup> mesh_groups{};  // One group for each dimension of the mesh.
  std::vector<ReduceGroup> mesh_shards{};  // The dimensions along which the tensor is sharded.
  bool is_first_replica = true;            // This rank holds the first replica in the mesh.
  // The groups that the caller has named for this parameter.
  std::vector<ReduceGroup> sharded_over{};
  std::vector<ReduceGroup> replicated_over{};
};

// What this rank does with one kind of tensor.
struct ShardRole {
  // This rank's shard goes into the per-parameter norm of the tensor.
  bool counts_in_tensor_norm = true;
  bool counted = true;  // This rank's shard goes into the global norm.
  // The tensor's section of the message: 0, or 1 plus its index in `Layout::ties`.
  int tie = 0;
  bool first_stage = true;  // No other pipeline stage counts the tensor instead of this stage.
  bool in_mesh = false;
  bool sharded_by_caller = false;  // A `sharded_over` mapping names the tensor.
};

// One all-reduce of a schedule.
struct ReduceStep {
  ReduceGroup group;
  // An earlier all-reduce has given another rank of this group the same sums, so this rank sends
  // zeros.
  bool sends_zeros = false;
};

struct Layout {
  std::int64_t serial = 0;  // It is unique in this process, or 0 if each call builds a new layout.
  int rank = 0;
  // The first all-reduces, over the ranks that hold shards of the same parameters.
  std::vector<ReduceStep> shards;
  // The all-reduces that follow, over the ranks that hold other parameters.
  std::vector<ReduceStep> stages;
  // Weights that are tied across pipeline stages have their own section of the message while it is
  // reduced over `shards`. Afterwards, only the ranks whose entry has `adds` set add that section
  // to the norm. So it does not matter which rank of a mesh counted the tied weights.
  struct Tie {
    std::vector<Ranks> replicas;
    bool adds;
  };
  std::vector<Tie> ties;
  std::vector<ShardRole> roles;    // One for each ResolvedSharding.
  bool pipelined = false;          // The caller says that other ranks hold other parameters.
  bool sharded_by_caller = false;  // The caller names the groups of some parameters.
  bool has_empty_mapping = false;  // The caller's mapping of parameters to groups is empty.
  std::string error;               // It is raised once this rank has joined the collectives.

  [[nodiscard]] bool communicates() const { return !shards.empty() || !stages.empty(); }
  // Returns how many of the groups carry their messages in the host's memory.
  [[nodiscard]] std::size_t host_groups() const;
  [[nodiscard]] bool has_device_group() const {
    return host_groups() < shards.size() + stages.size();
  }
};

// Returns one existing group that can replace the orthogonal groups, or else those groups. `ranks`
// are the ranks that they span together, or empty if those are not known.
using FuseGroups =
    std::function<std::vector<ReduceGroup>(const std::vector<ReduceGroup>&, const Ranks& ranks)>;

// `mapped` are groups to reduce over even if no sharding names them. Throws std::invalid_argument
// for meshes that cannot be combined.
Layout lay_out(int rank, std::span<const ResolvedSharding> shardings,
               std::vector<ReduceGroup> mapped, const std::vector<ReduceGroup>& stages,
               const FuseGroups& fuse);

}  // namespace gradclip
