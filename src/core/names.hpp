#pragma once

#include <algorithm>
#include <span>
#include <string>

namespace gradclip {

// Returns a name in quotes, for a message. Control characters are escaped.
inline std::string in_quotes(const std::string& name) {
  std::string text = "'";
  for (const unsigned char letter : name) {
    if (letter >= ' ' && letter != 0x7f) {
      text += static_cast<char>(letter);
    } else {
      constexpr const char* kDigits = "0123456789abcdef";
      text += {'\\', 'x', kDigits[letter / 16], kDigits[letter % 16]};
    }
  }
  return text + "'";
}

// Returns the first few names for a message, as in "'a', 'b', 'c' and 4 more".
inline std::string some_names(std::span<const std::string> names) {
  const std::size_t shown = std::min<std::size_t>(names.size(), 3);
  std::string text;
  for (std::size_t i = 0; i < shown; ++i) text += (i == 0 ? "" : ", ") + in_quotes(names[i]);
  if (names.size() > shown) text += " and " + std::to_string(names.size() - shown) + " more";
  return text;
}

}  // namespace gradclip
