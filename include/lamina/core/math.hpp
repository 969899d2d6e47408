// Defines the maths functions that elementwise code may call, for plain numbers.
//
// The CPU's SIMD vector type, `Packet`, has functions of the same names. So a generic functor is
// written once, and runs both on a SIMD vector and on the single number that a GPU thread holds.
// Such code must use `where` in place of `if`, and `equal` in place of `==`.
#pragma once

#include <cmath>
#include <concepts>
#include <limits>

#include "lamina/core/element.hpp"
#include "lamina/core/platform/compiler.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// `Lanes` accepts a plain number, or a SIMD vector with one number in each of its lanes. Tensors
// have the same operators, but are excluded so that argument-dependent lookup does not offer them
// the functions below.
template <class V>
concept Lanes = !requires { typename V::Shape; } && requires(V value) { V(0) + value* value; };

// `LaneOf<V>` is the type of one lane of `V`. A plain number is its own only lane.
template <class V>
struct Lane {
  using Type = typename V::Scalar;
};
template <concepts::Element T>
struct Lane<T> {
  using Type = T;
};
template <Lanes V>
using LaneOf = typename Lane<V>::Type;

// Converts `number` to the lanes' type, and broadcasts it to every lane.
template <Lanes V>
LAMINA_INLINE LAMINA_HOST_DEVICE V in_lanes(double number) {
  return V(static_cast<LaneOf<V>>(number));
}

template <concepts::Element T>
LAMINA_HOST_DEVICE bool equal(T a, T b) {
  return a == b;
}

template <concepts::Element T>
LAMINA_HOST_DEVICE T where(bool condition, T yes, T no) {
  return condition ? yes : no;
}

// `maximum` and `minimum` propagate a NaN in their first argument, but not in their second.
template <concepts::Element T>
LAMINA_HOST_DEVICE T maximum(T a, T b) {
  return a < b ? b : a;
}
template <concepts::Element T>
LAMINA_HOST_DEVICE T minimum(T a, T b) {
  return b < a ? b : a;
}

template <concepts::Scalar T>
LAMINA_HOST_DEVICE T abs(T x) {
  return std::abs(x);
}
template <concepts::Scalar T>
LAMINA_HOST_DEVICE T sqrt(T x) {
  return std::sqrt(x);
}
template <concepts::Scalar T>
LAMINA_HOST_DEVICE T exp(T x) {
  return std::exp(x);
}
template <concepts::Scalar T>
LAMINA_HOST_DEVICE T log(T x) {
  return std::log(x);
}
template <concepts::Scalar T>
LAMINA_HOST_DEVICE T tanh(T x) {
  return std::tanh(x);
}
template <concepts::Scalar T>
LAMINA_HOST_DEVICE T log1p(T x) {
  return std::log1p(x);
}
template <concepts::Scalar T>
LAMINA_HOST_DEVICE T expm1(T x) {
  return std::expm1(x);
}
template <concepts::Scalar T>
LAMINA_HOST_DEVICE T erf(T x) {
  return std::erf(x);
}
template <concepts::Scalar T>
LAMINA_HOST_DEVICE T erfc(T x) {
  return std::erfc(x);
}
template <concepts::Scalar T>
LAMINA_HOST_DEVICE T sin(T x) {
  return std::sin(x);
}
template <concepts::Scalar T>
LAMINA_HOST_DEVICE T cos(T x) {
  return std::cos(x);
}
template <concepts::Scalar T>
LAMINA_HOST_DEVICE T pow(T x, T exponent) {
  return std::pow(x, exponent);
}

template <Lanes V>
LAMINA_INLINE LAMINA_HOST_DEVICE V sigmoid(V x) {
  return V(1) / (V(1) + exp(-x));
}

// Returns exp(x). The SIMD exponential overflows and underflows too early, so near the ends of the
// range this computes exp(x / 2) and squares it.
template <Lanes V>
LAMINA_INLINE LAMINA_HOST_DEVICE V full_range_exp(V x) {
  if constexpr (concepts::Scalar<V>) {
    return exp(x);
  } else {
    const auto extreme = V(80) < abs(x);
    const V root = exp(where(extreme, x * V(0.5), x));
    return root * where(extreme, root, V(1));
  }
}

// Returns `x` if it is NaN, and `otherwise` if it is not.
template <Lanes V>
LAMINA_INLINE LAMINA_HOST_DEVICE V unless_nan(V x, V otherwise) {
  return where(x <= x, otherwise, x);  // NOLINT(misc-redundant-expression)
}

// Truncates a real number to an integer. The result is clamped, because a plain cast of a value
// that is out of range is undefined behaviour, and gives different results on different devices.
// NaN becomes 0.
template <std::integral To, std::floating_point From>
LAMINA_HOST_DEVICE To saturated(From x) {
  constexpr To lowest = std::numeric_limits<To>::lowest();
  constexpr To highest = (std::numeric_limits<To>::max)();
  if (x >= static_cast<From>(highest)) return highest;
  if (x > static_cast<From>(lowest)) return static_cast<To>(x);
  return x < 0 ? lowest : To{0};
}

// Returns factor * x, except that a zero factor gives zero even if x is infinite or NaN.
template <Lanes V>
LAMINA_INLINE LAMINA_HOST_DEVICE V scale_unless_zero(V factor, V x) {
  return where(equal(factor, V(0)), V(0), factor * x);
}

}  // namespace lamina::inline LAMINA_ISA::detail
