#pragma once

#include <algorithm>
#include <string>
#include <string_view>

namespace sluice {

inline std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

// A setting as it was meant: lower case, without the white space around it.
inline std::string folded(std::string_view text) {
  std::string out(trimmed(text));
  for (char& letter : out) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return out;
}

}  // namespace sluice
