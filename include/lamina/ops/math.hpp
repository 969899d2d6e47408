// Defines elementwise maths functions of tensors, such as `exp` and `maximum`. All of them
// propagate NaN, as in PyTorch. apply.hpp explains the function objects and their base classes.
// trace/functions/ has their forms for traced values and for broadcasting, and more functions.
#pragma once

#include <cmath>
#include <concepts>
#include <type_traits>

#include "lamina/ops/arithmetic.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail::ops {

struct Abs {
  template <Lanes V>
  LAMINA_HOST_DEVICE V operator()(V x) const {
    if constexpr (std::unsigned_integral<V>) {
      return x;
    } else if constexpr (std::integral<V>) {
      return x < 0 ? Negate{}(x) : x;
    } else {
      return abs(x);
    }
  }
};

// The SIMD square root can be an approximation, which is inexact even for 4.
struct Sqrt : NoSimd {
  template <concepts::Scalar T>
  LAMINA_HOST_DEVICE T operator()(T x) const {
    return sqrt(x);
  }
};

struct Exp : RealOnly {
  template <Lanes V>
  LAMINA_HOST_DEVICE V operator()(V x) const {
    return full_range_exp(x);
  }
};

struct Log : RealOnly {
  template <Lanes V>
  LAMINA_HOST_DEVICE V operator()(V x) const {
    return log(x);
  }
};

// `Tanh` does not use SIMD for doubles, since Eigen 5's version falls short of the accuracy that
// the other functions here have.
template <concepts::Element T>
struct Tanh : std::conditional_t<std::same_as<T, double>, NoSimd, RealOnly> {
  template <Lanes V>
  LAMINA_HOST_DEVICE V operator()(V x) const {
    return tanh(x);
  }
};

struct Sigmoid : RealOnly {
  template <Lanes V>
  LAMINA_HOST_DEVICE V operator()(V x) const {
    return sigmoid(x);
  }
};

// The SIMD sine and cosine do not guarantee a small relative error near their zeros.
struct Sin : NoSimd {
  template <concepts::Scalar T>
  LAMINA_HOST_DEVICE T operator()(T x) const {
    return sin(x);
  }
};

struct Cos : NoSimd {
  template <concepts::Scalar T>
  LAMINA_HOST_DEVICE T operator()(T x) const {
    return cos(x);
  }
};

struct Power : NoSimd {
  double exponent;

  template <concepts::Scalar T>
  LAMINA_HOST_DEVICE T operator()(T x) const {
    if (exponent == 2) return x * x;
    // As in PyTorch, these two exponents use the square root, which differs from `pow` at -0 and at
    // minus infinity.
    if (exponent == 0.5) return sqrt(x);
    if (exponent == -0.5) return 1 / sqrt(x);
    return std::pow(x, static_cast<T>(exponent));
  }
};

// The `maximum` and `minimum` of single numbers and of SIMD vectors propagate a NaN only from their
// first argument, so these two function objects check the second.
struct Maximum {
  static constexpr const char* name = "maximum";

  template <Lanes V>
  LAMINA_HOST_DEVICE V operator()(V a, V b) const {
    return unless_nan(b, maximum(a, b));
  }
};

struct Minimum {
  static constexpr const char* name = "minimum";

  template <Lanes V>
  LAMINA_HOST_DEVICE V operator()(V a, V b) const {
    return unless_nan(b, minimum(a, b));
  }
};

template <concepts::Element T>
struct Clamp {
  T low;
  T high;

  template <Lanes V>
  LAMINA_HOST_DEVICE V operator()(V x) const {
    return Minimum{}(Maximum{}(x, V(low)), V(high));
  }
};

}  // namespace detail::ops

/// Returns the absolute value of each element.
template <concepts::Tensor X>
detail::ops::Like<X> abs(const X& x) {
  return detail::ops::map(detail::ops::Abs{}, x);
}

/// Returns the square root of each element.
template <concepts::Tensor X>
detail::ops::Like<X> sqrt(const X& x) {
  return detail::ops::map(detail::ops::Sqrt{}, x);
}

/// Returns e to the power of each element.
template <concepts::Tensor X>
detail::ops::Like<X> exp(const X& x) {
  return detail::ops::map(detail::ops::Exp{}, x);
}

/// Returns the natural logarithm of each element.
template <concepts::Tensor X>
detail::ops::Like<X> log(const X& x) {
  return detail::ops::map(detail::ops::Log{}, x);
}

/// Returns the sine of each element, taken as an angle in radians.
template <concepts::Tensor X>
detail::ops::Like<X> sin(const X& x) {
  return detail::ops::map(detail::ops::Sin{}, x);
}

/// Returns the cosine of each element, taken as an angle in radians.
template <concepts::Tensor X>
detail::ops::Like<X> cos(const X& x) {
  return detail::ops::map(detail::ops::Cos{}, x);
}

/// Returns the hyperbolic tangent of each element.
template <concepts::Tensor X>
detail::ops::Like<X> tanh(const X& x) {
  return detail::ops::map(detail::ops::Tanh<typename X::Element>{}, x);
}

/// Returns 1 / (1 + exp(-x)) for each element.
template <concepts::Tensor X>
detail::ops::Like<X> sigmoid(const X& x) {
  return detail::ops::map(detail::ops::Sigmoid{}, x);
}

/// Returns max(x, 0) for each element.
template <concepts::Tensor X>
detail::ops::Like<X> relu(const X& x) {
  return detail::ops::combine<detail::ops::Maximum>(x, 0);
}

/// Returns each element raised to the power `exponent`.
template <concepts::Tensor X, detail::ops::Number N>
  requires(!std::integral<typename X::Element>)
detail::ops::Like<X> pow(const X& x, N exponent) {
  return detail::ops::map(detail::ops::Power{{}, static_cast<double>(exponent)}, x);
}

/// Returns the elementwise maximum. One operand may be a number. Throws if a dynamic extent
/// differs.
template <class A, class B>
  requires detail::ops::Operands<A, B>
detail::ops::Combined<A, B> maximum(const A& a, const B& b) {
  return detail::ops::combine<detail::ops::Maximum>(a, b);
}

/// Returns the elementwise minimum. One operand may be a number. Throws if a dynamic extent
/// differs.
template <class A, class B>
  requires detail::ops::Operands<A, B>
detail::ops::Combined<A, B> minimum(const A& a, const B& b) {
  return detail::ops::combine<detail::ops::Minimum>(a, b);
}

/// Returns `minimum(maximum(x, low), high)`. Throws if the elements are integers or `Fixed`
/// numbers, and a bound is out of their range.
template <concepts::Tensor X, detail::ops::Number Low, detail::ops::Number High>
detail::ops::Like<X> clamp(const X& x, Low low, High high) {
  using T = typename X::Element;
  const detail::ops::Clamp<T> function{detail::ops::as_element<T>("clamp", low),
                                       detail::ops::as_element<T>("clamp", high)};
  return detail::ops::map(function, x);
}

}  // namespace lamina::inline LAMINA_ISA
