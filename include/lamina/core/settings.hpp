// Defines range checks for the settings of optimisers, schedules and transforms. Each function
// throws an `Error` that names the `owner`, such as "Adam", and the `setting`, such as "lr".
#pragma once

#include <cmath>
#include <concepts>
#include <string_view>

#include "lamina/core/error.hpp"

namespace lamina::inline LAMINA_ISA::detail {

void check_count(std::string_view owner, std::string_view setting, std::integral auto value,
                 int at_least) {
  if (value < at_least) {
    fail(owner, " needs ", setting, " to be ", at_least, " or more, not ", value);
  }
}

LAMINA_ONE_COPY inline void check_not_negative(std::string_view owner, std::string_view setting,
                                               double value) {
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

// Throws unless `value` is a fraction from 0 to 1.
void check_fraction(std::string_view owner, std::string_view setting,
                    std::floating_point auto value) {
  if (!(value >= 0 && value <= 1)) {
    fail(owner, " needs ", setting, " to be from 0 to 1, not ", value);
  }
}

}  // namespace lamina::inline LAMINA_ISA::detail
