// The Clipper's engine, its pending writes and its reports.
#include "engine/engine.hpp"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "history/json.hpp"
#include "local_tensors.hpp"
#include "tensor.hpp"

namespace gradclip::python {
namespace {

using namespace nb::literals;

PendingWrites prepare(Engine& engine, LocalTensors& tensors, nb::handle loss_scale,
                      bool under_scaler, bool on_host, bool error_if_nonfinite, bool same_step,
                      bool changed, bool writes_log, Rules rules, std::string fields,
                      const nb::dict& device_fields, std::string replica_mismatches) {
  const auto buffer_of = [&](nb::handle tensor, Buffer::Type type) {
    return tensors.device_for(tensor.attr("device"))->buffer_of(nb::borrow(tensor), type);
  };
  StepInput input{{},
                  under_scaler,
                  on_host,
                  error_if_nonfinite,
                  same_step,
                  changed,
                  writes_log,
                  std::move(rules),
                  std::move(fields),
                  {},
                  std::move(replica_mismatches)};
  if (is_tensor(loss_scale)) {
    input.loss_scale.on_device = buffer_of(loss_scale, Buffer::Type::float32);
  } else {
    input.loss_scale.value = nb::cast<double>(loss_scale);
  }
  for (const auto [name, tensor] : device_fields) {
    input.device_fields.emplace_back(nb::cast<std::string>(name),
                                     buffer_of(tensor, Buffer::Type::float64));
  }
  return engine.prepare(tensors.plan, std::move(tensors.gradients), input);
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
      .def("json", [](ReportSource& self) { return report_json(self.read()); });
}

void bind_pending(nb::module_& module) {
  // Each write lets go of the gradients, and says whether it has changed any.
  const auto finish = [](PendingWrites& self) {
    self.gradients = {};
    return self.written;
  };
  nb::class_<PendingWrites>(module, "PendingWrites")
      .def_ro("report", &PendingWrites::report)
      .def_ro("float64", &PendingWrites::float64)
      .def_ro("is_repeat", &PendingWrites::is_repeat)
      .def_prop_ro("is_one_factor", &PendingWrites::is_one_factor)
      // NaN if a device has it, unless that is known to be 1.
      .def_prop_ro("factor",
                   [](const PendingWrites& self) { return self.factors[0] / self.loss_scale; })
      .def_prop_ro("norm",
                   [](const PendingWrites& self) {
                     return nb::borrow<nb::any>(tensor_of(self.on_device.norm));
                   })
      .def_prop_ro("skip",
                   [](const PendingWrites& self) {
                     return nb::borrow<nb::any>(tensor_of(self.on_device.skip));
                   })
      .def_prop_ro("divisor",
                   [](const PendingWrites& self) {
                     return nb::borrow<nb::any>(tensor_of(self.on_device.divisor));
                   })
      .def("follow_stream", &PendingWrites::follow_stream)
      .def(
          "apply",
          [finish](PendingWrites& self, bool unscale) {
            self.apply(unscale);
            return finish(self);
          },
          "unscale"_a)
      .def("hand_off", [finish](PendingWrites& self) {
        const double factor = self.hand_off();
        return std::pair(factor, finish(self));
      });
}

}  // namespace

void bind_engine(nb::module_& module) {
  bind_reports(module);
  bind_pending(module);
  nb::class_<GroupSpec>(module, "GroupSpec")
      .def(nb::init<std::string, std::vector<std::string>, Rules, bool>(), "name"_a, "patterns"_a,
           "rules"_a, "exempt"_a);
  nb::class_<Engine>(module, "Engine")
      .def(
          "__init__",
          [](Engine* self, std::vector<GroupSpec> groups, bool per_parameter, int layer_depth,
             std::vector<std::string> layer_patterns, const std::filesystem::path& log,
             std::string name, std::int64_t max_skips) {
            new (self)
                Engine(std::move(groups), {per_parameter, layer_depth, std::move(layer_patterns),
                                           log, std::move(name), max_skips});
          },
          "groups"_a, "per_parameter"_a, "layer_depth"_a, "layer_patterns"_a, "log"_a, "name"_a,
          "max_skips"_a)
      .def("plan", &Engine::plan, "layout"_a, "parameters"_a, "other_names"_a)
      .def("needs_rows", &Engine::needs_rows, "group"_a)
      .def("prepare", &prepare, "tensors"_a, "loss_scale"_a, "under_scaler"_a, "on_host"_a,
           "error_if_nonfinite"_a, "same_step"_a, "changed"_a, "writes_log"_a, "rules"_a,
           "fields"_a, "device_fields"_a, "replica_mismatches"_a)
      .def("close", &Engine::close)
      .def("save_state", &Engine::save_state, "plan"_a)
      .def("load_state", &Engine::load_state, "text"_a, "plan"_a, "strict"_a)
      .def_prop_ro("steps", [](const Engine& self) { return self.tracker.steps; })
      .def_prop_ro("has_news", [](const Engine& self) { return self.tracker.has_news(); })
      .def(
          "settle", [](Engine& self, bool wait) { self.tracker.settle(wait); }, "wait"_a)
      .def(
          "warn",
          [](Engine& self, const std::string& topic, const std::string& text) {
            self.tracker.warn(topic, text);
          },
          "topic"_a, "text"_a)
      .def("take_warnings", [](Engine& self) { return self.tracker.take_warnings(); })
      .def("raise_if_stuck", [](Engine& self) { self.tracker.raise_if_stuck(); })
      .def("take_totals", [](Engine& self) {
        self.tracker.settle(true);
        StepTracker::Counts& counts = self.tracker.counts;
        return nb::make_tuple(self.tracker.steps, counts.skipped, counts.clipped,
                              std::exchange(counts.largest_norm, 0));
      });
}

}  // namespace gradclip::python
