#pragma once

#include <bit>
#include <cstdint>
#include <string_view>

#include "gradclip/message.hpp"

namespace gradclip {

// A hash of settings that is the same on every machine, for the message's header.
class Digest {
 public:
  Digest& add(double number) { return mix(std::bit_cast<std::uint64_t>(number)); }
  Digest& add(std::string_view text) {
    for (const unsigned char letter : text) mix(letter);
    return mix(text.size());
  }
  [[nodiscard]] std::int64_t value() const {
    return static_cast<std::int64_t>(state_ % Header::kDigestRange);
  }

 private:
  Digest& mix(std::uint64_t word) {
    state_ ^= word;
    for (int round = 0; round < 2; ++round) state_ = (state_ ^ state_ >> 32) * 0x9e3779b97f4a7c15;
    state_ ^= state_ >> 29;
    return *this;
  }

  std::uint64_t state_ = 1;
};

// Writes a digest into a pair of header words, from which `all_sent` can tell whether ranks agree.
inline void put_digest(std::int64_t* pair, std::int64_t digest) {
  pair[0] = digest;
  pair[1] = Header::kDigestRange - digest;
}

}  // namespace gradclip
