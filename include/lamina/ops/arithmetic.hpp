// Defines the elementwise arithmetic operators of tensors. The operands are either a tensor and a
// number, or two tensors with the same shape, element type and device.
// trace/functions/arithmetic.hpp has the operators that broadcast and promote.
#pragma once

#include <concepts>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "lamina/ops/apply.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail::ops {

// Converts an integer to `std::uint64_t`, and leaves any other type as it is. Integer tensors wrap
// around on overflow, as in PyTorch, but C++ defines that only for unsigned types.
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

struct Multiply {
  static constexpr const char* name = "operator*";

  template <Lanes V>
  LAMINA_HOST_DEVICE V operator()(V a, V b) const {
    return static_cast<V>(wrapping(a) * wrapping(b));
  }
};

struct Divide : NoIntegers {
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

/// Returns the negative of each element.
template <concepts::Tensor X>
detail::ops::Like<X> operator-(const X& x) {
  return detail::ops::map(detail::ops::Negate{}, x);
}

/// Returns the elementwise sum. Throws if a dynamic extent differs.
template <class A, class B>
  requires detail::ops::Operands<A, B>
detail::ops::Combined<A, B> operator+(const A& a, const B& b) {
  return detail::ops::combine<detail::ops::Plus>(a, b);
}

/// Returns the elementwise difference. Throws if a dynamic extent differs.
template <class A, class B>
  requires detail::ops::Operands<A, B>
detail::ops::Combined<A, B> operator-(const A& a, const B& b) {
  return detail::ops::combine<detail::ops::Minus>(a, b);
}

/// Returns the elementwise product. Use `matmul` to multiply matrices. Throws if a dynamic extent
/// differs.
template <class A, class B>
  requires detail::ops::Operands<A, B>
detail::ops::Combined<A, B> operator*(const A& a, const B& b) {
  return detail::ops::combine<detail::ops::Multiply>(a, b);
}

/// Returns the elementwise quotient. The elements cannot be integers. Throws if a dynamic extent
/// differs.
template <class A, class B>
  requires detail::ops::Operands<A, B>
detail::ops::Combined<A, B> operator/(const A& a, const B& b) {
  return detail::ops::combine<detail::ops::Divide>(a, b);
}

// The compound assignments return `x` by reference if it is an lvalue. They return a temporary by
// value, so that the result cannot dangle.

/// Adds `other` to `x` in place. The operands may overlap. Throws if a dynamic extent differs.
template <concepts::Tensor X, detail::ops::Updates<X> B>
X operator+=(X&& x, const B& other) {
  detail::ops::update<detail::ops::Plus>(x, other);
  return std::forward<X>(x);
}

/// Subtracts `other` from `x` in place. The operands may overlap. Throws if a dynamic extent
/// differs.
template <concepts::Tensor X, detail::ops::Updates<X> B>
X operator-=(X&& x, const B& other) {
  detail::ops::update<detail::ops::Minus>(x, other);
  return std::forward<X>(x);
}

/// Multiplies `x` by `other` in place. The operands may overlap. Throws if a dynamic extent
/// differs.
template <concepts::Tensor X, detail::ops::Updates<X> B>
X operator*=(X&& x, const B& other) {
  detail::ops::update<detail::ops::Multiply>(x, other);
  return std::forward<X>(x);
}

/// Divides `x` by `other` in place. The operands may overlap. Throws if a dynamic extent differs.
template <concepts::Tensor X, detail::ops::Updates<X> B>
X operator/=(X&& x, const B& other) {
  detail::ops::update<detail::ops::Divide>(x, other);
  return std::forward<X>(x);
}

}  // namespace lamina::inline LAMINA_ISA
