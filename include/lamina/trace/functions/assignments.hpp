// Defines the compound assignments, such as `+=`, of traced variables, and of tensors whose right
// operand must be broadcast or promoted.
#pragma once

#include <type_traits>
#include <utility>

#include "lamina/trace/functions/arithmetic.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail::trace {

// This describes the new elements of a tensor in a compound assignment.
template <class Operation>
struct InPlace : Operation {
  template <Operand X, Operand B>
  static constexpr auto requirements() {
    constexpr Signature x = signature_of<X>;
    constexpr bool keeps_shape = [](Signature own, Signature all) {
      for (int axis = 0; axis < own.rank(); ++axis) {
        if (own.shape[axis] == dynamic) all.shape[axis] = dynamic;
      }
      return own.shape == all.shape;
    }(x, combined({x, signature_of<B>}));
    return Operation::template requirements<X, B>() &&
           LAMINA_NEEDS(keeps_shape,
                        "an assignment such as += broadcasts only its right operand") &&
           LAMINA_NEEDS((common_type<X, B> == signature_of<X>.type),
                        "an assignment such as += keeps the element type; convert with cast<T>");
  }

  static constexpr Signature result(const Signature& x, const Signature& /*other*/) { return x; }
};

template <class B, class X>
concept BroadcastsInto = concepts::Tensor<B> && !ops::Updates<B, X>;

}  // namespace detail::trace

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

/// These four update a tensor in place, with `other` broadcast to its shape and promoted to its
/// element type. The operands may overlap. Throws if a dynamic extent differs.
template <concepts::Tensor X, detail::trace::BroadcastsInto<X> B>
X operator+=(X&& x, const B& other) {
  constexpr detail::ElementType type = detail::trace::signature_of<std::remove_cvref_t<X>>.type;
  copy(call(detail::trace::InPlace<detail::trace::Combination>{{"operator+=", type}}, x, other), x);
  return std::forward<X>(x);
}
template <concepts::Tensor X, detail::trace::BroadcastsInto<X> B>
X operator-=(X&& x, const B& other) {
  constexpr detail::ElementType type = detail::trace::signature_of<std::remove_cvref_t<X>>.type;
  copy(call(detail::trace::InPlace<detail::trace::Difference>{{"operator-=", type}}, x, other), x);
  return std::forward<X>(x);
}
template <concepts::Tensor X, detail::trace::BroadcastsInto<X> B>
X operator*=(X&& x, const B& other) {
  constexpr detail::ElementType type = detail::trace::signature_of<std::remove_cvref_t<X>>.type;
  copy(call(detail::trace::InPlace<detail::trace::Combination>{{"operator*=", type,
                                                                detail::ElementOp::multiply}},
            x, other),
       x);
  return std::forward<X>(x);
}
template <concepts::Tensor X, detail::trace::BroadcastsInto<X> B>
X operator/=(X&& x, const B& other) {
  constexpr detail::ElementType type = detail::trace::signature_of<std::remove_cvref_t<X>>.type;
  copy(call(detail::trace::InPlace<detail::trace::Quotient>{{"operator/=", type}}, x, other), x);
  return std::forward<X>(x);
}

}  // namespace lamina::inline LAMINA_ISA
