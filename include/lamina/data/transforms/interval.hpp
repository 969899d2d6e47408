// Defines the type of a transform's setting that is a range to draw from, such as an angle.
#pragma once

#include <cmath>
#include <string_view>

#include "lamina/core/error.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// `Interval` is a range that users write as `{low, high}`, or as one number x that stands for
// `{-x, x}`.
struct Interval {
  double low;
  double high;

  constexpr Interval(double magnitude = 0) : low(-magnitude), high(magnitude) {}
  constexpr Interval(double from, double to) : low(from), high(to) {}

  // Returns a uniform random number in the range, from a transform's context.
  double draw(const auto& context) const { return context.uniform(low, high); }

  // Throws unless the range is finite and in order, and the caller's own condition `in_range` is
  // true. `setting` describes a valid value, to complete the message "OWNER needs ...".
  void check(std::string_view owner, const Printable auto& setting, bool in_range = true) const {
    if (in_range && low <= high && std::isfinite(high - low)) return;
    fail(owner, " needs ", setting, ", with the lower end first, not {", low, ", ", high, "}");
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail
