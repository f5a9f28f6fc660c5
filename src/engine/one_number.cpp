#include "engine/one_number.hpp"

#include "core/fixed_limits.hpp"

namespace gradclip {
namespace {

// Only a training loop repeats one call this often. Other programs never pay for a second round.
constexpr int kCallsToAgree = 10;

template <class Body>
void for_communicators(const Layout& layout, Body body) {
  for (const auto* steps : {&layout.shards, &layout.stages}) {
    for (const ReduceStep& step : *steps) {
      if (step.group.communicator->favours_one_number) body(*step.group.communicator, step.group);
    }
  }
}

bool continues(const Communicator::Agreement& agreed, const std::int64_t* header,
               const RankSettings& settings) {
  return std::equal(header + Header::kSchedule, header + Header::kSteps,
                    agreed.header.words.begin() + Header::kSchedule) &&
         (settings.steps == agreed.steps || settings.steps == agreed.steps + 1);
}

// This rank's sum, or NaN.
double number_of(const NormTask& task) {
  if (task.header()[Header::kRefused] > 0 || task.header()[Header::kChanged] > 0) return NAN;
  for (int norm = 0; norm < task.norms(); ++norm) {
    const std::int64_t* words = task.header() + message_words(norm);
    if (words[PartialNorm::kNan] > 0 || words[PartialNorm::kInf] > 0) return NAN;
  }
  const Wide sum = estimate(task.header() + message_words(0) + PartialNorm::kLimbs,
                            PartialNorm::kLimbCount, PartialNorm::kUnitLimb);
  if (sum.value == 0) return 0;
  return std::abs(sum.exponent) < 800 ? std::ldexp(sum.value, sum.exponent) : NAN;
}

PartialNorm bounded_sum(double sum) {
  PartialNorm total;
  total.words[PartialNorm::kBounded] = 1;
  const Float64::Bits bits = Float64::encode(sum);
  deposit(total.words.data() + PartialNorm::kLimbs, Float64::significand(bits),
          Float64::ulp_exponent(bits) + kUnitBit);
  return total;
}

}  // namespace

bool needs_message(const Layout& layout, const NormTask& task, double loss_scale) {
  return layout.shards.size() + layout.stages.size() != 1 || task.counted_norms() != 1 ||
         (task.order != 1 && task.order != 2) || loss_scale < 1 ||
         task.header()[message_words(0) + PartialNorm::kRough] > 0;
}

bool is_new_to_its_groups(const Layout& layout) {
  bool is_new = false;
  for_communicators(layout, [&](const Communicator& communicator, const ReduceGroup& /*group*/) {
    is_new = is_new || communicator.agreement.layout != layout.serial;
  });
  return is_new;
}

Shortcut try_one_number(const Layout& layout, NormTask& task, const RankSettings& settings,
                        double loss_scale) {
  Shortcut result = Shortcut::needs_message;
  for_communicators(layout, [&](Communicator& communicator, const ReduceGroup& group) {
    Communicator::Agreement& agreed = communicator.agreement;
    if (agreed.calls < kCallsToAgree) return;
    const bool fits =
        !needs_message(layout, task, loss_scale) && continues(agreed, task.header(), settings);
    const Buffer number = holding({fits ? number_of(task) : NAN});
    communicator.all_reduce(number, Reduce::sum);
    const double sum = *number.data<double>();
    if (std::isnan(sum)) return;
    agreed.steps = settings.steps;
    // Each rank's estimate, and each addition, rounds. The fast pass's own error is `finish`'s.
    const double error = static_cast<double>(group.ranks.size() + 8) * 0x1p-52;
    const Verdict low = finish(bounded_sum(sum * (1 - error)), {.order = task.order});
    const Verdict high = finish(bounded_sum(sum * (1 + error)), {.order = task.order});
    if (low.unsettled || high.unsettled || low.norm != high.norm) {
      result = Shortcut::needs_exact_pass;
      return;
    }
    std::ranges::copy(bounded_sum(sum).words, task.message.data<std::int64_t>() + message_words(0));
    result = Shortcut::settled;
  });
  return result;
}

void note_agreement(const Layout& layout, const NormTask& task, const Header& sent,
                    const RankSettings& settings) {
  // Every rank comes to the same count, since it follows from the combined header alone.
  bool alike = task.header()[Header::kNeedsFull] == 0;
  for (int pair = Header::kSchedule; pair < Header::kWords; pair += 2) {
    alike = alike && all_sent(task.header() + pair, sent.words[pair]);
  }
  for_communicators(layout, [&](Communicator& communicator, const ReduceGroup& /*group*/) {
    Communicator::Agreement& agreed = communicator.agreement;
    agreed.steps = settings.steps;  // The message has compared these.
    const int before = continues(agreed, sent.words.data(), settings) ? agreed.calls : 0;
    agreed = {sent, settings.steps, alike ? std::min(before + 1, kCallsToAgree) : 0, layout.serial};
  });
}

}  // namespace gradclip
