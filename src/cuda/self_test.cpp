// Runs every kernel on a device, and compares the results with the host's.
#include <algorithm>
#include <array>
#include <cstring>
#include <random>

#include "core/ieee_mode.hpp"
#include "cuda/passes.hpp"
#include "cuda/submit.hpp"

namespace gradclip::cuda {
namespace {

constexpr std::array kDTypes{DType::float32, DType::bfloat16, DType::float16};
constexpr std::array kOrders{1.0, 2.0, kInfinity, -kInfinity};
// The tensors of each dtype. Their lengths lie around the edges of a vector and of a tile, and
// their magnitudes lead the norm down each of its paths.
struct Shape {
  int rows;
  int length;
  int top;     // The greatest exponent, unless that is out of the dtype's range.
  int spread;  // The number of binades below `top` over which the elements are scattered.
};
constexpr std::array<Shape, 6> kShapes{{{1, 1, 3, 1},
                                        {3, 3, 40, 3},
                                        {257, 1, -125, 20},
                                        {5, 205, 3, 70},
                                        {1, 8193, 3, 20},
                                        {2, 16385, 3, 3}}};
constexpr int kViews = kDTypes.size() * kShapes.size();
constexpr int kRows = kDTypes.size() * (1 + 3 + 257 + 5 + 1 + 2) + 1;
constexpr int kLongRow = (1 << 18) + 5;  // float32 elements: two segments of RowSquares.

// The numbers that the kernels take and give.
struct Numbers {
  std::int64_t message[message_words(1)];
  std::int64_t workspace[(kViews + 1) * kSlotWords];
  double parts[kViews + 1];
  double per_row[kRows];
  double factors[2];
  double wide_norm;
  Outcome outcome;
  float loss_scale, norm, rounded, divisor, skip;
};

// The layout of the self-test's memory, on the GPU and on the host.
struct alignas(16) Image {
  Numbers numbers;
  alignas(16) char tensors[kSelfTestBytes - sizeof(Numbers) - 32];
};
static_assert(sizeof(Image) <= kSelfTestBytes);

class SelfTest {
 public:
  SelfTest(const Queue& queue, void* memory) : queue_(queue), device_(static_cast<Image*>(memory)) {
    for (const DType dtype : kDTypes) {
      for (const Shape& shape : kShapes) add_tensor(dtype, shape);
    }
    add_tensor(DType::float32, {1, kLongRow, 3, 3});
    copy(device_, host_.get(), offsetof(Image, tensors) + used_);
  }

  // Returns the name of the first pass that differs from the CPU, or null if none does.
  const char* run() {
    if (!rows_agree()) return "the passes over rows";
    if (!norms_agree()) return "the norm";
    cuda::clamp(queue_, on_device_, 3);
    gradclip::clamp(on_host_, 3);
    if (!tensors_agree()) return "clamping";
    if (!decided_scaling_agrees()) return "scaling by a factor that is read from the GPU";
    if (!division_agrees()) return "the division by a loss scale";
    for (const double factor : {0.3, 1e-39}) {
      scale_by(queue_, on_device_, {factor});
      gradclip::scale(on_host_, factor);
      if (!tensors_agree()) return "scaling";
    }
    for (const float special : {INFINITY, NAN}) {
      for (int i = special == INFINITY ? 1 : 2; i < kViews; i += kShapes.size()) plant(i, special);
      if (!norms_agree()) return "the norm of NaN and inf";
    }
    return nullptr;
  }

 private:
  // Each tensor starts at a different alignment.
  void add_tensor(DType dtype, const Shape& shape) {
    const std::int64_t rows = shape.rows;
    const std::int64_t length = shape.length;
    const std::int64_t index = std::ssize(on_host_);
    used_ = (used_ + 15) / 16 * 16 + index * size_of(dtype) % 16;
    on_host_.push_back({host_->tensors + used_, rows * length, dtype});
    on_device_.push_back({device_->tensors + used_, rows * length, dtype});
    rows_.push_back({rows_.empty() ? 0 : rows_.back().first + rows_.back().count, rows});
    with_format(dtype, [&]<class F>(F) {
      for (std::int64_t i = 0; i < rows * length; ++i, used_ += sizeof(typename F::Bits)) {
        const auto digits = static_cast<float>(static_cast<int>(random_() >> 7) - (1 << 23));
        const int top = std::clamp(shape.top, 2 - F::kBias, F::kBias);
        const int shift = static_cast<int>(random_() % shape.spread);
        const auto bits = F::encode(std::ldexp(digits, top - 23 - shift));
        std::memcpy(host_->tensors + used_, &bits, sizeof bits);
      }
    });
  }

  void plant(int tensor, float value) {
    with_format(on_host_[tensor].dtype, [&]<class F>(F) {
      const auto bits = F::encode(value);
      std::memcpy(on_host_[tensor].data, &bits, sizeof bits);
      copy(on_device_[tensor].data, &bits, sizeof bits);
    });
  }

  void copy(void* to, const void* from, std::size_t bytes) const {
    if (queue_.device == kSimulatedDevice) return void(std::memcpy(to, from, bytes));
    queue_copy(queue_, to, from, bytes);
    wait_for(queue_);
  }

  // Sends `numbers`, queues the passes, and brings back what they leave.
  template <class Passes>
  void exchange(Numbers& numbers, Passes passes) const {
    copy(&device_->numbers, &numbers, sizeof numbers);
    passes(device_->numbers);
    copy(&numbers, &device_->numbers, sizeof numbers);
  }

  static bool close(double a, double b, double tolerance = 0) {
    return a == b || std::fabs(a - b) <= tolerance * std::fabs(b) ||
           (std::isnan(a) && std::isnan(b));
  }

