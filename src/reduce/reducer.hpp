// Computes norms of one call's gradients, over all devices and ranks.
#pragma once

#include "reduce/header.hpp"
#include "reduce/tasks.hpp"

namespace gradclip {

class NormReducer {
 public:
  NormReducer(const Plan& plan, const Gradients& gradients, RankSettings settings,
              Scalar loss_scale);

  // Returns the device that holds the results. That is an accelerator, unless the host has to wait
  // for the results anyway.
  [[nodiscard]] Device& device() const { return *device_; }
  [[nodiscard]] const RankSettings& settings() const { return settings_; }
  // Returns the loss scale. Its value is on the host after the first `read`.
  [[nodiscard]] const Scalar& loss_scale() const { return loss_scale_; }

  // Measures the tasks, and reduces them across ranks. If all process groups reduce on the host, it
  // throws as `check` does. Otherwise it waits and throws only in a plan's first call, and only if
  // the ranks would go on to different collectives.
  void run(std::span<NormTask> norms, std::span<RowTask> rows = {});
  // Brings the results to the host, with one wait.
  void read(std::span<NormTask> norms, std::span<RowTask> rows = {});
  // Throws if any rank has refused, or ranks disagree. Call `read` first.
  void check(const NormTask& task) const;

  // Returns whether the ranks that share parameters have the same settings. If they do not, it
  // also tells the other pipeline stages.
  bool shards_agree(NormTask& task);

  // Adds up the per-tensor sums over the ranks that share each tensor.
  void join_tensor_sums(NormTask& task) const;
  // Combines a buffer over all ranks that take part in the norm.
  void all_reduce(const Buffer& buffer, Reduce operation) const;

  // Each group's pending writes. Measurements treat the gradients as if these had been applied.
  std::vector<std::vector<Write>> writes;

 private:
  struct LocalResult {
    Buffer* target;
    Buffer buffer;
    Reduce operation;
  };
  Buffer on_device(Buffer& target, Device& device, Reduce operation, std::size_t first);
  Buffer start_message(NormTask& task);
  [[nodiscard]] bool fit_one_pass(std::span<const NormTask> norms) const;
  void measure(NormTask& task, NormTask* largest = nullptr);
  void measure(RowTask& task);
  void gather();
  void combine(NormTask& task);
  void combine_message(NormTask& task);
  void combine_shards(NormTask& task);
  void combine_stages(NormTask& task);
  void combine_first_message(NormTask& task);
  [[nodiscard]] Header own_header() const;
  template <class Pass>
  void with_pending_writes(int group, Executor& executor, TensorIndices tensors, Pass pass);

  const Plan& plan_;
  const Gradients& gradients_;
  RankSettings settings_;
  Scalar loss_scale_;
  std::shared_ptr<Device> device_;
  std::vector<LocalResult>
      other_devices_results_;  // Other devices' results, until they are gathered.
  bool is_first_message_ = true;
};

}  // namespace gradclip
