#pragma once

namespace gradclip::cuda {

// As a queue's device, this runs the kernels' own code over host memory, one simulated thread after
// another. So the sanitizers and the fuzzer reach that code, in a build without CUDA.
inline constexpr int kSimulatedDevice = -1;

}  // namespace gradclip::cuda
