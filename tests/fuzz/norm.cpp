// Fuzzes shapes, strides, dtypes, bit patterns and splits against the exact reference.
#include <fuzzer/FuzzedDataProvider.h>

#include <cstdlib>
#include <list>
#include <set>

#include "../../src/cuda/simulated.hpp"
#include "buffer.hpp"
#include "gradclip/cuda.hpp"

namespace gradclip::test {
namespace {

void check(bool condition) {
  if (!condition) std::abort();
}

struct Tensor {
  Buffer buffer;
  std::vector<Dim> dims;
  std::vector<std::int64_t> offsets;  // Of each element, with repeats.

  View view() { return {buffer.view().data, std::ssize(offsets), buffer.dtype(), false, dims}; }
};

Tensor make_tensor(FuzzedDataProvider& input) {
  const DType dtype = input.PickValueInArray(kDTypes);
  std::vector<Dim> dims(input.ConsumeIntegralInRange(0, 3));
  for (Dim& dim : dims) {
    dim = {input.ConsumeIntegralInRange(0, 5), input.ConsumeIntegralInRange(0, 30)};
  }
  std::vector<std::int64_t> offsets{0};
  for (const Dim& dim :
       dims.empty() ? std::vector{Dim{input.ConsumeIntegralInRange(0, 300)}} : dims) {
    std::vector<std::int64_t> longer;
    for (std::int64_t i = 0; i < dim.size; ++i) {
      for (const std::int64_t offset : offsets) longer.push_back(offset + i * dim.step);
    }
    offsets = longer;
  }
  // A few bit patterns, repeated: short inputs then fill long tensors.
  std::vector<double> palette(input.ConsumeIntegralInRange(1, 7));
  for (double& value : palette) {
    const std::uint64_t largest = 2 * reference::format_of(dtype).sign() - 1;
    value = reference::decode(dtype, input.ConsumeIntegralInRange<std::uint64_t>(0, largest));
  }
  std::vector<double> values(offsets.empty() ? 0 : offsets.back() + 1);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = palette[i % palette.size()];
  return {{dtype, values, input.ConsumeIntegralInRange(0, 17)}, dims, offsets};
}

// Each view is a rank of its own, on the CPU or on a simulated GPU.
float split_norm(const std::vector<View>& views, double order) {
  PartialNorm total;
  for (const View& view : views) {
    PartialNorm mine;
    std::array<std::int64_t, cuda::kSlotWords> workspace{};
    if (cuda::supports(view)) {
      cuda::measure({cuda::kSimulatedDevice}, {&view, 1}, order, workspace.data(),
                    mine.words.data());
    } else {
      mine = measure({&view, 1}, {.order = order, .exact = true});
    }
    total.merge(mine, reduction(order));
  }
  return finish(total, {.order = order}).rounded;
}

void check_clip(std::list<Tensor> tensors, const NormOptions& options) {
  std::vector<View> views;
  std::vector<std::vector<double>> before;
  bool folds = false;
  for (Tensor& tensor : tensors) {
    views.push_back(tensor.view());
    before.push_back(tensor.buffer.values());
    const std::set distinct(tensor.offsets.begin(), tensor.offsets.end());
    folds = folds || distinct.size() < tensor.offsets.size();
  }
  double factor = 1;
  try {
    factor = clip_norm(views, 1, options).factor;
    check(!folds);
  } catch (const std::invalid_argument&) {
    check(folds);
  }
  auto expected = before.begin();
  for (const Tensor& tensor : tensors) {
    for (const std::int64_t at : tensor.offsets) {
      (*expected)[at] = reference::scaled(tensor.buffer.dtype(), (*expected)[at], factor);
    }
    check(same(tensor.buffer.values(), *expected++) && tensor.buffer.guard_intact());
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  FuzzedDataProvider input(data, size);
  const auto sets = instruction_sets();
  use_instruction_set(sets[input.ConsumeIntegralInRange<std::size_t>(0, sets.size() - 1)]);
  const NormOptions options{.order = input.PickValueInArray(kExactOrders)};
  std::list<Tensor> tensors;
  std::vector<View> views;
  std::vector<double> elements;
  while (input.remaining_bytes() > 0 && tensors.size() < 4) {
    Tensor& tensor = tensors.emplace_back(make_tensor(input));
    views.push_back(tensor.view());
    const std::vector<double> values = tensor.buffer.values();
    for (const std::int64_t at : tensor.offsets) elements.push_back(values[at]);
  }
  const float expected = reference::norm(elements, options.order);
  check(reference::same(total_norm(views, options).rounded, expected));
  check(reference::same(split_norm(views, options.order), expected));
  check_clip(tensors, options);
  return 0;
}

}  // namespace gradclip::test
