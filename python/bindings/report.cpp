// A step's report.
#include "step/report.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <utility>

#include "bindings.hpp"
#include "log/json.hpp"

namespace gradclip::python {
namespace {

// A trace that a `PendingTrace` of gradclip._clip.trace.tracer concludes.
class PythonTrace : public TraceSource {
 public:
  explicit PythonTrace(nb::object pending) : pending_(std::move(pending)) {}

  [[nodiscard]] bool ready() const override {
    return pending_.is_none() || nb::cast<bool>(pending_.attr("ready")());
  }

  const Trace& read(const StepStats& step) override {
    // Letting go of the pending trace also frees the step's batches.
    const nb::object pending = std::exchange(pending_, nb::none());
    if (!pending.is_none()) {
      trace_ =
          nb::cast<Trace>(pending.attr("conclude")(step.norm, step.skip_reason, step.nonfinite));
    }
    return trace_;
  }

 private:
  nb::object pending_;
  Trace trace_;
};

}  // namespace

void bind_report(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<ParameterSketch>(module, "ParameterSketch")
      .def(nb::init<std::string, std::vector<std::int64_t>, std::vector<double>>(), "name"_a,
           "shape"_a, "values"_a);
  nb::class_<ReportSource>(module, "Report")
      .def(
          "set_sketches",
          [](ReportSource& self, std::string precision, std::vector<ParameterSketch> parameters) {
            self.record.sketches = Sketches{std::move(precision), std::move(parameters)};
          },
          "precision"_a, "parameters"_a)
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
          [](ReportSource& self, nb::object pending) {
            self.record.trace = std::make_shared<PythonTrace>(std::move(pending));
          },
          "pending"_a)
      .def("read_trace", [](ReportSource& self) { self.read().read_trace(); })
      .def_prop_ro("is_on_host", &ReportSource::is_on_host)
      .def("json", [](ReportSource& self) { return report_json(self.read_with_fields()); });
}

}  // namespace gradclip::python
