// The Executor over CUDA memory: picks out the views that a pass asks for, and finds it workspace.
#include <algorithm>
#include <cstring>
#include <utility>

#include "core/require.hpp"
#include "cuda/launch.hpp"
#include "cuda/passes.hpp"
#include "cuda/simulated.hpp"

namespace gradclip::cuda {
namespace {

View view_at(const std::vector<View>& views, std::int32_t tensor) {
  return tensor >= 0 && tensor < std::ssize(views) ? views[tensor] : View{};
}

// One view for each index, or none at all if all of them would be empty.
std::vector<View> select(const std::vector<View>& views, TensorIndices tensors) {
  std::vector<View> chosen(tensors.size());
  std::ranges::transform(tensors, chosen.begin(), [&](auto i) { return view_at(views, i); });
  if (std::ranges::all_of(chosen, [](const View& view) { return view.size == 0; })) chosen.clear();
  return chosen;
}

std::vector<RowView> select(const std::vector<View>& views, std::span<const RowPiece> pieces,
                            const Buffer& numbers) {
  require(numbers.size <= UINT32_MAX, "the CUDA kernels take fewer than 2^32 rows");
  std::vector<RowView> chosen;
  chosen.reserve(pieces.size());
  for (const RowPiece& piece : pieces) {
    View view = view_at(views, piece.tensor);
    const std::int64_t end = piece.end == RowPiece::kWholeTensor ? view.size : piece.end;
    if (view.size == 0 || piece.begin == end) continue;
    require(piece.begin >= 0 && piece.begin < end && end <= view.size,
            "a piece lies outside its tensor");
    view.data = static_cast<char*>(view.data) + piece.begin * size_of(view.dtype);
    view.size = end - piece.begin;
    require(piece.count > 0 && view.size % piece.count == 0,
            "a view does not divide into its rows");
    require(piece.first >= 0 && piece.first <= numbers.size - piece.count,
            "a view's rows lie outside the array");
    chosen.push_back({view, {piece.first, piece.count}});
  }
  return chosen;
}

// Workspace is released as soon as its kernels are queued: the device's allocator works in the
// order of the stream, so nothing else gets that memory before they have run.
class CudaExecutor final : public Executor {
 public:
  CudaExecutor(std::shared_ptr<const Queue> queue, std::vector<View> reads,
               std::vector<View> writes, std::shared_ptr<Device> device, Buffer memory = {})
      : queue_(std::move(queue)),
        reads_(std::move(reads)),
        writes_(std::move(writes)),
        device_(std::move(device)),
        memory_(std::move(memory)) {}

  [[nodiscard]] std::shared_ptr<Device> device() const override { return device_; }

  void measure(TensorIndices tensors, const MeasureRequest& request) override {
    const std::vector<View> views = select(reads_, tensors);
    if (views.empty()) return;
    require(!request.parts || request.parts.size >= std::ssize(views),
            "parts needs one entry for each view");
    const std::int64_t slots = request.parts ? std::ssize(views) : 1;
    Buffer workspace = request.workspace;
    if (!workspace) workspace = device_->zeros(Buffer::Type::int64, slots * kSlotWords);
    cuda::measure(*queue_, views, request.order, workspace.data<std::int64_t>(),
                  request.total.data<std::int64_t>(), request.parts.data<double>(),
                  request.flags_only);
  }

  void scale(TensorIndices tensors, const Scalar& factor) override {
    const Buffer& numbers = factor.on_device;
    Factor how{factor.value};
    if (factor.divides) {
      how = {.divisor = numbers.data<float>()};
    } else if (numbers) {
      how = {.on_device = numbers.data<double>(),
             .count = numbers.size > 1 ? 2 : 1,
             .zero_clears = factor.zero_clears};
    }
    scale_by(*queue_, select(writes_, tensors), how);
  }

  void clamp(TensorIndices tensors, double limit) override {
    cuda::clamp(*queue_, select(writes_, tensors), limit);
  }

  void row_squares(std::span<const RowPiece> pieces, const Buffer& sums) override {
    const std::vector<RowView> views = select(reads_, pieces, sums);
    const std::int64_t words = row_scratch_words(views);
    const Buffer scratch = words == 0 ? Buffer{} : device_->zeros(Buffer::Type::int64, words);
    cuda::row_squares(*queue_, views, scratch.data<std::int64_t>(), sums.data<double>());
  }

  void scale_rows(std::span<const RowPiece> pieces, const Buffer& factors) override {
    cuda::scale_rows(*queue_, select(writes_, pieces, factors), factors.data<double>());
  }

  std::unique_ptr<Executor> copy(std::int32_t tensor) override {
    const View original = view_at(reads_, tensor);
    if (original.size == 0) return nullptr;
    const std::int64_t bytes = original.size * size_of(original.dtype);
    Buffer memory = device_->zeros(Buffer::Type::int64, (bytes + 7) / 8);
    std::vector<View> views(tensor + 1);
    views[tensor] = {memory.data<std::int64_t>(), original.size, original.dtype};
    if (queue_->device == kSimulatedDevice) {
      std::memcpy(views[tensor].data, original.data, bytes);
    } else {
      queue_copy(*queue_, views[tensor].data, original.data, bytes);
    }
    return std::make_unique<CudaExecutor>(queue_, views, views, device_, std::move(memory));
  }

 private:
  std::shared_ptr<const Queue> queue_;
  std::vector<View> reads_;
  std::vector<View> writes_;
  std::shared_ptr<Device> device_;
  Buffer memory_;  // What the views of a scratch copy lie in.
};

}  // namespace

std::unique_ptr<Executor> executor(const Queue& queue, std::vector<View> reads,
                                   std::vector<View> writes, std::shared_ptr<Device> device) {
  return executor(std::make_shared<Queue>(queue), std::move(reads), std::move(writes),
                  std::move(device));
}

std::unique_ptr<Executor> executor(std::shared_ptr<const Queue> queue, std::vector<View> reads,
                                   std::vector<View> writes, std::shared_ptr<Device> device) {
  require(device != nullptr, "an executor needs a device");
  check_views(reads);
  check_views(writes);
  return std::make_unique<CudaExecutor>(std::move(queue), std::move(reads), std::move(writes),
                                        std::move(device));
}

}  // namespace gradclip::cuda
