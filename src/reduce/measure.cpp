// NormReducer's first half: this rank's measurements, gathered on one device.
#include "gradclip/cuda.hpp"
#include "reduce/reducer.hpp"

namespace gradclip {

NormReducer::NormReducer(const Plan& plan, const Gradients& gradients, RankSettings settings,
                         Scalar loss_scale)
    : writes(plan.groups.size()),
      plan_(plan),
      gradients_(gradients),
      settings_(settings),
      loss_scale_(std::move(loss_scale)),
      device_(host_device()) {
  const auto on_host = [](const auto& executor) { return executor->device()->is_host(); };
  if (!gradients.reads.empty() && plan.layout.host_groups() == 0 &&
      std::ranges::none_of(gradients.reads, on_host)) {
    device_ = gradients.reads.front()->device();
  }
}

Header NormReducer::own_header() const {
  Header header = plan_.layout.communicates() ? header_of(settings_, loss_scale_.value) : Header{};
  header.words[Header::kRefused] = gradients_.deferred_error ? 1 : 0;
  header.words[Header::kChanged] = settings_.changed ? 1 : 0;
  header.words[Header::kEnded] = settings_.ended ? 1 : 0;
  // Only unscaling can overflow.
  const bool scaled = loss_scale_.on_device || loss_scale_.value != 1;
  header.words[Header::kFloat16] = gradients_.has_float16 && scaled ? 1 : 0;
  return header;
}

// Returns the buffer that an executor on `device` adds to. That is `target` itself, or a buffer
// that `gather` later merges into `target`.
Buffer NormReducer::on_device(Buffer& target, Device& device, Reduce how, std::size_t first) {
  if (&device == device_.get()) return target;
  for (const LocalResult& result : std::span(elsewhere_).subspan(first)) {
    if (result.target == &target && result.buffer.device.get() == &device) return result.buffer;
  }
  elsewhere_.push_back({&target, device.zeros(target.type, target.size), how});
  return elsewhere_.back().buffer;
}

// Calls `pass(executor, first, count)` for runs of `tensors`. Where writes are pending, it gets a
// scratch copy of one tensor at a time, on which they have been made.
template <class Pass>
void NormReducer::as_written(int group, Executor& executor, TensorIndices tensors, Pass pass) {
  if (writes[group].empty()) return pass(executor, 0, std::ssize(tensors));
  for (std::int64_t i = 0; i < std::ssize(tensors); ++i) {
    const auto copy = tensors[i] == kNoTensor ? nullptr : executor.copy(tensors[i]);
    if (copy == nullptr) continue;
    perform(writes[group], *copy, tensors.subspan(i, 1));
    pass(*copy, i, 1);
  }
}

// For the CUDA kernels, one launch also zeroes the parts and the workspace, which it returns.
Buffer NormReducer::start_message(NormTask& task, std::int64_t size) {
  const std::int64_t parts = task.with_parts ? plan_.parts : 0;
  std::int64_t slots = 0;
  for (const int group : task.groups) {
    for (const Batch& batch : plan_.groups[group].batches) {
      slots += task.with_parts ? std::ssize(batch.tensors) : 1;
    }
  }
  const bool is_one_buffer = device_->runs_kernels();
  const bool compared = plan_.layout.communicates() && !device_->is_host();
  const Buffer words =
      device_->new_message(device_->is_host() ? Header{} : own_header(),
                           is_one_buffer ? size + parts + slots * cuda::kSlotWords : size,
                           compared ? loss_scale_.on_device : Buffer{});
  task.message = words.slice(0, size);
  if (task.with_parts) {
    task.parts =
        is_one_buffer ? words.slice(size, parts) : device_->zeros(Buffer::Type::float64, parts);
    task.parts.type = Buffer::Type::float64;
  }
  return is_one_buffer ? words.slice(size + parts, slots * cuda::kSlotWords) : Buffer{};
}

void NormReducer::measure(NormTask& task) {
  // A rank that decides on an accelerator cannot see that a second, exact pass is due.
  task.exact = task.exact || plan_.layout.has_device_group();
  // Each tie has a section of its own, behind the first.
  const std::int64_t sections = 1 + std::ssize(plan_.layout.ties);
  const std::int64_t size = message_words(sections * task.norms());
  Buffer workspace = start_message(task, size);

  const std::size_t first_result = elsewhere_.size();
  for (const auto& executor : gradients_.reads) {
    Device& device = *executor->device();
    const Buffer message = on_device(task.message, device, reduction(task.order), first_result);
    const Buffer parts =
        task.parts ? on_device(task.parts, device, Reduce::sum, first_result) : Buffer{};
    for (int i = 0; i < std::ssize(task.groups); ++i) {
      const int norm = task.together ? 0 : i;
      for (const Batch& batch : plan_.groups[task.groups[i]].batches) {
        MeasureRequest request{task.order, task.peaks.empty() ? Scalar{} : task.peaks[norm],
                               task.exact, !batch.counted};
        request.total =
            message.slice(message_words(batch.tie * task.norms() + norm), PartialNorm::kWords);
        const TensorIndices tensors = batch.tensors;
        as_written(task.groups[i], *executor, tensors,
                   [&](Executor& source, auto first, auto count) {
                     if (parts) request.parts = parts.slice(batch.first_part + first, count);
                     const std::int64_t needed = (parts ? count : 1) * cuda::kSlotWords;
                     request.workspace = {};
                     if (&device == device_.get() && needed <= workspace.size) {
                       request.workspace = workspace.slice(0, needed);
                       workspace = workspace.slice(needed, workspace.size - needed);
                     }
                     source.measure(tensors.subspan(first, count), request);
                   });
      }
    }
  }
}

void NormReducer::measure(RowTask& task) {
  const std::int64_t rows = task.rows.total;
  task.sums = device_->zeros(Buffer::Type::float64, 2 * rows);
  const std::size_t first_result = elsewhere_.size();
  for (const auto& executor : gradients_.weights) {
    const Buffer sums = on_device(task.sums, *executor->device(), Reduce::sum, first_result);
    executor->row_squares(task.rows.read_weights, sums.slice(0, rows));
  }
  std::vector<RowPiece> pieces = task.rows.read_gradients;
  std::ranges::stable_sort(pieces, {}, &RowPiece::tensor);
  const TensorIndices tensors = plan_.groups[task.group].tensors;
  if (tensors.empty()) return;
  for (const auto& executor : gradients_.reads) {
    const Buffer sums = on_device(task.sums, *executor->device(), Reduce::sum, first_result);
    as_written(task.group, *executor, tensors, [&](Executor& source, auto first, auto count) {
      const std::int32_t last = tensors[first + count - 1];
      source.row_squares({std::ranges::lower_bound(pieces, tensors[first], {}, &RowPiece::tensor),
                          std::ranges::upper_bound(pieces, last, {}, &RowPiece::tensor)},
                         sums.slice(rows, rows));
    });
  }
}

void NormReducer::gather() {
  if (device_->is_host() && (loss_scale_.on_device || !elsewhere_.empty())) {
    std::vector<Buffer*> on_devices{&loss_scale_.on_device};
    for (LocalResult& result : elsewhere_) on_devices.push_back(&result.buffer);
    Downloads(on_devices).wait();
    if (loss_scale_.on_device) loss_scale_ = {*loss_scale_.on_device.data<double>()};
  }
  for (const LocalResult& result : elsewhere_) {
    device_->merge(*result.target, result.buffer, result.how);
  }
  elsewhere_.clear();
}

}  // namespace gradclip
