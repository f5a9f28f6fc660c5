// Times the C++ interface beside the loops that a user would write by hand.
//
// The loops are vectorised and threaded, and they sum in float32. They are neither exact nor safe
// from overflow, and they check nothing, so they are about as fast as a clip can be.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <functional>
#include <gradclip/gradclip.hpp>
#include <random>
#include <string>
#include <vector>

namespace {

using Tensors = std::vector<std::vector<float>>;
using Call = std::function<void()>;

// The plain loops share blocks of this many elements among their threads.
constexpr std::size_t kBlock = 65536;

// Seeded, heavy-tailed gradients, in the forms that the contenders take.
struct Workload {
  explicit Workload(const std::vector<std::size_t>& sizes) {
    std::mt19937 random(0);
    std::normal_distribution<float> normal;
    for (const std::size_t size : sizes) {
      std::vector<float>& values = saved.emplace_back(size);
      for (float& value : values) value = 0.01F * normal(random) * std::exp2(normal(random));
      elements += size;
    }
    gradients = saved;
    for (std::vector<float>& gradient : gradients) {
      views.push_back(gradclip::view(gradient));
      parameters.push_back({"layers." + std::to_string(views.size()) + ".weight", views.back()});
      for (std::size_t at = 0; at < gradient.size(); at += kBlock) {
        blocks.emplace_back(&gradient[at], std::min(kBlock, gradient.size() - at));
      }
    }
  }

  // Calls `body` on each block, on all threads unless the gradients are small. Returns the sum of
  // its results.
  template <class Body>
  double for_blocks(Body body) {
    double total = 0;
    if (elements <= kBlock) {
      for (const std::span<float> block : blocks) total += body(block);
      return total;
    }
#pragma omp parallel for reduction(+ : total)
    for (const std::span<float> block : blocks) total += body(block);
    return total;
  }

  void refill() {
#pragma omp parallel for if (elements > kBlock)
    for (std::size_t i = 0; i < saved.size(); ++i)
      std::ranges::copy(saved[i], gradients[i].begin());
  }

  Tensors saved;
  Tensors gradients;
  std::size_t elements = 0;
  std::vector<gradclip::View> views;
  std::vector<gradclip::Parameter> parameters;
  std::vector<std::span<float>> blocks;
};

void plain_clip_norm(Workload& work, double max_norm) {
  const double squares = work.for_blocks([](std::span<float> block) {
    const float* const data = block.data();
    float sum = 0;
#pragma omp simd reduction(+ : sum) simdlen(32)
    for (std::size_t i = 0; i < block.size(); ++i) sum += data[i] * data[i];
    return sum;
  });
  const auto factor = static_cast<float>(max_norm / (std::sqrt(squares) + 1e-6));
  if (factor >= 1) return;
  work.for_blocks([factor](std::span<float> block) {
    for (float& value : block) value *= factor;
    return 0;
  });
}

void plain_clip_value(Workload& work, float limit) {
  work.for_blocks([limit](std::span<float> block) {
    for (float& value : block) value = std::clamp(value, -limit, limit);
    return 0;
  });
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

// Times the two calls in turn, each on refilled gradients, and prints a row of the table.
void compare(const char* label, const char* name, Workload& work, const Call& ours,
             const Call& plain) {
  const int rounds = work.elements > 1'000'000 ? 21 : 1001;
  std::vector<double> seconds[2];
  for (int turn = 0; turn < 2 * rounds; ++turn) {
    work.refill();
    const Call& call = turn % 2 == 0 ? ours : plain;
    const auto start = std::chrono::steady_clock::now();
    call();
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    seconds[turn % 2].push_back(taken.count());
  }
  const double our_time = median(seconds[0]);
  const double plain_time = median(seconds[1]);
  std::printf("| %s | %s | %.1f | %.1f | %.2f |\n", label, name, 1e6 * our_time, 1e6 * plain_time,
              plain_time / our_time);
}

void run(const char* label, const std::vector<std::size_t>& sizes) {
  Workload work(sizes);
  gradclip::Clipper clipper({std::make_shared<gradclip::Norm>(0.1)});
  compare(
      label, "clip_norm, under the limit", work, [&] { gradclip::clip_norm(work.views, 1e6); },
      [&] { plain_clip_norm(work, 1e6); });
  compare(
      label, "clip_norm, clipping", work, [&] { gradclip::clip_norm(work.views, 0.1); },
      [&] { plain_clip_norm(work, 0.1); });
  compare(
      label, "clip_value", work, [&] { gradclip::clip_value(work.views, 0.01); },
      [&] { plain_clip_value(work, 0.01F); });
  compare(
      label, "Clipper, clipping", work, [&] { clipper.clip(work.parameters); },
      [&] { plain_clip_norm(work, 0.1); });
}

// Returns the sizes of a transformer's blocks: four matrices, their biases, and two layer norms.
std::vector<std::size_t> transformer(std::size_t width, int depth) {
  std::vector<std::size_t> sizes;
  for (int block = 0; block < depth; ++block) {
    sizes.insert(sizes.end(), 4, width);
    for (const std::size_t multiple : {3, 1, 4, 4}) {
      sizes.insert(sizes.end(), {multiple * width * width, multiple * width});
    }
  }
  return sizes;
}

}  // namespace

int main() {
  std::printf(
      "| gradients | call | gradclip, µs | plain loops, µs | × faster |\n|---|---|---|---|---|\n");
  run("6 tensors, 22 KB", {1088, 64, 4096, 64, 384, 6});
  run("3,000 × 300, 3.6 MB", std::vector<std::size_t>(3000, 300));
  run("transformer, 3.2 MB", transformer(128, 4));
  run("transformer, 201 MB", transformer(512, 16));
}
