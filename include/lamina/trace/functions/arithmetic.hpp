// Defines the arithmetic operators of traced values, and of tensors whose shapes must be broadcast.
// Tensors of one shape, and a tensor with a number, have the operators of ops/arithmetic.hpp.
#pragma once

#include "lamina/ops/arithmetic.hpp"
#include "lamina/trace/broadcasting.hpp"
#include "lamina/trace/call.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail::trace {

// This holds for the two operands of a function that ops/ also has, where that one does not apply.
template <class A, class B>
concept Broadcasting = Operand<A> && Operand<B> && (AnyTraced<A, B> || ops::DifferInShape<A, B>);

template <ElementOp Op>
struct Arithmetic {
  static constexpr const char* name = Op == ElementOp::add        ? "operator+"
                                      : Op == ElementOp::subtract ? "operator-"
                                      : Op == ElementOp::multiply ? "operator*"
                                                                  : "operator/";
  static constexpr bool broadcasts = true;

  template <Operand A, Operand B>
  static constexpr auto requirements() {
    constexpr ElementType type = promoted({signature_of<A>, signature_of<B>});
    return shapes_broadcast<A, B>() && numbers_keep_type<A, B>() &&
           LAMINA_NEEDS(Op != ElementOp::divide || type == ElementType::real,
                        "division needs real numbers; convert with cast<float>") &&
           LAMINA_NEEDS(Op != ElementOp::subtract || type != ElementType::boolean,
                        "booleans cannot be subtracted; convert with cast<float>");
  }

  static constexpr Signature result(const Signature& a, const Signature& b) {
    return {broadcast_shapes(false, {a, b}).shape, promoted({a, b})};
  }

  Term operator()(Term a, Term b) const { return apply(Op, a, b); }
};

using Plus = Arithmetic<ElementOp::add>;
using Minus = Arithmetic<ElementOp::subtract>;
using Times = Arithmetic<ElementOp::multiply>;
using Over = Arithmetic<ElementOp::divide>;

struct Negative {
  static constexpr const char* name = "operator-";

  template <Operand X>
  static constexpr auto requirements() {
    return LAMINA_NEEDS(signature_of<X>.type != ElementType::boolean,
                        "booleans have no negatives; use ! or convert with cast<float>");
  }

  static constexpr Signature result(const Signature& x) { return x; }

  Term operator()(Term x) const { return -x; }
};

}  // namespace detail::trace

/// Returns the negative of each element.
template <detail::trace::Value X>
detail::trace::Result<detail::trace::Negative, X> operator-(const X& x) {
  return call(detail::trace::Negative{}, x);
}

/// These four broadcast their operands, and work element by element. Operands of two element types
/// give the wider one. Throws if two dynamic extents differ.
template <class A, class B>
  requires detail::trace::Broadcasting<A, B>
detail::trace::Result<detail::trace::Plus, A, B> operator+(const A& a, const B& b) {
  return call(detail::trace::Plus{}, a, b);
}
template <class A, class B>
  requires detail::trace::Broadcasting<A, B>
detail::trace::Result<detail::trace::Minus, A, B> operator-(const A& a, const B& b) {
  return call(detail::trace::Minus{}, a, b);
}
template <class A, class B>
  requires detail::trace::Broadcasting<A, B>
detail::trace::Result<detail::trace::Times, A, B> operator*(const A& a, const B& b) {
  return call(detail::trace::Times{}, a, b);
}
template <class A, class B>
  requires detail::trace::Broadcasting<A, B>
detail::trace::Result<detail::trace::Over, A, B> operator/(const A& a, const B& b) {
  return call(detail::trace::Over{}, a, b);
}

/// These four give a traced variable a new value, so `x += y` means `x = x + y`. Unlike in PyTorch,
/// a copy of the variable keeps the old value.
template <detail::trace::Value X, detail::trace::Operand B>
X& operator+=(X& x, const B& other) {
  return x = x + other;
}
template <detail::trace::Value X, detail::trace::Operand B>
X& operator-=(X& x, const B& other) {
  return x = x - other;
}
template <detail::trace::Value X, detail::trace::Operand B>
X& operator*=(X& x, const B& other) {
  return x = x * other;
}
template <detail::trace::Value X, detail::trace::Operand B>
X& operator/=(X& x, const B& other) {
  return x = x / other;
}

}  // namespace lamina::inline LAMINA_ISA
