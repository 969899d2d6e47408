// Defines `div`, which divides integers. The operator `/` takes only real numbers.
#pragma once

#include <cstdint>

#include "lamina/trace/broadcasting.hpp"
#include "lamina/trace/call.hpp"

namespace lamina::inline LAMINA_ISA {

/// `RoundingMode` says whether `div` rounds towards zero, as C++ does, or down, as Python does.
enum class RoundingMode : std::uint8_t { trunc, floor };

/// These are the options of `div`.
struct DivOptions {
  /// The two modes differ only if the operands have opposite signs.
  RoundingMode rounding_mode = RoundingMode::trunc;
};

namespace detail::trace {

struct DivideIntegers {
  static constexpr const char* name = "div";
  static constexpr bool broadcasts = true;
  ElementType type;
  DivOptions options;

  template <Operand A, Operand B>
  static constexpr auto requirements() {
    constexpr bool integers = signature_of<A>.is_integer() && signature_of<B>.is_integer();
    return shapes_broadcast<A, B>() &&
           LAMINA_NEEDS(integers, "div needs integers; divide real numbers with /");
  }

  static constexpr Signature result(const Signature& a, const Signature& b) {
    return combined({a, b});
  }

  template <std::same_as<Term> T>
  Term operator()(T a, T b) const {
    a = as_common(a, type);
    b = as_common(b, type);
    if (b.primitive() == Primitive::constant && b.data().with.number == 0) {
      fail("div cannot divide by 0");
    }
    const Term quotient = a / b;
    if (options.rounding_mode == RoundingMode::trunc) return quotient;
    const Term rest = sign(a - quotient * b);
    return quotient - (rest * sign(b) < 0);
  }
};

}  // namespace detail::trace

/// Divides integers exactly, and broadcasts them. Either operand may be a number. Throws if `b` is
/// the number 0. An element of `b` that is 0 gives 0.
template <detail::trace::Operand A, detail::trace::Operand B>
  requires detail::trace::AnyArray<A, B>
detail::trace::Result<detail::trace::DivideIntegers, A, B> div(const A& a, const B& b,
                                                               DivOptions options = {}) {
  return call(detail::trace::DivideIntegers{detail::trace::common_type<A, B>, options}, a, b);
}

}  // namespace lamina::inline LAMINA_ISA
