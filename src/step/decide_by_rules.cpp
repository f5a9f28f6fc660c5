#include "core/fixed_limits.hpp"
#include "step/decide.hpp"
#include "step/rule_runner.hpp"

namespace gradclip {
namespace {

// Returns whether a group's gradients are larger now than the earlier decision left them. In `now`,
// `largest_element` is a measurement, or infinity if that element was not measured.
bool has_grown(const StepRecord& earlier, const StepRecord& now, std::size_t group) {
  const AfterWrites& after = earlier.after[group];
  const double largest = now.after[group].largest_element;
  if (largest != kInfinity && largest > after.largest_element) return true;
  return after.order == now.after[group].order && !(now.groups[group].norm <= after.most);
}

// Takes every group through its rules, and fills in the record and the decision.
class RuleChains {
 public:
  // Fills in the record's norms, and whether an element is non-finite.
  RuleChains(ReducedNorms& measured, StepRecord& record)
      : measured_(measured), reducer_(*measured.reducer), record_(record) {
    const auto count = static_cast<int>(measured.groups.size());
    runners_.reserve(count);
    for (int g = 0; g < count; ++g) runners_.emplace_back(measured, g);
    for (const NormTask& task : measured.norms) {
      for (int norm = 0; norm < task.norms(); ++norm) {
        if (task.groups[norm] < count) runners_[task.groups[norm]].absorb(task, norm);
      }
    }
    for (RowTask& task : measured.rows) {
      GroupRunner& runner = runners_[task.group];
      runner.absorb(std::move(task));
    }
    for (int g = 0; g < count; ++g) {
      const double order = measured.groups[g].rules[0]->needs().order;
      runners_[g].stats = {measured.groups[g].name, runners_[g].norm(order)};
      record.groups.push_back(runners_[g].stats);
      AfterWrites after{.order = order};
      if (measured.clamps[g] != kInfinity) after.largest_element = runners_[g].norm(kInfinity);
      record.after.push_back(after);
    }
    record.norm = count == 1 ? record.groups[0].norm : total_norm();
    // A norm past float64's range gives no factor, so it counts as non-finite too.
    bool nonfinite = record.norm == kInfinity;
    for (int norm = 0; norm < measured.all_groups_norm().norms(); ++norm) {
      const std::int64_t* words = header() + message_words(norm);
      nonfinite = nonfinite || words[PartialNorm::kNan] > 0 || words[PartialNorm::kInf] > 0;
    }
    if (nonfinite) skip_as_nonfinite();
  }

  void decide(const EarlierDecision& before, RuleCheckpoints& checkpoints) {
    Decision& decision = measured_.decision;
    const StepRecord* earlier = nullptr;
    if (before.report) earlier = &before.report->read();
    if (earlier != nullptr && may_have_clamped_infinity(*earlier)) skip_as_nonfinite();
    const bool is_unchanged =
        earlier != nullptr && matches_earlier_decision(*earlier, record_, header());
    if (is_unchanged) measured_.user_rule_clips = before.user_rule_clips;
    if (is_unchanged && (measured_.rule_digest == before.rule_digest || earlier->skipped())) {
      fill_decision(/*is_rejected=*/false);
      decision.repeat(before.report);
      return;
    }
    if (earlier != nullptr && !is_unchanged) checkpoints.restore();
    // If the gradients are as they were left, only this call's own rule has yet to run.
    if (!record_.skipped()) run_rules(/*only_call_rules=*/is_unchanged, checkpoints);
    if (!record_.skipped() && overflows_when_unscaled()) {
      checkpoints.restore();
      skip_as_nonfinite();
    }
    for (std::size_t g = 0; g < runners_.size(); ++g) {
      if (record_.skipped()) runners_[g].leave_unclipped();
      record_.groups[g] = runners_[g].stats;
      record_.after[g] = runners_[g].after_writes(record_.after[g].order);
    }
    record_.norm = reported_norm(record_.norm, decision.float64);
    if (is_unchanged) {
      continue_from(*earlier);
    } else {
      measured_.assign_blame(record_);
    }
    fill_decision(/*is_rejected=*/record_.skipped() && !record_.overflowed());
  }

 private:
  [[nodiscard]] const std::int64_t* header() const { return measured_.all_groups_norm().header(); }
  [[nodiscard]] double loss_scale() const { return reducer_.loss_scale().value; }
  void skip_as_nonfinite() {
    record_.skip_reason = nonfinite_reason(measured_.options.under_scaler);
  }

  // An accelerator clamps without waiting to learn of a skip, which turns an infinity into the
  // limit. A second measurement in that step must not take those gradients for finite, even if more
  // gradients have been added to them.
  [[nodiscard]] bool may_have_clamped_infinity(const StepRecord& earlier) const {
    const bool on_device =
        !reducer_.device().is_host() || measured_.decision.plan->layout.has_device_group();
    return on_device && measured_.has_clamps() && earlier.overflowed();
  }

  double total_norm() {
    const double order = record_.after[0].order;
    NormTask task = measured_.all_groups_norm();
    if (order != task.order) {
      task.groups.pop_back();
      task = measure_and_wait(reducer_, {.order = order, .groups = task.groups, .together = true});
    }
    const Question question = task.question(0, measured_.decision.float64);
    return unscaled(finish(task.total(), question).norm, order, loss_scale());
  }

