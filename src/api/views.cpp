#include "api/views.hpp"

#include <algorithm>

#include "core/require.hpp"

namespace gradclip {

std::shared_ptr<Executor> Memory::executor(const std::vector<View>& views, bool writable) const {
  validate(views);
  std::vector<View> writes;
  if (writable) writes = for_writing(views);
  if (!queue) return cpu_executor(views, std::move(writes));
  require(std::ranges::all_of(views, cuda::supports),
          "The CUDA kernels take only dense, aligned float32, bfloat16 and float16 views.");
  return cuda::executor(*queue, views, std::move(writes), device);
}

Gradients Memory::gradients(const std::vector<View>& views, bool writable) const {
  Gradients result;
  for (const View& view : views) {
    result.present.push_back(view.size > 0);
    result.has_float64 = result.has_float64 || view.dtype == DType::float64;
    result.has_float16 = result.has_float16 || view.dtype == DType::float16;
    result.has_complex = result.has_complex || view.complex;
  }
  try {
    result.reads = result.writes = {executor(views, writable)};
  } catch (const std::invalid_argument&) {
    result.refuse();
  }
  return result;
}

}  // namespace gradclip
