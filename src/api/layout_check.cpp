#include "api/layout_check.hpp"

#include <bit>
#include <cmath>

#include "core/digest.hpp"
#include "core/names.hpp"
#include "reduce/buffers.hpp"
#include "reduce/fixed_outcome.hpp"
#include "step/functions.hpp"

namespace gradclip {
namespace {

// The message is combined by MAX. Ranks may list their parameters in any order, so each parameter
// goes into a bucket by its name. Norms travel as their bits, which sort as the norms do. A
// bucket's words begin with its number of replicas, so a rank that lacks one is outvoted.
constexpr std::int64_t kBuckets = 256;
constexpr std::int64_t kTotalNorm = 0;                 // The largest of the ranks' own norms.
constexpr std::int64_t kHalfPrecision = 1;             // 1 if any rank has a 16-bit gradient.
constexpr std::int64_t kGreatest = 2;                  // The sum of each bucket's norms.
constexpr std::int64_t kLeast = kGreatest + kBuckets;  // The same, with its bits inverted.
constexpr std::int64_t kOwners = kLeast + kBuckets;    // A name's digest, then a rank.
constexpr std::int64_t kMessageWords = kOwners + kBuckets;
constexpr int kRankBits = 22;

std::int64_t name_digest(const Parameter& parameter) {
  return Digest().add(parameter.name).value();
}

std::int64_t bucket_of(const Parameter& parameter) { return name_digest(parameter) % kBuckets; }

// Returns inf in place of NaN, so that the result can be compared.
double norm_of(const View& gradient, const Memory& memory) {
  const Plan plan(lay_out(0, std::vector<ResolvedSharding>(1), {}, {}, {}), {{}}, /*group_count=*/1,
                  /*joins_named_shards=*/false);
  const Gradients gradients = memory.gradients({gradient}, /*writable=*/false);
  const double norm = clip_by_norm(plan, gradients, {}, /*error_if_nonfinite=*/true).verdict.norm;
  return std::isnan(norm) ? kInfinity : norm;
}

// Writes this rank's message, and returns the sum of its norms in each bucket.
std::vector<double> write_norms(const std::vector<Parameter>& parameters,
                                const std::vector<bool>& by_rows, const Memory& memory, int rank,
                                std::int64_t* words) {
  std::vector<double> sums(kBuckets);
  std::vector<std::int64_t> counts(kBuckets);
  double total_norm = 0;
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const Parameter& parameter = parameters[i];
    const double norm = norm_of(parameter.gradient, memory);
    total_norm = std::hypot(total_norm, norm);
    if (size_of(parameter.gradient.dtype) == 2) words[kHalfPrecision] = 1;
    if (parameter.replicated) {
      sums[bucket_of(parameter)] += norm;
      counts[bucket_of(parameter)] += norm > 0 ? 1 : 0;
    } else if (by_rows[i] && parameter.gradient.size > 0) {
      std::int64_t& owner = words[kOwners + bucket_of(parameter)];
      owner = std::max(owner, name_digest(parameter) << kRankBits | rank);
    }
  }
  words[kTotalNorm] = std::bit_cast<std::int64_t>(total_norm);
  for (std::int64_t bucket = 0; bucket < kBuckets; ++bucket) {
    const auto bits = std::bit_cast<std::uint32_t>(to_float32(sums[bucket]));
    words[kGreatest + bucket] = counts[bucket] << 32 | bits;
    words[kLeast + bucket] = counts[bucket] << 32 | static_cast<std::uint32_t>(~bits);
  }
  return sums;
}

// `counted` is this rank's sum if its replicas are the ones that count, and otherwise inf.
bool replicas_differ(std::int64_t bucket, double counted, const std::int64_t* words) {
  const double greatest =
      std::bit_cast<float>(static_cast<std::uint32_t>(words[kGreatest + bucket]));
  const double least = std::bit_cast<float>(~static_cast<std::uint32_t>(words[kLeast + bucket]));
  return norms_differ(greatest, std::min(least, counted), std::bit_cast<double>(words[kTotalNorm]),
                      replica_tolerance(words[kHalfPrecision] != 0));
}

std::string names_in(std::int64_t bucket, const std::vector<Parameter>& parameters) {
  std::string names;
  for (const Parameter& parameter : parameters) {
    if (!parameter.replicated || bucket_of(parameter) != bucket) continue;
    names += (names.empty() ? "" : " or ") + in_quotes(parameter.name);
  }
  return names.empty() ? "a parameter that this rank lacks" : names;
}

bool has_other_owner(const Parameter& parameter, int rank, const std::int64_t* words) {
  const std::int64_t owner = words[kOwners + bucket_of(parameter)];
  return owner >> kRankBits == name_digest(parameter) && owner % (1 << kRankBits) != rank;
}

}  // namespace

void LayoutCheck::run(const std::vector<Parameter>& parameters, const std::vector<bool>& by_rows,
                      bool has_refused, const Memory& memory, Communicator& ranks, int rank) {
  const Buffer message = host_device()->zeros(Buffer::Type::int64, kMessageWords);
  auto* words = message.data<std::int64_t>();
  // A rank that has refused sends an infinite total norm, beside which no replicas differ.
  words[kTotalNorm] = std::bit_cast<std::int64_t>(kInfinity);
  std::vector<double> sums(kBuckets);
  if (!has_refused) sums = write_norms(parameters, by_rows, memory, rank, words);
  ranks.all_reduce(message, Reduce::max);

  const auto total_norm = std::bit_cast<double>(words[kTotalNorm]);
  ++calls_;
  if (total_norm > 0 && total_norm < kInfinity) ++steps_;
  for (std::int64_t bucket = 0; bucket < kBuckets; ++bucket) {
    if (replicas_differ(bucket, rank == 0 ? sums[bucket] : kInfinity, words)) {
      throw std::invalid_argument(
          names_in(bucket, parameters) +
          " is marked as replicated, but the ranks' gradients differ, so nothing was clipped. "
          "Average the gradients first. If each rank holds a shard, set replicated to false.");
    }
  }
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const Parameter& parameter = parameters[i];
    if (!parameter.replicated && by_rows[i] && has_other_owner(parameter, rank, words)) {
      throw std::invalid_argument(
          "Several ranks hold a shard of " + in_quotes(parameter.name) +
          ", and a rule needs its row norms, which are not reduced across ranks. If each shard has "
          "whole rows, give each shard its own name. Otherwise put the parameter in a group "
          "without that rule.");
    }
  }
}

}  // namespace gradclip