  static constexpr double kMaxNorm = 0.25;
  static constexpr double kEps = 1e-6;

  // Queues the passes of a real call, up to its decision. The loss scale is read from the GPU.
  void queue_decision(Numbers& at, double order, double* parts) const {
    FixedLimits limits;
    limits.order = order;
    limits.groups[0] = {{kMaxNorm, kEps}};
    start_message(queue_, {}, &at.loss_scale, at.message, message_words(1));
    measure(queue_, on_device_, order, at.workspace, at.message + Header::kWords, parts);
    decide(queue_, at.message, limits, 1, &at.loss_scale,
           {at.factors, &at.wide_norm, &at.norm, &at.divisor, &at.skip});
  }

  // Compares every bit of two sums, so that even a fault in the lowest digit shows.
  static bool same_sum(const std::int64_t* words, PartialNorm expected) {
    std::array<std::int64_t, PartialNorm::kLimbCount> limbs{};
    std::copy_n(words + PartialNorm::kLimbs, limbs.size(), limbs.begin());
    carry(limbs.data(), PartialNorm::kLimbCount);
    carry(&expected.words[PartialNorm::kLimbs], PartialNorm::kLimbCount);
    return std::equal(limbs.begin(), limbs.end(), &expected.words[PartialNorm::kLimbs]);
  }

  bool norms_agree() {
    return std::ranges::all_of(kOrders, [&](double order) {
      const Question question{order, kMaxNorm, kEps};
      Numbers found{};
      found.loss_scale = 1;
      exchange(found, [&](Numbers& at) {
        queue_decision(at, order, at.parts);
        finish(queue_, at.message + Header::kWords, question, &at.outcome, &at.rounded);
      });
      std::array<double, kViews + 1> parts{};
      const PartialNorm total =
          gradclip::measure(on_host_, {.order = order, .exact = true, .parts = parts});
      const Verdict expected = gradclip::finish(total, question);
      const auto near = [](double a, double b) { return close(a, b, 1e-12); };
      return close(found.norm, expected.rounded) && close(found.factors[0], expected.factor) &&
             close(found.rounded, expected.rounded) &&
             close(found.outcome.factor, expected.factor) &&
             (found.skip == 1) == expected.nonfinite &&
             (expected.nonfinite || same_sum(found.message + Header::kWords, total)) &&
             (order < 0 || std::ranges::equal(found.parts, parts, near));
    });
  }

  // A whole clip under a loss scale, in which no number passes through the host.
  bool decided_scaling_agrees() {
    constexpr float kLossScale = 3;
    Numbers found{};
    found.loss_scale = kLossScale;
    exchange(found, [&](Numbers& at) {
      queue_decision(at, 2, nullptr);
      scale_by(queue_, on_device_, {.on_device = at.factors, .count = 2});
    });
    const double norm = gradclip::finish(gradclip::measure(on_host_, {.exact = true})).norm;
    const double factor = clip_factor(norm / kLossScale, kMaxNorm, kEps) / kLossScale;
    gradclip::scale(on_host_, factor);
    return found.divisor == static_cast<float>(1 / factor) && tensors_agree();
  }

  bool division_agrees() {
    Numbers found{};
    found.divisor = 0.007F;
    exchange(found, [&](Numbers& at) { scale_by(queue_, on_device_, {.divisor = &at.divisor}); });
    for (const View& view : on_host_) {
      with_kernel_format(view.dtype, [&]<class F>(F) {
        using Bits = typename F::Bits;
        for (std::int64_t i = 0; i < view.size; ++i) {
          const std::uintptr_t address = bits_as<std::uintptr_t>(view.data) + i * sizeof(Bits);
          write(address, F::encode(F::decode(read<Bits>(address)) / found.divisor));
        }
      });
    }
    return tensors_agree();
  }

  bool rows_agree() {
    std::vector<RowView> views;
    views.reserve(rows_.size());
    for (std::size_t i = 0; i < rows_.size(); ++i) views.push_back({on_device_[i], rows_[i]});
    Numbers found{};
    exchange(found, [&](Numbers& at) { row_squares(queue_, views, at.workspace, at.per_row); });
    std::array<double, kRows> expected{};
    gradclip::row_squares(on_host_, rows_, expected);
    for (int row = 0; row < kRows; ++row) {
      if (!close(found.per_row[row], expected[row], 1e-12)) return false;
      found.per_row[row] = row % 4 == 1 ? 1 : 0.9;
    }
    exchange(found, [&](Numbers& at) { scale_rows(queue_, views, at.per_row); });
    gradclip::scale_rows(on_host_, rows_, found.per_row);
    return tensors_agree();
  }

  // The gaps between the tensors are compared too.
  [[nodiscard]] bool tensors_agree() const {
    std::vector<char> found(used_);
    copy(found.data(), device_->tensors, used_);
    return std::memcmp(found.data(), host_->tensors, used_) == 0;
  }

  Queue queue_;
  Image* device_;  // Never read or written by the host.
  std::unique_ptr<Image> host_ = std::make_unique<Image>();
  std::int64_t used_ = 0;
  std::vector<View> on_host_;
  std::vector<View> on_device_;
  std::vector<Rows> rows_;
  std::minstd_rand random_;
};

}  // namespace

std::string self_test(const Queue& queue, void* memory) {
  try {
    const IeeeMode mode;
    const char* differs = SelfTest(queue, memory).run();
    return differs == nullptr ? ""
                              : std::string("the self-test differs from the CPU in ") + differs;
  } catch (const std::runtime_error& error) {
    return error.what();
  }
}

}  // namespace gradclip::cuda
