// A device whose buffers are torch tensors. Its Python half is gradclip/_backend/devices.py.
#pragma once

#include "bindings.hpp"
#include "gradclip/cuda.hpp"

namespace gradclip::python {

// The module gradclip._backend.devices.
nb::handle python_devices();

// A tensor over a buffer's memory. One over a host buffer must not outlive it.
nb::object tensor_of(const Buffer& buffer);
// A float, or a tensor.
nb::object object_of(const Scalar& scalar);
nb::list list_of(TensorIndices tensors);

class TorchDevice : public Device {
 public:
  // With `kernels`, gradclip's own run here if they can, and there is then a `queue`.
  TorchDevice(nb::object device, bool kernels);

  // Of a dense tensor with one dimension.
  Buffer buffer_of(nb::object tensor, Buffer::Type type);

  [[nodiscard]] bool is_host() const override { return false; }
  // A portable executor that is alone writes a message of its own kind.
  [[nodiscard]] bool runs_kernels() const override { return queue && !alone; }
  [[nodiscard]] bool is_capturing() const override;
  void follow_stream(std::span<const Buffer> in_use) override;
  Buffer zeros(Buffer::Type type, std::int64_t size) override;
  Buffer new_message(const Header& header, std::int64_t size, const Buffer& loss_scale) override;
  Buffer upload(const Buffer& on_host) override;
  std::unique_ptr<Download> download(std::vector<Buffer> buffers) override;
  void merge(const Buffer& into, const Buffer& from, Reduce how) override;
  DeviceDecision decide(const Buffer& message, const FixedLimits& limits, const Scalar& peak,
                        const Scalar& loss_scale) override;

  const nb::object torch_device;
  std::shared_ptr<cuda::Queue> queue;
  // One portable executor has all the call's gradients, and nobody else reads its message.
  bool alone = false;

 private:
  Buffer empty(Buffer::Type type, std::int64_t size);
  Buffer here(const Buffer& buffer);

  nb::object stream_;  // The address of the CUDA stream in use, or None on other devices.
};

// `executor` is a gradclip._backend.portable.TorchExecutor.
std::shared_ptr<Executor> portable_executor(nb::object executor, std::shared_ptr<Device> device);

}  // namespace gradclip::python