  // Stops at the first rule that skips. If a rule throws, all rules forget this step.
  void run_rules(bool only_call_rules, RuleCheckpoints& checkpoints) {
    try {
      if (only_call_rules) {
        run_group(0, measured_.groups[0].first_call_rule, checkpoints);
        return;
      }
      for (std::size_t g = 0; g < runners_.size() && !record_.skipped(); ++g) {
        run_group(g, /*first_rule=*/0, checkpoints);
      }
    } catch (...) {
      checkpoints.restore();
      throw;
    }
  }

  void run_group(std::size_t group, std::size_t first_rule, RuleCheckpoints& checkpoints) {
    const Rules& rules = measured_.groups[group].rules;
    for (std::size_t i = first_rule; i < rules.size(); ++i) {
      if (is_replaced_by_user_rule(group, i)) {
        warn_of_replaced_limit(*rules[i]);
        continue;
      }
      const bool learns = !rules[i]->fixed_action();
      if (learns) checkpoints.add(rules[i]);
      const Action action = runners_[group].run(*rules[i], /*is_last=*/i + 1 == rules.size());
      if (group == 0 && runners_[0].user_rule_clips) measured_.user_rule_clips = true;
      measured_.reporting.warnings->add_from_rule(group, i, action.warning);
      if (!action.skip) continue;
      record_.skip_reason = rules[i]->name();
      // The rule that skips keeps what it has learned, or it could never notice a lasting rise.
      if (learns) {
        checkpoints.restore_all_but_last();
      } else {
        checkpoints.restore();
      }
      return;
    }
  }

  [[nodiscard]] bool is_replaced_by_user_rule(std::size_t group, std::size_t position) const {
    const RuledGroup& ruled = measured_.groups[group];
    return ruled.call_rules_are_fallback && position >= ruled.first_call_rule &&
           measured_.user_rule_clips;
  }

  void warn_of_replaced_limit(const Rule& frameworks_rule) const {
    if (!sets_limit_or_clamp(frameworks_rule.fixed_action().value_or(Action{}))) return;
    measured_.reporting.warnings->add(
        "replaced limit",
        "gradclip: your rule replaces the limit of the framework in each step in which it gives a "
        "limit, factors or a clamp. In any other step, the framework's limit applies.");
  }

  // Only a loss scale below 1 makes gradients grow when they are unscaled.
  [[nodiscard]] bool overflows_when_unscaled() const {
    const NormTask& task = measured_.all_groups_norm();
    if (!(loss_scale() < 1)) return false;
    for (int g = 0; g < task.norms(); ++g) {
      const double norm =
          finish(task.partial(g), task.question(g, measured_.decision.float64)).norm;
      double factor = 1;  // The exempt group has no runner.
      if (g < std::ssize(runners_)) factor = runners_[g].pending;
      if (may_overflow(header(), norm, factor / loss_scale())) return true;
    }
    return false;
  }

  // Merges a second rule's outcome into the step's earlier record, which has the norms from before
  // any clipping.
  void continue_from(const StepRecord& earlier) {
    StepRecord merged = earlier;
    GroupStats& main = merged.groups[0];
    main.limit = std::min(main.limit, record_.groups[0].limit);
    main.factor *= record_.groups[0].factor;
    main.clipped = main.clipped || record_.groups[0].clipped;
    merged.skip_reason = record_.skip_reason;
    merged.after[0] = record_.after[0];
    record_ = std::move(merged);
  }

  void fill_decision(bool is_rejected) {
    Decision& decision = measured_.decision;
    decision.writes = std::move(reducer_.writes);
    for (const GroupRunner& runner : runners_) decision.factors.push_back(runner.pending);
    decision.factors.push_back(1);  // This is for the exempt group.
    if (is_rejected && measured_.options.zeroes_rejected) std::ranges::fill(decision.factors, 0);
    decision.loss_scale = loss_scale();
  }

  ReducedNorms& measured_;
  NormReducer& reducer_;
  StepRecord& record_;
  std::vector<GroupRunner> runners_;
};

}  // namespace

void decide_by_rules(ReducedNorms& measured, const EarlierDecision& earlier,
                     RuleCheckpoints& checkpoints) {
  RuleChains(measured, measured.decision.report->record).decide(earlier, checkpoints);
}

bool is_within(ReducedNorms& measured, const StepRecord& earlier) {
  if (measured.all_groups_norm().header()[Header::kChanged] > 0) return false;
  if (earlier.skipped()) return true;
  StepRecord now;
  const RuleChains reader(measured, now);  // It fills in the norms.
  for (std::size_t g = 0; g < now.groups.size(); ++g) {
    if (has_grown(earlier, now, g)) return false;
  }
  return !now.skipped();
}

bool matches_earlier_decision(const StepRecord& earlier, const StepRecord& now,
                              const std::int64_t* header) {
  if (header[Header::kChanged] > 0 || earlier.overflowed() != now.overflowed()) return false;
  if (earlier.skipped()) return true;
  for (std::size_t g = 0; g < now.groups.size(); ++g) {
    const AfterWrites& after = earlier.after[g];
    const bool has_shrunk = after.order == now.after[g].order && now.groups[g].norm < after.least;
    if (has_shrunk || has_grown(earlier, now, g)) return false;
  }
  return true;
}

}  // namespace gradclip
