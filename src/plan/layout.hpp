// Who counts which gradient, and over which groups the counts are combined. All of it follows from
// the parameters and the caller's arguments, never from which gradients this rank happens to have,
// so every rank runs the same collectives.
#pragma once

#include <functional>
#include <span>
#include <string>

#include "plan/communicator.hpp"

namespace gradclip {

// How one kind of tensor is spread. Many parameters share one.
struct ResolvedSharding {
  Ranks mesh{};                             // Empty if it has none.
  std::vector<ReduceGroup> mesh_groups{};   // The mesh's dimensions.
  std::vector<ReduceGroup> mesh_shards{};   // Those that cut it.
  bool first_copy = true;                   // This rank holds the first of its copies in the mesh.
  std::vector<ReduceGroup> sharded_over{};  // Named for this parameter by the caller.
  std::vector<ReduceGroup> replicated_over{};
};

// This rank's part in one kind of tensor.
struct ShardRole {
  bool leads = true;        // It goes into its own, per-parameter norm from this rank.
  bool counted = true;      // It goes into the message from this rank.
  int tie = 0;              // Which section of the message: 0, or 1 + its place in `Layout::ties`.
  bool first_stage = true;  // No other pipeline stage counts it instead.
  bool in_mesh = false;
  bool cut_by_caller = false;
};

// One all-reduce of a schedule.
struct ReduceStep {
  ReduceGroup group;
  bool muted = false;  // An earlier step made this rank equal to another here, so it sends zeros.
};

struct Layout {
  std::int64_t serial = 0;  // Tells it from others in this process; 0 if each call makes it anew.
  int rank = 0;
  std::vector<ReduceStep> shards;  // Over ranks that hold pieces of the same parameters.
  std::vector<ReduceStep> stages;  // Then over ranks that hold other parameters.
  // Weights that are tied across stages travel through `shards` apart from the rest. Each entry
  // says whether this rank then adds them in. So it does not matter which rank of a mesh counted
  // them.
  struct Tie {
    std::vector<Ranks> copies;
    bool adds;
  };
  std::vector<Tie> ties;
  std::vector<ShardRole> roles;  // One for each ResolvedSharding.
  bool pipelined = false;        // The caller says that other ranks hold other parameters.
  bool cut_by_caller = false;    // The caller names the groups of some parameters.
  bool names_nothing = false;    // The caller's mapping of parameters to groups is empty.
  std::string error;             // To be raised once this rank has joined the collectives.

  [[nodiscard]] bool communicates() const { return !shards.empty() || !stages.empty(); }
  // How many of the groups carry their messages in the host's memory.
  [[nodiscard]] std::size_t host_groups() const;
  [[nodiscard]] bool has_device_group() const {
    return host_groups() < shards.size() + stages.size();
  }
};

// Gives one existing group in place of orthogonal ones, or else those. `ranks` may be empty:
// unknown.
using FuseGroups =
    std::function<std::vector<ReduceGroup>(const std::vector<ReduceGroup>&, const Ranks& ranks)>;

// `mapped` are groups to reduce over even if no sharding names them. Throws std::invalid_argument
// for meshes that cannot be combined.
Layout lay_out(int rank, std::span<const ResolvedSharding> shardings,
               std::vector<ReduceGroup> mapped, const std::vector<ReduceGroup>& stages,
               const FuseGroups& fuse);

}  // namespace gradclip
