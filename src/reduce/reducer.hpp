// Measure and combine: takes norms of one call's gradients, over all devices and ranks.
#pragma once

#include "reduce/header.hpp"
#include "reduce/tasks.hpp"

namespace gradclip {

class NormReducer {
 public:
  NormReducer(const Plan& plan, const Gradients& gradients, RankSettings settings,
              Scalar loss_scale);

  // Where results are left: an accelerator, unless the host has to wait for them anyway.
  [[nodiscard]] Device& device() const { return *device_; }
  [[nodiscard]] const RankSettings& settings() const { return settings_; }
  // Known on the host after the first `read`.
  [[nodiscard]] const Scalar& loss_scale() const { return loss_scale_; }

  // Measures and combines. Over groups on the host, it throws as `check` does. Over others it
  // waits and throws only in a plan's first call, and only if ranks differ in what they would send.
  void run(std::span<NormTask> norms, std::span<RowTask> rows = {});
  // Brings the results to the host, with one wait.
  void read(std::span<NormTask> norms, std::span<RowTask> rows = {});
  // Throws if any rank has refused, or ranks disagree. The task has been read.
  void check(const NormTask& task) const;

  // Returns whether the ranks that share parameters have the same settings. If they do not, it
  // also tells the other pipeline stages.
  bool shards_agree(NormTask& task);

  // Adds up the per-tensor sums over the ranks that share each tensor.
  void join_parts(NormTask& task) const;
  // Combines a buffer over all ranks that take part in the norm.
  void all_reduce(const Buffer& buffer, Reduce how) const;

  // For each group, the writes that measurements are to take as made.
  std::vector<std::vector<Write>> writes;

 private:
  struct LocalResult {
    Buffer* target;
    Buffer buffer;
    Reduce how;
  };
  Buffer on_device(Buffer& target, Device& device, Reduce how, std::size_t first);
  Buffer start_message(NormTask& task, std::int64_t size);
  void measure(NormTask& task);
  void measure(RowTask& task);
  void gather();
  void combine(NormTask& task);
  void combine_message(NormTask& task);
  void combine_shards(NormTask& task);
  void combine_stages(NormTask& task);
  void combine_first_message(NormTask& task);
  [[nodiscard]] Header own_header() const;
  template <class Pass>
  void as_written(int group, Executor& executor, TensorIndices tensors, Pass pass);

  const Plan& plan_;
  const Gradients& gradients_;
  RankSettings settings_;
  Scalar loss_scale_;
  std::shared_ptr<Device> device_;
  std::vector<LocalResult> elsewhere_;  // Measured on other devices, and not yet gathered.
  bool first_ = true;
};

}  // namespace gradclip
