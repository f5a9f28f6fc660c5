#include "plan/layout.hpp"

#include <algorithm>
#include <atomic>
#include <tuple>
#include <unordered_set>

#include "core/require.hpp"

namespace gradclip {
namespace {

// In the order of `a`.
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

// Orthogonal groups that together reach all ranks of the meshes.
std::vector<ReduceGroup> spanning(std::span<const ResolvedSharding> shardings,
                                  const FuseGroups& fuse) {
  std::vector<const ResolvedSharding*> meshes;
  for (const ResolvedSharding& sharding : shardings) meshes.push_back(&sharding);
  std::ranges::stable_sort(meshes, std::greater{}, [](auto* each) { return each->mesh.size(); });
  std::vector<ReduceGroup> chain;
  std::vector<Ranks> covered;
  for (const ResolvedSharding* sharding : meshes) {
    const std::size_t before = chain.size();
    for (const ReduceGroup& group : sharding->mesh_groups) {
      const auto holds_it = [&](const Ranks& ranks) { return within(group.ranks, ranks); };
      if (std::ranges::any_of(covered, holds_it)) continue;
      require(
          std::ranges::none_of(covered, [&](auto& ranks) { return overlap(group.ranks, ranks); }),
          "the gradients' meshes overlap without one containing the other or being orthogonal "
          "to it; slice them from one mesh");
      chain.push_back(group);
    }
    if (chain.size() > before) covered.push_back(sharding->mesh);
  }
  if (chain.size() < 2) return chain;
  return fuse(chain, covered.size() == 1 ? covered[0] : Ranks{});
}

// Adds a step, unless its ranks already agree.
void extend(Layout& layout, std::vector<ReduceStep>& steps, const ReduceGroup& group) {
  bool muted = false;
  for (const auto* earlier : {&layout.shards, &layout.stages}) {
    for (const ReduceStep& step : *earlier) {
      const Ranks equal = common(group.ranks, step.group.ranks);
      if (equal.size() == group.ranks.size()) return;
      muted = muted || std::ranges::min(equal) != layout.rank;
    }
  }
  steps.push_back({group, muted});
}

// One copy of a tensor lies on the product of `extents`, each of which contains this rank. Whether
// that is the copy with the group's first rank in it.
bool reaches_first(int rank, const Ranks& group, const std::vector<const Ranks*>& extents) {
  std::vector<Ranks> met;
  met.reserve(extents.size());
  for (const Ranks* extent : extents) met.push_back(common(group, *extent));
  std::ranges::stable_sort(met, std::greater{}, &Ranks::size);
  const auto place = [&](int member) { return std::ranges::find(group, member) - group.begin(); };
  std::size_t reached = 1;
  std::ptrdiff_t lowest = place(rank);
  for (auto each = met.begin(); each != met.end(); ++each) {
    if (std::any_of(met.begin(), each, [&](auto& wider) { return within(*each, wider); })) continue;
    reached *= each->size();
    lowest += place(each->front()) - place(rank);  // In a mesh, moves along dimensions add up.
  }
  return reached >= group.size() || lowest == 0;
}

ShardRole role_of(const ResolvedSharding& sharding, const std::vector<ReduceGroup>& stages,
                  Layout& layout) {
  for (const ReduceGroup& copies : sharding.replicated_over) {
    const auto cuts_it = [&](const ReduceGroup& group) {
      return overlap(copies.ranks, group.ranks);
    };
    if (std::ranges::any_of(sharding.sharded_over, cuts_it) ||
        std::ranges::any_of(sharding.mesh_shards, cuts_it)) {
      layout.error = "a parameter is in replicated_over= for ranks that it is also sharded over";
    }
  }
  std::vector<const Ranks*> extents;
  for (const auto* groups : {&sharding.sharded_over, &stages}) {
    for (const ReduceGroup& group : *groups) extents.push_back(&group.ranks);
  }
  if (!sharding.mesh.empty()) extents.push_back(&sharding.mesh);

  ShardRole role{.in_mesh = !sharding.mesh.empty(),
                 .cut_by_caller = !sharding.sharded_over.empty()};
  role.leads =
      sharding.first_copy && std::ranges::all_of(layout.shards, [&](const ReduceStep& step) {
        return reaches_first(layout.rank, step.group.ranks, extents);
      });
  bool first_stage = true;
  bool tied_across_stages =
      !layout.shards.empty() && !sharding.replicated_over.empty() && !stages.empty();
  for (const ReduceGroup& stage : stages) {
    for (const ReduceGroup& copies : sharding.replicated_over) {
      first_stage = first_stage && common(copies.ranks, stage.ranks).front() == layout.rank;
    }
    for (const ReduceStep& step : layout.shards) {
      tied_across_stages = tied_across_stages && !overlap(stage.ranks, step.group.ranks);
    }
  }
  role.first_stage = first_stage;
  role.counted = role.leads && (tied_across_stages || first_stage);
  if (tied_across_stages) {
    std::vector<Ranks> copies(sharding.replicated_over.size());
    std::ranges::transform(sharding.replicated_over, copies.begin(), &ReduceGroup::ranks);
    const auto known = std::ranges::find(layout.ties, copies, &Layout::Tie::copies);
    role.tie = static_cast<int>(known - layout.ties.begin()) + 1;
    if (known == layout.ties.end()) layout.ties.push_back({copies, first_stage});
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
  for (const ReduceGroup& group : spanning(shardings, fuse)) extend(layout, layout.shards, group);
  // Ranks may list their parameters in any order, so the caller's groups go by size and stride.
  std::ranges::stable_sort(mapped, {}, [](const ReduceGroup& group) {
    const auto [least, greatest] = std::ranges::minmax(group.ranks);
    return std::tuple(-std::ssize(group.ranks), greatest - least);
  });
  for (const ReduceGroup& group : mapped) extend(layout, layout.shards, group);
  for (const ReduceGroup& group : stages) extend(layout, layout.stages, group);
  for (const ResolvedSharding& sharding : shardings)
    layout.roles.push_back(role_of(sharding, stages, layout));
  return layout;
}

}  // namespace gradclip
