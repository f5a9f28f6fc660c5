#include "local_tensors.hpp"

#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "reduce/writes.hpp"
#include "tensor.hpp"

namespace gradclip::python {
namespace {

using namespace nb::literals;

// Up to this many bytes, strided tensors on a GPU are measured exactly, through dense copies.
constexpr std::int64_t kCopyBytes = 32 << 20;

// Lets other Python threads run during a pass.
class WithoutGil : public Executor {
 public:
  explicit WithoutGil(std::unique_ptr<Executor> inner) : inner_(std::move(inner)) {}

  [[nodiscard]] std::shared_ptr<Device> device() const override { return inner_->device(); }
  void measure(TensorIndices tensors, const MeasureRequest& request) override {
    const nb::gil_scoped_release release;
    inner_->measure(tensors, request);
  }
  void scale(TensorIndices tensors, const Scalar& factor) override {
    const nb::gil_scoped_release release;
    inner_->scale(tensors, factor);
  }
  void clamp(TensorIndices tensors, double limit) override {
    const nb::gil_scoped_release release;
    inner_->clamp(tensors, limit);
  }
  void row_squares(std::span<const RowPiece> pieces, const Buffer& sums) override {
    const nb::gil_scoped_release release;
    inner_->row_squares(pieces, sums);
  }
  void scale_rows(std::span<const RowPiece> pieces, const Buffer& factors) override {
    const nb::gil_scoped_release release;
    inner_->scale_rows(pieces, factors);
  }
  std::unique_ptr<Executor> copy(std::int32_t tensor) override { return inner_->copy(tensor); }

