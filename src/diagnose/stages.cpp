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

// A stage is its number of sums; then for each its value, its kind, its name's length and its name.
Words encoded(const std::vector<NamedSum>& sums) {
  Words words{std::ssize(sums)};
  for (const auto& [name, sum, kind] : sums) {
    words.insert(words.end(), {std::bit_cast<std::int64_t>(sum), kind, std::ssize(name)});
    const std::size_t at = words.size();
    words.resize(at + (name.size() + 7) / 8);
    std::memcpy(words.data() + at, name.data(), name.size());
  }
  return words;
}

std::vector<std::vector<NamedSum>> decoded(const Words& words) {
  std::vector<std::vector<NamedSum>> stages;
  for (const std::int64_t* at = words.data(); at != words.data() + words.size();) {
    std::vector<NamedSum>& sums = stages.emplace_back();
    for (std::int64_t left = *at++; left > 0; --left, at += 3 + (at[2] + 7) / 8) {
      sums.push_back({std::string(reinterpret_cast<const char*>(at + 3), at[2]),
                      std::bit_cast<double>(at[0]), static_cast<NamedSum::Kind>(at[1])});
    }
  }
  return stages;
}

// Each rank fills its own stretch of zeros. Places go by rank, on which all ranks agree.
Words gathered(int rank, const ReduceStep& step, const Words& mine) {
  const Ranks& ranks = step.group.ranks;
  const auto place = std::ranges::count_if(ranks, [rank](int other) { return other < rank; });
  const Buffer buffer = host_device()->zeros(Buffer::Type::int64, std::ssize(ranks));
  const std::span<std::int64_t> sizes = elements<std::int64_t>(buffer);
  sizes[place] = step.muted ? 0 : std::ssize(mine);
  step.group.communicator->all_reduce(buffer, Reduce::sum);
  const Buffer all =
      host_device()->zeros(Buffer::Type::int64, std::reduce(sizes.begin(), sizes.end()));
  std::copy_n(mine.begin(), sizes[place],
              all.data<std::int64_t>() + std::reduce(sizes.begin(), sizes.begin() + place));
  step.group.communicator->all_reduce(all, Reduce::sum);
  return {all.data<std::int64_t>(), all.data<std::int64_t>() + all.size};
}

}  // namespace

std::vector<NamedSum> sums_of_all_stages(const Layout& layout, const std::vector<NamedSum>& mine,
                                         bool joins_layers, Reduce how) {
  Words words = encoded(mine);
  for (const ReduceStep& step : layout.stages) words = gathered(layout.rank, step, words);
  std::vector<std::vector<NamedSum>> stages = decoded(words);

  std::set<std::pair<bool, std::string>> seen;
  bool collide[2] = {false, false};  // Among parameters, and among layers.
  for (const auto& sums : stages) {
    for (const NamedSum& each : sums) {
      const bool layer = each.kind == NamedSum::kLayer;
      if (each.kind == NamedSum::kTiedCopy || seen.emplace(layer, each.name).second) continue;
      collide[layer ? 1 : 0] = true;
    }
  }
  std::vector<NamedSum> all;
  for (std::size_t stage = 0; stage < stages.size(); ++stage) {
    for (NamedSum& each : stages[stage]) {
      const bool layer = each.kind == NamedSum::kLayer;
      if (layer && joins_layers) {
        const auto same = std::ranges::find_if(all, [&](const NamedSum& other) {
          return other.kind == each.kind && other.name == each.name;
        });
        if (same != all.end()) {
          const bool adds = how == Reduce::sum || !std::isfinite(same->sum + each.sum);
          same->sum = adds ? same->sum + each.sum : std::max(same->sum, each.sum);
          continue;
        }
      } else if (collide[layer ? 1 : 0]) {
        each.name = "stage" + std::to_string(stage) + "/" + each.name;
      }
      all.push_back(std::move(each));
    }
  }
  return all;
}

}  // namespace gradclip
