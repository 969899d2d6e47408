// Matches tensors' names against the patterns with which users select parameters, as for freezing.
#pragma once

#include <cstddef>
#include <string_view>

#include "lamina/core/platform/compiler.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Returns whether `pattern` matches all of `name`, or a prefix of it that is followed by a dot. So
// "layer1" matches "layer1.0.bias" but not "layer10.bias". A `*` matches any run of characters,
// including dots.
constexpr bool matches(std::string_view pattern, std::string_view name) {
  // After a mismatch, the search backtracks by letting the latest `*` match one more character. It
  // never needs to go back to an earlier `*`, since the latest can absorb whatever that one could.
  std::size_t after_star = std::string_view::npos;
  std::size_t star_end = 0;
  std::size_t p = 0;
  std::size_t n = 0;
  while (true) {
    const bool name_left = n < name.size();
    if (p == pattern.size() && (!name_left || name[n] == '.')) return true;
    if (p < pattern.size() && pattern[p] == '*') {
      after_star = ++p;
      star_end = n;
    } else if (p < pattern.size() && name_left && pattern[p] == name[n]) {
      ++p;
      ++n;
    } else if (after_star != std::string_view::npos && star_end < name.size()) {
      p = after_star;
      n = ++star_end;
    } else {
      return false;
    }
  }
}

}  // namespace lamina::inline LAMINA_ISA::detail
