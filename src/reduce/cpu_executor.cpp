// The CPU kernels, as an Executor.
#include <algorithm>
#include <cstring>

#include "core/formats.hpp"
#include "core/runs.hpp"
#include "gradclip/cpu.hpp"
#include "reduce/buffers.hpp"

namespace gradclip {
namespace {

// Returns a tensor's view, or an empty view if it is not in `views`. `views[0]` belongs to the
// tensor with index `first`.
View view_at(const std::vector<View>& views, std::int32_t first, std::int32_t tensor) {
  return tensor >= first && tensor - first < std::ssize(views) ? views[tensor - first] : View{};
}

std::vector<View> select_views(const std::vector<View>& views, std::int32_t first,
                               TensorIndices tensors) {
  std::vector<View> result(tensors.size());
  for (std::size_t i = 0; i < tensors.size(); ++i) result[i] = view_at(views, first, tensors[i]);
  return result;
}

// Returns a view and its rows for each piece. A piece that is not a whole tensor must lie in a
// dense tensor.
std::pair<std::vector<View>, std::vector<Rows>> views_and_rows(const std::vector<View>& views,
                                                               std::int32_t first,
                                                               std::span<const RowPiece> pieces) {
  std::pair<std::vector<View>, std::vector<Rows>> result;
  for (const RowPiece& piece : pieces) {
    View view = view_at(views, first, piece.tensor);
    if (view.size == 0) continue;
    if (piece.end != RowPiece::kWholeTensor) {
      const std::int64_t scalars = view.complex ? 2 : 1;
      view.data = static_cast<char*>(view.data) + piece.begin * scalars * size_of(view.dtype);
      view.size = (piece.end - piece.begin) * scalars;
    }
    result.first.push_back(view);
    result.second.push_back({piece.first, piece.count});
  }
  return result;
}

class CpuExecutor : public Executor {
 public:
  CpuExecutor(std::vector<View> reads, std::vector<View> writes, std::vector<char> memory = {},
              std::int32_t first = 0)
      : reads_(std::move(reads)),
        writes_(std::move(writes)),
        memory_(std::move(memory)),
        first_(first) {}

  [[nodiscard]] std::shared_ptr<Device> device() const override { return host_device(); }

  void measure(TensorIndices tensors, const MeasureRequest& request) override {
    const std::vector<View> views = select_views(reads_, first_, tensors);
    std::vector<double> parts(request.parts ? views.size() : 0);
    const PartialNorm measured =
        gradclip::measure(views, {request.order, request.exact, request.peak.value, parts});
    const std::span<std::int64_t> total = elements<std::int64_t>(request.total);
    const int words = request.flags_only ? PartialNorm::kInf + 1 : PartialNorm::kWords;
    const bool sum = reduction(request.order) == Reduce::sum;
    for (int i = 0; i < words; ++i) {
      total[i] = sum ? total[i] + measured.words[i] : larger(total[i], measured.words[i]);
    }
    for (std::size_t i = 0; i < parts.size(); ++i) {
      if (views[i].size != 0) request.parts.data<double>()[i] = parts[i];
    }
  }

  void scale(TensorIndices tensors, const Scalar& factor) override {
    gradclip::scale(select_views(writes_, first_, tensors), factor.value);
  }

  void clamp(TensorIndices tensors, double limit) override {
    gradclip::clamp(select_views(writes_, first_, tensors), limit);
  }

  void row_squares(std::span<const RowPiece> pieces, const Buffer& sums) override {
    const auto [views, rows] = views_and_rows(reads_, first_, pieces);
    gradclip::row_squares(views, rows, elements<double>(sums));
  }

  void scale_rows(std::span<const RowPiece> pieces, const Buffer& factors) override {
    const auto [views, rows] = views_and_rows(writes_, first_, pieces);
    gradclip::scale_rows(views, rows, elements<double>(factors));
  }

  std::unique_ptr<Executor> copy(std::int32_t tensor) override {
    const View view = view_at(reads_, first_, tensor);
    if (view.size == 0) return nullptr;
    const std::int64_t width = size_of(view.dtype);
    std::vector<char> memory(view.size * width);
    const std::int64_t step = view.dims.empty() ? 1 : view.dims[0].step;
    char* next = memory.data();
    const auto take = [&](std::int64_t offset, std::int64_t count) {
      const std::int64_t dense = step == 1 ? count : 1;
      for (std::int64_t i = 0; i < count; i += dense, next += dense * width) {
        std::memcpy(next, static_cast<char*>(view.data) + (offset + i * step) * width,
                    dense * width);
      }
    };
    if (view.dims.empty()) {
      take(0, view.size);
    } else {
      for_runs(view, 0, view.size, take);
    }
    const std::vector<View> views{{memory.data(), view.size, view.dtype, view.complex}};
    return std::make_unique<CpuExecutor>(views, views, std::move(memory), tensor);
  }

 private:
  std::vector<View> reads_;
  std::vector<View> writes_;
  // An executor that `copy` has made owns the copy's memory, and holds only the tensor with index
  // `first_`. Any other executor owns no memory, and `first_` is 0.
  std::vector<char> memory_;
  std::int32_t first_;
};

}  // namespace

std::unique_ptr<Executor> cpu_executor(std::vector<View> reads, std::vector<View> writes) {
  return std::make_unique<CpuExecutor>(std::move(reads), std::move(writes));
}

}  // namespace gradclip
