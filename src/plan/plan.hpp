// A Plan holds everything that stays the same from step to step. It is built without communicating,
// holds no tensor, and is never changed.
#pragma once

#include <string>
#include <vector>

#include "plan/layout.hpp"

namespace gradclip {

// The range of a tensor's rows that this rank's shard covers.
struct RowBlock {
  std::int64_t first = 0;
  std::int64_t count = 1;
  // If above 0, the shard is a run of the flattened tensor: `first` and `count` are in elements.
  std::int64_t row_length = 0;
};

// Describes a parameter's rows, for rules that need row norms. A row is a slice along dimension 0,
// and a vector is one row.
struct RowMap {
  std::int64_t rows = 1;
  // Other ranks hold shards of these rows, and `rows` counts the rows of the whole tensor.
  bool shared = false;
  RowBlock gradient{};
  RowBlock weight{};
  int weight_sharding = 0;
};

struct ParameterInfo {
  std::string name{};
  std::int64_t size = 0;  // The number of elements on all ranks, or 0 if that is not known.
  int sharding = 0;       // An index into `Layout::roles`.
  int group = 0;
  bool in_model = true;  // If false, only an optimizer has the parameter.
  RowMap rows{};
  bool is_frozen = false;
};

// Tensors that one pass measures: they have the same group and role.
struct Batch {
  bool counted = true;
  int tie = 0;
  // The index of the batch's first entry in the array of per-tensor sums.
  std::int64_t first_sum = 0;
  // Among the sums that ranks add up, a tensor has the same index on all ranks. So this list may
  // have gaps, which hold kNoTensor.
  std::vector<std::int32_t> tensors;
};

// A tensor's places in the array of per-tensor sums.
struct SumPlaces {
  std::int64_t whole = 0;  // The sum over all of the tensor's shards.
  // This rank's own sum. It differs from `whole` only for a replica that another rank counts.
  std::int64_t local = 0;
};

struct GroupPlan {
  std::vector<std::int32_t> tensors;
  std::vector<std::string> names;
  std::vector<Batch> batches;
};

// Sums of per-tensor norms, for the report.
struct Layers {
  std::vector<std::string> names;
  std::vector<std::vector<std::int32_t>> tensors;
  bool by_pattern = false;  // Equal names on different stages are one layer.
};

struct Plan {
  // With `joins_named_shards`, per-tensor sums also cover the shards that a `sharded_over` mapping
  // names. All ranks must then list the same shards. Equal names get a suffix, as in "weight#2".
  Plan(Layout ranks_layout, std::vector<ParameterInfo> parameter_infos, int group_count,
       bool joins_named_shards, Layers report_layers = {});

  [[nodiscard]] const ShardRole& role(std::size_t tensor) const {
    return layout.roles[parameters[tensor].sharding];
  }

  Layout layout;
  std::vector<ParameterInfo> parameters;
  std::vector<GroupPlan> groups;
  Layers layers;
  std::vector<SumPlaces> places;
  // The number of per-tensor sums that ranks add up. They come first in the array.
  std::int64_t joined_sum_count = 0;
  std::int64_t sum_count = 0;  // The number of all per-tensor sums.
  // Whether the ranks must first check, by `shard_names_digest`, that they list the same shards.
  bool compares_shard_names = false;
  std::int64_t shard_names_digest = 0;
  // It is false if some per-tensor sums cover only this rank's shard, even after they are reduced.
  bool tensor_sums_are_whole = true;
};

}  // namespace gradclip
