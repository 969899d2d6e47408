// Choosing tensors by name.
#pragma once

#include <cstddef>
#include <string_view>

#include "lamina/core/platform/compiler.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Whether `name` is `pattern`, or continues it after a dot: "layer1" matches "layer1.0.bias" but
// not "layer10.bias". A `*` stands for any run of characters, dots included.
constexpr bool matches(std::string_view pattern, std::string_view name) {
  // Only the latest star is ever given more of the name: whatever an earlier one could take, the
  // latest can take instead.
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
