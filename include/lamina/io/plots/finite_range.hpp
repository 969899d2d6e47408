#pragma once

#include <algorithm>
#include <cmath>
#include <limits>

#include "lamina/core/platform/compiler.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// The least and the greatest of some finite numbers.
struct FiniteRange {
  double low = std::numeric_limits<double>::infinity();
  double high = -std::numeric_limits<double>::infinity();

  void include(double value) {
    if (!std::isfinite(value)) return;
    low = (std::min)(low, value);
    high = (std::max)(high, value);
  }
  bool empty() const { return low > high; }

  // Where a value lies, from 0 at `low` to 1 at `high`. Halving keeps the width from overflowing.
  double fraction(double value) const {
    const double width = high / 2 - low / 2;
    return width > 0 ? (value / 2 - low / 2) / width : 0.5;
  }
  double interpolate(double weight) const { return (1 - weight) * low + weight * high; }
};

}  // namespace lamina::inline LAMINA_ISA::detail
