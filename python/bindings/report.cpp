// A step's report.
#include "step/report.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.hpp"
#include "log/json.hpp"

namespace gradclip::python {

void bind_report(nb::module_& module) {
  using namespace nb::literals;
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

}  // namespace gradclip::python
