#include "plan/plan.hpp"

#include <algorithm>
#include <unordered_map>

#include "core/digest.hpp"

namespace gradclip {
namespace {

void make_names_unique(std::vector<ParameterInfo>& parameters) {
  std::unordered_map<std::string, int> uses;
  for (ParameterInfo& parameter : parameters) {
    while (!parameter.name.empty() && ++uses[parameter.name] > 1) {
      const int use = uses[parameter.name];
      parameter.name.append(1, '#').append(std::to_string(use));
    }
  }
}

// Returns the batch for this role among the batches from index `first` on, and adds it if need be.
Batch& batch_for(std::vector<Batch>& batches, std::size_t first, const ShardRole& role) {
  const int tie = role.counted ? role.tie : 0;
  for (Batch& batch : std::span(batches).subspan(first)) {
    if (batch.counted == role.counted && batch.tie == tie) return batch;
  }
  return batches.emplace_back(Batch{role.counted, tie, 0, {}});
}

}  // namespace

Plan::Plan(Layout ranks_layout, std::vector<ParameterInfo> parameter_infos, int group_count,
           bool joins_named_shards, Layers report_layers)
    : layout(std::move(ranks_layout)),
      parameters(std::move(parameter_infos)),
      groups(group_count),
      layers(std::move(report_layers)),
      places(parameters.size()),
      compares_shard_names(joins_named_shards && layout.sharded_by_caller &&
                           !layout.shards.empty()),
      tensor_sums_are_whole(joins_named_shards || !layout.sharded_by_caller) {
  make_names_unique(parameters);
  for (std::int32_t i = 0; i < std::ssize(parameters); ++i) {
    groups[parameters[i].group].tensors.push_back(i);
    groups[parameters[i].group].names.push_back(parameters[i].name);
  }
  const auto is_joined = [&](std::int32_t i) {
    return !layout.shards.empty() &&
           (role(i).sharded_by_caller ? joins_named_shards : role(i).in_mesh);
  };

  // First come the sums that ranks add up, in an order that is the same on all ranks.
  Digest digest;
  for (GroupPlan& group : groups) {
    const std::int64_t first = sum_count;
    for (const std::int32_t i : group.tensors) {
      if (!is_joined(i)) continue;
      digest.add(parameters[i].name);
      places[i] = {sum_count, sum_count};
      if (role(i).counts_in_tensor_norm) {
        Batch& batch = batch_for(group.batches, 0, role(i));
        batch.first_sum = first;
        batch.tensors.resize(sum_count - first, kNoTensor);
        batch.tensors.push_back(i);
      }
      ++sum_count;
    }
  }
  joined_sum_count = sum_count;
  shard_names_digest = digest.value();

  // The sums that stay on this rank follow, batch by batch.
  for (GroupPlan& group : groups) {
    const std::size_t first = group.batches.size();
    for (const std::int32_t i : group.tensors) {
      if (is_joined(i) && role(i).counts_in_tensor_norm) continue;
      batch_for(group.batches, first, role(i)).tensors.push_back(i);
    }
    for (Batch& batch : std::span(group.batches).subspan(first)) {
      batch.first_sum = sum_count;
      for (const std::int32_t i : batch.tensors) {
        if (!is_joined(i)) places[i].whole = sum_count;
        places[i].local = sum_count++;
      }
    }
  }
}

}  // namespace gradclip
