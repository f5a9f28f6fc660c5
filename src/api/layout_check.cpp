#include "api/layout_check.hpp"

#include <bit>
#include <cmath>
#include <limits>

#include "core/digest.hpp"
#include "core/names.hpp"
#include "reduce/buffers.hpp"
#include "step/functions.hpp"

namespace gradclip {
namespace {

// The message is combined by MAX. Ranks may list their parameters in any order, so these have their
// places by name. Norms travel as their bits, which have the same order.
constexpr std::int64_t kBuckets = 256;
constexpr std::int64_t kWhole = 0;                     // The largest of the ranks' own norms.
constexpr std::int64_t kGreatest = 1;                  // Of each bucket's copies.
constexpr std::int64_t kLeast = kGreatest + kBuckets;  // The same, subtracted from kTop.
constexpr std::int64_t kOwners = kLeast + kBuckets;    // A name's digest, then a rank.
constexpr std::int64_t kMessageWords = kOwners + kBuckets;
constexpr std::int64_t kTop = std::numeric_limits<std::int64_t>::max();
constexpr int kRankBits = 22;

// Ranks that each work out a gradient may differ in its last bits, and one that should be zero is
// all rounding noise.
constexpr double kTolerance = 2e-2;
constexpr double kNegligible = 1e-3;

std::int64_t name_digest(const Parameter& parameter) {
  return Digest().add(parameter.name).value();
}

std::int64_t bucket_of(const Parameter& parameter) { return name_digest(parameter) % kBuckets; }

// NaN gives inf.
double norm_of(const View& gradient, const Memory& memory) {
  const Plan plan(lay_out(0, std::vector<ResolvedSharding>(1), {}, {}, {}), {{}}, 1, false);
  const double norm =
      clip_by_norm(plan, memory.gradients({gradient}, false), {}, true).verdict.norm;
  return std::isnan(norm) ? kInfinity : norm;
}

void write_offer(const std::vector<Parameter>& parameters, const std::vector<bool>& by_rows,
                 const Memory& memory, int rank, std::int64_t* words) {
  std::vector<double> copies(kBuckets);
  double whole = 0;
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const Parameter& parameter = parameters[i];
    const double norm = norm_of(parameter.gradient, memory);
    whole = std::hypot(whole, norm);
    if (parameter.replicated) {
      copies[bucket_of(parameter)] += norm;
    } else if (by_rows[i] && parameter.gradient.size > 0) {
      std::int64_t& owner = words[kOwners + bucket_of(parameter)];
      owner = std::max(owner, name_digest(parameter) << kRankBits | rank);
    }
  }
  words[kWhole] = std::bit_cast<std::int64_t>(whole);
  for (std::int64_t bucket = 0; bucket < kBuckets; ++bucket) {
    if (copies[bucket] == 0 && rank != 0) continue;  // It is not counted, and so may be absent.
    words[kGreatest + bucket] = std::bit_cast<std::int64_t>(copies[bucket]);
    words[kLeast + bucket] = kTop - words[kGreatest + bucket];
  }
}

bool copies_differ(const Parameter& parameter, const std::int64_t* words) {
  const auto greatest = std::bit_cast<double>(words[kGreatest + bucket_of(parameter)]);
  const auto least = std::bit_cast<double>(kTop - words[kLeast + bucket_of(parameter)]);
  const double noise = kNegligible * std::bit_cast<double>(words[kWhole]);
  return greatest - least > std::max(kTolerance * greatest, noise);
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
  words[kWhole] = std::bit_cast<std::int64_t>(kInfinity);  // Beside that, no difference counts.
  if (!has_refused) write_offer(parameters, by_rows, memory, rank, words);
  ranks.all_reduce(message, Reduce::max);

  const auto whole = std::bit_cast<double>(words[kWhole]);
  ++calls_;
  if (whole > 0 && whole < kInfinity) ++steps_;
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const Parameter& parameter = parameters[i];
    if (parameter.replicated && copies_differ(parameter, words)) {
      throw std::invalid_argument(
          in_quotes(parameter.name) +
          " is marked as replicated, but the ranks' gradients differ, so nothing was clipped. "
          "Average them first; or, if each rank holds a part of its own, set replicated to false");
    }
    if (!parameter.replicated && by_rows[i] && has_other_owner(parameter, rank, words)) {
      throw std::invalid_argument(
          "several ranks hold a piece of " + in_quotes(parameter.name) +
          ", and a rule needs the norms of its rows, which are not joined across ranks. If each "
          "piece has whole rows, give it a name of its own. Otherwise leave it out of that rule");
    }
  }
}

}  // namespace gradclip
