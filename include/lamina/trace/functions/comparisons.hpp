// Defines the comparisons, the logical operators, `isnan` and `where`, for traced values and for
// tensors.
#pragma once

#include "lamina/ops/compare.hpp"
#include "lamina/trace/broadcasting.hpp"
#include "lamina/trace/call.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail::trace {

template <class A, class B>
concept Comparable = AnyArray<A, B> && Operand<A> && Operand<B>;
// `==` and `!=` on two tensors give one `bool`, in ops/compare.hpp.
template <class A, class B>
concept Equatable = Comparable<A, B> && !(concepts::Tensor<A> && concepts::Tensor<B>);

// This describes a function that gives a boolean for each pair of elements. A number is not
// converted to the other operand's type, so integers can be compared with 0.5, and bytes with -1.
struct Predicate {
  static constexpr bool broadcasts = true;
  const char* name;
  ElementOp op;
  bool swapped = false;

  template <Operand A, Operand B>
  static constexpr auto requirements() {
    return shapes_broadcast<A, B>();
  }

  static constexpr Signature result(const Signature& a, const Signature& b) {
    return {combined({a, b}).shape, ElementType::boolean};
  }

  // The logical operators are the minimum and the maximum of two booleans.
  LAMINA_ONE_COPY Term operator()(Term a, Term b) const {
    if (op < ElementOp::less) {
      a = cast(a, ElementType::boolean);
      b = cast(b, ElementType::boolean);
    }
    return swapped ? apply(op, b, a) : apply(op, a, b);
  }
};

struct UnaryPredicate {
  const char* name;
  Term (*function)(Term);

  static constexpr Signature result(const Signature& x) { return {x.shape, ElementType::boolean}; }

  Term operator()(Term x) const { return function(x); }
};

struct WhereCall {
  static constexpr const char* name = "where";
  static constexpr bool broadcasts = true;
  ElementType type;

  template <Operand Condition, Operand A, Operand B>
  static constexpr auto requirements() {
    return LAMINA_NEEDS(signature_of<Condition>.type <= ElementType::u8,
                        "where needs a condition of booleans or bytes, such as x > 0") &&
           shapes_broadcast<Condition, A, B>() && numbers_keep_type<A, B>();
  }

  static constexpr Signature result(const Signature& condition, const Signature& a,
                                    const Signature& b) {
    return {combined({condition, a, b}).shape, promoted({a, b})};
  }

  Term operator()(Term condition, Term a, Term b) const {
    a = as_common(a, type);
    return where(condition, a, as_common(b, type));
  }
};

}  // namespace detail::trace

/// Returns where `a` is less than `b`. Every comparison broadcasts its operands.
template <class A, class B>
  requires detail::trace::Comparable<A, B>
detail::trace::Result<detail::trace::Predicate, A, B> operator<(const A& a, const B& b) {
  return call(detail::trace::Predicate{"operator<", detail::ElementOp::less}, a, b);
}

/// Returns where `a` is greater than `b`.
template <class A, class B>
  requires detail::trace::Comparable<A, B>
detail::trace::Result<detail::trace::Predicate, A, B> operator>(const A& a, const B& b) {
  return call(detail::trace::Predicate{"operator>", detail::ElementOp::less, /*swapped=*/true}, a,
              b);
}

/// Returns where `a` is at most `b`.
template <class A, class B>
  requires detail::trace::Comparable<A, B>
detail::trace::Result<detail::trace::Predicate, A, B> operator<=(const A& a, const B& b) {
  return call(detail::trace::Predicate{"operator<=", detail::ElementOp::less_equal}, a, b);
}

/// Returns where `a` is at least `b`.
template <class A, class B>
  requires detail::trace::Comparable<A, B>
detail::trace::Result<detail::trace::Predicate, A, B> operator>=(const A& a, const B& b) {
  return call(
      detail::trace::Predicate{"operator>=", detail::ElementOp::less_equal, /*swapped=*/true}, a,
      b);
}

/// Returns where the elements are equal. On two tensors, `==` and `!=` give one `bool` instead.
template <class A, class B>
  requires detail::trace::Equatable<A, B>
detail::trace::Result<detail::trace::Predicate, A, B> operator==(const A& a, const B& b) {
  return call(detail::trace::Predicate{"operator==", detail::ElementOp::equal}, a, b);
}

/// Returns where the elements differ, which they do if either is NaN.
template <class A, class B>
  requires detail::trace::Equatable<A, B>
detail::trace::Result<detail::trace::Predicate, A, B> operator!=(const A& a, const B& b) {
  return call(detail::trace::Predicate{"operator!=", detail::ElementOp::not_equal}, a, b);
}

/// Returns where neither operand is zero. Both are always computed.
template <class A, class B>
  requires detail::trace::Comparable<A, B>
detail::trace::Result<detail::trace::Predicate, A, B> operator&&(const A& a, const B& b) {
  return call(detail::trace::Predicate{"operator&&", detail::ElementOp::minimum}, a, b);
}

/// Returns where either operand is not zero. Both are always computed.
template <class A, class B>
  requires detail::trace::Comparable<A, B>
detail::trace::Result<detail::trace::Predicate, A, B> operator||(const A& a, const B& b) {
  return call(detail::trace::Predicate{"operator||", detail::ElementOp::maximum}, a, b);
}

/// Returns where an element is zero.
template <detail::trace::Array X>
detail::trace::Result<detail::trace::UnaryPredicate, X> operator!(const X& x) {
  return call(detail::trace::UnaryPredicate{"operator!", detail::trace::negation}, x);
}

/// Returns whether each element is NaN.
template <detail::trace::Array X>
detail::trace::Result<detail::trace::UnaryPredicate, X> isnan(const X& x) {
  return call(detail::trace::UnaryPredicate{"isnan", detail::trace::is_nan}, x);
}

/// Returns `a` where the condition holds, and `b` elsewhere. All three are broadcast, and any two
/// may be numbers. If `a` and `b` are both whole numbers, the result holds `std::int64_t`. As in
/// PyTorch, an infinite derivative in the branch that is not taken makes the gradient NaN.
template <detail::trace::Operand Condition, detail::trace::Operand A, detail::trace::Operand B>
  requires detail::trace::AnyArray<Condition, A, B>
detail::trace::Result<detail::trace::WhereCall, Condition, A, B> where(const Condition& condition,
                                                                       const A& a, const B& b) {
  return call(detail::trace::WhereCall{detail::trace::common_type<A, B>}, condition, a, b);
}

}  // namespace lamina::inline LAMINA_ISA
