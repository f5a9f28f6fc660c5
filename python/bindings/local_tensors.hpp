// One call's tensors on this rank, divided among the executors. `Gradients` in
// gradclip/_backend/gradients.py owns one.
#pragma once

#include <list>
#include <map>

#include "plan/plan.hpp"
#include "reduce/gradients.hpp"
#include "torch_device.hpp"

namespace gradclip::python {

struct LocalTensors {
  // The CUDA kernels support only some orders, so they are used only if `kernels` is set.
  LocalTensors(std::shared_ptr<const Plan> plan, bool kernels, bool by_rows)
      : plan(std::move(plan)), kernels_(kernels), by_rows_(by_rows) {
    gradients.present.resize(this->plan->parameters.size());
  }

  enum class Use : std::uint8_t { read, write, read_and_write, weights };
  // Takes one tensor or None for each of the plan's parameters, and throws if one is unfit for its
  // use. With `only_usual`, it adds no executor and returns false if any tensor cannot be read
  // directly, as with a sparse tensor or a subclass.
  bool hold(const nb::list& tensors, Use use, bool only_usual);

  // Returns the same object for the same torch.device, throughout the call.
  std::shared_ptr<TorchDevice> device_for(nb::handle device);

  std::shared_ptr<const Plan> plan;
  Gradients gradients;
  bool all_portable = true;

 private:
  struct Held;
  void add(std::shared_ptr<Executor> executor, const std::shared_ptr<Held>& held, Use use);
  void add_native(int device_index, std::vector<View> views, const std::shared_ptr<Held>& held,
                  Use use, nb::dict& portable_tensors);
  void add_portable(const nb::dict& portable_tensors, Use use);

  bool kernels_;
  bool by_rows_;
  std::vector<std::shared_ptr<TorchDevice>> devices_;
};

}  // namespace gradclip::python
