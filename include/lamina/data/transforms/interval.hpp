#pragma once

#include <cmath>
#include <string_view>

#include "lamina/core/error.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// A setting written as {low, high}, or as one number that stands for {-it, it}.
struct Interval {
  double low;
  double high;

  constexpr Interval(double reach = 0) : low(-reach), high(reach) {}
  constexpr Interval(double from, double to) : low(from), high(to) {}

  double draw(const auto& context) const { return context.uniform(low, high); }

  void check(std::string_view owner, const Printable auto& setting, bool in_range = true) const {
    if (in_range && low <= high && std::isfinite(high - low)) return;
    fail(owner, " needs ", setting, ", with the lower end first, not {", low, ", ", high, "}");
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail
