// Functions of each element. A NaN goes through all of them, as in PyTorch.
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

// The root of a packet is an approximation, which misses even that of 4.
struct Sqrt : OneAtATime {
  template <concepts::Scalar T>
  LAMINA_HOST_DEVICE T operator()(T x) const {
    return sqrt(x);
  }
};

// The exponential of a packet overflows and underflows early, so near the ends of the range this
// squares that of x / 2.
struct Exp : RealOnly {
  template <Lanes V>
  LAMINA_HOST_DEVICE V operator()(V x) const {
    if constexpr (concepts::Scalar<V>) {
      return exp(x);
    } else {
      const auto extreme = V(80) < abs(x);
      const V root = exp(where(extreme, x / V(2), x));
      return root * where(extreme, root, V(1));
    }
  }
};

struct Log : RealOnly {
  template <Lanes V>
  LAMINA_HOST_DEVICE V operator()(V x) const {
    return log(x);
  }
};

// On packets of doubles, Eigen 5's tanh misses the accuracy of the other functions.
template <concepts::Element T>
struct Tanh : std::conditional_t<std::same_as<T, double>, OneAtATime, RealOnly> {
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

// The sine and cosine of a packet promise no relative accuracy near their zeros.
struct Sin : OneAtATime {
  template <concepts::Scalar T>
  LAMINA_HOST_DEVICE T operator()(T x) const {
    return sin(x);
  }
};

struct Cos : OneAtATime {
  template <concepts::Scalar T>
  LAMINA_HOST_DEVICE T operator()(T x) const {
    return cos(x);
  }
};

struct Power : OneAtATime {
  double exponent;

  template <concepts::Scalar T>
  LAMINA_HOST_DEVICE T operator()(T x) const {
    if (exponent == 2) return x * x;
    // As in PyTorch these are roots, which differ from powers at -0 and at minus infinity.
    if (exponent == 0.5) return sqrt(x);
    if (exponent == -0.5) return 1 / sqrt(x);
    return std::pow(x, static_cast<T>(exponent));
  }
};

// x if that is NaN, and otherwise `usual`.
template <Lanes V>
LAMINA_INLINE LAMINA_HOST_DEVICE V unless_nan(V x, V usual) {
  return where(x <= x, usual, x);  // NOLINT(misc-redundant-expression)
}

struct Larger {
  static constexpr const char* name = "maximum";

  template <Lanes V>
  LAMINA_HOST_DEVICE V operator()(V a, V b) const {
    return unless_nan(b, maximum(a, b));
  }
};

struct Smaller {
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
    return Smaller{}(Larger{}(x, V(low)), V(high));
  }
};

}  // namespace detail::ops

/// The magnitude of each element.
template <concepts::Tensor X>
detail::ops::Like<X> abs(const X& x) {
  return detail::ops::map(detail::ops::Abs{}, x);
}

/// The square root of each element.
template <concepts::Tensor X>
detail::ops::Like<X> sqrt(const X& x) {
  return detail::ops::map(detail::ops::Sqrt{}, x);
}

/// e to the power of each element.
template <concepts::Tensor X>
detail::ops::Like<X> exp(const X& x) {
  return detail::ops::map(detail::ops::Exp{}, x);
}

/// The natural logarithm of each element.
template <concepts::Tensor X>
detail::ops::Like<X> log(const X& x) {
  return detail::ops::map(detail::ops::Log{}, x);
}

/// The sine of each element, which is in radians.
template <concepts::Tensor X>
detail::ops::Like<X> sin(const X& x) {
  return detail::ops::map(detail::ops::Sin{}, x);
}

/// The cosine of each element, which is in radians.
template <concepts::Tensor X>
detail::ops::Like<X> cos(const X& x) {
  return detail::ops::map(detail::ops::Cos{}, x);
}

/// The hyperbolic tangent of each element.
template <concepts::Tensor X>
detail::ops::Like<X> tanh(const X& x) {
  return detail::ops::map(detail::ops::Tanh<typename X::Element>{}, x);
}

/// 1 / (1 + exp(-x)) for each element.
template <concepts::Tensor X>
detail::ops::Like<X> sigmoid(const X& x) {
  return detail::ops::map(detail::ops::Sigmoid{}, x);
}

/// Each element, or zero in place of a negative one.
template <concepts::Tensor X>
detail::ops::Like<X> relu(const X& x) {
  return detail::ops::combine<detail::ops::Larger>(x, 0);
}

/// Each element to the power of a number.
template <concepts::Tensor X, detail::ops::Number N>
detail::ops::Like<X> pow(const X& x, N exponent) {
  return detail::ops::map(detail::ops::Power{{}, static_cast<double>(exponent)}, x);
}

/// The larger of each pair of elements. One operand may be a number. Throws if the shapes differ.
template <class A, class B>
  requires detail::ops::Operands<A, B>
detail::ops::Combined<A, B> maximum(const A& a, const B& b) {
  return detail::ops::combine<detail::ops::Larger>(a, b);
}

/// The smaller of each pair of elements. One operand may be a number. Throws if the shapes differ.
template <class A, class B>
  requires detail::ops::Operands<A, B>
detail::ops::Combined<A, B> minimum(const A& a, const B& b) {
  return detail::ops::combine<detail::ops::Smaller>(a, b);
}

/// `minimum(maximum(x, low), high)`. Throws if the elements are integers that cannot hold a bound.
template <concepts::Tensor X, detail::ops::Number Low, detail::ops::Number High>
detail::ops::Like<X> clamp(const X& x, Low low, High high) {
  using T = typename X::Element;
  const detail::ops::Clamp<T> function{detail::ops::as_element<T>("clamp", low),
                                       detail::ops::as_element<T>("clamp", high)};
  return detail::ops::map(function, x);
}

}  // namespace lamina::inline LAMINA_ISA
