// Defines `fill_uniform` and `fill_normal`. Each element depends only on the seed and its position.
//
// The elements should also agree to the last bit between platforms. The last bit of `std::log` and
// `std::sin` differs between maths libraries, so this file computes them from series. Compilers
// also differ in whether they fuse a * b + c into one operation, so this file calls `std::fma`
// explicitly.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <numbers>

#include "lamina/backend/backend.hpp"
#include "lamina/core/random.hpp"
#include "lamina/ops/operands.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail::ops {

// Each block of 128 random bits yields two elements.
using TwoNumbers = std::array<double, 2>;

// Makes a number in [0, 1) from 53 of the 64 given bits.
LAMINA_HOST_DEVICE inline double fraction(std::uint32_t high, std::uint32_t low) {
  return static_cast<double>((std::uint64_t{high} << 21U) | (low >> 11U)) * 0x1p-53;
}

// Returns the natural logarithm of a positive number. It sums the power series of
// log(x) = 2 atanh((x - 1) / (x + 1)).
LAMINA_HOST_DEVICE inline double portable_log(double x) {
  int exponent = 0;
  double mantissa = std::frexp(x, &exponent);
  if (mantissa < std::numbers::sqrt2 / 2) {
    mantissa *= 2;
    --exponent;
  }
  const double ratio = (mantissa - 1) / (mantissa + 1);
  double series = 0;
  LAMINA_UNROLL
  for (int power = 21; power > 0; power -= 2) series = std::fma(series, ratio * ratio, 2.0 / power);
  return std::fma(static_cast<double>(exponent), std::numbers::ln2, ratio * series);
}

// Returns the cosine and the sine of the angle 2 pi `turns`, for `turns` in [0, 1). It uses the
// Taylor series of the sine about the nearest multiple of a right angle.
LAMINA_HOST_DEVICE inline TwoNumbers point_on_circle(double turns) {
  const double quarters = std::round(4 * turns);
  const double angle = (4 * turns - quarters) * (std::numbers::pi / 2);
  double series = 1;
  LAMINA_UNROLL
  for (int power = 17; power > 1; power -= 2) {
    series = std::fma(series, angle * angle * (-1.0 / (power * (power - 1))), 1.0);
  }
  const double sine = angle * series;
  const double cosine = std::sqrt(std::fma(-sine, sine, 1.0));
  if (quarters == 1) return {-sine, cosine};
  if (quarters == 2) return {-cosine, -sine};
  if (quarters == 3) return {sine, -cosine};
  return {cosine, sine};
}

// Maps two uniform numbers in [0, 1) to the range [low, low + width).
struct UniformNumbers {
  double low;
  double width;
  // `largest` is the largest element below the upper bound. Without this cap, rounding could reach
  // the bound.
  double largest;

  LAMINA_HOST_DEVICE TwoNumbers operator()(double u, double v) const {
    return {minimum(std::fma(u, width, low), largest), minimum(std::fma(v, width, low), largest)};
  }
};

// Maps two uniform numbers in [0, 1) to two normal ones, by the Box-Muller transform.
struct NormalNumbers {
  double mean;
  double deviation;

  LAMINA_HOST_DEVICE TwoNumbers operator()(double u, double v) const {
    const double radius = std::sqrt(-2 * portable_log(1 - u));
    const TwoNumbers point = point_on_circle(v);
    return {std::fma(radius * point[0], deviation, mean),
            std::fma(radius * point[1], deviation, mean)};
  }
};

// Fills elements 2 * pair and 2 * pair + 1 of `x`, which has `count` elements.
template <class Distribution, concepts::Scalar T>
struct DrawPair {
  Distribution distribution;
  RandomStream stream;
  T* x;
  Index count;

  LAMINA_HOST_DEVICE void operator()(Index pair) const {
    const RandomBlock bits = stream.block(pair);
    const TwoNumbers drawn = distribution(fraction(bits[0], bits[1]), fraction(bits[2], bits[3]));
    x[2 * pair] = static_cast<T>(drawn[0]);
    if (2 * pair + 1 < count) x[2 * pair + 1] = static_cast<T>(drawn[1]);
  }
};

template <concepts::Tensor X>
constexpr bool check_drawable() {
  if constexpr (check_writable<X>()) {
    return check_real<ElementOf<X>>();
  } else {
    return false;
  }
}

template <class Distribution, concepts::Tensor X>
void draw(X& x, Seed seed, Distribution distribution) {
  const DrawPair<Distribution, ElementOf<X>> functor{
      distribution, RandomStream{seed, Purpose::fill}, x.data(), count_elements(x)};
  for_each_position(Queue<DeviceOf<X>>::current(), divide_up(functor.count, 2), functor);
}

}  // namespace detail::ops

/// Fills `x` with numbers drawn uniformly from [low, high). Throws unless low < high and the
/// distance between them is finite, after both are rounded to the element type.
template <concepts::Tensor X>
void fill_uniform(X&& x, Seed seed, double low = 0, double high = 1) {
  if constexpr (detail::ops::check_drawable<X>()) {
    using T = detail::ops::ElementOf<X>;
    const auto from = static_cast<T>(low);
    const auto to = static_cast<T>(high);
    const double width = double{to} - double{from};
    if (!(width > 0 && std::isfinite(width))) {
      detail::fail("fill_uniform needs finite bounds with low < high, but got ", from, " and ", to);
    }
    detail::ops::draw(x, seed, detail::ops::UniformNumbers{from, width, std::nextafter(to, from)});
  }
}

/// Fills `x` with normally distributed numbers. `deviation` is the standard deviation. Throws if it
/// is negative, or if it or the mean is not finite in the element type.
template <concepts::Tensor X>
void fill_normal(X&& x, Seed seed, double mean = 0, double deviation = 1) {
  if constexpr (detail::ops::check_drawable<X>()) {
    using T = detail::ops::ElementOf<X>;
    const bool finite =
        std::isfinite(static_cast<T>(mean)) && std::isfinite(static_cast<T>(deviation));
    if (!finite || deviation < 0) {
      detail::fail("fill_normal needs a finite mean and a finite deviation of 0 or more, but got ",
                   mean, " and ", deviation);
    }
    detail::ops::draw(x, seed, detail::ops::NormalNumbers{mean, deviation});
  }
}

}  // namespace lamina::inline LAMINA_ISA
