// Chooses the range of a chart's axis, and the positions and labels of its ticks.
#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <string>
#include <vector>

#include "lamina/core/text.hpp"
#include "lamina/io/plots/finite_range.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Maps values to positions on one axis. Call `include` for each value to be drawn, and then
// `fit_ticks` once. After that, `fraction` gives a value's position along the axis, from 0 to 1.
LAMINA_LAZY class ChartAxis {
 public:
  struct Tick {
    // This runs from 0 at the start of the axis to 1 at its end.
    double position;
    std::string label;
  };

  explicit ChartAxis(bool logarithmic) : logarithmic_(logarithmic) {}

  // Returns whether a value can be drawn. The limit leaves room to widen the range without
  // overflow.
  bool shows(double value) const {
    return std::abs(value) <= 1e300 && (!logarithmic_ || value > 0);
  }

  void include(double value) {
    range_.include(scaled(value));
    only_integers_ = only_integers_ && value == std::floor(value);
  }

  double fraction(double value) const { return range_.fraction(scaled(value)); }

  // Widens the range a little beyond the values, and returns ticks at round numbers within it.
  std::vector<Tick> fit_ticks() {
    if (range_.empty()) range_ = {.low = 0, .high = 1};
    const double size = (std::max)(std::abs(range_.low), std::abs(range_.high));
    double margin = (range_.high - range_.low) / 25;
    // If the values are all equal, or nearly so, the margin comes from their magnitude instead.
    if (margin <= (std::max)(size, logarithmic_ ? 1 : 1e-280) * 1e-11) {
      margin = logarithmic_ || size < 1e-280 ? 0.5 : size / 10;
    }
    range_ = {.low = range_.low - margin, .high = range_.high + margin};
    if (!logarithmic_) return even_ticks(range_);
    if (range_.high - range_.low >= 1) return decade_ticks();
    return even_ticks({.low = std::pow(10, range_.low), .high = std::pow(10, range_.high)});
  }

 private:
  double scaled(double value) const { return logarithmic_ ? std::log10(value) : value; }

  // Returns a step of 1, 2 or 5 times a power of ten that cuts `width` into 3 to 8 parts.
  static double round_step(double width) {
    const double power = std::pow(10, std::floor(std::log10(width / 8)));
    for (const double factor : {1.0, 2.0, 5.0}) {
      if (8 * factor * power >= width) return factor * power;
    }
    return 10 * power;
  }

  // Formats a tick's value with just enough digits to tell multiples of `step` apart.
  static std::string label(double value, double step) {
    const auto power_of = [](double number) {
      return static_cast<int>(std::floor(std::log10(number) + 1e-9));
    };
    const int last = power_of(step);
    if (last >= -5 && last <= 5) return text(Decimals{value, (std::max)(0, -last)});
    if (value == 0) return "0";
    std::array<char, 32> digits{};
    return {digits.data(),
            std::to_chars(digits.data(), &digits.back(), value, std::chars_format::scientific,
                          power_of(std::abs(value)) - last)
                .ptr};
  }

  // Returns ticks at the multiples of a round step.
  std::vector<Tick> even_ticks(const FiniteRange& values) const {
    const double step =
        (std::max)(round_step(values.high - values.low), only_integers_ ? 1.0 : 0.0);
    std::vector<Tick> ticks;
    const long long last = std::llround(std::floor(values.high / step));
    for (long long i = std::llround(std::ceil(values.low / step)); i <= last; ++i) {
      const double value = static_cast<double>(i) * step;
      ticks.push_back({fraction(value), label(value, step)});
    }
    return ticks;
  }

  // Returns ticks at powers of ten. Up to three decades also get ticks at 2 and 5 times each power.
  std::vector<Tick> decade_ticks() const {
    const double decades = range_.high - range_.low;
    const auto step = static_cast<int>((std::max)(round_step(decades), 1.0));
    std::vector<Tick> ticks;
    for (auto power = static_cast<int>(std::floor(range_.low)); power <= range_.high; ++power) {
      for (const int factor : {1, 2, 5}) {
        const double position = range_.fraction(power + std::log10(factor));
        if (power % step != 0 || (factor > 1 && decades > 3) || position < 0 || position > 1)
          continue;
        const bool plain = range_.low > -5 && range_.high < 6;
        const double unit = std::pow(10, power);
        ticks.push_back({position, plain ? label(factor * unit, unit) : text(factor, 'e', power)});
      }
    }
    return ticks;
  }

  bool logarithmic_;
  // If every value is an integer then so is every tick, so that a chart shows no epoch 1.5.
  bool only_integers_ = true;
  // On a logarithmic axis, this is the range of the values' logarithms.
  FiniteRange range_;
};

}  // namespace lamina::inline LAMINA_ISA::detail
