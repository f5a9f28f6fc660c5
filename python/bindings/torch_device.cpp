#include "torch_device.hpp"

#include <nanobind/stl/array.h>

#include "reduce/buffers.hpp"
#include "tensor.hpp"

namespace gradclip::python {
namespace {

using namespace nb::literals;

// Owns a buffer's tensor. A slice of an int64 tensor may be used as float64.
struct Owner {
  nb::object tensor;
  std::int64_t size;
  Buffer::Type type;
};

template <class T>
Buffer host_copy(nb::handle tensor, Buffer::Type type) {
  const std::span<T> values = Exported::array<T>(tensor, kHost);
  Buffer buffer = host_device()->zeros(type, std::ssize(values));
  std::ranges::copy(values, buffer.data<T>());
  return buffer;
}

class TorchDownload : public Download {
 public:
  TorchDownload(nb::object download, std::vector<bool> are_words)
      : download_(std::move(download)), are_words_(std::move(are_words)) {}

  bool ready() override { return nb::cast<bool>(download_.attr("ready")()); }

  std::vector<Buffer> wait() override {
    std::vector<Buffer> buffers;
    for (const nb::handle tensor : download_.attr("wait")()) {
      buffers.push_back(are_words_[buffers.size()]
                            ? host_copy<std::int64_t>(tensor, Buffer::Type::int64)
                            : host_copy<double>(tensor, Buffer::Type::float64));
    }
    return buffers;
  }

 private:
  nb::object download_;
  std::vector<bool> are_words_;
};

}  // namespace

nb::handle python_devices() {
  // Never released. It is not a static's initialiser, since importing may give up the GIL.
  static nb::handle module;
  if (!module.is_valid()) module = nb::module_::import_("gradclip._backend.devices").release();
  return module;
}

nb::object tensor_of(const Buffer& buffer) {
  if (!buffer) return nb::none();
  if (buffer.device->is_host()) {
    const nb::object memory = nb::steal(PyMemoryView_FromMemory(
        reinterpret_cast<char*>(buffer.data<std::int64_t>()), 8 * buffer.size, PyBUF_WRITE));
    return python_devices().attr("over")(memory, static_cast<int>(buffer.type));
  }
  const auto& [whole, size, type] = *static_cast<Owner*>(buffer.owner.get());
  const nb::object tensor =
      size == buffer.size ? whole : whole.attr("narrow")(0, buffer.offset, buffer.size);
  return type == buffer.type ? tensor : python_devices().attr("as_float64")(tensor);
}

nb::object object_of(const Scalar& scalar) {
  return scalar.on_device ? tensor_of(scalar.on_device) : nb::float_(scalar.value);
}

nb::list list_of(TensorIndices tensors) {
  nb::list list;
  for (const std::int32_t index : tensors) list.append(index);
  return list;
}

TorchDevice::TorchDevice(nb::object device, bool kernels)
    : torch_device(std::move(device)),
      stream_(python_devices().attr("current_stream")(torch_device)) {
  if (kernels && nb::cast<bool>(python_devices().attr("runs_kernels")(torch_device))) {
    queue = std::make_shared<cuda::Queue>(
        cuda::Queue{nb::cast<int>(torch_device.attr("index")), PyLong_AsVoidPtr(stream_.ptr())});
  }
}

void TorchDevice::follow_stream(std::span<const Buffer> in_use) {
  const nb::object current = python_devices().attr("current_stream")(torch_device);
  if (current.equal(stream_)) return;
  nb::list tensors;
  for (const Buffer& buffer : in_use) {
    if (buffer.device.get() == this) tensors.append(tensor_of(buffer));
  }
  python_devices().attr("continue_from")(stream_, torch_device, tensors);
  stream_ = current;
  if (queue) queue->stream = PyLong_AsVoidPtr(current.ptr());
}

Buffer TorchDevice::buffer_of(nb::object tensor, Buffer::Type type) {
  if (tensor.is_none()) return {};
  const auto size = nb::cast<std::int64_t>(tensor.attr("numel")());
  void* base = nullptr;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  if (queue) base = reinterpret_cast<void*>(nb::cast<std::uintptr_t>(tensor.attr("data_ptr")()));
  const auto owner = std::make_shared<Owner>(Owner{std::move(tensor), size, type});
  return {shared_from_this(), owner, base, type, 0, size};
}

bool TorchDevice::is_capturing() const {
  return nb::cast<bool>(python_devices().attr("is_capturing")(torch_device));
}

Buffer TorchDevice::zeros(Buffer::Type type, std::int64_t size) {
  return buffer_of(python_devices().attr("zeros")(torch_device, static_cast<int>(type), size),
                   type);
}

Buffer TorchDevice::empty(Buffer::Type type, std::int64_t size) {
  return buffer_of(python_devices().attr("empty")(torch_device, static_cast<int>(type), size),
                   type);
}

Buffer TorchDevice::move_here(const Buffer& buffer) {
  if (!buffer || buffer.device.get() == this) return buffer;
  return buffer_of(tensor_of(buffer).attr("to")(torch_device), buffer.type);
}

Buffer TorchDevice::new_message(const Header& header, std::int64_t size, const Buffer& loss_scale) {
  const Buffer scale = move_here(loss_scale);
  if (!queue) {
    const nb::object make = python_devices().attr("new_message");
    return buffer_of(make(header.words, size, tensor_of(scale), torch_device), Buffer::Type::int64);
  }
  Buffer message = empty(Buffer::Type::int64, size);
  cuda::start_message(*queue, header, scale.data<float>(), message.data<std::int64_t>(), size);
  return message;
}

Buffer TorchDevice::upload(const Buffer& on_host) {
  return buffer_of(python_devices().attr("upload")(tensor_of(on_host), torch_device), on_host.type);
}

std::unique_ptr<Download> TorchDevice::download(std::vector<Buffer> buffers) {
  nb::list tensors;
  std::vector<bool> are_words;
  for (const Buffer& buffer : buffers) {
    tensors.append(tensor_of(buffer));
    are_words.push_back(buffer.type == Buffer::Type::int64);
  }
  return std::make_unique<TorchDownload>(python_devices().attr("Download")(tensors),
                                         std::move(are_words));
}

void TorchDevice::merge(const Buffer& into, const Buffer& from, Reduce operation) {
  python_devices().attr("merge")(tensor_of(into), tensor_of(from), operation == Reduce::max);
}

DeviceDecision TorchDevice::decide(const Buffer& message, const FixedLimits& limits,
                                   const Scalar& peak, const Scalar& loss_scale) {
  using Type = Buffer::Type;
  const Scalar scale{loss_scale.value, move_here(loss_scale.on_device)};
  if (runs_kernels()) {
    const std::int64_t factors = 2 * std::int64_t{limits.count};
    const Buffer wide = empty(Type::float64, factors + 1);
    // The norm is handed to the user, who may keep it, so it has its own memory.
    const Buffer norm = empty(limits.float64 ? Type::float64 : Type::float32, 1);
    const Buffer wide_norm = limits.float64 ? norm : wide.slice(factors, 1);
    const Buffer narrow = empty(Type::float32, 3);
    cuda::decide(*queue, message.data<std::int64_t>(), limits, scale.value,
                 scale.on_device.data<float>(),
                 {wide.data<double>(), wide_norm.data<double>(),
                  limits.float64 ? nullptr : norm.data<float>(), narrow.data<float>(),
                  narrow.data<float>() + 1, narrow.data<float>() + 2});
    return {wide.slice(0, factors), wide_norm,          norm,
            narrow.slice(0, 1),     narrow.slice(1, 1), narrow.slice(2, 1)};
  }
  nb::list groups;
  for (const FixedLimits::Group& group : std::span(limits.groups, limits.count)) {
    groups.append(nb::make_tuple(group.max_norm, group.eps, group.exempt));
  }
  const nb::object results = python_devices().attr("decide")(
      tensor_of(message), limits.order, groups, "float64"_a = limits.float64,
      "skips"_a = limits.skips, "tolerance"_a = limits.tolerance, "schedule"_a = limits.schedule,
      "shared"_a = limits.shared, "peak"_a = object_of(peak), "loss_scale"_a = object_of(scale),
      "alone"_a = alone);
  return {buffer_of(results[0], Type::float64), buffer_of(results[1], Type::float64),
          buffer_of(results[2], limits.float64 ? Type::float64 : Type::float32),
          buffer_of(results[3], Type::float32), buffer_of(results[4], Type::float32)};
}

}  // namespace gradclip::python
