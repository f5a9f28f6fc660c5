#include "step/rule_runner.hpp"

#include <bit>
#include <cmath>

#include "core/require.hpp"

namespace gradclip {
namespace {

void check_action(const Action& action, std::size_t factor_count) {
  require(action.limit >= 0, "A rule's limit must be zero or more, and not NaN.");
  require(action.clamp >= 0, "A rule's clamp must be zero or more, and not NaN.");
  require(action.eps >= 0 && action.eps < kInfinity,
          "A rule's eps must be finite, and zero or more.");
  require(action.factors.empty() || action.factors.size() == factor_count,
          "A rule must give one factor for each tensor norm or row norm that it needs.");
  require(std::ranges::all_of(action.factors, [](double f) { return f >= 0 && f <= 1; }),
          "A rule's factors must lie between 0 and 1.");
}

// Maps a factor to an integer, such that an all-reduce by MAX finds the least factor. 1 maps to 0.
std::int64_t key_of_factor(double factor) {
  return std::bit_cast<std::int64_t>(1.0) - std::bit_cast<std::int64_t>(std::fabs(factor));
}

double factor_of_key(const Buffer& key) {
  return std::bit_cast<double>(std::bit_cast<std::int64_t>(1.0) - *key.data<std::int64_t>());
}

}  // namespace

NormTask measure_and_wait(NormReducer& reducer, NormTask task) {
  if (needs_peak(task.order)) {
    const NormTask max_abs_pass = measure_and_wait(
        reducer, {std::copysign(kInfinity, task.order), task.groups, task.together});
    for (int norm = 0; norm < max_abs_pass.norms(); ++norm) {
      task.peaks.push_back(
          {finish(max_abs_pass.partial(norm), max_abs_pass.question(norm, /*float64=*/true)).norm});
    }
  }
  reducer.run({&task, 1});
  reducer.read({&task, 1});
  return task;
}

GroupRunner::GroupRunner(ReducedNorms& measured, int group)
    : plan_(*measured.decision.plan),
      gradients_(measured.decision.gradients),
      reducer_(*measured.reducer),
      group_(group),
      float64_(measured.decision.float64),
      report_(measured.decision.report.get()),
      compares_outcomes_(measured.options.has_user_rules && plan_.layout.communicates()),
      unscaling_writes_(reducer_.writes[group].size()) {}

void GroupRunner::absorb(const NormTask& task, int norm) {
  if (!task.tensor_sums_only)
    norms_[task.order] = {task.partial(norm), task.question(norm, float64_)};
  if (task.order == 2 && task.joins_tensor_sums) squares_ = task.tensor_sums;
}

Verdict GroupRunner::verdict(double order, double max_norm, double eps) {
  if (!norms_.contains(order)) absorb(measure_and_wait(reducer_, {order, {group_}}), 0);
  auto [total, question] = norms_[order];
  question.max_norm = max_norm;
  question.eps = eps;
  return finish(total, question);
}

double GroupRunner::norm(double order) {
  const double scaled_norm = verdict(order, kInfinity, 0).norm;
  if (order == 0) return scaled_norm;  // It counts elements, whatever their scale.
  return scaled_norm * pending / reducer_.loss_scale().value;
}

std::vector<double> GroupRunner::tensor_norms() {
  if (!squares_) {
    absorb(measure_and_wait(
               reducer_, {.groups = {group_}, .with_tensor_sums = true, .joins_tensor_sums = true}),
           0);
  }
  std::vector<double> norms;
  for (const std::int32_t i : plan_.groups[group_].tensors) {
    norms.push_back(std::sqrt(squares_.data<double>()[plan_.places[i].whole]) * unit());
  }
  return norms;
}

std::vector<double> GroupRunner::row_norms(bool of_weights) {
  if (!rows_) {
    RowTask& task = rows_.emplace(RowTask{group_, GroupRows(plan_, group_, gradients_)});
    reducer_.run({}, {&task, 1});
    reducer_.read({}, {&task, 1});
  }
  const std::int64_t count = rows_->rows.total;
  // The sums of the weights come first, followed by those of the gradients.
  std::int64_t begin = 0;
  double factor = 1;
  if (!of_weights) {
    begin = count;
    factor = unit();
  }
  std::vector<double> norms(count);
  std::ranges::transform(elements<double>(rows_->sums.slice(begin, count)), norms.begin(),
                         [factor](double sum) { return std::sqrt(sum) * factor; });
  return norms;
}

Action GroupRunner::ask(Rule& rule) {
  const Needs needs = rule.needs();
  std::vector<double> tensors;
  std::vector<double> rows;
  std::vector<double> weights;
  if (needs.tensor_norms) tensors = tensor_norms();
  if (needs.row_norms) {
    rows = row_norms(/*of_weights=*/false);
    weights = row_norms(/*of_weights=*/true);
  }
  const Measurements measured{norm(needs.order), plan_.groups[group_].names, tensors, rows,
                              weights};
  Action action;
  try {
    action = rule.decide(measured);
    check_action(action, needs.row_norms ? rows.size() : tensors.size());
  } catch (const std::exception&) {
    compare_with_other_ranks(/*has_failed=*/true, /*skips=*/false);
    throw;
  }
  const bool clips = sets_limit_or_clamp(action) || !action.factors.empty();
  if (clips && rule.clipping() == Clipping::kUnknown) user_rule_clips = true;
  compare_with_other_ranks(/*has_failed=*/false, action.skip);
  return action;
}

// A user's rule may fail or skip on one rank alone. All ranks then throw, so that none waits.
// It may also give factors on some ranks only, so the ranks agree on `user_rule_clips`.
void GroupRunner::compare_with_other_ranks(bool has_failed, bool skips) {
  if (!compares_outcomes_) return;
  enum Outcome : std::uint8_t { kFailed, kSkips, kSteps, kClips, kCount };
  const Buffer buffer = host_device()->zeros(Buffer::Type::int64, kCount);
  const std::span<std::int64_t> seen = elements<std::int64_t>(buffer);
  seen[kFailed] = has_failed ? 1 : 0;
  seen[skips ? kSkips : kSteps] = 1;
  seen[kClips] = user_rule_clips ? 1 : 0;
  reducer_.all_reduce(buffer, Reduce::max);
  user_rule_clips = seen[kClips] > 0;
  if (has_failed) return;
  if (seen[kFailed] > 0) {
    throw RanksError(
        "A rule failed on another rank, so nothing was clipped. See that rank's error.");
  }
  if (seen[kSkips] > 0 && seen[kSteps] > 0) {
    throw RanksError(
        "A rule skips this step on some ranks only, so nothing was clipped. Let it decide by what "
        "is the same on all ranks, such as the global norm.");
  }
}

Action GroupRunner::run(Rule& rule, bool is_last) {
  const Needs needs = rule.needs();
  std::optional<Action> action = rule.fixed_action();
  if (!action) action = ask(rule);
  if (action->skip) return *action;
  const bool only_factors = !sets_limit_or_clamp(*action);
  if (needs.tensor_norms || needs.row_norms) {
    scale_by_factors(std::move(action->factors), /*by_row=*/needs.row_norms,
                     /*is_last=*/is_last && only_factors);
  }
  clip_norm(action->limit, needs.order, action->eps);
  clip_value(action->clamp, is_last);
  return *action;
}

void GroupRunner::scale_by_factors(std::vector<double> factors, bool by_row, bool is_last) {
  double least = factors.empty() ? 1 : std::ranges::min(factors);
  if (least < 1) {
    std::vector<RowPiece> pieces;
    if (by_row) {
      pieces = rows_->rows.all_gradients;
    } else {
      for (std::int64_t i = 0; i < std::ssize(factors); ++i) {
        pieces.push_back({plan_.groups[group_].tensors[i], i});
      }
    }
    reducer_.writes[group_].push_back(row_write(std::move(pieces), std::move(factors)));
  }
  reshaped_ = true;
  if (plan_.layout.communicates()) {
    Buffer key = host_device()->zeros(Buffer::Type::int64, 1);
    *key.data<std::int64_t>() = key_of_factor(least);
    if (is_last) key = reducer_.device().upload(key);
    reducer_.all_reduce(key, Reduce::max);
    if (!key.device->is_host()) {  // Only the report needs the result, so the host does not wait.
      report_->when_read([key = report_->keep(key), group = group_](StepRecord& record) {
        if (record.skipped()) return;
        record.groups[group].factor *= factor_of_key(*key);
        record.groups[group].clipped |= factor_of_key(*key) < 1;
      });
      return;
    }
    least = factor_of_key(key);
  }
  stats.factor *= least;
  stats.clipped = stats.clipped || least < 1;
  if (least < 1) forget_measurements();
}

void GroupRunner::clip_norm(double limit, double order, double eps) {
  if (limit == kInfinity) return;
  double factor = 1;
  if (pending == 1 && reducer_.loss_scale().value == 1) {
    factor = verdict(order, limit, eps).factor;  // It has the same bits as a fixed limit's factor.
  } else {
    factor = clip_factor(norm(order), limit, eps);
  }
  pending *= factor;
  scalar_factor_ *= factor;
  stats.factor *= factor;
  stats.limit = std::min(stats.limit, limit);
  stats.clipped = stats.clipped || factor < 1;
}

void GroupRunner::clip_value(double limit, bool is_last) {
  if (limit == kInfinity) return;
  gradients_.check_clampable();
  stats.limit = std::min(stats.limit, limit);
  clamp_ = std::min(clamp_, limit);
  // If the report already says that the step is clipped, it is not worth a pass to find out whether
  // any element reaches the limit.
  const bool unmeasured = is_last && stats.clipped && !norms_.contains(kInfinity);
  if (!unmeasured && !(norm(kInfinity) > limit)) return;
  reducer_.writes[group_].push_back(
      {.factor = pending, .clamp = limit * reducer_.loss_scale().value});
  pending = 1;
  stats.clipped = reshaped_ = true;
  forget_measurements();
}

void GroupRunner::forget_measurements() {
  norms_.clear();
  squares_ = {};
  rows_.reset();
}

void GroupRunner::leave_unclipped() {
  reducer_.writes[group_].resize(unscaling_writes_);
  pending = stats.factor = 1;
  stats.clipped = false;
}

AfterWrites GroupRunner::after_writes(double order) const {
  AfterWrites after = after_factor(order, stats.norm, scalar_factor_, reducer_.loss_scale().value);
  if (reshaped_) after.least = 0;
  after.largest_element = clamp_ * (1 + kRoundingTolerance);
  return after;
}

AfterWrites after_factor(double order, double norm, double factor, double loss_scale) {
  if (factor == 1 && loss_scale == 1) return {.order = order, .least = norm, .most = norm};
  const double expected = order == 0 ? norm : norm * factor;
  // Elements may underflow as they are written, so the lower bound is loose.
  AfterWrites after{.order = order, .most = expected * (1 + kRoundingTolerance)};
  if (order >= 1) after.least = 0.9 * expected;
  return after;
}

}  // namespace gradclip
