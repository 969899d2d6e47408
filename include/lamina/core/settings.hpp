// Checks of the numbers that users put in the fields of optimisers, schedules and transforms.
#pragma once

#include <cmath>
#include <concepts>
#include <string_view>

#include "lamina/core/error.hpp"

namespace lamina::inline LAMINA_ISA::detail {

void check_count(std::string_view owner, std::string_view setting, std::integral auto value,
                 int least) {
  if (value < least) fail(owner, " needs ", setting, " to be ", least, " or more, not ", value);
}

inline void check_not_negative(std::string_view owner, std::string_view setting, double value) {
  if (!(value >= 0 && std::isfinite(value))) {
    fail(owner, " needs a finite ", setting, " of 0 or more, not ", value);
  }
}

void check_above_zero(std::string_view owner, std::string_view setting,
                      std::floating_point auto value) {
  if (!(value > 0 && std::isfinite(value))) {
    fail(owner, " needs ", setting, " to be finite and above 0, not ", value);
  }
}

void check_share(std::string_view owner, std::string_view setting, std::floating_point auto value) {
  if (!(value >= 0 && value <= 1)) {
    fail(owner, " needs ", setting, " to be from 0 to 1, not ", value);
  }
}

}  // namespace lamina::inline LAMINA_ISA::detail
