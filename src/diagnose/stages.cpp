#include "diagnose/stages.hpp"

#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>
#include <set>

#include "reduce/buffers.hpp"

namespace gradclip {
namespace {

using Words = std::vector<std::int64_t>;
using Stage = std::vector<NamedSum>;

std::size_t words_for_name(std::size_t length) { return (length + 7) / 8; }

// A stage is sent as its number of sums, followed by each sum's value, kind, name length and name.
Words encode_stage(const Stage& sums) {
  Words words{std::ssize(sums)};
  for (const auto& [name, sum, kind] : sums) {
    words.insert(words.end(), {std::bit_cast<std::int64_t>(sum), kind, std::ssize(name)});
    const std::size_t name_start = words.size();
    words.resize(name_start + words_for_name(name.size()));
    std::memcpy(words.data() + name_start, name.data(), name.size());
  }
  return words;
}

std::vector<Stage> decode_stages(const Words& words) {
  std::vector<Stage> stages;
  const std::int64_t* next = words.data();
  while (next != words.data() + words.size()) {
    Stage& sums = stages.emplace_back(*next++);
    for (NamedSum& entry : sums) {
      entry.sum = std::bit_cast<double>(*next++);
      entry.kind = static_cast<NamedSum::Kind>(*next++);
      const std::size_t length = *next++;
      entry.name.assign(reinterpret_cast<const char*>(next), length);
      next += words_for_name(length);
    }
  }
  return stages;
}

// Returns the words of the group's ranks, by rising rank. Each rank writes its words into its own
// part of a buffer of zeros, so the sum of the buffers has them all.
Words gather_words(int rank, const ReduceStep& step, const Words& own) {
  const Ranks& ranks = step.group.ranks;
  const auto position = std::ranges::count_if(ranks, [rank](int other) { return other < rank; });
  const Buffer buffer = host_device()->zeros(Buffer::Type::int64, std::ssize(ranks));
  const std::span<std::int64_t> sizes = elements<std::int64_t>(buffer);
  sizes[position] = step.sends_zeros ? 0 : std::ssize(own);
  step.group.communicator->all_reduce(buffer, Reduce::sum);

  const std::int64_t start = std::reduce(sizes.begin(), sizes.begin() + position);
  const Buffer all =
      host_device()->zeros(Buffer::Type::int64, std::reduce(sizes.begin(), sizes.end()));
  std::copy_n(own.begin(), sizes[position], all.data<std::int64_t>() + start);
  step.group.communicator->all_reduce(all, Reduce::sum);
  return {all.data<std::int64_t>(), all.data<std::int64_t>() + all.size};
}

// Returns whether a name occurs twice among the layers, or else among the parameters.
bool names_collide(const std::vector<Stage>& stages, bool of_layers) {
  std::set<std::string> seen;
  for (const Stage& sums : stages) {
    for (const NamedSum& entry : sums) {
      if (entry.kind == NamedSum::kTiedReplica || (entry.kind == NamedSum::kLayer) != of_layers) {
        continue;
      }
      if (!seen.insert(entry.name).second) return true;
    }
  }
  return false;
}

}  // namespace

double combine_sums(double first, double second, Reduce operation) {
  if (operation == Reduce::sum || !std::isfinite(first + second)) return first + second;
  return std::max(first, second);
}

std::vector<NamedSum> sums_of_all_stages(const Layout& layout, const std::vector<NamedSum>& own,
                                         bool joins_layers, Reduce operation) {
  Words words = encode_stage(own);
  for (const ReduceStep& step : layout.stages) words = gather_words(layout.rank, step, words);
  std::vector<Stage> stages = decode_stages(words);
  const bool prefixes_parameters = names_collide(stages, /*of_layers=*/false);
  const bool prefixes_layers = !joins_layers && names_collide(stages, /*of_layers=*/true);

  std::vector<NamedSum> all;
  for (std::size_t stage = 0; stage < stages.size(); ++stage) {
    for (NamedSum& entry : stages[stage]) {
      const bool is_layer = entry.kind == NamedSum::kLayer;
      if (is_layer && joins_layers) {
        const auto same = std::ranges::find_if(all, [&](const NamedSum& other) {
          return other.kind == entry.kind && other.name == entry.name;
        });
        if (same != all.end()) {
          same->sum = combine_sums(same->sum, entry.sum, operation);
          continue;
        }
      }
      if (is_layer ? prefixes_layers : prefixes_parameters) {
        entry.name = "stage" + std::to_string(stage) + "/" + entry.name;
      }
      all.push_back(std::move(entry));
    }
  }
  return all;
}

}  // namespace gradclip
