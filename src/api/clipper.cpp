// The C++ Clipper: turns the caller's views and all-reduce into what the engine takes.
#include "gradclip/clipper.hpp"

#include <iostream>
#include <numeric>

#include "api/layout_check.hpp"
#include "api/views.hpp"
#include "core/require.hpp"
#include "log/json.hpp"
#include "step/engine.hpp"

namespace gradclip {
namespace {

class CallersAllReduce : public Communicator {
 public:
  // `device` is the device in whose memory the function expects its words.
  CallersAllReduce(AllReduce function, std::shared_ptr<Device> device)
      : function_(std::move(function)), device_(std::move(device)) {
    on_host = device_->is_host();
  }

  void all_reduce(const Buffer& buffer, Reduce operation) override {
    if (buffer.device == device_) {
      function_({buffer.data<std::int64_t>(), static_cast<std::size_t>(buffer.size)}, operation);
      return;
    }
    Buffer words = device_->upload(buffer);
    function_({words.data<std::int64_t>(), static_cast<std::size_t>(words.size)}, operation);
    Downloads({&words}).wait();
    std::ranges::copy(elements<std::int64_t>(words), buffer.data<std::int64_t>());
  }

 private:
  AllReduce function_;
  std::shared_ptr<Device> device_;
};

std::vector<GroupSpec> specs_of(Rules rules, const std::vector<Group>& groups) {
  std::vector<GroupSpec> specs{{"main", {}, std::move(rules)}};
  for (const Group& group : groups) {
    specs.push_back({group.name, group.patterns, group.rules, group.exempt});
  }
  return specs;
}

ParameterInfo info_of(const Parameter& parameter) {
  ParameterInfo info{.name = parameter.name, .sharding = parameter.replicated ? 1 : 0};
  info.rows.rows = info.rows.gradient.count = info.rows.weight.count = parameter.rows;
  return info;
}

std::vector<View> views_of(const std::vector<Parameter>& parameters, View Parameter::*member) {
  std::vector<View> views(parameters.size());
  std::ranges::transform(parameters, views.begin(), member);
  return views;
}

}  // namespace

struct PendingClip::Impl {
  Decision decision;
};

Report PendingClip::report() const { return Report(impl_->decision.report); }

Report PendingClip::apply() {
  impl_->decision.apply(/*unscale=*/true);
  return report();
}

double PendingClip::hand_off() { return impl_->decision.hand_off(); }

struct Clipper::Impl {
  Impl(Rules rules, ClipperOptions clipper_options)
      : options(std::move(clipper_options)),
        engine(specs_of(std::move(rules), options.groups),
               {.per_parameter = options.per_parameter,
                .layer_depth = options.layer_depth,
                .layer_patterns = options.layer_patterns,
                .log = options.log,
                .max_skips = options.max_skips}) {
    require(options.rank >= 0 && options.rank < options.ranks,
            "rank must be zero or more, and less than ranks.");
    require(options.ranks == 1 || options.all_reduce, "Several ranks need an all_reduce.");
    require(options.queue || !options.all_reduce_on_device, "all_reduce_on_device needs a queue.");
    if (options.queue) memory = {options.queue, cuda::device(*options.queue)};
    ResolvedSharding replicas;
    std::vector<ReduceGroup> stages;
    if (options.all_reduce) {
      const auto device = options.all_reduce_on_device ? memory.device : host_device();
      stages.push_back(
          {Ranks(options.ranks), std::make_shared<CallersAllReduce>(options.all_reduce, device)});
      std::iota(stages[0].ranks.begin(), stages[0].ranks.end(), 0);
      replicas.replicated_over = stages;
    }
    layout = lay_out(options.rank, std::vector<ResolvedSharding>{{}, replicas}, {}, stages, {});
    layout.pipelined = options.ranks > 1;
  }

  // Returns the latest plan, or makes a new one if the parameters have changed.
  std::shared_ptr<const Plan> plan_for(const std::vector<Parameter>& parameters) {
    const auto has_same_plan = [](const Parameter& a, const Parameter& b) {
      return a.name == b.name && a.rows == b.rows && a.replicated == b.replicated;
    };
    if (plan == nullptr || !std::ranges::equal(parameters, planned, has_same_plan)) {
      std::vector<ParameterInfo> infos(parameters.size());
      std::ranges::transform(parameters, infos.begin(), info_of);
      plan = engine.plan(layout, std::move(infos));
      planned = parameters;
    }
    return plan;
  }

