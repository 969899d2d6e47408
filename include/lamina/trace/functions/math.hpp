// Defines the elementwise maths functions. Those that ops/math.hpp has for tensors take only traced
// values here, and the others take both.
#pragma once

#include "lamina/ops/math.hpp"
#include "lamina/trace/call.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail::trace {

// This is the part of a description that all elementwise functions of real numbers share.
struct OnReals {
  template <Operand X>
  static constexpr auto requirements() {
    return LAMINA_NEEDS(signature_of<X>.is_real(),
                        "this function needs real numbers; convert with cast<float>");
  }

  static constexpr Signature result(const Signature& x) { return x; }
};

// One description serves many functions, so that `call` is compiled once for each operand type.
struct RealCall : OnReals {
  const char* name;
  Term (*function)(Term);

  Term operator()(Term x) const { return function(x); }
};

// This describes a function that takes integers too.
struct NumericCall {
  const char* name;
  Term (*function)(Term);

  template <Operand X>
  static constexpr auto requirements() {
    return LAMINA_NEEDS(signature_of<X>.type != ElementType::boolean,
                        "this function does not take booleans; convert with cast<float>");
  }

  static constexpr Signature result(const Signature& x) { return x; }

  Term operator()(Term x) const { return function(x); }
};

}  // namespace detail::trace

/// Returns the absolute value of each element. The derivative at 0 is 0.
template <detail::trace::Value X>
detail::trace::Result<detail::trace::NumericCall, X> abs(const X& x) {
  return call(detail::trace::NumericCall{"abs", detail::trace::abs}, x);
}

/// Returns -1, 0 or 1 for each element. A NaN gives 0.
template <detail::trace::Array X>
detail::trace::Result<detail::trace::NumericCall, X> sign(const X& x) {
  return call(detail::trace::NumericCall{"sign", detail::trace::sign}, x);
}

/// Rounds each element down.
template <detail::trace::Array X>
detail::trace::Result<detail::trace::NumericCall, X> floor(const X& x) {
  return call(detail::trace::NumericCall{"floor", detail::trace::rounded<detail::ElementOp::floor>},
              x);
}

/// Rounds each element up.
template <detail::trace::Array X>
detail::trace::Result<detail::trace::NumericCall, X> ceil(const X& x) {
  return call(detail::trace::NumericCall{"ceil", detail::trace::rounded<detail::ElementOp::ceil>},
              x);
}

/// Rounds each element to the nearest whole number, and a half to the even one.
template <detail::trace::Array X>
detail::trace::Result<detail::trace::NumericCall, X> round(const X& x) {
  return call(detail::trace::NumericCall{"round", detail::trace::rounded<detail::ElementOp::round>},
              x);
}

/// Returns the square of each element.
template <detail::trace::Array X>
detail::trace::Result<detail::trace::NumericCall, X> square(const X& x) {
  return call(detail::trace::NumericCall{"square", detail::trace::square}, x);
}

/// Returns the square root of each element.
template <detail::trace::Value X>
detail::trace::Result<detail::trace::RealCall, X> sqrt(const X& x) {
  return call(detail::trace::RealCall{{}, "sqrt", detail::trace::sqrt}, x);
}

/// Returns 1 / sqrt(x) for each element.
template <detail::trace::Array X>
detail::trace::Result<detail::trace::RealCall, X> rsqrt(const X& x) {
  return call(detail::trace::RealCall{{}, "rsqrt", detail::trace::rsqrt}, x);
}

/// Returns 1 / x for each element.
template <detail::trace::Array X>
detail::trace::Result<detail::trace::RealCall, X> reciprocal(const X& x) {
  return call(detail::trace::RealCall{{}, "reciprocal", detail::trace::reciprocal}, x);
}

/// Returns e to the power of each element.
template <detail::trace::Value X>
detail::trace::Result<detail::trace::RealCall, X> exp(const X& x) {
  return call(detail::trace::RealCall{{}, "exp", detail::trace::exp}, x);
}

/// Returns exp(x) - 1 for each element, and stays accurate near 0.
template <detail::trace::Array X>
detail::trace::Result<detail::trace::RealCall, X> expm1(const X& x) {
  return call(detail::trace::RealCall{{}, "expm1", detail::trace::expm1}, x);
}

/// Returns the natural logarithm of each element.
template <detail::trace::Value X>
detail::trace::Result<detail::trace::RealCall, X> log(const X& x) {
  return call(detail::trace::RealCall{{}, "log", detail::trace::log}, x);
}

/// Returns log(1 + x) for each element, and stays accurate near 0.
template <detail::trace::Array X>
detail::trace::Result<detail::trace::RealCall, X> log1p(const X& x) {
  return call(detail::trace::RealCall{{}, "log1p", detail::trace::log1p}, x);
}

/// Returns the sine of each element, taken as an angle in radians.
template <detail::trace::Value X>
detail::trace::Result<detail::trace::RealCall, X> sin(const X& x) {
  return call(detail::trace::RealCall{{}, "sin", detail::trace::sin}, x);
}

/// Returns the cosine of each element, taken as an angle in radians.
template <detail::trace::Value X>
detail::trace::Result<detail::trace::RealCall, X> cos(const X& x) {
  return call(detail::trace::RealCall{{}, "cos", detail::trace::cos}, x);
}

/// Returns the hyperbolic tangent of each element.
template <detail::trace::Value X>
detail::trace::Result<detail::trace::RealCall, X> tanh(const X& x) {
  return call(detail::trace::RealCall{{}, "tanh", detail::trace::tanh}, x);
}

/// Returns the error function of each element.
template <detail::trace::Array X>
detail::trace::Result<detail::trace::RealCall, X> erf(const X& x) {
  return call(detail::trace::RealCall{{}, "erf", detail::trace::erf}, x);
}

}  // namespace lamina::inline LAMINA_ISA
