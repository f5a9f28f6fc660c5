// The CPU kernels, as an Executor.
#include <algorithm>
#include <optional>
#include <stdexcept>

#include "core/host_device.hpp"
#include "cpu/preview.hpp"
#include "gradclip/cpu.hpp"
#include "reduce/buffers.hpp"

namespace gradclip {
namespace {

// Returns the part of a tensor's view that a piece covers. A piece that is not a whole tensor must
// lie in a dense tensor.
View part_of(View view, const RowPiece& piece) {
  if (view.size == 0 || piece.end == RowPiece::kWholeTensor) return view;
  const std::int64_t scalars = view.complex ? 2 : 1;
  view.data = static_cast<char*>(view.data) + piece.begin * scalars * size_of(view.dtype);
  view.size = (piece.end - piece.begin) * scalars;
  return view;
}

// The views of consecutive tensors. `views[0]` belongs to the tensor with index `first`.
struct TensorViews {
  std::vector<View> views;
  std::int32_t first = 0;

  // Returns a tensor's view, or an empty view if it is not among these.
  [[nodiscard]] View at(std::int32_t tensor) const {
    return tensor >= first && tensor - first < std::ssize(views) ? views[tensor - first] : View{};
  }

  [[nodiscard]] std::vector<View> select(TensorIndices tensors) const {
    std::vector<View> result(tensors.size());
    for (std::size_t i = 0; i < tensors.size(); ++i) result[i] = at(tensors[i]);
    return result;
  }

  // Returns a view and its rows for each piece that is not empty.
  [[nodiscard]] std::pair<std::vector<View>, std::vector<Rows>> select(
      std::span<const RowPiece> pieces) const {
    std::pair<std::vector<View>, std::vector<Rows>> result;
    for (const RowPiece& piece : pieces) {
      const View view = part_of(at(piece.tensor), piece);
      if (view.size == 0) continue;
      result.first.push_back(view);
      result.second.push_back({piece.first, piece.count});
    }
    return result;
  }
};

void add_to(const Buffer& buffer, const PartialNorm& measured, Reduce operation, bool flags_only) {
  const std::span<std::int64_t> total = elements<std::int64_t>(buffer);
  const int words = flags_only ? PartialNorm::kInf + 1 : PartialNorm::kWords;
  const bool sum = operation == Reduce::sum;
  for (int i = 0; i < words; ++i) {
    total[i] = sum ? total[i] + measured.words[i] : larger(total[i], measured.words[i]);
  }
}

void measure_views(const std::vector<View>& views, const MeasureRequest& request,
                   const cpu::Preview* preview) {
  std::vector<double> parts(request.parts ? views.size() : 0);
  MeasureOptions options{request.order, request.exact, request.peak.value, parts};
  std::optional<PartialNorm> largest;
  if (request.largest) options.largest = &largest.emplace();
  add_to(request.total, cpu::measure(views, options, preview), reduction(request.order),
         request.flags_only);
  if (largest) add_to(request.largest, *largest, Reduce::max, request.flags_only);
  for (std::size_t i = 0; i < parts.size(); ++i) {
    if (views[i].size != 0) request.parts.data<double>()[i] = parts[i];
  }
}

// What `CpuExecutor::copy` returns. It records its writes in a Preview, so it needs a real copy
// only of a strided tensor.
class CpuCopy : public Executor {
 public:
  CpuCopy(View view, std::int32_t tensor) : preview_(view.dtype) {
    if (!view.dims.empty()) {
      dense_.resize(view.size * size_of(view.dtype));
      cpu::gather({view, 0, view.size}, dense_.data());
      view = {dense_.data(), view.size, view.dtype, view.complex};
    }
    tensor_ = {{view}, tensor};
  }

  [[nodiscard]] std::shared_ptr<Device> device() const override { return host_device(); }

  void measure(TensorIndices tensors, const MeasureRequest& request) override {
    measure_views(tensor_.select(tensors), request, &preview_);
  }

  void scale(TensorIndices tensors, const Scalar& factor) override {
    if (is_among(tensors)) preview_.scale(factor.value);
  }

  void clamp(TensorIndices tensors, double limit) override {
    if (is_among(tensors)) preview_.clamp(limit);
  }

  void row_squares(std::span<const RowPiece> pieces, const Buffer& sums) override {
    const auto [views, rows] = tensor_.select(pieces);
    cpu::row_squares(views, rows, elements<double>(sums), &preview_);
  }

  void scale_rows(std::span<const RowPiece> pieces, const Buffer& factors) override {
    const auto [views, rows] = tensor_.select(pieces);
    preview_.scale_rows(views, rows, elements<double>(factors));
  }

  std::unique_ptr<Executor> copy(std::int32_t /*tensor*/) override {
    throw std::logic_error("A scratch copy of a gradient cannot be copied again.");
  }

 private:
  [[nodiscard]] bool is_among(TensorIndices tensors) const {
    return std::ranges::find(tensors, tensor_.first) != tensors.end();
  }

  std::vector<char> dense_;
  TensorViews tensor_;
  cpu::Preview preview_;
};

class CpuExecutor : public Executor {
 public:
  CpuExecutor(std::vector<View> reads, std::vector<View> writes)
      : reads_{std::move(reads)}, writes_{std::move(writes)} {}

  [[nodiscard]] std::shared_ptr<Device> device() const override { return host_device(); }

  void measure(TensorIndices tensors, const MeasureRequest& request) override {
    measure_views(reads_.select(tensors), request, /*preview=*/nullptr);
  }

  void scale(TensorIndices tensors, const Scalar& factor) override {
    gradclip::scale(writes_.select(tensors), factor.value);
  }

  void clamp(TensorIndices tensors, double limit) override {
    gradclip::clamp(writes_.select(tensors), limit);
  }

  void row_squares(std::span<const RowPiece> pieces, const Buffer& sums) override {
    const auto [views, rows] = reads_.select(pieces);
    gradclip::row_squares(views, rows, elements<double>(sums));
  }

  void scale_rows(std::span<const RowPiece> pieces, const Buffer& factors) override {
    const auto [views, rows] = writes_.select(pieces);
    gradclip::scale_rows(views, rows, elements<double>(factors));
  }

  std::unique_ptr<Executor> copy(std::int32_t tensor) override {
    const View view = reads_.at(tensor);
    if (view.size == 0) return nullptr;
    return std::make_unique<CpuCopy>(view, tensor);
  }

 private:
  TensorViews reads_;
  TensorViews writes_;
};

}  // namespace

std::unique_ptr<Executor> cpu_executor(std::vector<View> reads, std::vector<View> writes) {
  return std::make_unique<CpuExecutor>(std::move(reads), std::move(writes));
}

}  // namespace gradclip
