// Defines the arithmetic operators, `maximum`, `minimum`, `clamp`, `pow` and `cast` for traced
// values, and for the tensors that ops/ does not take: those that must be broadcast or promoted,
// and booleans.
#pragma once

#include <concepts>
#include <cstdint>

#include "lamina/ops/arithmetic.hpp"
#include "lamina/ops/assign.hpp"
#include "lamina/ops/math.hpp"
#include "lamina/trace/broadcasting.hpp"
#include "lamina/trace/call.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail::trace {

// This holds for the two operands of a function that ops/ also has, where that one does not apply.
template <class A, class B>
concept Broadcasting =
    Operand<A> && Operand<B> &&
    (AnyTraced<A, B> || ops::Unlike<A, B> || ops::Booleans<A> || ops::Booleans<B>);

// This describes the functions of two operands that share one set of rules. `Rules` is `subtract`
// or `divide`, which refuse some element types, or else `add`.
template <ElementOp Rules>
struct Arithmetic {
  static constexpr bool broadcasts = true;
  const char* name;
  ElementType type;
  ElementOp op = Rules;

  template <Operand A, Operand B>
  static constexpr auto requirements() {
    constexpr ElementType common = common_type<A, B>;
    return shapes_broadcast<A, B>() && numbers_keep_type<A, B>() &&
           LAMINA_NEEDS(Rules != ElementOp::divide || common == ElementType::real,
                        "division needs real numbers; convert with cast<float>") &&
           LAMINA_NEEDS(Rules != ElementOp::subtract || common != ElementType::boolean,
                        "booleans cannot be subtracted; convert with cast<float>");
  }

  static constexpr Signature result(const Signature& a, const Signature& b) {
    return combined({a, b});
  }

  Term operator()(Term a, Term b) const {
    a = as_common(a, type);
    return apply(op, a, as_common(b, type));
  }
};

using Combination = Arithmetic<ElementOp::add>;
using Difference = Arithmetic<ElementOp::subtract>;
using Quotient = Arithmetic<ElementOp::divide>;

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

struct ClampCall {
  static constexpr const char* name = "clamp";
  static constexpr bool broadcasts = true;
  ElementType type;
  Activation activation = Activation::none;

  template <Operand... X>
  static constexpr auto requirements() {
    return shapes_broadcast<X...>() && numbers_keep_type<X...>();
  }

  static constexpr Signature result(const Signature& x, const Signature& low,
                                    const Signature& high) {
    return combined({x, low, high});
  }

  Term operator()(Term x, Term low, Term high) const {
    x = as_common(x, type);
    low = as_common(low, type);
    return clamp(x, low, as_common(high, type));
  }
};

// ops/math.hpp raises these tensors to the power of a number.
template <class X>
concept FractionalTensor = concepts::Tensor<X> && !std::integral<typename X::Element>;
template <class A, class B>
concept PowerOperands =
    Operand<A> && Operand<B> && AnyArray<A, B> && !(FractionalTensor<A> && Number<B>);

struct PowCall {
  static constexpr const char* name = "pow";
  static constexpr bool broadcasts = true;
  ElementType type;

  template <Operand A, Operand B>
  static constexpr auto requirements() {
    constexpr bool is_defined =
        common_type<A, B> == ElementType::real || (signature_of<A>.is_integer() && Number<B>);
    return shapes_broadcast<A, B>() && numbers_keep_type<A, B>() &&
           LAMINA_NEEDS(is_defined,
                        "pow needs real numbers, or integers and a plain exponent; convert with "
                        "cast<float>");
  }

  static constexpr Signature result(const Signature& a, const Signature& b) {
    return combined({a, b});
  }

  LAMINA_ONE_COPY Term operator()(Term a, Term b) const {
    a = as_common(a, type);
    b = as_common(b, type);
    if (b.primitive() != Primitive::constant || b.rank() > 0) return pow(a, b);
    if (type == ElementType::real) return power(a, number_in(b));
    const std::int64_t exponent = b.data().with.number;
    if (exponent < 0) fail("pow cannot raise integers to the negative power ", exponent);
    return exponent == 0 ? full_like(a, 1) : whole_power(a, exponent);
  }
};

// `call` converts a function's result to the declared type, so nothing is left to do here.
template <class T>
struct CastCall {
  static constexpr const char* name = "cast";

