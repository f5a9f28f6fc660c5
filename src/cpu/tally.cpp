#include "cpu/tally.hpp"

#include <array>
#include <cmath>

#include "cpu/pieces.hpp"

namespace gradclip::cpu {
namespace {

// Where a finite view's part stops growing, so that parts stay finite when added up.
constexpr double kLargestPart = 0x1p960;

// base^exponent for 0 <= base <= 1. Small multiples of 1/2 are the common exponents, and pow is
// slow.
double raise(double base, double exponent) {
  if (exponent > kGreatestMultipliedOrder) return std::pow(base, exponent);
  const auto halves = static_cast<int>(2 * exponent);
  if (halves != 2 * exponent) return std::pow(base, exponent);
  double result = halves % 2 != 0 ? std::sqrt(base) : base;
  for (int i = 0; i < (halves - 1) / 2; ++i) result *= base;
  return result;
}

double value_of(const View& view, std::uint64_t bits) {
  return with_format(view.dtype, [&]<class F>(F) -> double {
    return F::decode(static_cast<typename F::Bits>(bits));
  });
}

}  // namespace

const PartialNorm& Tally::total() {
  carry_limbs();
  return total_;
}

// A sum reaches only a few limbs, and carrying through all would be most of a small call's time.
// A value fills three limbs, and two more hold the carries of 2^64 such values.
void Tally::carry_limbs() {
  if (lowest_bit_ > highest_bit_) return;
  const int first = lowest_bit_ / 32;
  carry(limbs() + first, smaller(highest_bit_ / 32 + 5, PartialNorm::kLimbCount) - first);
}

inline void Tally::add_bits(std::uint64_t value, int bit) {
  lowest_bit_ = smaller(lowest_bit_, bit);
  highest_bit_ = larger(highest_bit_, bit);
  deposit(limbs(), value, bit);
}

inline bool Tally::note(double magnitude) {
  if (std::isfinite(magnitude)) return true;
  total_.words[std::isnan(magnitude) ? PartialNorm::kNan : PartialNorm::kInf] = 1;
  return false;
}

inline void Tally::add_double(double value) {
  const Float64::Bits bits = Float64::encode(value);
  add_bits(Float64::significand(bits), Float64::ulp_exponent(bits) + kUnitBit);
}

void Tally::add_key(double magnitude) {
  std::int64_t& key = total_.words[PartialNorm::kKey];
  if (!std::isnan(magnitude)) key = larger(key, key_of(magnitude, options_.order < 0));
}

// One element of any order, by its magnitude. Returns its term of the sum.
double Tally::add_magnitude(double magnitude) {
  const double order = options_.order;
  const bool finite = note(magnitude);
  if (reduction(order) == Reduce::max) {
    add_key(magnitude);
    return 0;
  }
  if (order == 0) return magnitude != 0 ? 1 : 0;
  if (!finite || magnitude == 0) return 0;
  if (order == 1) return magnitude;
  const double ratio = order > 0 ? magnitude / options_.peak : options_.peak / magnitude;
  return raise(ratio < 1 ? ratio : 1, std::fabs(order));
}

// What no vector kernel covers: complex magnitudes, and the rarest orders.
template <class F>
double Tally::add_each(bool complex, const Piece& piece) {
  constexpr std::int64_t kWidth = sizeof(typename F::Bits);
  double part = 0;
  for (std::int64_t at = 0; at < piece.bytes; at += complex ? 2 * kWidth : kWidth) {
    double magnitude = std::fabs(F::decode(bits_at<F>(piece.data + at)));
    if (complex) {
      const double imaginary = F::decode(bits_at<F>(piece.data + at + kWidth));
      // hypot(inf, NaN) is inf, which would hide the NaN.
      const bool nan = std::isnan(magnitude) || std::isnan(imaginary);
      magnitude = nan ? NAN : std::hypot(magnitude, imaginary);
    }
    add_double(add_magnitude(magnitude));
    if (!std::isfinite(magnitude)) {
      part += magnitude;
    } else {
      const double capped = smaller(magnitude, kLargestPart);
      part = options_.order == 1 ? part + capped : larger(capped, part);
    }
  }
  return part;
}

// Sums finite elements without error. Significands' powers go into one integer an exponent; a
// piece is too short to overflow them. float64 squares need 106 bits, and go straight to the limbs.
template <class F>
void Tally::add_exactly(const Piece& piece) {
  using Bits = typename F::Bits;
  const int power = static_cast<int>(options_.order);
  if constexpr (F::kWidth == 64) {
    for (std::int64_t at = 0; at < piece.bytes; at += sizeof(Bits)) {
      const Bits abs = bits_at<F>(piece.data + at) & F::kAbs;
      __uint128_t term = F::significand(abs);
      if (power == 2) term *= term;
      const int bit = power * F::ulp_exponent(abs) + kUnitBit;
      add_bits(static_cast<std::uint64_t>(term), bit);
      add_bits(static_cast<std::uint64_t>(term >> 64), bit + 64);
    }
  } else {
    std::array<std::uint64_t, 2 * F::kBias + 2> bins{};
    for (std::int64_t at = 0; at < piece.bytes; at += sizeof(Bits)) {
      const Bits abs = bits_at<F>(piece.data + at) & F::kAbs;
      const std::uint64_t significand = F::significand(abs);
      bins[F::field(abs)] += power == 2 ? significand * significand : significand;
    }
    for (int field = 1; field < std::ssize(bins); ++field) {
      if (bins[field] == 0) continue;
      add_bits(bins[field], power * (field - F::kBias - F::kFraction) + kUnitBit);
    }
  }
}

double Tally::add_range(const View& view, const Piece& piece) {
  const Range range = kernels_for(set_, view).range(piece);
  const double greatest = value_of(view, range.greatest);
  note(greatest);
  add_key(options_.order > 0 ? greatest : value_of(view, range.least));
  return greatest;
}

inline double Tally::add_sum(const View& view, const Piece& piece) {
  const FormatKernels& kernels = kernels_for(set_, view);
  double sum = (options_.order == 2 ? kernels.sum_squares : kernels.sum_abs)(piece);
  // Only float64 terms can leave float64's range. Above 2^-900, those that underflow weigh nothing.
  bool exact = options_.exact;
  if (view.dtype == DType::float64 && !(sum > 0x1p-900 && sum < kLargestPart)) {
    const double greatest = Float64::decode(kernels.range(piece).greatest);
    if (!note(greatest) || greatest == 0) return greatest;
    sum = smaller(sum, kLargestPart);
    exact = true;
  }
  if (!note(sum)) return sum;
  if (exact) {
    with_format(view.dtype, [&]<class F>(F) { add_exactly<F>(piece); });
  } else {
    total_.words[PartialNorm::kBounded] = 1;
    add_double(sum);
  }
  return sum;
}

// Order 0. Returns the piece's largest magnitude.
double Tally::add_count(const View& view, const Piece& piece) {
  const FormatKernels& kernels = kernels_for(set_, view);
  const double greatest = value_of(view, kernels.range(piece).greatest);
  add_double(static_cast<double>(kernels.count_nonzero(piece)));
  return note(greatest) ? smaller(greatest, kLargestPart) : greatest;
}

// An order that needs the largest element first. Returns the piece's own largest magnitude.
double Tally::add_powers(const View& view, const Piece& piece) {
  const FormatKernels& kernels = kernels_for(set_, view);
  const double greatest = value_of(view, kernels.range(piece).greatest);
  // A non-finite element, here or anywhere else, decides the norm without a sum.
  if (!note(greatest) || !std::isfinite(options_.peak) || greatest == 0) return greatest;
  // The kernel multiplies by the peak's reciprocal, which must not make a product underflow.
  if (greatest <= options_.peak && options_.peak < 0x1p800) {
    add_double(kernels.sum_powers(piece, 1 / options_.peak, options_.order));
    return greatest;
  }
  return with_format(view.dtype, [&]<class F>(F) { return add_each<F>(/*complex=*/false, piece); });
}

bool Tally::has_power_kernel(const View& view) const {
  return !view.complex && view.dtype != DType::float64 && options_.order >= kLeastVectorOrder &&
         options_.order <= kGreatestVectorOrder;
}

double Tally::add(const View& view, const Piece& piece) {
  // A piece adds less than 2^48 to a limb.
  if (++pieces_ == 1 << 14) {
    pieces_ = 0;
    carry_limbs();
  }
  const double order = options_.order;
  if (order == 2 || (order == 1 && !view.complex)) return add_sum(view, piece);
  if (reduction(order) == Reduce::max && !view.complex) return add_range(view, piece);
  if (order == 0 && !view.complex) return add_count(view, piece);
  if (has_power_kernel(view)) return add_powers(view, piece);
  return with_format(view.dtype, [&]<class F>(F) { return add_each<F>(view.complex, piece); });
}

}  // namespace gradclip::cpu
