// One thread's share of a norm, and the ways in which a dense piece is added to it.
#pragma once

#include "core/limbs.hpp"
#include "cpu/table.hpp"
#include "gradclip/cpu.hpp"

namespace gradclip::cpu {

class Tally {
 public:
  Tally(const Kernels& set, const MeasureOptions& options) : set_(set), options_(options) {}

  // Adds a piece of `view`, and returns its part: see MeasureOptions::parts.
  double add(const View& view, const Piece& piece);

  const PartialNorm& total();

 private:
  std::int64_t* limbs() { return total_.words.data() + PartialNorm::kLimbs; }
  void carry_limbs();
  void add_bits(std::uint64_t value, int bit);
  // Sets the flags; returns whether the magnitude is finite.
  bool note(double magnitude);
  void add_double(double value);
  void add_key(double magnitude);
  double add_magnitude(double magnitude);
  double add_count(const View& view, const Piece& piece);
  double add_powers(const View& view, const Piece& piece);
  [[nodiscard]] bool has_power_kernel(const View& view) const;
  double add_range(const View& view, const Piece& piece);
  double add_sum(const View& view, const Piece& piece);
  template <class F>
  double add_each(bool complex, const Piece& piece);
  template <class F>
  void add_exactly(const Piece& piece);

  const Kernels& set_;
  const MeasureOptions& options_;
  PartialNorm total_;
  int pieces_ = 0;
  int lowest_bit_ = 32 * PartialNorm::kLimbCount;  // The range of `bit` in `add_bits` so far.
  int highest_bit_ = 0;
};

}  // namespace gradclip::cpu
