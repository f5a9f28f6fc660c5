// The plan: all that stays the same from step to step. It is built without communicating, holds no
// tensor, and is never changed.
#pragma once

#include <string>
#include <vector>

#include "plan/layout.hpp"

namespace gradclip {

// Where a rank's piece of a tensor lies among the rows that are kept for it.
struct RowBlock {
  std::int64_t first = 0;
  std::int64_t count = 1;
  // If above 0, the piece is a run of the flattened tensor: `first` and `count` are in elements.
  std::int64_t row_length = 0;
};

// For rules that need row norms. A row is a slice along dimension 0; a vector is one row.
struct RowMap {
  std::int64_t rows = 1;
  bool shared =
      false;  // Other ranks hold pieces of these rows, and `rows` counts the whole tensor's.
  RowBlock gradient{};
  RowBlock weight{};
  int weight_sharding = 0;
};

struct ParameterInfo {
  std::string name{};
  std::int64_t size = 0;  // The elements of all ranks, or 0 where that is not known.
  int sharding = 0;       // Its place in `Layout::roles`.
  int group = 0;
  bool in_model = true;  // Otherwise only an optimizer has it.
  RowMap rows{};
  bool is_frozen = false;
};

// Tensors that one pass measures: they have the same group and role.
struct Batch {
  bool counted = true;
  int tie = 0;
  std::int64_t first_part = 0;  // In the array of per-tensor sums.
  // Among the sums that ranks join, each tensor has one place on all of them. So there may be gaps.
  std::vector<std::int32_t> tensors;
};

// A tensor's places in the array of per-tensor sums.
struct PartPlaces {
  std::int64_t whole = 0;
  std::int64_t local = 0;  // Differs for a replica whose sum comes from another rank.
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
  // `joins_pieces`: per-tensor sums also cover the pieces that the caller says other ranks hold,
  // which takes the same list of them on each. Equal names get a suffix, as in "weight#2".
  Plan(Layout its_layout, std::vector<ParameterInfo> its_parameters, int group_count,
       bool joins_pieces, Layers its_layers = {});

  [[nodiscard]] const ShardRole& role(std::size_t tensor) const {
    return layout.roles[parameters[tensor].sharding];
  }

  Layout layout;
  std::vector<ParameterInfo> parameters;
  std::vector<GroupPlan> groups;
  Layers layers;
  std::vector<PartPlaces> places;
  std::int64_t joined_parts = 0;  // These come first.
  std::int64_t parts = 0;
  bool compares_pieces = false;    // Ranks must first check that they list the same pieces...
  std::int64_t pieces_digest = 0;  // ...by this.
  bool parts_are_whole = true;
};

}  // namespace gradclip
