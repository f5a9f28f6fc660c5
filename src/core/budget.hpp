// The arithmetic of clipping during the backward pass. The host and the CUDA kernels run this same
// code.
//
// Each gradient must be scaled before the later ones exist. So the square of the limit is treated
// as a budget. A gradient gets the share of the remaining budget that it is expected to have of the
// remaining squared norm. Nothing is spent twice, so the bound holds whatever the forecast.
#pragma once

#include "core/fixed_limits.hpp"

namespace gradclip {

// The portable path measures a norm to within 1e-5, so that much of the limit is left unused.
inline constexpr double kUsableLimit = 1 - 2e-5;
// A step is calm if its norm is at most this fraction of the limit.
inline constexpr double kCalmFraction = 0.5;
// The weight of the earlier steps in the moving average of the shares.
inline constexpr double kShareMemory = 0.9;
// The first step's shares are only a guess, so it expects this many times as much still to come.
inline constexpr double kFirstStepReserve = 3;
// This fraction of the shares is spread evenly, so that no gradient comes wholly unexpected.
inline constexpr double kEvenShare = 1e-4;

// The persistent state is an array of float64: these entries, and then each tensor's usual share of
// the squared norm. The shares add up to 1.
struct History {
  enum Entry : std::uint8_t { kStepsLearned, kWasCalm, kShares };
};

// One step's account is an array of float64 that starts as zeros: these entries, and then each
// tensor's squared norm.
struct Account {
  enum Entry : std::uint8_t {
    kSeen,          // The squared norm of the gradients so far, before scaling.
    kSpent,         // A bound on their squared norm after scaling and rounding.
    kApplied,       // Their squared norm after scaling, before rounding.
    kArrivedShare,  // The sum of their usual shares.
    kPassed,        // The number of gradients that were passed on before the step stopped.
    kLeastFactor,   // The smallest of their factors.
    kIsStopped,     // A gradient was non-finite or refused. All later ones become zeros.
    kIsRefused,     // A rank refused a gradient, or the ranks disagree.
    kSquares,
  };
};

// What the kernels need to know of the run, and where its state lies.
struct Budget {
  double max_norm;
  std::int64_t tensors;
  double* history;
  double* account;
};

// One gradient that has been measured.
struct Arrival {
  std::int64_t tensor;
  // Scaling and rounding give a norm of at most factor * norm * (1 + relative) + absolute.
  double relative_rounding;
  double absolute_rounding;
  bool is_shared;       // The message has been combined across ranks, so compare their digests.
  std::int64_t digest;  // This rank's digest for Header::kSchedule.
};

GRADCLIP_SHARED double with_even_share(double share, std::int64_t tensors) {
  return (1 - kEvenShare) * share + kEvenShare / static_cast<double>(tensors);
}

GRADCLIP_SHARED bool is_calm(const Budget& budget) {
  return sqrt(budget.account[Account::kSeen]) <= kCalmFraction * budget.max_norm;
}

// A gradient's factor, and a bound on its squared norm once it has been scaled and rounded.
struct Grant {
  double factor;
  double cost;
};

// Returns the largest grant whose cost is at most `allowance`.
GRADCLIP_SHARED Grant grant_within(double allowance, double square, const Arrival& arrival) {
  // Rounding to the nearest value at most doubles an element, however small the element is.
  const double target = larger(sqrt(allowance) - arrival.absolute_rounding, sqrt(allowance) / 2);
  return {target / (sqrt(square) * (1 + arrival.relative_rounding)), allowance};
}

// Returns the grant for a finite gradient, which kSeen and kArrivedShare already include.
GRADCLIP_SHARED Grant grant_for(const Budget& budget, const Arrival& arrival, double square) {
  const double* account = budget.account;
  Grant grant{1, square};
  // A forecast can be far too high. It must not touch a run that stays well under the limit.
  if (square == 0 || (budget.history[History::kWasCalm] != 0 && is_calm(budget))) return grant;

  const bool is_first_step = budget.history[History::kStepsLearned] == 0;
  const double arrived = account[Account::kArrivedShare];
  double to_come = account[Account::kSeen] * larger(1 - arrived, 0.0) / arrived;
  if (is_first_step) to_come *= kFirstStepReserve;
  const double limit = kUsableLimit * budget.max_norm;
  const double left = larger(limit * limit - account[Account::kSpent], 0.0);
  if (square + to_come > left) {
    grant = grant_within(left * (square / (square + to_come)), square, arrival);
  }

  // The first step leaves its reserve unused if it can, since equal factors keep the direction.
  const double least = account[Account::kLeastFactor];
  if (is_first_step && account[Account::kPassed] > 0 && least < grant.factor) {
    const double norm =
        least * sqrt(square) * (1 + arrival.relative_rounding) + arrival.absolute_rounding;
    grant = {least, smaller(grant.cost, norm * norm)};
  }
  return grant;
}

// Takes one gradient's combined message, and returns its factor. The factor is 0 from the first
// non-finite or refused gradient on, and such gradients must be overwritten with zeros.
GRADCLIP_SHARED double admit(const Budget& budget, const Arrival& arrival,
                             const std::int64_t* message) {
  double* account = budget.account;
  const std::int64_t* words = message + Header::kWords;
  const Wide sum =
      estimate(words + PartialNorm::kLimbs, PartialNorm::kLimbCount, PartialNorm::kUnitLimb);
  double square = ldexp(sum.value, sum.exponent);
  if (words[PartialNorm::kInf] > 0) square = kInfinity;
  if (words[PartialNorm::kNan] > 0) square = NAN;
  account[Account::kSquares + arrival.tensor] = square;

  const bool ranks_differ =
      arrival.is_shared && !all_sent(message + Header::kSchedule, arrival.digest);
  if (message[Header::kRefused] > 0 || ranks_differ) account[Account::kIsRefused] = 1;
  if (account[Account::kIsRefused] != 0 || !(account[Account::kSeen] + square < kInfinity)) {
    account[Account::kIsStopped] = 1;
  }
  if (account[Account::kIsStopped] != 0) return 0;

  account[Account::kSeen] += square;
  account[Account::kArrivedShare] += budget.history[History::kShares + arrival.tensor];
  const Grant grant = grant_for(budget, arrival, square);
  const double factor = grant.factor;
  account[Account::kSpent] += grant.cost;
  account[Account::kApplied] += factor * factor * square;
  if (account[Account::kPassed] == 0 || factor < account[Account::kLeastFactor]) {
    account[Account::kLeastFactor] = factor;
  }
  account[Account::kPassed] += 1;
  return factor;
}

// A step whose gradients are zero, absent or non-finite says nothing about the shares.
GRADCLIP_SHARED bool can_learn(const Budget& budget) {
  return budget.account[Account::kIsStopped] == 0 && budget.account[Account::kSeen] > 0;
}

// Moves one tensor's usual share towards its share in the finished step. The first steps are
// averaged evenly, so the first of them replaces the initial guess.
GRADCLIP_SHARED void learn_share(const Budget& budget, std::int64_t tensor) {
  if (!can_learn(budget)) return;
  const double weight = larger(1 - kShareMemory, 1 / (budget.history[History::kStepsLearned] + 1));
  const double now = budget.account[Account::kSquares + tensor] / budget.account[Account::kSeen];
  double& share = budget.history[History::kShares + tensor];
  share = (1 - weight) * share + weight * with_even_share(now, budget.tensors);
}

// Call it once every tensor's share has been learned.
GRADCLIP_SHARED void finish_learning(const Budget& budget) {
  if (!can_learn(budget)) return;
  budget.history[History::kStepsLearned] += 1;
  budget.history[History::kWasCalm] = is_calm(budget) ? 1 : 0;
}

}  // namespace gradclip
