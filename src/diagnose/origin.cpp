#include "diagnose/origin.hpp"

#include <algorithm>
#include <functional>
#include <tuple>

#include "core/names.hpp"

namespace gradclip {
namespace {

using Phase = Origin::Phase;
using Calls = std::vector<const ModuleCall*>;

// Returns whether a module or a parameter lies strictly inside `module`.
bool is_inside(const std::string& name, const std::string& module) {
  return name != module && (module.empty() || name.starts_with(module + '.'));
}

bool has_nonfinite_output_gradient(const ModuleCall& call) {
  return !std::isfinite(call.output_gradient.value_or(0));
}

// Leaves out each module that contains another of these modules, which tells more.
Calls innermost(const Calls& calls) {
  Calls kept;
  for (const ModuleCall* call : calls) {
    const auto is_inner = [call](const ModuleCall* other) {
      return is_inside(other->module, call->module);
    };
    if (std::ranges::none_of(calls, is_inner)) kept.push_back(call);
  }
  return kept;
}

// Masks and masked logits hold infinities on purpose. So an infinity counts only if a module went
// on to compute with it, or if it has spoilt the loss or its own gradient.
Calls harmful_outputs(const ProbedMicroBatch& batch) {
  const bool has_infinite_input = std::ranges::any_of(
      batch.calls, [](const ModuleCall& call) { return std::isinf(call.input); });
  Calls harmful;
  for (const ModuleCall& call : batch.calls) {
    const bool spoils_loss = batch.has_nonfinite_loss && call.output_gradient;
    const bool infinity_counts =
        has_infinite_input || spoils_loss || has_nonfinite_output_gradient(call);
    if (std::isnan(call.output) || (std::isinf(call.output) && infinity_counts)) {
      harmful.push_back(&call);
    }
  }
  return harmful;
}

Origin origin_at(Phase phase, const ModuleCall& call, const ProbedMicroBatch& batch) {
  const auto position = static_cast<int>(&call - batch.calls.data());
  return {.phase = phase,
          .module = call.module,
          .position = phase == Phase::kBackward ? -position : position};
}

std::optional<Origin> origin_in_forward_pass(const ProbedMicroBatch& batch) {
  const Calls harmful = harmful_outputs(batch);
  Calls sources = harmful;
  std::erase_if(sources, [](const ModuleCall* call) { return !std::isfinite(call->input); });
  if (!sources.empty()) return origin_at(Phase::kForward, *innermost(sources).front(), batch);
  if (harmful.empty() && !batch.has_nonfinite_loss) return {};

  for (const ModuleCall& call : batch.calls) {
    if (!call.is_root || std::isfinite(call.input)) continue;
    // The model's call is the last to return, but its input comes before all others.
    return Origin{.phase = Phase::kInput, .module = call.module, .position = -1};
  }
  if (!harmful.empty()) return origin_at(Phase::kInput, *harmful.front(), batch);
  return Origin{.phase = Phase::kLoss};
}

// A parameter's gradient is the sum over all calls of its module. It speaks against the module only
// if every call was given a finite gradient.
bool has_spoilt_own_parameters(const ModuleCall& call, const ProbedMicroBatch& batch) {
  const auto is_own = [&](const std::string& name) { return is_inside(name, call.module); };
  const auto was_spoilt = [&](const ModuleCall& other) {
    return other.module == call.module && has_nonfinite_output_gradient(other);
  };
  return std::ranges::any_of(batch.nonfinite_gradients, is_own) &&
         std::ranges::none_of(batch.calls, was_spoilt);
}

bool has_spoilt_inner_module(const ModuleCall& call, const ProbedMicroBatch& batch) {
  return std::ranges::any_of(batch.calls, [&](const ModuleCall& other) {
    return is_inside(other.module, call.module) && has_nonfinite_output_gradient(other);
  });
}

std::optional<Origin> origin_in_backward_pass(const ProbedMicroBatch& batch, bool is_overflow) {
  Calls sources;
  for (const ModuleCall& call : batch.calls) {
    if (!call.output_gradient || has_nonfinite_output_gradient(call)) continue;
    if (!std::isfinite(call.input_gradient) || has_spoilt_own_parameters(call, batch) ||
        has_spoilt_inner_module(call, batch)) {
      sources.push_back(&call);
    }
  }
  sources = innermost(sources);
  // Modules that share an input also share that input's gradient, so parameters tell more.
  const auto is_sure = [&](const ModuleCall* call) {
    return has_spoilt_own_parameters(*call, batch);
  };
  if (std::ranges::any_of(sources, is_sure)) std::erase_if(sources, std::not_fn(is_sure));
  if (!sources.empty()) return origin_at(Phase::kBackward, *sources.back(), batch);

  if (std::ranges::none_of(batch.calls, has_nonfinite_output_gradient)) return {};
  // The gradient was not finite when it entered the model. A loss scale may be enough to do that.
  return Origin{.phase = is_overflow ? Phase::kBackward : Phase::kLoss};
}

// Lower comes first. A pipeline stage takes a NaN from the stage before it for a bad input, and a
// NaN from the stage after it for a bad loss. So those two phases count least there.
std::tuple<bool, int, int, int, int> order_of(const Origin& origin, bool has_stages) {
  const int micro_batch = origin.micro_batch.value_or(0);
  const int rank = origin.rank.value_or(0);
  if (!has_stages) {
    // Under a loss scale the backward pass may overflow in any micro-batch, which must not hide a
    // NaN in the forward pass of a later micro-batch.
    const bool is_backward = origin.phase == Phase::kBackward;
    // A module's input may come from another rank's forward pass, as an expert's does. So these two
    // phases are ordered by their calls, and an input comes just before its own call.
    const Phase phase = origin.phase == Phase::kInput ? Phase::kForward : origin.phase;
    const int position = 2 * origin.position - (origin.phase == Phase::kInput ? 1 : 0);
    return {is_backward, micro_batch, static_cast<int>(phase), position, rank};
  }
  switch (origin.phase) {
    case Phase::kInput:
      return {false, micro_batch, 1, 0, rank};
    case Phase::kBackward:
    case Phase::kLoss:
      if (origin.module) return {true, micro_batch, 0, origin.position, rank};
      return {true, micro_batch, origin.phase == Phase::kLoss ? 1 : 2, 0, -rank};
    default:
      return {false, micro_batch, 0, origin.position, rank};
  }
}

// Returns whether code that reads the weight, without calling its module, could explain the origin.
bool could_explain(const NonfiniteWeight& weight, const std::optional<Origin>& origin) {
  if (!origin || !weight.module) return true;
  switch (origin->phase) {
    case Phase::kInput:
      return origin->position >= 0;  // The model's own input comes before any weight.
    case Phase::kForward:
      return is_inside(*weight.module, origin->module.value_or(""));
    default:
      return origin->phase == Phase::kLoss;
  }
}

// A weight may hold an infinity on purpose, or a NaN that is never read. So a weight counts in the
// module that went wrong. Elsewhere it counts only with `has_unprobed_nan`, which the caller sets
// only if no probe has seen the weight's module run.
const NonfiniteWeight* guilty_weight(const std::vector<NonfiniteWeight>& weights,
                                     const std::optional<Origin>& origin) {
  if (origin && origin->phase == Phase::kForward) {
    for (const NonfiniteWeight& weight : weights) {
      if (weight.module == origin->module) return &weight;
    }
  }
  const auto with_nan = std::ranges::find_if(weights, [&](const NonfiniteWeight& weight) {
    return weight.has_unprobed_nan && could_explain(weight, origin);
  });
  return with_nan == weights.end() ? nullptr : &*with_nan;
}

std::string describe_place(const Origin& origin) {
  const std::string name = origin.module.value_or("");
  const std::string module = name.empty() ? "the model" : in_quotes(name);
  switch (origin.phase) {
    case Phase::kWeights:
      return "in the weight " + in_quotes(origin.parameter.value_or(""));
    case Phase::kInput:
      return "in the input of " + module;
    case Phase::kForward:
      return "in the forward pass of " + module;
    case Phase::kLoss:
      return "in the loss";
    default:
      return origin.module ? "in the backward pass of " + module : "in the backward pass";
  }
}

}  // namespace

std::optional<Origin> find_origin(const std::vector<ProbedMicroBatch>& micro_batches, int rank,
                                  bool is_overflow) {
  std::vector<Origin> origins;
  for (int i = 0; i < std::ssize(micro_batches); ++i) {
    std::optional<Origin> origin = origin_in_forward_pass(micro_batches[i]);
    if (!origin) origin = origin_in_backward_pass(micro_batches[i], is_overflow);
    if (!origin) continue;
    origin->rank = rank;
    origin->micro_batch = i;
    origins.push_back(std::move(*origin));
  }
  return earliest_origin(origins, {}, /*has_stages=*/false);
}

std::optional<Origin> earliest_origin(const std::vector<Origin>& origins,
                                      const std::vector<NonfiniteWeight>& weights,
                                      bool has_stages) {
  std::optional<Origin> earliest;
  if (!origins.empty()) {
    earliest = std::ranges::min(
        origins, {}, [has_stages](const Origin& origin) { return order_of(origin, has_stages); });
  }
  if (const NonfiniteWeight* weight = guilty_weight(weights, earliest)) {
    return Origin{Phase::kWeights, weight->module, weight->parameter, weight->rank};
  }
  return earliest;
}

std::string phase_name(Phase phase) {
  constexpr const char* kNames[] = {"weights", "input", "forward", "loss", "backward"};
  return kNames[static_cast<int>(phase)];
}

std::string describe_origin(const Origin& origin) {
  std::string text = describe_place(origin);
  if (!origin.rank) return text;
  text += " (rank " + std::to_string(*origin.rank);
  if (origin.micro_batch) text += ", micro-batch " + std::to_string(*origin.micro_batch);
  return text + ")";
}

}  // namespace gradclip
