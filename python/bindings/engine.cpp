// The Clipper's engine, its decisions and its reports.
#include "step/engine.hpp"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "local_tensors.hpp"
#include "log/json.hpp"
#include "tensor.hpp"

namespace gradclip::python {
namespace {

using namespace nb::literals;

Buffer buffer_of(LocalTensors& tensors, nb::handle tensor, Buffer::Type type) {
  return tensors.device_for(tensor.attr("device"))->buffer_of(nb::borrow(tensor), type);
}

void bind_call_options(nb::module_& module) {
  nb::class_<CallOptions>(module, "CallOptions")
      .def(nb::init<>())
      .def_rw("under_scaler", &CallOptions::under_scaler)
      .def_rw("still_scaled", &CallOptions::still_scaled)
      .def_rw("remaining_scale", &CallOptions::remaining_scale)
      .def_rw("override_rules", &CallOptions::override_rules)
      .def_rw("has_user_rules", &CallOptions::has_user_rules)
      .def_rw("on_host", &CallOptions::on_host)
      .def_rw("error_if_nonfinite", &CallOptions::error_if_nonfinite)
      .def_rw("fused_step", &CallOptions::fused_step)
      .def_rw("zeroes_rejected", &CallOptions::zeroes_rejected)
      .def_rw("same_step", &CallOptions::same_step)
      .def_rw("changed", &CallOptions::changed)
      .def_rw("ended", &CallOptions::ended)
      .def_rw("fields_rank", &CallOptions::fields_rank)
      .def_rw("log_name", &CallOptions::log_name)
      .def_rw("replica_mismatches", &CallOptions::replica_mismatches)
      // A tensor is given with the call's gradients, so that it shares their device and stream.
      .def(
          "set_loss_scale",
          [](CallOptions& self, nb::handle scale, LocalTensors& tensors) {
            if (is_tensor(scale)) {
              self.loss_scale.on_device = buffer_of(tensors, scale, Buffer::Type::float32);
            } else {
              self.loss_scale.value = nb::cast<double>(scale);
            }
          },
          "scale"_a, "tensors"_a)
      .def(
          "add_field",
          [](CallOptions& self, std::string name, nb::handle value, LocalTensors& tensors) {
            Field& field = self.fields.emplace_back(Field{std::move(name)});
            if (is_tensor(value)) {
              field.on_device = buffer_of(tensors, value, Buffer::Type::float64);
            } else {
              field.json = nb::cast<std::string>(value);
            }
          },
          "name"_a, "json_or_tensor"_a, "tensors"_a);
}

void bind_reports(nb::module_& module) {
  nb::class_<ReportSource>(module, "Report")
      .def_prop_ro("step", [](const ReportSource& self) { return self.record.step; })
      .def_prop_ro("norm", [](ReportSource& self) { return self.read().norm; })
      .def_prop_ro("skip_reason", [](ReportSource& self) { return self.read().skip_reason; })
      .def_prop_ro("overflowed", [](ReportSource& self) { return self.read().overflowed(); })
      .def_prop_ro("clipped", [](ReportSource& self) { return self.read().clipped(); })
      .def_prop_ro("nonfinite", [](ReportSource& self) { return self.read().nonfinite; })
      .def_prop_ro("limit", [](ReportSource& self) { return self.read().groups[0].limit; })
      .def_prop_ro("factor", [](ReportSource& self) { return self.read().groups[0].factor; })
      .def(
          "set_trace",
          [](ReportSource& self, std::string json) { self.record.trace = std::move(json); },
          "json"_a)
      .def("json", [](ReportSource& self) { return report_json(self.read_with_fields()); });
}

void bind_decision(nb::module_& module) {
  // Each write lets go of the gradients, and says whether it has changed any.
  const auto finish = [](Decision& self) {
    self.gradients = {};
    return self.written;
  };
  const auto tensor = [](Buffer DeviceDecision::*member) {
    return [member](const Decision& self) {
      return nb::borrow<nb::any>(tensor_of(self.on_device.*member));
    };
  };
  nb::class_<Decision>(module, "Decision")
      .def_ro("report", &Decision::report)
      .def_ro("float64", &Decision::float64)
      .def_ro("is_repeat", &Decision::is_repeat)
      .def_prop_ro("is_one_factor", &Decision::is_one_factor)
      .def_prop_ro("is_captured", &Decision::is_captured)
      // NaN if a device has it, unless that is known to be 1.
      .def_prop_ro("factor", [](const Decision& self) { return self.factors[0] / self.loss_scale; })
      // These are None where the host has decided.
      .def_prop_ro("norm", tensor(&DeviceDecision::norm))
      .def_prop_ro("skip", tensor(&DeviceDecision::skip))
      .def_prop_ro("overflow", tensor(&DeviceDecision::overflow))
      .def_prop_ro("can_divide", &Decision::can_divide)
      .def_prop_ro("has_half",
                   [](const Decision& self) {
                     return self.gradients.has_float16 || self.gradients.has_bfloat16;
                   })
      .def_prop_ro("is_scaled",
                   [](const Decision& self) {
                     return self.device_loss_scale.on_device || self.device_loss_scale.value != 1;
                   })
      .def("divide",
           [finish](Decision& self) {
             self.divide();
             return finish(self);
           })
      .def_prop_ro("divisor", tensor(&DeviceDecision::divisor))
      .def("follow_stream", &Decision::follow_stream)
      .def("release_gradients", finish)
      .def(
          "apply",
          [finish](Decision& self, bool unscale) {
            self.apply(unscale);
            return finish(self);
          },
          "unscale"_a)
      .def("hand_off", [finish](Decision& self) {
        const double factor = self.hand_off();
        return std::pair(factor, finish(self));
      });
}

}  // namespace

void bind_engine(nb::module_& module) {
  bind_call_options(module);
  bind_reports(module);
  bind_decision(module);
  nb::class_<GroupSpec>(module, "GroupSpec")
      .def(nb::init<std::string, std::vector<std::string>, Rules, bool>(), "name"_a, "patterns"_a,
           "rules"_a, "exempt"_a);
  nb::class_<Engine>(module, "Engine")
      .def(
          "__init__",
          [](Engine* self, std::vector<GroupSpec> groups, bool per_parameter, int layer_depth,
             std::vector<std::string> layer_patterns, const std::filesystem::path& log,
             std::int64_t max_skips, bool finds_layers) {
            new (self)
                Engine(std::move(groups), {per_parameter, layer_depth, std::move(layer_patterns),
                                           log, max_skips, finds_layers});
          },
          "groups"_a, "per_parameter"_a, "layer_depth"_a, "layer_patterns"_a, "log"_a,
          "max_skips"_a, "finds_layers"_a)
      .def("plan", &Engine::plan, "layout"_a, "parameters"_a, "other_names"_a,
           "without_patterns"_a = false)
      .def("rule_digest", &Engine::rule_digest, "options"_a)
      .def("learned_sum", &Engine::learned_sum)
      .def("only_measures", &Engine::only_measures)
      .def("only_skips", &Engine::only_skips)
      .def("may_learn", &Engine::may_learn)
      .def("needs_rows", &Engine::needs_rows, "group"_a)
      .def(
          "decide",
          [](Engine& self, LocalTensors& tensors, const CallOptions& options) {
            return self.decide(tensors.plan, std::move(tensors.gradients), options);
          },
          "tensors"_a, "options"_a)
      .def(
          "still_holds",
          [](Engine& self, const Decision& decision, LocalTensors& tensors,
             const CallOptions& options) {
            return self.still_holds(decision.report, tensors.plan, std::move(tensors.gradients),
                                    options);
          },
          "decision"_a, "tensors"_a, "options"_a)
      .def_prop_ro("has_just_clipped",
                   [](const Engine& self) { return self.tracker.counts.last_clipped; })
      .def("end_step", &Engine::end_step)
      .def("poll", &Engine::poll, "logs_open_step"_a)
      .def("flush", &Engine::flush)
      .def("save_state", &Engine::save_state, "plan"_a)
      .def("load_state", &Engine::load_state, "text"_a, "plan"_a, "strict"_a)
      .def(
          "warn",
          [](Engine& self, const std::string& topic, const std::string& text) {
            self.tracker.warn(topic, text);
          },
          "topic"_a, "text"_a)
      .def("take_warnings", [](Engine& self) { return self.tracker.take_warnings(); })
      .def("raise_deferred_error", [](Engine& self) { self.tracker.raise_deferred_error(); })
      .def("take_totals", [](Engine& self) {
        const StepCounts counts = self.counts();
        self.tracker.restart_largest_norm(counts.steps);
        return nb::make_tuple(counts.steps, counts.skipped, counts.clipped, counts.largest_norm);
      });
}

}  // namespace gradclip::python
