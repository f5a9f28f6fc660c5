// NormReducer's second half: the collectives. Their order and sizes are the same on every rank,
// whether it keeps its results on the host or on an accelerator.
#include <utility>

#include "core/digest.hpp"
#include "core/fixed_limits.hpp"
#include "core/require.hpp"
#include "reduce/reducer.hpp"

namespace gradclip {
namespace {

// Runs the all-reduces in order. It replaces `buffer` wherever this rank has to send zeros.
void reduce_over(const std::vector<ReduceStep>& steps, Buffer& buffer, Reduce operation) {
  for (const ReduceStep& step : steps) {
    if (step.sends_zeros) buffer = buffer.device->zeros(buffer.type, buffer.size);
    step.group.communicator->all_reduce(buffer, operation);
  }
}

// Does the same for a slice, whose memory cannot be replaced. No element may be negative.
void reduce_in_place(const std::vector<ReduceStep>& steps, const Buffer& slice, Reduce operation) {
  Buffer result = slice;
  if (slice.size > 0) reduce_over(steps, result, operation);
  if (result.owner != slice.owner) slice.device->merge(slice, result, Reduce::max);
}

bool is_unsettled(const NormTask& task) {
  if (task.exact || (task.order != 1 && task.order != 2)) return false;
  const Question question{.order = task.order};
  for (int norm = 0; norm < task.counted_norms(); ++norm) {
    if (finish(task.partial(norm), question).unsettled) return true;
  }
  return task.counted_norms() > 1 && finish(task.total(), question).unsettled;
}

// Returns a digest of the sizes of the arrays that follow the messages. Ranks that share parameters
// must agree on them.
std::int64_t sizes_digest(const Plan& plan, std::span<NormTask> norms, std::span<RowTask> rows) {
  Digest digest;
  if (std::ranges::any_of(norms, &NormTask::joins_tensor_sums) && !plan.compares_shard_names) {
    digest.add(static_cast<double>(plan.joined_sum_count));
  }
  for (const RowTask& task : rows) digest.add(static_cast<double>(task.rows.shared));
  return digest.value();
}

// Returns the first group whose messages lie on a device, or null.
Communicator* device_group(const Layout& layout) {
  for (const auto* steps : {&layout.shards, &layout.stages}) {
    for (const ReduceStep& step : *steps) {
      if (!step.group.communicator->on_host) return step.group.communicator.get();
    }
  }
  return nullptr;
}

Header read_header(const Buffer& message) {
  Buffer words = message.slice(0, Header::kWords);
  Downloads({&words}).wait();
  Header header;
  std::ranges::copy(elements<std::int64_t>(words), header.words.begin());
  return header;
}

}  // namespace

// Ranks that differ in their arguments would go on to different collectives, and hang. The reduced
// header shows such a difference, but reading it from a device blocks the host. So it is read once
// for each plan and kind of call. A rank sends the same messages whether or not it reads it.
void NormReducer::combine_first_message(NormTask& task) {
  const Layout& layout = plan_.layout;
  Communicator* group = device_group(layout);
  Digest call;
  for (const std::int64_t number : {layout.serial, settings_.schedule, settings_.sizes}) {
    call.add(static_cast<double>(number));
  }
  if (group != nullptr &&
      (group->agreed.contains(call.value()) || !group->has_values || device_->is_capturing())) {
    return combine_message(task);
  }
  combine_shards(task);
  if (!layout.shards.empty() &&
      differ(&read_header(task.message).words[Header::kSizes], settings_.sizes)) {
    // Changing the schedule's digest makes the other pipeline stages refuse the call too.
    const Buffer one = host_device()->zeros(Buffer::Type::int64, 1);
    *one.data<std::int64_t>() = 1;
    device_->merge(task.message.slice(Header::kSchedule, 1), device_->upload(one), Reduce::sum);
  }
  combine_stages(task);
  const Header header = read_header(task.message);
  if (header.words[Header::kRefused] > 0) return;  // That rank still joins all collectives.
  if (differ(&header.words[Header::kSchedule], settings_.digest())) {
    check_header(header.words.data(), settings_, loss_scale_.value);
  }
  if (group != nullptr) group->agreed.insert(call.value());
}

bool NormReducer::shards_agree(NormTask& task) {
  measure(task);
  combine_shards(task);
  if (!differ(task.header() + Header::kSchedule, settings_.digest())) return true;
  combine_stages(task);
  return false;
}

void NormReducer::combine_message(NormTask& task) {
  combine_shards(task);
  combine_stages(task);
}

void NormReducer::combine_shards(NormTask& task) {
  // The host writes its header only now, when a loss scale has arrived from its device.
  if (device_->is_host()) std::ranges::copy(own_header().words, task.message.data<std::int64_t>());
  reduce_over(plan_.layout.shards, task.message, reduction(task.order));
}

void NormReducer::combine_stages(NormTask& task) {
  const Layout& layout = plan_.layout;
  const Reduce operation = reduction(task.order);
  const std::int64_t section = message_words(task.norms()) - Header::kWords;
  for (std::int64_t i = 0; i < std::ssize(layout.ties); ++i) {
    const auto merge_words = [&](std::int64_t offset, std::int64_t count) {
      const std::int64_t target = Header::kWords + offset;
      device_->merge(task.message.slice(target, count),
                     task.message.slice(target + (i + 1) * section, count), operation);
    };
    if (layout.ties[i].adds) {
      merge_words(0, section);
      continue;
    }
    // Another stage counts these tied weights, so only their NaN and inf flags are merged.
    for (std::int64_t offset = 0; offset < section; offset += PartialNorm::kWords) {
      merge_words(offset, PartialNorm::kInf + 1);
    }
  }
  task.message = task.message.slice(0, Header::kWords + section);
  reduce_over(layout.stages, task.message, operation);
}

void NormReducer::combine(NormTask& task) {
  if (!task.tensor_sums_only) {
    if (std::exchange(is_first_message_, false) && plan_.layout.communicates()) {
      combine_first_message(task);
    } else {
      combine_message(task);
    }
    if (device_->is_host() && !plan_.layout.has_device_group()) check(task);
    if (device_->is_host() && is_unsettled(task)) {
      task.exact = true;
      measure(task);
      gather();
      combine_message(task);
    }
  }
  if (task.joins_tensor_sums) join_tensor_sums(task);
}

void NormReducer::run(std::span<NormTask> norms, std::span<RowTask> rows) {
  if (is_first_message_ && plan_.layout.communicates())
    settings_.sizes = sizes_digest(plan_, norms, rows);
  if (fit_one_pass(norms)) {
    measure(norms[0], &norms[1]);
  } else {
    for (NormTask& task : norms) measure(task);
  }
  for (RowTask& task : rows) measure(task);
  gather();
  for (NormTask& task : norms) combine(task);
  for (const RowTask& task : rows) {
    for (const std::int64_t first : {std::int64_t{0}, task.rows.total}) {
      reduce_in_place(plan_.layout.shards, task.sums.slice(first, task.rows.shared), Reduce::sum);
    }
  }
}

void NormReducer::read(std::span<NormTask> norms, std::span<RowTask> rows) {
  if (device_->is_host()) return;
  std::vector<Buffer*> on_devices{&loss_scale_.on_device};
  for (NormTask& task : norms)
    on_devices.insert(on_devices.end(), {&task.message, &task.tensor_sums});
  for (RowTask& task : rows) on_devices.push_back(&task.sums);
  Downloads(on_devices).wait();
  if (loss_scale_.on_device) loss_scale_ = {*loss_scale_.on_device.data<double>()};
}

void NormReducer::check(const NormTask& task) const {
  if (gradients_.deferred_error) std::rethrow_exception(gradients_.deferred_error);
  check_header(task.header(), settings_, loss_scale_.value);
}

void NormReducer::join_tensor_sums(NormTask& task) const {
  if (plan_.compares_shard_names) {
    Buffer pair = host_device()->zeros(Buffer::Type::int64, 2);
    put_digest(pair.data<std::int64_t>(), plan_.shard_names_digest);
    reduce_over(plan_.layout.shards, pair, Reduce::max);
    require(all_sent(pair.data<std::int64_t>(), plan_.shard_names_digest),
            "To measure per-parameter norms, gradclip needs every rank to list the same parameters "
            "of a sharded_over= mapping, in the same order. If ranks hold different parameters, "
            "pass the group itself.");
  }
  reduce_in_place(plan_.layout.shards, task.tensor_sums.slice(0, plan_.joined_sum_count),
                  reduction(task.order));
  task.joins_tensor_sums = true;
}

void NormReducer::all_reduce(const Buffer& buffer, Reduce operation) const {
  reduce_in_place(plan_.layout.shards, buffer, operation);
  reduce_in_place(plan_.layout.stages, buffer, operation);
}

}  // namespace gradclip
