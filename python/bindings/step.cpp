// One call's options, the step, and the decision about it.
#include "step/step.hpp"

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

// Returns the JSON text of a value that is None, a bool, a number or a string.
std::string field_json(nb::handle value) {
  if (value.is_none()) return "null";
  if (nb::isinstance<nb::bool_>(value)) return nb::cast<bool>(value) ? "true" : "false";
  if (nb::isinstance<nb::str>(value)) return json_value(nb::cast<std::string>(value));
  if (nb::isinstance<nb::float_>(value)) return json_value(nb::cast<double>(value));
  return nb::str(nb::handle(nb::int_(value))).c_str();  // Python's integers have no size limit.
}

void bind_call_options(nb::module_& module) {
  nb::class_<ReplicaMismatch>(module, "ReplicaMismatch")
      .def(nb::init<std::string, std::vector<int>>(), "name"_a, "ranks"_a)
      .def_ro("name", &ReplicaMismatch::name)
      .def_ro("ranks", &ReplicaMismatch::ranks);
  nb::class_<CallOptions>(module, "CallOptions")
      .def(nb::init<>())
      .def_rw("under_scaler", &CallOptions::under_scaler)
      .def_rw("still_scaled", &CallOptions::still_scaled)
      .def_rw("remaining_scale", &CallOptions::remaining_scale)
      .def_rw("override_rules", &CallOptions::override_rules)
      .def_rw("rule_is_frameworks_limit", &CallOptions::rule_is_frameworks_limit)
      .def_rw("has_user_rules", &CallOptions::has_user_rules)
      .def_rw("on_host", &CallOptions::on_host)
      .def_rw("error_if_nonfinite", &CallOptions::error_if_nonfinite)
      .def_rw("fused_step", &CallOptions::fused_step)
      .def_rw("zeroes_rejected", &CallOptions::zeroes_rejected)
      .def_rw("is_traced", &CallOptions::is_traced)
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
              field.json = field_json(value);
            }
          },
          "name"_a, "value"_a.none(), "tensors"_a);
}

void bind_decision(nb::module_& module) {
  // After its writes, a decision releases the gradients. This returns whether it has changed any.
  const auto release = [](Decision& self) {
    self.gradients = {};
    return self.written;
  };
  const auto tensor = [](Buffer DeviceDecision::*member) {
    return [member](const Decision& self) {
      return nb::borrow<nb::any>(tensor_of(self.on_device.*member));
    };
  };
  nb::class_<Decision>(module, "Decision")
      .def_ro("step", &Decision::step)
      .def_ro("report", &Decision::report)
      .def_ro("float64", &Decision::float64)
      .def_ro("is_repeat", &Decision::is_repeat)
      .def_prop_ro("is_captured", &Decision::is_captured)
      .def_prop_ro("is_rejected", &Decision::is_rejected)
      .def_prop_ro("useful_support", &Decision::useful_support)
      // This is meaningful only if the host has decided.
      .def_prop_ro("factor", [](const Decision& self) { return self.factors[0] / self.loss_scale; })
      // These four are tensors if a device has decided, and otherwise None.
      .def_prop_ro("norm", tensor(&DeviceDecision::norm))
      .def_prop_ro("skip", tensor(&DeviceDecision::skip))
      .def_prop_ro("overflow", tensor(&DeviceDecision::overflow))
      .def_prop_ro("divisor", tensor(&DeviceDecision::divisor))
      .def("follow_stream", &Decision::follow_stream)
      .def("release_gradients", release)
      .def(
          "apply",
          [release](Decision& self, bool unscale) {
            self.apply(unscale);
            return release(self);
          },
          "unscale"_a)
      .def("divide",
           [release](Decision& self) {
             self.divide();
             return release(self);
           })
      .def("hand_off", [release](Decision& self) {
        const double factor = self.hand_off();
        return std::pair(factor, release(self));
      });
}

}  // namespace

void bind_step(nb::module_& module) {
  nb::enum_<FusedSupport>(module, "FusedSupport")
      .value("NONE", FusedSupport::kNone)
      .value("SKIP", FusedSupport::kSkip)
      .value("SKIP_AND_DIVISOR", FusedSupport::kSkipAndDivisor);
  nb::enum_<Finish>(module, "Finish")
      .value("SKIP", Finish::kSkip)
      .value("APPLY", Finish::kApply)
      .value("APPLY_AND_PASS_SKIP", Finish::kApplyAndPassSkip)
      .value("DIVIDE_AND_PASS_SKIP", Finish::kDivideAndPassSkip)
      .value("PASS_DIVISOR_AND_SKIP", Finish::kPassDivisorAndSkip);
  nb::class_<Step>(module, "Step").def_prop_ro("is_open", &Step::is_open);
  bind_call_options(module);
  bind_decision(module);
}

}  // namespace gradclip::python
