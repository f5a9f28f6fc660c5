// NormReducer's first half: this rank's measurements, gathered on one device.
#include "gradclip/cuda.hpp"
#include "reduce/reducer.hpp"

namespace gradclip {
namespace {

bool is_on_host(const std::shared_ptr<Executor>& executor) { return executor->device()->is_host(); }

// Returns the words of a task's message that a batch of this group adds to, or an empty buffer if
// the task does not measure the group.
Buffer words_of(const NormTask& task, const Buffer& message, int group, const Batch& batch) {
  const auto found = std::ranges::find(task.groups, group);
  if (found == task.groups.end()) return {};
  const std::int64_t norm = task.together ? 0 : found - task.groups.begin();
  return message.slice(message_words(batch.tie * task.norms() + norm), PartialNorm::kWords);
}

}  // namespace

NormReducer::NormReducer(const Plan& plan, const Gradients& gradients, RankSettings settings,
                         Scalar loss_scale)
    : writes(plan.groups.size()),
      plan_(plan),
      gradients_(gradients),
      settings_(settings),
      loss_scale_(std::move(loss_scale)),
      device_(host_device()) {
  if (!gradients.reads.empty() && plan.layout.host_groups() == 0 &&
      std::ranges::none_of(gradients.reads, is_on_host)) {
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
Buffer NormReducer::on_device(Buffer& target, Device& device, Reduce operation, std::size_t first) {
  if (&device == device_.get()) return target;
  for (const LocalResult& result : std::span(other_devices_results_).subspan(first)) {
    if (result.target == &target && result.buffer.device.get() == &device) return result.buffer;
  }
  other_devices_results_.push_back({&target, device.zeros(target.type, target.size), operation});
  return other_devices_results_.back().buffer;
}

// Calls `pass(executor, first, count)` for ranges of `tensors`. If the group has pending writes,
// the tensors are copied one at a time, and `pass` gets a scratch copy with those writes applied.
template <class Pass>
void NormReducer::with_pending_writes(int group, Executor& executor, TensorIndices tensors,
                                      Pass pass) {
  if (writes[group].empty()) return pass(executor, 0, std::ssize(tensors));
  for (std::int64_t i = 0; i < std::ssize(tensors); ++i) {
    const auto copy = tensors[i] == kNoTensor ? nullptr : executor.copy(tensors[i]);
    if (copy == nullptr) continue;
    apply_writes(writes[group], *copy, tensors.subspan(i, 1));
    pass(*copy, i, 1);
  }
}

// Allocates the task's message and per-tensor sums. For the CUDA kernels, these share one buffer
// with the workspace, so that one launch zeroes all three. Returns that workspace, or an empty
// buffer on any other device.
Buffer NormReducer::start_message(NormTask& task) {
  // Each set of tied weights has its own section of the message, after the main section.
  const std::int64_t sections = 1 + std::ssize(plan_.layout.ties);
  const std::int64_t size = message_words(sections * task.norms());
  const std::int64_t tensor_sums = task.with_tensor_sums ? plan_.sum_count : 0;
  std::int64_t slots = 0;
  for (const int group : task.groups) {
    for (const Batch& batch : plan_.groups[group].batches) {
      slots += task.with_tensor_sums ? std::ssize(batch.tensors) : 1;
    }
  }
  Header header;  // The host fills in its header later, in `combine_shards`.
  Buffer compared_scale;
  if (!device_->is_host()) {
    header = own_header();
    if (plan_.layout.communicates()) compared_scale = loss_scale_.on_device;
  }
  if (!device_->runs_kernels()) {
    task.message = device_->new_message(header, size, compared_scale);
    if (task.with_tensor_sums)
      task.tensor_sums = device_->zeros(Buffer::Type::float64, tensor_sums);
    return {};
  }
  const std::int64_t workspace_size = slots * cuda::kSlotWords;
  const Buffer words =
      device_->new_message(header, size + tensor_sums + workspace_size, compared_scale);
  task.message = words.slice(0, size);
  if (task.with_tensor_sums) {
    task.tensor_sums = words.slice(size, tensor_sums);
    task.tensor_sums.type = Buffer::Type::float64;
  }
  return words.slice(size + tensor_sums, workspace_size);
}

// Returns whether these are two tasks, of which the second wants only the largest elements of some
// of the first's groups. The CPU kernels find those in the first task's pass.
bool NormReducer::fit_one_pass(std::span<const NormTask> norms) const {
  if (norms.size() != 2 || gradients_.has_portable) return false;
  const NormTask& second = norms[1];
  return second.order == kInfinity && !second.with_tensor_sums && !second.together &&
         std::ranges::includes(norms[0].groups, second.groups) &&
         std::ranges::all_of(gradients_.reads, is_on_host);
}

// Measures a task, and also the task `largest` if `fit_one_pass` allows that.
void NormReducer::measure(NormTask& task, NormTask* largest) {
  // A rank that decides on an accelerator cannot tell that a second, exact pass is needed, so the
  // first pass is exact.
  task.exact = task.exact || plan_.layout.has_device_group();
  Buffer workspace = start_message(task);
  if (largest != nullptr) start_message(*largest);

  const std::size_t first_result = other_devices_results_.size();
  for (const auto& executor : gradients_.reads) {
    Device& device = *executor->device();
    const Buffer message = on_device(task.message, device, reduction(task.order), first_result);
    const Buffer tensor_sums = task.tensor_sums
                                   ? on_device(task.tensor_sums, device, Reduce::sum, first_result)
                                   : Buffer{};
    for (int i = 0; i < std::ssize(task.groups); ++i) {
      const int norm = task.together ? 0 : i;
      for (const Batch& batch : plan_.groups[task.groups[i]].batches) {
        MeasureRequest request{
            .order = task.order, .exact = task.exact, .flags_only = !batch.counted};
        if (!task.peaks.empty()) request.peak = task.peaks[norm];
        request.total = words_of(task, message, task.groups[i], batch);
        if (largest != nullptr) {
          request.largest = words_of(*largest, largest->message, task.groups[i], batch);
        }
        const TensorIndices tensors = batch.tensors;
        const auto measure_range = [&](Executor& source, std::int64_t first, std::int64_t count) {
          if (tensor_sums) request.parts = tensor_sums.slice(batch.first_sum + first, count);
          const std::int64_t needed = (tensor_sums ? count : 1) * cuda::kSlotWords;
          request.workspace = {};
          if (&device == device_.get() && needed <= workspace.size) {
            request.workspace = workspace.slice(0, needed);
            workspace = workspace.slice(needed, workspace.size - needed);
          }
          source.measure(tensors.subspan(first, count), request);
        };
        with_pending_writes(task.groups[i], *executor, tensors, measure_range);
      }
    }
  }
}

void NormReducer::measure(RowTask& task) {
  const std::int64_t rows = task.rows.total;
  task.sums = device_->zeros(Buffer::Type::float64, 2 * rows);
  const std::size_t first_result = other_devices_results_.size();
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
    with_pending_writes(
        task.group, *executor, tensors, [&](Executor& source, auto first, auto count) {
          const std::int32_t last = tensors[first + count - 1];
          source.row_squares(
              {std::ranges::lower_bound(pieces, tensors[first], {}, &RowPiece::tensor),
               std::ranges::upper_bound(pieces, last, {}, &RowPiece::tensor)},
              sums.slice(rows, rows));
        });
  }
}

void NormReducer::gather() {
  if (device_->is_host() && (loss_scale_.on_device || !other_devices_results_.empty())) {
    std::vector<Buffer*> on_devices{&loss_scale_.on_device};
    for (LocalResult& result : other_devices_results_) on_devices.push_back(&result.buffer);
    Downloads(on_devices).wait();
    if (loss_scale_.on_device) loss_scale_ = {*loss_scale_.on_device.data<double>()};
  }
  for (const LocalResult& result : other_devices_results_) {
    device_->merge(*result.target, result.buffer, result.operation);
  }
  other_devices_results_.clear();
}

}  // namespace gradclip
