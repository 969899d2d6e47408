// The vocabulary of elementwise functors, for plain numbers. A back end's packet type has the same
// functions, so one generic functor serves a SIMD register and a GPU thread.
#pragma once

#include <cmath>

#include "lamina/core/element.hpp"
#include "lamina/core/platform/compiler.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// A number, or a packet of numbers. A tensor has the operators too, and is ruled out so that
// argument-dependent lookup does not offer it the functions below.
template <class V>
concept Lanes = !requires { typename V::Shape; } && requires(V value) { V(0) + value* value; };

// What one lane holds.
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

// A setting in every lane.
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

// A NaN in the first argument comes out.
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

// factor * x, but zero where the factor is, even if x is infinite or NaN.
template <Lanes V>
LAMINA_INLINE LAMINA_HOST_DEVICE V scale_unless_zero(V factor, V x) {
  return where(equal(factor, V(0)), V(0), factor * x);
}

}  // namespace lamina::inline LAMINA_ISA::detail