 private:
  std::unique_ptr<Executor> inner_;
};

}  // namespace

// Keeps alive the memory that the executors' views point into.
struct LocalTensors::Held {
  nb::list tensors;
  std::vector<nb::object> storages;  // A tensor may be given other memory, through `.data`.
  std::vector<nb::object> copies;
  std::list<std::vector<Dim>> dims;
};

std::shared_ptr<TorchDevice> LocalTensors::device_for(nb::handle device) {
  for (const auto& known : devices_) {
    if (known->torch_device.equal(device)) return known;
  }
  return devices_.emplace_back(std::make_shared<TorchDevice>(nb::borrow(device), kernels_));
}

void LocalTensors::add(std::shared_ptr<Executor> executor, const std::shared_ptr<Held>& held,
                       Use use) {
  Executor* const pointer = executor.get();
  // The aliasing constructor makes the executor keep `held` alive.
  executor = {
      std::make_shared<std::pair<std::shared_ptr<Held>, std::shared_ptr<Executor>>>(held, executor),
      pointer};
  if (use == Use::weights) gradients.weights.push_back(executor);
  if (use == Use::read || use == Use::read_and_write) gradients.reads.push_back(executor);
  if (use == Use::write || use == Use::read_and_write) gradients.writes.push_back(executor);
}

// Adds an executor for one device's views. Tensors that its kernels cannot take go into
// `portable_tensors`.
void LocalTensors::add_native(int device_index, std::vector<View> views,
                              const std::shared_ptr<Held>& held, Use use,
                              nb::dict& portable_tensors) {
  const bool writable = use == Use::write || use == Use::read_and_write;
  std::vector<View> writes;
  try {
    if (writable) writes = for_writing(views);
  } catch (const std::invalid_argument& error) {
    throw GradientError(error.what());
  }
  if (check_repeats(*plan, views, writes)) gradients.has_repeats = true;
  if (device_index == kHost) {
    all_portable = false;
    return add(std::make_shared<WithoutGil>(cpu_executor(std::move(views), std::move(writes))),
               held, use);
  }
  const auto device = device_for(python_devices().attr("cuda")(device_index));
  nb::dict only_written;
  std::int64_t budget = kCopyBytes;
  for (std::size_t i = 0; i < views.size(); ++i) {
    if (views[i].size == 0 || (device->queue && cuda::supports(views[i]))) continue;
    const nb::object tensor = held->tensors[i];
    View dense{nullptr, views[i].size, views[i].dtype, views[i].complex};
    const std::int64_t bytes = dense.size * size_of(dense.dtype);
    views[i] = {};
    if (writable) writes[i] = {};
    if (!device->queue || use == Use::write || !cuda::supports(dense) || bytes > budget) {
      portable_tensors[nb::int_(i)] = tensor;
      continue;
    }
    budget -= bytes;
    std::vector<Dim> no_dims;
    held->copies.push_back(python_devices().attr("dense_copy")(tensor));
    views[i] = *Exported::from(held->copies.back())->view(no_dims);
    if (writable) only_written[nb::int_(i)] = tensor;
  }
  if (only_written.size() > 0) add_portable(only_written, Use::write);
  if (std::ranges::all_of(views, [](const View& view) { return view.size == 0; })) return;
  all_portable = false;
  add(cuda::executor(device->queue, std::move(views), std::move(writes), device), held, use);
}

void LocalTensors::add_portable(const nb::dict& portable_tensors, Use use) {
  const bool writable = use == Use::write || use == Use::read_and_write;
  for (const nb::handle entry :
       python_devices().attr("portable_executors")(portable_tensors, writable)) {
    const nb::object executor = entry[0];
    const nb::object device = entry[1];  // None for the host.
    if (use != Use::weights) {
      gradients.has_portable = true;
      gradients.has_float64 = gradients.has_float64 || nb::cast<bool>(executor.attr("has_float64"));
      gradients.has_float16 = gradients.has_float16 || nb::cast<bool>(executor.attr("has_float16"));
      gradients.has_complex = gradients.has_complex || nb::cast<bool>(executor.attr("has_complex"));
    }
    add(portable_executor(executor, device.is_none() ? host_device() : device_for(device)), {},
        use);
  }
}

bool LocalTensors::hold(const nb::list& tensors, Use use, bool only_usual) {
  const std::size_t count = plan->parameters.size();
  if (tensors.size() != count) throw std::logic_error("The plan is for other tensors.");
  const auto held = std::make_shared<Held>(Held{tensors, {}, {}, {}});
  held->storages.reserve(count);
  std::map<int, std::vector<View>> by_device;
  nb::dict portable_tensors;
  std::vector<Dim> dims;
  for (std::size_t i = 0; i < count; ++i) {
    const nb::handle tensor = PyList_GetItem(tensors.ptr(), static_cast<Py_ssize_t>(i));
    if (tensor.is_none()) continue;
    if (use != Use::weights) gradients.present[i] = true;
    const std::optional<Exported> exported = Exported::from(tensor);
    std::optional<View> view = exported ? exported->view(dims, by_rows_) : std::nullopt;
    if (!view && only_usual) return false;
    if (!view) {
      portable_tensors[nb::int_(i)] = tensor;
      continue;
    }
    held->storages.push_back(exported->storage());
    if (!dims.empty()) view->dims = held->dims.emplace_back(dims);
    by_device.try_emplace(exported->device(), count).first->second[i] = *view;
    if (use == Use::weights) continue;
    gradients.has_float64 |= view->dtype == DType::float64;
    gradients.has_float16 |= view->dtype == DType::float16;
    gradients.has_bfloat16 |= view->dtype == DType::bfloat16;
    gradients.has_complex |= view->complex;
  }
  for (auto& [device_index, views] : by_device)
    add_native(device_index, std::move(views), held, use, portable_tensors);
  if (portable_tensors.size() > 0) add_portable(portable_tensors, use);
  return true;
}

void bind_local_tensors(nb::module_& module) {
  nb::enum_<LocalTensors::Use>(module, "Use")
      .value("READ", LocalTensors::Use::read)
      .value("WRITE", LocalTensors::Use::write)
      .value("READ_AND_WRITE", LocalTensors::Use::read_and_write)
      .value("WEIGHTS", LocalTensors::Use::weights);
  nb::class_<LocalTensors>(module, "LocalTensors")
      .def(nb::init<std::shared_ptr<const Plan>, bool, bool>(), "plan"_a, "kernels"_a, "by_rows"_a)
      .def("hold", &LocalTensors::hold, "tensors"_a, "use"_a, "only_usual"_a)
      .def(
          "refuse",
          [](LocalTensors& self, nb::handle error) {
            try {
              PyErr_SetObject(error.type().ptr(), error.ptr());
              throw nb::python_error();
            } catch (const nb::python_error&) {
              self.gradients.refuse();
            }
          },
          "error"_a)
      .def(
          "note_sparse_rows",
          [](LocalTensors& self, std::int32_t tensor, std::vector<std::int64_t> rows,
             std::int64_t length) {
            self.gradients.sparse[tensor] = {std::move(rows), length};
          },
          "tensor"_a, "rows"_a, "length"_a)
      .def(
          "before_clamp",
          [](LocalTensors& self, const nb::callable& spread_sums) {
            self.gradients.before_clamp = [spread_sums] { spread_sums(); };
          },
          "spread_sums"_a)
      .def_prop_ro("has_float16",
                   [](const LocalTensors& self) { return self.gradients.has_float16; });
}

}  // namespace gradclip::python