  template <Operand X>
  static constexpr auto requirements() {
    constexpr bool is_known = concepts::Element<T> && !FixedPoint<T>;
    return LAMINA_NEEDS(is_known,
                        "a traced value can be cast to bool, std::uint8_t, std::int32_t, "
                        "std::int64_t, float or double");
  }

  static constexpr Signature result(const Signature& x) { return {x.shape, element_type_for<T>}; }

  Term operator()(Term x) const { return x; }
};

}  // namespace detail::trace

/// Returns the negative of each element.
template <detail::trace::Value X>
detail::trace::Result<detail::trace::Negative, X> operator-(const X& x) {
  return call(detail::trace::Negative{}, x);
}

/// These six broadcast their operands, and work element by element. Operands of two element types
/// give the wider one. Throws if two dynamic extents differ, or if a number is out of the range of
/// an integer element type. `maximum` and `minimum` propagate NaN, and at a tie each operand gets
/// half of the gradient.
template <class A, class B>
  requires detail::trace::Broadcasting<A, B>
detail::trace::Result<detail::trace::Combination, A, B> operator+(const A& a, const B& b) {
  return call(detail::trace::Combination{"operator+", detail::trace::common_type<A, B>}, a, b);
}
template <class A, class B>
  requires detail::trace::Broadcasting<A, B>
detail::trace::Result<detail::trace::Difference, A, B> operator-(const A& a, const B& b) {
  return call(detail::trace::Difference{"operator-", detail::trace::common_type<A, B>}, a, b);
}
template <class A, class B>
  requires detail::trace::Broadcasting<A, B>
detail::trace::Result<detail::trace::Combination, A, B> operator*(const A& a, const B& b) {
  return call(detail::trace::Combination{"operator*", detail::trace::common_type<A, B>,
                                         detail::ElementOp::multiply},
              a, b);
}
template <class A, class B>
  requires detail::trace::Broadcasting<A, B>
detail::trace::Result<detail::trace::Quotient, A, B> operator/(const A& a, const B& b) {
  return call(detail::trace::Quotient{"operator/", detail::trace::common_type<A, B>}, a, b);
}
template <class A, class B>
  requires detail::trace::Broadcasting<A, B>
detail::trace::Result<detail::trace::Combination, A, B> maximum(const A& a, const B& b) {
  return call(detail::trace::Combination{"maximum", detail::trace::common_type<A, B>,
                                         detail::ElementOp::maximum},
              a, b);
}
template <class A, class B>
  requires detail::trace::Broadcasting<A, B>
detail::trace::Result<detail::trace::Combination, A, B> minimum(const A& a, const B& b) {
  return call(detail::trace::Combination{"minimum", detail::trace::common_type<A, B>,
                                         detail::ElementOp::minimum},
              a, b);
}

/// Limits each element to the range from `low` to `high`, which may be numbers or may be broadcast.
/// The result is `high` where `low` is above it. An element that equals a bound keeps its gradient.
template <detail::trace::Array X, detail::trace::Operand Low, detail::trace::Operand High>
  requires(detail::trace::Value<X> || detail::trace::AnyArray<Low, High>)
detail::trace::Result<detail::trace::ClampCall, X, Low, High> clamp(const X& x, const Low& low,
                                                                    const High& high) {
  detail::trace::ClampCall function{detail::trace::common_type<X, Low, High>};
  if constexpr (!detail::trace::AnyArray<Low, High>) {
    const bool is_relu6 = static_cast<double>(low) == 0 && static_cast<double>(high) == 6;
    if (is_relu6) function.activation = detail::Activation::relu6;
  }
  return call(function, x, low, high);
}

/// Raises each element of `a` to the power `b`. Either may be a number. Integers can be raised only
/// to a whole number, and this throws if that is negative.
template <class A, class B>
  requires detail::trace::PowerOperands<A, B>
detail::trace::Result<detail::trace::PowCall, A, B> pow(const A& a, const B& b) {
  return call(detail::trace::PowCall{detail::trace::common_type<A, B>}, a, b);
}

/// Converts the elements to `T`, by the rules of `cast` for tensors. In traced code, `float` and
/// `double` both mean the model's scalar type.
template <class T, detail::trace::Value X>
detail::trace::Result<detail::trace::CastCall<T>, X> cast(const X& x) {
  return call(detail::trace::CastCall<T>{}, x);
}

}  // namespace lamina::inline LAMINA_ISA
