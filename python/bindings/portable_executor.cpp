// The executor that is made of torch's operators, as the engine sees it.
#include "torch_device.hpp"

namespace gradclip::python {
namespace {

nb::list tuples_of(std::span<const RowPiece> pieces) {
  nb::list list;
  for (const RowPiece& piece : pieces) {
    list.append(nb::make_tuple(piece.tensor, piece.first, piece.count, piece.begin, piece.end));
  }
  return list;
}

// Autograd must not record the passes, whichever mode the caller is in.
class NoGrad {
 public:
  NoGrad() : mode_(python_devices().attr("no_grad")()) { mode_.attr("__enter__")(); }
  ~NoGrad() { mode_.attr("__exit__")(nb::none(), nb::none(), nb::none()); }
  NoGrad(const NoGrad&) = delete;
  NoGrad& operator=(const NoGrad&) = delete;

 private:
  nb::object mode_;
};

class PortableExecutor : public Executor {
 public:
  PortableExecutor(nb::object executor, std::shared_ptr<Device> device)
      : executor_(std::move(executor)), device_(std::move(device)) {}

  [[nodiscard]] std::shared_ptr<Device> device() const override { return device_; }

  void measure(TensorIndices tensors, const MeasureRequest& request) override {
    const bool alone = !device_->is_host() && static_cast<TorchDevice&>(*device_).alone;
    call("measure", list_of(tensors), request.order, object_of(request.peak), request.flags_only,
         tensor_of(request.total), tensor_of(request.parts), alone);
  }
  void scale(TensorIndices tensors, const Scalar& factor) override {
    call("scale", list_of(tensors), object_of(factor));
  }
  void clamp(TensorIndices tensors, double limit) override {
    call("clamp", list_of(tensors), limit);
  }
  void row_squares(std::span<const RowPiece> pieces, const Buffer& sums) override {
    call("row_squares", tuples_of(pieces), tensor_of(sums));
  }
  void scale_rows(std::span<const RowPiece> pieces, const Buffer& factors) override {
    call("scale_rows", tuples_of(pieces), tensor_of(factors));
  }
  std::unique_ptr<Executor> copy(std::int32_t tensor) override {
    nb::object copy = call("copy", tensor);
    return copy.is_none() ? nullptr : std::make_unique<PortableExecutor>(std::move(copy), device_);
  }

 private:
  template <class... Arguments>
  nb::object call(const char* method, Arguments&&... arguments) {
    const NoGrad no_grad;
    return executor_.attr(method)(std::forward<Arguments>(arguments)...);
  }

  nb::object executor_;
  std::shared_ptr<Device> device_;
};

}  // namespace

std::shared_ptr<Executor> portable_executor(nb::object executor, std::shared_ptr<Device> device) {
  return std::make_shared<PortableExecutor>(std::move(executor), std::move(device));
}

}  // namespace gradclip::python
