// Saves the running statistics of a model's normalization layers, for
// gradclip/_torch/batch_norm.py. This loop runs in every step, and would be too slow in Python.
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include <array>
#include <bit>
#include <map>
#include <stdexcept>

#include "cuda/statistics_kernel.hpp"
#include "tensor.hpp"
#include "torch_device.hpp"

namespace gradclip::python {
namespace {

// A layer's mean, variance and count of batches.
using StatisticsTensors = std::array<nb::object, 3>;

// Interned names. They are never released, because the module is never unloaded.
struct BufferNames {
  nb::handle buffers, data_ptr;
  std::array<nb::handle, 3> statistics;
} buffer_names;

// Returns nothing if the layer keeps no running statistics.
std::optional<StatisticsTensors> statistics_tensors_of(nb::handle layer) {
  const auto buffers = nb::cast<nb::dict>(nb::getattr(layer, buffer_names.buffers));
  StatisticsTensors tensors;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    tensors[i] = nb::borrow(PyDict_GetItem(buffers.ptr(), buffer_names.statistics[i].ptr()));
    if (!tensors[i].is_valid() || tensors[i].is_none()) return {};
  }
  return tensors;
}

struct LocatedStatistics {
  Statistics statistics;
  int device;

  bool operator==(const LocatedStatistics&) const = default;
};

// Returns where the tensors say that their elements are, or nothing unless the mean and the
// variance are dense and alike. The elements may be used only if `has_memory` agrees.
std::optional<LocatedStatistics> locate(const StatisticsTensors& tensors) {
  const std::optional<Exported> mean = Exported::unchecked(tensors[0]);
  if (!mean) return {};
  const std::optional<Exported> variance = Exported::unchecked(tensors[1]);
  if (!variance || variance->device() != mean->device() || !is_plain(tensors[2])) return {};

  std::vector<Dim> dims;
  const std::optional<View> means = mean->view(dims);
  const std::optional<View> variances = variance->view(dims);
  const auto is_usable = [&](const std::optional<View>& view) {
    return view && view->dims.empty() && view->dtype == means->dtype && view->size == means->size &&
           std::bit_cast<std::uintptr_t>(view->data) % size_of(view->dtype) == 0;
  };
  if (!means || !variances || !is_usable(means) || !is_usable(variances)) return {};
  const auto batches = nb::cast<std::uintptr_t>(buffer_names.data_ptr(tensors[2]));
  if (batches % sizeof(std::int64_t) != 0) return {};
  return LocatedStatistics{{means->data, variances->data, std::bit_cast<std::int64_t*>(batches),
                            means->size, means->dtype},
                           mean->device()};
}

// Returns whether all three tensors have memory of their own, and the count is one int64 on
// `device`. It takes several calls into Python.
bool has_memory(const StatisticsTensors& tensors, int device) {
  if (!Exported::from(tensors[0]) || !Exported::from(tensors[1])) return false;
  try {
    return Exported::array<std::int64_t>(tensors[2], device).size() == 1;
  } catch (const std::invalid_argument&) {
    return false;
  }
}

class SavedStatistics {
 public:
  [[nodiscard]] const std::optional<StatisticsTensors>& tensors() const { return tensors_; }

  void replace(const StatisticsTensors& tensors) {
    tensors_ = tensors;
    saved_ = locate(tensors);
    if (saved_ && !has_memory(tensors, saved_->device)) saved_.reset();
    checked_.reset();
  }

  // Pairs the saved statistics with a layer's own. Returns nothing if the two differ in device,
  // dtype or size, or if either cannot be read directly.
  std::optional<std::pair<int, NormLayer>> pair_with(const StatisticsTensors& tensors) {
    if (!saved_) return {};
    const std::optional<LocatedStatistics> current = locate(tensors);
    if (!current) return {};
    // The slow checks are repeated only when a buffer has moved.
    if (current != checked_) {
      const bool fits = current->device == saved_->device &&
                        current->statistics.dtype == saved_->statistics.dtype &&
                        current->statistics.channels == saved_->statistics.channels;
      if (!fits || !has_memory(tensors, current->device)) return {};
      checked_ = current;
    }
    return {{current->device, {current->statistics, saved_->statistics}}};
  }

 private:
  std::optional<StatisticsTensors> tensors_;
  std::optional<LocatedStatistics> saved_;
  std::optional<LocatedStatistics> checked_;  // The layer's own statistics, when they last fitted.
};

constexpr const char* kSaveStatisticsDoc =
    R"(Saves each layer's running statistics in its item of `saved`, if they are finite.

With `restore`, the other layers get their saved statistics back. Returns the positions of the
layers that it has left to torch's operators.)";

std::vector<std::size_t> save_layers(const nb::list& layers, const nb::list& saved, bool restore) {
  if (layers.size() != saved.size()) throw std::invalid_argument("The lists differ in length.");
  struct OnDevice {
    std::vector<NormLayer> layers;
    std::vector<std::size_t> positions;
  };
  std::map<int, OnDevice> by_device;
  std::vector<std::size_t> left;
  for (std::size_t i = 0; i < layers.size(); ++i) {
    const std::optional<StatisticsTensors> tensors = statistics_tensors_of(layers[i]);
    if (!tensors) continue;
    if (const auto paired = nb::cast<SavedStatistics&>(saved[i]).pair_with(*tensors)) {
      OnDevice& on_device = by_device[paired->first];
      on_device.layers.push_back(paired->second);
      on_device.positions.push_back(i);
    } else {
      left.push_back(i);
    }
  }
  for (const auto& [index, on_device] : by_device) {
    if (index == kHost) {
      save_statistics(on_device.layers, restore);
      continue;
    }
    const TorchDevice device(python_devices().attr("cuda")(index), /*kernels=*/true);
    if (device.queue) {
      cuda::save_statistics(*device.queue, on_device.layers, restore);
    } else {
      left.insert(left.end(), on_device.positions.begin(), on_device.positions.end());
    }
  }
  return left;
}

}  // namespace

void bind_statistics(nb::module_& module) {
  using namespace nb::literals;
  const auto name = [](const char* text) { return nb::handle(PyUnicode_InternFromString(text)); };
  buffer_names = {
      name("_buffers"),
      nb::object(nb::module_::import_("torch").attr("Tensor").attr("data_ptr")).release(),
      {name("running_mean"), name("running_var"), name("num_batches_tracked")}};
  nb::class_<SavedStatistics>(module, "SavedStatistics",
                              "The last finite running statistics of one normalization layer.")
      .def(nb::init<>())
      .def("replace", &SavedStatistics::replace, "tensors"_a)
      .def_prop_ro(
          "tensors",
          [](const SavedStatistics& self) { return nb::borrow<nb::any>(nb::cast(self.tensors())); },
          "The mean, the variance and the count of batches, or None before the first `replace`.");
  module.def("save_statistics", &save_layers, "layers"_a, "saved"_a, "restore"_a,
             kSaveStatisticsDoc);
}

}  // namespace gradclip::python
