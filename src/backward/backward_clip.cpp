#include "backward/backward_clip.hpp"

#include <cmath>
#include <numeric>
#include <utility>

#include "core/digest.hpp"
#include "core/ieee_mode.hpp"
#include "core/require.hpp"
#include "cuda/passes.hpp"
#include "reduce/reducer.hpp"

namespace gradclip {
namespace {

// The factor, and its product with an element, are each rounded to float32 on the way.
constexpr double kFloat32Roundings = 0x1p-22;

// Guesses the shares before any step has been seen. Equal shares fit new models best, and shares by
// size fit pretrained models with a large embedding, so the guess is the mean of the two.
std::vector<double> guessed_shares(std::vector<double> sizes) {
  const double total = std::accumulate(sizes.begin(), sizes.end(), 0.0);
  require(total > 0, "The model has no parameter that requires a gradient.");
  const auto trained = static_cast<double>(std::ssize(sizes) - std::ranges::count(sizes, 0.0));
  for (double& size : sizes) {
    const double share = size == 0 ? 0 : (size / total + 1 / trained) / 2;
    size = with_even_share(share, std::ssize(sizes));
  }
  return sizes;
}

Buffer brought_to_host(Buffer buffer) {
  Downloads({&buffer}).wait();
  return buffer;
}

// Fills in all of a record but the names. The account and the total are on the host.
void fill_from_account(StepRecord& record, const double* account, const Buffer& total,
                       const Question& question, bool is_interrupted) {
  PartialNorm sum;
  std::ranges::copy(elements<std::int64_t>(total), sum.words.begin());
  const Verdict verdict = finish(sum, question);
  record.norm = question.float64 ? verdict.norm : verdict.rounded;
  record.in_backward = {std::sqrt(account[Account::kApplied]),
                        static_cast<std::int64_t>(account[Account::kPassed])};

  GroupStats group{"main", record.norm};
  if (account[Account::kIsRefused] != 0) {
    record.skip_reason = "refused";
    record.error =
        "a rank refused a gradient, or the ranks differ in max_norm or in the order of their "
        "gradients. The optimizer received zeros from that gradient on.";
  } else if (account[Account::kIsStopped] != 0) {
    record.skip_reason = "nonfinite";
  } else if (is_interrupted) {
    record.skip_reason = "interrupted";
  } else {
    group.limit = question.max_norm;
    if (account[Account::kPassed] > 0) group.factor = account[Account::kLeastFactor];
    group.clipped = group.factor < 1;
  }
  record.groups.push_back(std::move(group));
}

// Returns the account's squared norms in the form that `assign_blame` takes.
NormTask squares_as_task(const Plan& plan, const double* account) {
  std::vector<double> parts(plan.sum_count);
  for (std::size_t i = 0; i < plan.places.size(); ++i) {
    parts[plan.places[i].whole] = parts[plan.places[i].local] = account[Account::kSquares + i];
  }
  return {.joins_tensor_sums = true, .tensor_sums = host_buffer_of(std::move(parts))};
}

}  // namespace

BackwardClip::BackwardClip(std::shared_ptr<const Plan> plan, const std::vector<double>& sizes,
                           double max_norm, bool per_parameter)
    : plan_(std::move(plan)),
      first_shares_(guessed_shares(sizes)),
      max_norm_(max_norm),
      per_parameter_(per_parameter) {
  require(sizes.size() == plan_->parameters.size(), "The plan is for other parameters.");
  load({});
}

void BackwardClip::move_to(std::shared_ptr<Device> device,
                           std::shared_ptr<const cuda::Queue> queue) {
  const SavedShares saved = save();
  queue_ = std::move(queue);
  device_ = queue_ ? std::move(device) : host_device();
  history_ = {};
  load(saved);
}

SavedShares BackwardClip::save() {
  follow_stream();
  const Buffer on_host = brought_to_host(history_);
  const std::span<const double> history = elements<double>(on_host);
  return {static_cast<std::int64_t>(history[History::kStepsLearned]),
          history[History::kWasCalm] != 0,
          {history.begin() + History::kShares, history.end()}};
}

void BackwardClip::load(const SavedShares& saved) {
  const std::vector<double>& shares = saved.shares.empty() ? first_shares_ : saved.shares;
  const auto is_share = [](double share) { return share > 0 && share < 2; };
  require(saved.steps >= 0 && shares.size() == first_shares_.size() &&
              std::ranges::all_of(shares, is_share),
          "gradclip cannot load this state. Its shares of the norm are damaged.");
  std::vector<double> history{static_cast<double>(saved.steps), saved.was_calm ? 1.0 : 0.0};
  history.insert(history.end(), shares.begin(), shares.end());
  follow_stream();
  history_ = host_buffer_of(std::move(history));
  if (queue_) history_ = device_->upload(history_);
}

// FSDP2 produces its gradients on a stream of its own, and the step ends on the caller's stream.
void BackwardClip::follow_stream() {
  const Buffer in_use[] = {history_, account_, total_};
  device_->follow_stream(in_use);
}

Budget BackwardClip::budget() const {
  return {max_norm_, std::ssize(first_shares_), history_.data<double>(), account_.data<double>()};
}

void BackwardClip::open_step() {
  account_ = device_->zeros(Buffer::Type::float64, Account::kSquares + std::ssize(first_shares_));
  total_ = device_->zeros(Buffer::Type::int64, PartialNorm::kWords);
  float64_ = false;
}

bool BackwardClip::clip(std::int64_t tensor, const Plan& plan, const Gradients& gradients,
                        const GradientFormat& format) {
  require(tensor >= 0 && tensor < std::ssize(first_shares_), "The plan has no such parameter.");
  follow_stream();
  if (!account_) open_step();
  const bool is_shared = plan.layout.communicates();
  // Across ranks the norm is always float32, since no rank knows the others' dtypes.
  float64_ = float64_ || (gradients.has_float64 && !is_shared);

  const RankSettings settings{.rule =
                                  Digest().add(max_norm_).add(static_cast<double>(tensor)).value()};
  NormReducer reducer(plan, gradients, settings, {});
  NormTask task{.groups = {0}};
  reducer.run({&task, 1});

  const Arrival arrival{.tensor = tensor,
                        .relative_rounding = format.epsilon / 2 + kFloat32Roundings,
                        .absolute_rounding = format.smallest_subnormal *
                                             std::sqrt(static_cast<double>(format.elements)),
                        .is_shared = is_shared,
                        .digest = reducer.settings().digest()};
  const Scalar factor = admit_message(task.message, arrival);
  if (gradients.deferred_error) std::rethrow_exception(gradients.deferred_error);
  if (!factor.on_device && factor.value == 1) return false;
  for (const auto& executor : gradients.writes) scale_on(*executor, plan.groups[0].tensors, factor);
  // Only the CUDA kernels heed `zero_clears`. Elsewhere, 0 times a non-finite element gives NaN.
  if (factor.on_device) return gradients.has_portable;
  return factor.value == 0;
}

// Enters a gradient's combined message in the account, and returns the gradient's factor.
Scalar BackwardClip::admit_message(Buffer message, const Arrival& arrival) {
  if (!queue_) {
    message = brought_to_host(std::move(message));
    host_device()->merge(total_, message.slice(Header::kWords, PartialNorm::kWords), Reduce::sum);
    const IeeeMode mode;
    return {admit(budget(), arrival, message.data<std::int64_t>())};
  }
  // The message is on the host if this rank's shard is empty, or if its group is a Gloo group.
  if (message.device->is_host()) message = device_->upload(message);
  // The factor takes the place of the message's first words, which spares an allocation.
  Buffer factor = message.slice(0, 2);
  factor.type = Buffer::Type::float64;
  cuda::admit(*queue_, {budget(), arrival, message.data<std::int64_t>(),
                        total_.data<std::int64_t>(), factor.data<double>()});
  return {.on_device = factor, .zero_clears = true};
}

void BackwardClip::learn_shares() {
  if (queue_) {
    cuda::learn_shares(*queue_, budget());
    return;
  }
  const IeeeMode mode;
  const Budget on_host = budget();
  for (std::int64_t tensor = 0; tensor < on_host.tensors; ++tensor) learn_share(on_host, tensor);
  finish_learning(on_host);
}

BackwardClip::FinishedStep BackwardClip::finish_step(StepTracker& tracker,
                                                     const CallOptions& options,
                                                     bool is_interrupted) {
  follow_stream();
  if (!account_) open_step();
  FinishedStep finished{std::make_shared<ReportSource>(), {}, float64_};
  if (!is_interrupted) learn_shares();
  if (queue_) {
    const Buffer outcome = device_->zeros(Buffer::Type::float64, sizeof(cuda::Outcome) / 8);
    const Buffer rounded = device_->zeros(Buffer::Type::float32, 1);
    cuda::finish(*queue_, total_.data<std::int64_t>(), {.float64 = float64_},
                 outcome.data<cuda::Outcome>(), rounded.data<float>());
    finished.norm = float64_ ? outcome.slice(0, 1) : rounded;
  }

  finished.report->record.step = tracker.steps + 1;
  finished.report->record.per_parameter = per_parameter_;
  finished.report->record.fields_rank = options.fields_rank;
  report_when_read(*finished.report, tracker.has_log(), is_interrupted);
  finished.report->send(options.fields);
  StepTracker::Entry entry{finished.report, options.log_name, std::make_shared<Announced>()};
  // The preview makes all ranks raise in the same step if `max_skips` is reached.
  tracker.preview(entry, {});
  tracker.add(std::move(entry));
  tracker.settle(/*wait=*/false);
  return finished;
}

// Hands the step's buffers over to its report, which closes the step.
void BackwardClip::report_when_read(ReportSource& source, bool logged, bool is_interrupted) {
  const Buffer* account = source.keep(std::exchange(account_, {}));
  const Buffer* total = source.keep(std::exchange(total_, {}));
  const Question question{.max_norm = max_norm_, .float64 = float64_};
  const BlameOptions options{.per_parameter = per_parameter_, .largest = logged};
  source.when_read([account, total, question, options, is_interrupted, plan = plan_,
                    recent = recent_](StepRecord& record) {
    fill_from_account(record, account->data<double>(), *total, question, is_interrupted);
    if (!record.error.empty()) return;
    assign_blame(*plan, squares_as_task(*plan, account->data<double>()), /*loss_scale=*/1, options,
                 *recent, record);
  });
}

}  // namespace gradclip
