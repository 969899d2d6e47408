// Arithmetic on each element. The operands are two tensors of one shape, element type and device,
// or a tensor and a number.
#pragma once

#include <concepts>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "lamina/ops/apply.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail::ops {

// Integers wrap around as PyTorch's do, which C++ allows only to unsigned ones.
template <Lanes V>
LAMINA_INLINE LAMINA_HOST_DEVICE auto wrapping(V x) {
  return static_cast<std::conditional_t<std::integral<V>, std::uint64_t, V>>(x);
}

struct Plus {
  static constexpr const char* name = "operator+";

  template <Lanes V>
  LAMINA_HOST_DEVICE V operator()(V a, V b) const {
    return static_cast<V>(wrapping(a) + wrapping(b));
  }
};

struct Minus {
  static constexpr const char* name = "operator-";

  template <Lanes V>
  LAMINA_HOST_DEVICE V operator()(V a, V b) const {
    return static_cast<V>(wrapping(a) - wrapping(b));
  }
};

struct Times {
  static constexpr const char* name = "operator*";

  template <Lanes V>
  LAMINA_HOST_DEVICE V operator()(V a, V b) const {
    return static_cast<V>(wrapping(a) * wrapping(b));
  }
};

struct Over : Fractional {
  static constexpr const char* name = "operator/";

  template <Lanes V>
  LAMINA_HOST_DEVICE V operator()(V a, V b) const {
    return a / b;
  }
};

struct Negate {
  template <Lanes V>
  LAMINA_HOST_DEVICE V operator()(V x) const {
    return static_cast<V>(-wrapping(x));
  }
};

}  // namespace detail::ops

/// The negative of each element.
template <concepts::Tensor X>
detail::ops::Like<X> operator-(const X& x) {
  return detail::ops::map(detail::ops::Negate{}, x);
}

/// The sum of each pair of elements. Throws if the shapes differ.
template <class A, class B>
  requires detail::ops::Operands<A, B>
detail::ops::Combined<A, B> operator+(const A& a, const B& b) {
  return detail::ops::combine<detail::ops::Plus>(a, b);
}

/// The difference of each pair of elements. Throws if the shapes differ.
template <class A, class B>
  requires detail::ops::Operands<A, B>
detail::ops::Combined<A, B> operator-(const A& a, const B& b) {
  return detail::ops::combine<detail::ops::Minus>(a, b);
}

/// The product of each pair of elements; see `matmul` for matrices. Throws if the shapes differ.
template <class A, class B>
  requires detail::ops::Operands<A, B>
detail::ops::Combined<A, B> operator*(const A& a, const B& b) {
  return detail::ops::combine<detail::ops::Times>(a, b);
}

/// The quotient of each pair of elements, which are not integers. Throws if the shapes differ.
template <class A, class B>
  requires detail::ops::Operands<A, B>
detail::ops::Combined<A, B> operator/(const A& a, const B& b) {
  return detail::ops::combine<detail::ops::Over>(a, b);
}

// These return a reference to an lvalue, and a temporary by value so that it cannot dangle.

/// Adds to `x` in place. The operands may overlap. Throws if the shapes differ.
template <concepts::Tensor X, detail::ops::Operand B>
X operator+=(X&& x, const B& other) {
  detail::ops::update<detail::ops::Plus>(x, other);
  return std::forward<X>(x);
}

/// Subtracts from `x` in place. The operands may overlap. Throws if the shapes differ.
template <concepts::Tensor X, detail::ops::Operand B>
X operator-=(X&& x, const B& other) {
  detail::ops::update<detail::ops::Minus>(x, other);
  return std::forward<X>(x);
}

/// Multiplies `x` in place. The operands may overlap. Throws if the shapes differ.
template <concepts::Tensor X, detail::ops::Operand B>
X operator*=(X&& x, const B& other) {
  detail::ops::update<detail::ops::Times>(x, other);
  return std::forward<X>(x);
}

/// Divides `x` in place. The operands may overlap. Throws if the shapes differ.
template <concepts::Tensor X, detail::ops::Operand B>
X operator/=(X&& x, const B& other) {
  detail::ops::update<detail::ops::Over>(x, other);
  return std::forward<X>(x);
}

}  // namespace lamina::inline LAMINA_ISA
