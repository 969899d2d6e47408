// Finds the range of a set of values, for scaling charts, images and histograms.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>

#include "lamina/core/platform/compiler.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Tracks the minimum and the maximum of some numbers, ignoring NaNs and infinities.
struct FiniteRange {
  double low = std::numeric_limits<double>::infinity();
  double high = -std::numeric_limits<double>::infinity();

  void include(double value) {
    if (!std::isfinite(value)) return;
    low = (std::min)(low, value);
    high = (std::max)(high, value);
  }
  bool empty() const { return low > high; }

  // Returns where a value lies, from 0 at `low` to 1 at `high`, or 0.5 if those are equal.
  // Everything is halved first so that the width cannot overflow.
  double fraction(double value) const {
    const double width = high / 2 - low / 2;
    return width > 0 ? (value / 2 - low / 2) / width : 0.5;
  }
  // Returns the value at a given fraction of the way from `low` to `high`.
  double interpolate(double weight) const { return (1 - weight) * low + weight * high; }
};

}  // namespace lamina::inline LAMINA_ISA::detail
