// A device whose buffers are torch tensors. Its Python half is gradclip/_backend/devices.py.
#pragma once

#include "bindings.hpp"
#include "gradclip/cuda.hpp"

namespace gradclip::python {

// Returns the module gradclip._backend.devices.
nb::handle python_devices();

// Returns a tensor over a buffer's memory. For a host buffer, the tensor must not outlive it.
nb::object tensor_of(const Buffer& buffer);
// Returns a float, or a tensor if the scalar is on a device.
nb::object object_of(const Scalar& scalar);
nb::list list_of(TensorIndices tensors);

class TorchDevice : public Device {
 public:
  // With `kernels`, gradclip's CUDA kernels are used if they can run here. `queue` is then set.
  TorchDevice(nb::object device, bool kernels);

  // Wraps a dense tensor that has one dimension.
  Buffer buffer_of(nb::object tensor, Buffer::Type type);

  [[nodiscard]] bool is_host() const override { return false; }
  // A portable executor that is `alone` writes its message in a format of its own.
  [[nodiscard]] bool runs_kernels() const override { return queue && !alone; }
  [[nodiscard]] bool is_capturing() const override;
  void follow_stream(std::span<const Buffer> in_use) override;
  Buffer zeros(Buffer::Type type, std::int64_t size) override;
  Buffer new_message(const Header& header, std::int64_t size, const Buffer& loss_scale) override;
  Buffer upload(const Buffer& on_host) override;
  std::unique_ptr<Download> download(std::vector<Buffer> buffers) override;
  void merge(const Buffer& into, const Buffer& from, Reduce operation) override;
  DeviceDecision decide(const Buffer& message, const FixedLimits& limits, const Scalar& peak,
                        const Scalar& loss_scale) override;

  const nb::object torch_device;
  std::shared_ptr<cuda::Queue> queue;
  // One portable executor has all the call's gradients, and nobody else reads its message.
  bool alone = false;

 private:
  Buffer empty(Buffer::Type type, std::int64_t size);
  Buffer move_here(const Buffer& buffer);

  nb::object stream_;  // The address of the CUDA stream in use, or None on other devices.
};

// `executor` is a gradclip._backend.portable.TorchExecutor.
std::shared_ptr<Executor> portable_executor(nb::object executor, std::shared_ptr<Device> device);

}  // namespace gradclip::python