  // Checks the views, and adds the fields to `call`. An error is stored in the result, because the
  // other ranks are about to wait for this one.
  Gradients gradients_of(const std::vector<Parameter>& parameters, const std::string& fields,
                         CallOptions& call) const {
    const std::vector<View> views = views_of(parameters, &Parameter::gradient);
    Gradients gradients = memory.gradients(views, /*writable=*/true);
    try {
      if (gradients.deferred_error) return gradients;
      call.fields = fields_of(fields);
      if (plan->groups.size() > 2 || !plan->groups.back().tensors.empty()) {
        check_repeats(*plan, views, for_writing(views));
      }
      for (std::size_t i = 0; i < parameters.size(); ++i) {
        const Parameter& parameter = parameters[i];
        if (!engine.needs_rows(plan->parameters[i].group) || parameter.gradient.size == 0) continue;
        require(parameter.rows > 0 && parameter.gradient.size % parameter.rows == 0 &&
                    parameter.weight.size == parameter.gradient.size,
                "A rule needs row norms, so each gradient needs weights of its size, and rows that "
                "divide that size.");
        if (!gradients.weights.empty()) continue;
        gradients.weights = {
            memory.executor(views_of(parameters, &Parameter::weight), /*writable=*/false)};
      }
    } catch (const std::invalid_argument&) {
      gradients.refuse();
    }
    return gradients;
  }

  void check_layout(const std::vector<Parameter>& parameters, Gradients& gradients) {
    if (options.ranks == 1 || !layout_check.is_due() || memory.device->is_capturing()) return;
    std::vector<bool> by_rows;
    by_rows.reserve(parameters.size());
    for (const ParameterInfo& info : plan->parameters) {
      by_rows.push_back(engine.needs_rows(info.group));
    }
    try {
      layout_check.run(parameters, by_rows, /*has_refused=*/gradients.deferred_error != nullptr,
                       memory, *layout.stages[0].group.communicator, options.rank);
    } catch (const std::invalid_argument&) {
      gradients.refuse();
    }
  }

  void emit_warnings_and_errors() {
    for (const std::string& warning : engine.tracker.take_warnings()) {
      if (options.warn) {
        options.warn(warning);
      } else {
        std::cerr << "warning: " << warning << '\n';
      }
    }
    engine.tracker.raise_deferred_error();
  }

  ClipperOptions options;
  Memory memory;
  Engine engine;
  Layout layout;
  LayoutCheck layout_check;
  std::vector<Parameter> planned;  // The parameters of `plan`. Their views are not used.
  std::shared_ptr<const Plan> plan;
};

Clipper::Clipper(Rules rules, ClipperOptions options)
    : impl_(std::make_unique<Impl>(std::move(rules), std::move(options))) {}
Clipper::~Clipper() = default;
Clipper::Clipper(Clipper&& other) noexcept = default;
Clipper& Clipper::operator=(Clipper&& other) noexcept = default;

PendingClip Clipper::prepare(const std::vector<Parameter>& parameters, const StepOptions& options) {
  const std::shared_ptr<const Plan> plan = impl_->plan_for(parameters);
  CallOptions call{.loss_scale = {options.loss_scale},
                   .under_scaler = options.loss_scale != 1,
                   .error_if_nonfinite = impl_->options.error_if_nonfinite};
  if (impl_->options.rank == 0) call.log_name = "";
  if (impl_->options.ranks > 1) call.fields_rank = impl_->options.rank;
  Gradients gradients = impl_->gradients_of(parameters, options.fields, call);
  impl_->check_layout(parameters, gradients);
  Decision decision = impl_->engine.decide(plan, std::move(gradients), call);
  impl_->engine.end_step();  // In C++, each call is a step of its own.
  if (!decision.is_captured()) impl_->engine.poll(/*logs_open_step=*/false);
  impl_->emit_warnings_and_errors();
  return PendingClip(std::make_shared<PendingClip::Impl>(PendingClip::Impl{std::move(decision)}));
}

Report Clipper::clip(const std::vector<Parameter>& parameters, const StepOptions& options) {
  return prepare(parameters, options).apply();
}

std::string Clipper::save_state(const std::vector<Parameter>& parameters) {
  return state_to_json(impl_->engine.save_state(*impl_->plan_for(parameters)));
}

void Clipper::load_state(const std::string& state, const std::vector<Parameter>& parameters,
                         bool strict) {
  impl_->engine.load_state(state_from_json(state), *impl_->plan_for(parameters),
                           {.strict = strict});
  impl_->emit_warnings_and_errors();
}

}  // namespace gradclip
