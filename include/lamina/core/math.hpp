// The vocabulary of elementwise functors, for plain numbers. A back end's packet type has the same
// functions, so one generic functor serves a SIMD register and a GPU thread.
#pragma once

#include <cmath>

#include "lamina/core/element.hpp"
#include "lamina/core/platform/compiler.hpp"

namespace lamina::detail {

// A number, or a packet of numbers. A tensor has the operators too, and is ruled out so that
// argument-dependent lookup does not offer it the functions below.
template <class V>
concept Lanes = !requires { typename V::Shape; } && requires(V value) { V(0) + value* value; };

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

template <Lanes V>
LAMINA_INLINE LAMINA_HOST_DEVICE V sigmoid(V x) {
  return V(1) / (V(1) + exp(-x));
}

}  // namespace lamina::detail
