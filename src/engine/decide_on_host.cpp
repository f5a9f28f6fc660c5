#include "core/fixed_limits.hpp"
#include "engine/decide.hpp"
#include "engine/rule_runner.hpp"

namespace gradclip {
namespace {

class HostDecision {
 public:
  HostDecision(NormReducer& reducer, FirstRound round, const StepRequest& request,
               PendingWrites& pending)
      : reducer_(reducer),
        round_(std::move(round)),
        request_(request),
        pending_(pending),
        record_(pending.report->record) {}

  void run() {
    read();
    const StepRecord* earlier = request_.earlier ? &request_.earlier->read() : nullptr;
    const bool as_left = earlier != nullptr && is_as_left(*earlier, record_, census().header());
    if (as_left && (!request_.new_rule || earlier->skipped())) {
      pending_.is_repeat = true;
      pending_.report = request_.earlier;
      return hand_over();
    }
    if (earlier != nullptr && !as_left) undo_rules(nullptr);
    if (!record_.skipped()) run_rules(as_left ? 1 : runners_.size());
    if (!record_.skipped() && overflows()) {
      undo_rules(nullptr);
      record_.skip_reason = nonfinite_reason(request_.under_scaler);
    }
    for (std::size_t g = 0; g < runners_.size(); ++g) {
      if (record_.skipped()) runners_[g].leave_unclipped();
      record_.groups[g] = runners_[g].stats;
      record_.after[g] = runners_[g].after_writes(record_.after[g].order);
    }
    record_.norm = reported_norm(record_.norm, pending_.float64);
    as_left ? continue_from(*earlier) : blame();
    hand_over();
  }

 private:
  [[nodiscard]] const NormTask& census() const { return round_.norms[0]; }
  [[nodiscard]] double loss_scale() const { return reducer_.loss_scale().value; }

  // Fills in the norms, and whether an element is non-finite.
  void read() {
    reducer_.read(round_.norms, round_.rows);
    reducer_.check(census());
    if (std::string text = header_warning(census().header(), reducer_.settings()); !text.empty()) {
      record_.warnings.push_back(std::move(text));
    }
    const auto count = static_cast<int>(request_.groups.size());
    runners_.reserve(count);
    for (int g = 0; g < count; ++g) {
      runners_.emplace_back(*pending_.plan, pending_.gradients, reducer_, g, pending_.float64);
    }
    for (const NormTask& task : round_.norms) {
      for (int norm = 0; norm < task.norms(); ++norm) {
        if (task.groups[norm] < count) runners_[task.groups[norm]].absorb(task, norm);
      }
    }
    for (RowTask& task : round_.rows) {
      GroupRunner& runner = runners_[task.group];
      runner.absorb(std::move(task));
    }
    for (int g = 0; g < count; ++g) {
      const double order = request_.groups[g].rules[0]->needs().order;
      runners_[g].stats = {request_.groups[g].name, runners_[g].norm(order)};
      record_.groups.push_back(runners_[g].stats);
      const bool clamps = round_.clamps[g] != kInfinity;
      record_.after.push_back(
          {.order = order, .largest_element = clamps ? runners_[g].norm(kInfinity) : kInfinity});
    }
    record_.norm = count == 1 ? record_.groups[0].norm : total_norm();
    // No factor follows from a norm past float64's range.
    bool nonfinite = record_.norm == kInfinity || was_clamped_from_infinity();
    for (int norm = 0; norm < census().norms(); ++norm) {
      const std::int64_t* words = census().header() + message_words(norm);
      nonfinite = nonfinite || words[PartialNorm::kNan] > 0 || words[PartialNorm::kInf] > 0;
    }
    if (nonfinite) record_.skip_reason = nonfinite_reason(request_.under_scaler);
  }

  // An accelerator clamps without waiting to learn of a skip, and that turns inf into the limit. A
  // second look in that step must not take them for finite, even if more have been added.
  [[nodiscard]] bool was_clamped_from_infinity() const {
    const bool on_device = !reducer_.device().is_host() || pending_.plan->layout.has_device_group();
    return on_device && request_.earlier && std::ranges::min(round_.clamps) != kInfinity &&
           request_.earlier->read().overflowed();
  }

  double total_norm() {
    const double order = record_.after[0].order;
    NormTask task = census();
    if (order != task.order) {
      task.groups.pop_back();
      task = measured_now(reducer_, {order, task.groups, true});
    }
    return unscaled(finish(task.total(), task.question(0, pending_.float64)).norm, order,
                    loss_scale());
  }

  void run_rules(std::size_t groups) {
    try {
      for (std::size_t g = 0; g < groups; ++g) {
        for (const auto& rule : request_.groups[g].rules) {
          if (!rule->fixed_action()) request_.undo->push_back(rule->checkpoint());
          const Action action =
              runners_[g].run(*rule, &rule == &request_.groups[g].rules.back(), *pending_.report);
          if (!action.warning.empty()) record_.warnings.push_back(action.warning);
          if (!action.skip) continue;
          record_.skip_reason = rule->name();
          return undo_rules(rule->fixed_action() ? nullptr : &request_.undo->back());
        }
      }
    } catch (...) {
      undo_rules(nullptr);
      throw;
    }
  }

  // The rule that asks for a skip is `spared`: it must learn when a rise lasts.
  void undo_rules(const std::function<void()>* spared) {
    std::vector<std::function<void()>>& undo = *request_.undo;
    std::for_each(undo.rbegin(), undo.rend(), [spared](const auto& each) {
      if (&each != spared) each();
    });
    undo.erase(undo.begin(), spared == nullptr ? undo.end() : undo.end() - 1);
  }

  [[nodiscard]] bool overflows() const {
    for (int g = 0; loss_scale() < 1 && g < census().norms(); ++g) {
      const bool ruled = g < std::ssize(runners_);
      const double norm = finish(census().partial(g), census().question(g, pending_.float64)).norm;
      const double unit = (ruled ? runners_[g].pending : 1) / loss_scale();
      if (may_overflow(census().header(), norm, unit)) return true;
    }
    return false;
  }

  // The report of a second rule in one step keeps the norms from before any clipping.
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

  void blame() {
    const Plan& plan = *pending_.plan;
    NormTask& task = round_.norms[round_.with_parts];
    const bool wanted = request_.per_parameter || request_.has_layers;
    if (record_.overflowed() && !task.joins_parts) reducer_.join_parts(task);
    // With fixed limits over an accelerator's group, other ranks' hosts do not know of a skip.
    const bool all_know = !round_.fixed || !plan.layout.has_device_group();
    const bool across =
        !plan.layout.stages.empty() && (wanted || (all_know && record_.overflowed()));
    assign_blame(plan, task, loss_scale(), {request_.per_parameter, request_.logged, across},
                 *request_.recent, record_);
  }

  void hand_over() {
    pending_.writes = std::move(reducer_.writes);
    for (const GroupRunner& runner : runners_) pending_.factors.push_back(runner.pending);
    pending_.factors.push_back(1);
    pending_.loss_scale = loss_scale();
  }

  NormReducer& reducer_;
  FirstRound round_;
  const StepRequest& request_;
  PendingWrites& pending_;
  StepRecord& record_;
  std::vector<GroupRunner> runners_;
};

}  // namespace

void decide_on_host(NormReducer& reducer, FirstRound round, const StepRequest& request,
                    PendingWrites& pending) {
  const std::shared_ptr<ReportSource> own =
      pending.report;  // Outlives its replacement by a repeat.
  HostDecision(reducer, std::move(round), request, pending).run();
}

}  // namespace gradclip
