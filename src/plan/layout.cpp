#include "plan/layout.hpp"

#include <algorithm>
#include <atomic>
#include <tuple>
#include <unordered_set>

#include "core/require.hpp"

namespace gradclip {
namespace {

// Returns the ranks that are in both lists, in the order of `a`.
Ranks common(const Ranks& a, const Ranks& b) {
  const std::unordered_set<int> others(b.begin(), b.end());
  Ranks both;
  std::ranges::copy_if(a, back_inserter(both), [&](int rank) { return others.contains(rank); });
  return both;
}

bool within(const Ranks& part, const Ranks& whole) {
  return part.size() <= whole.size() && common(part, whole).size() == part.size();
}

bool overlap(const Ranks& a, const Ranks& b) { return common(a, b).size() > 1; }

// Returns orthogonal groups that together reach all ranks of the meshes.
std::vector<ReduceGroup> groups_spanning_meshes(std::span<const ResolvedSharding> shardings,
                                                const FuseGroups& fuse) {
  std::vector<const ResolvedSharding*> meshes;
  for (const ResolvedSharding& sharding : shardings) meshes.push_back(&sharding);
  std::ranges::stable_sort(meshes, std::greater{},
                           [](auto* sharding) { return sharding->mesh.size(); });
  std::vector<ReduceGroup> chain;
  std::vector<Ranks> covered;
  for (const ResolvedSharding* sharding : meshes) {
    const std::size_t before = chain.size();
    for (const ReduceGroup& group : sharding->mesh_groups) {
      const auto contains_group = [&](const Ranks& ranks) { return within(group.ranks, ranks); };
      if (std::ranges::any_of(covered, contains_group)) continue;
      require(
          std::ranges::none_of(covered, [&](auto& ranks) { return overlap(group.ranks, ranks); }),
          "The gradients' meshes overlap, but neither contains the other, and they are not "
          "orthogonal. Please slice them from one mesh.");
      chain.push_back(group);
    }
    if (chain.size() > before) covered.push_back(sharding->mesh);
  }
  if (chain.size() < 2) return chain;
  return fuse(chain, covered.size() == 1 ? covered[0] : Ranks{});
}

// Adds an all-reduce over the group, unless an earlier one has covered all of its ranks.
void add_reduce_step(Layout& layout, std::vector<ReduceStep>& steps, const ReduceGroup& group) {
  bool sends_zeros = false;
  for (const auto* earlier : {&layout.shards, &layout.stages}) {
    for (const ReduceStep& step : *earlier) {
      const Ranks covered_ranks = common(group.ranks, step.group.ranks);
      if (covered_ranks.size() == group.ranks.size()) return;
      sends_zeros = sends_zeros || std::ranges::min(covered_ranks) != layout.rank;
    }
  }
  steps.push_back({group, sends_zeros});
}

// One replica of a tensor is spread over the product of `extents`, each of which contains this
// rank. Returns whether that replica includes the group's first rank.
bool includes_first_rank(int rank, const Ranks& group, const std::vector<const Ranks*>& extents) {
  std::vector<Ranks> intersections;
  intersections.reserve(extents.size());
  for (const Ranks* extent : extents) intersections.push_back(common(group, *extent));
  std::ranges::stable_sort(intersections, std::greater{}, &Ranks::size);
  const auto place = [&](int member) { return std::ranges::find(group, member) - group.begin(); };
  std::size_t reached = 1;
  std::ptrdiff_t lowest = place(rank);
  for (auto current = intersections.begin(); current != intersections.end(); ++current) {
    if (std::any_of(intersections.begin(), current,
                    [&](auto& wider) { return within(*current, wider); }))
      continue;
    reached *= current->size();
    lowest += place(current->front()) - place(rank);  // In a mesh, moves along dimensions add up.
  }
  return reached >= group.size() || lowest == 0;
}

ShardRole role_of(const ResolvedSharding& sharding, const std::vector<ReduceGroup>& stages,
                  Layout& layout) {
  for (const ReduceGroup& replicas : sharding.replicated_over) {
    const auto overlaps_replicas = [&](const ReduceGroup& group) {
      return overlap(replicas.ranks, group.ranks);
    };
    if (std::ranges::any_of(sharding.sharded_over, overlaps_replicas) ||
        std::ranges::any_of(sharding.mesh_shards, overlaps_replicas)) {
      layout.error = "A parameter is in replicated_over= for ranks that it is also sharded over.";
    }
  }
  std::vector<const Ranks*> extents;
  for (const auto* groups : {&sharding.sharded_over, &stages}) {
    for (const ReduceGroup& group : *groups) extents.push_back(&group.ranks);
  }
  if (!sharding.mesh.empty()) extents.push_back(&sharding.mesh);

  ShardRole role{.in_mesh = !sharding.mesh.empty(),
                 .sharded_by_caller = !sharding.sharded_over.empty()};
  role.counts_in_tensor_norm =
      sharding.is_first_replica && std::ranges::all_of(layout.shards, [&](const ReduceStep& step) {
        return includes_first_rank(layout.rank, step.group.ranks, extents);
      });
  bool first_stage = true;
  bool tied_across_stages =
      !layout.shards.empty() && !sharding.replicated_over.empty() && !stages.empty();
  for (const ReduceGroup& stage : stages) {
    for (const ReduceGroup& replicas : sharding.replicated_over) {
      first_stage = first_stage && common(replicas.ranks, stage.ranks).front() == layout.rank;
    }
    for (const ReduceStep& step : layout.shards) {
      tied_across_stages = tied_across_stages && !overlap(stage.ranks, step.group.ranks);
    }
  }
  role.first_stage = first_stage;
  role.counted = role.counts_in_tensor_norm && (tied_across_stages || first_stage);
  if (tied_across_stages) {
    std::vector<Ranks> replicas(sharding.replicated_over.size());
    std::ranges::transform(sharding.replicated_over, replicas.begin(), &ReduceGroup::ranks);
    const auto known = std::ranges::find(layout.ties, replicas, &Layout::Tie::replicas);
    role.tie = static_cast<int>(known - layout.ties.begin()) + 1;
    if (known == layout.ties.end()) layout.ties.push_back({replicas, first_stage});
  }
  return role;
}

}  // namespace

std::size_t Layout::host_groups() const {
  const auto on_host = [](const ReduceStep& step) { return step.group.communicator->on_host; };
  return std::ranges::count_if(shards, on_host) + std::ranges::count_if(stages, on_host);
}

Layout lay_out(int rank, std::span<const ResolvedSharding> shardings,
               std::vector<ReduceGroup> mapped, const std::vector<ReduceGroup>& stages,
               const FuseGroups& fuse) {
  Layout layout;
  static std::atomic<std::int64_t> serial;
  layout.serial = ++serial;
  layout.rank = rank;
  for (const ReduceGroup& group : groups_spanning_meshes(shardings, fuse)) {
    add_reduce_step(layout, layout.shards, group);
  }
  // Ranks may list their parameters in any order, so the caller's groups go by size and stride.
  std::ranges::stable_sort(mapped, {}, [](const ReduceGroup& group) {
    const auto [least, greatest] = std::ranges::minmax(group.ranks);
    return std::tuple(-std::ssize(group.ranks), greatest - least);
  });
  for (const ReduceGroup& group : mapped) add_reduce_step(layout, layout.shards, group);
  for (const ReduceGroup& group : stages) add_reduce_step(layout, layout.stages, group);
  for (const ResolvedSharding& sharding : shardings) {
    layout.roles.push_back(role_of(sharding, stages, layout));
  }
  return layout;
}

}  // namespace gradclip
