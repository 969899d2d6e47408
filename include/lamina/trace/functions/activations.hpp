// Defines the activation functions, `softmax` and `log_softmax`. Those that ops/ has for tensors
// take only traced values here, and the others take both. graph/activations.hpp has the formulas.
#pragma once

#include "lamina/ops/softmax.hpp"
#include "lamina/trace/functions/math.hpp"
#include "lamina/trace/graph/activations.hpp"
#include "lamina/trace/graph/primitives.hpp"

namespace lamina::inline LAMINA_ISA {

/// These are the options of `gelu`.
struct GeluOptions {
  /// Selects the approximation that PyTorch calls `approximate="tanh"`.
  bool approximate_tanh = false;
};

/// These are the options of `softplus`.
struct SoftplusOptions {
  /// A larger value makes the bend sharper. It cannot be 0.
  double beta = 1;
  /// The result is x itself where beta x is above this value.
  double threshold = 20;
};

namespace detail::trace {

struct FusableCall : RealCall {
  Activation activation;
};

// This describes an activation that has one setting.
struct SlopedCall : OnReals {
  const char* name;
  Term (*function)(Term, double);
  double setting;

  Term operator()(Term x) const { return function(x, setting); }
};

struct SoftplusCall : OnReals {
  static constexpr const char* name = "softplus";
  SoftplusOptions options;

  Term operator()(Term x) const {
    if (options.beta == 0) fail("softplus needs a beta other than 0");
    return softplus(x, options.beta, options.threshold);
  }
};

template <int Axis>
struct SoftmaxCall : OnReals {
  const char* name;
  Primitive primitive;

  template <Operand X>
  static constexpr auto requirements() {
    return LAMINA_NEEDS(signature_of<X>.has_axis(Axis),
                        "a softmax needs an axis that the value has") &&
           OnReals::requirements<X>();
  }

  Term operator()(Term x) const {
    return along_axis(primitive, x, ops::from_front(Axis, x.rank()));
  }
};

}  // namespace detail::trace

/// Returns max(x, 0) for each element. The derivative at 0 is 0.
template <detail::trace::Value X>
detail::trace::Result<detail::trace::NumericCall, X> relu(const X& x) {
  return call(detail::trace::NumericCall{"relu", detail::trace::relu}, x);
}

/// Returns 1 / (1 + exp(-x)) for each element.
template <detail::trace::Value X>
detail::trace::Result<detail::trace::RealCall, X> sigmoid(const X& x) {
  return call(detail::trace::RealCall{{}, "sigmoid", detail::trace::sigmoid}, x);
}

/// Returns x sigmoid(x) for each element.
template <detail::trace::Array X>
detail::trace::Result<detail::trace::FusableCall, X> silu(const X& x) {
  constexpr auto activation = detail::Activation::silu;
  return call(detail::trace::FusableCall{{{}, "silu", detail::trace::silu}, activation}, x);
}

/// Returns x / 6 + 1 / 2 for each element, limited to the range from 0 to 1.
template <detail::trace::Array X>
detail::trace::Result<detail::trace::RealCall, X> hardsigmoid(const X& x) {
  return call(detail::trace::RealCall{{}, "hardsigmoid", detail::trace::hardsigmoid}, x);
}

/// Returns x hardsigmoid(x) for each element.
template <detail::trace::Array X>
detail::trace::Result<detail::trace::FusableCall, X> hardswish(const X& x) {
  constexpr auto activation = detail::Activation::hardswish;
  return call(detail::trace::FusableCall{{{}, "hardswish", detail::trace::hardswish}, activation},
              x);
}

/// Returns x where that is positive, and `slope` times x elsewhere.
template <detail::trace::Array X>
detail::trace::Result<detail::trace::SlopedCall, X> leaky_relu(const X& x, double slope = 0.01) {
  return call(detail::trace::SlopedCall{{}, "leaky_relu", detail::trace::leaky_relu, slope}, x);
}

/// Returns x where that is positive, and alpha (exp(x) - 1) elsewhere.
template <detail::trace::Array X>
detail::trace::Result<detail::trace::SlopedCall, X> elu(const X& x, double alpha = 1) {
  return call(detail::trace::SlopedCall{{}, "elu", detail::trace::elu, alpha}, x);
}

/// Returns x (1 + erf(x / sqrt(2))) / 2 for each element.
template <detail::trace::Array X>
detail::trace::Result<detail::trace::RealCall, X> gelu(const X& x, GeluOptions options = {}) {
  detail::trace::RealCall function{{}, "gelu", detail::trace::gelu};
  if (options.approximate_tanh) function.function = detail::trace::tanh_gelu;
  return call(function, x);
}

/// Returns log(1 + exp(beta x)) / beta for each element. Throws if beta is 0.
template <detail::trace::Array X>
detail::trace::Result<detail::trace::SoftplusCall, X> softplus(const X& x,
                                                               SoftplusOptions options = {}) {
  return call(detail::trace::SoftplusCall{{}, options}, x);
}

/// Returns exp(x) / sum(exp(x)) along an axis. No finite input overflows, and minus infinity gives
/// 0.
template <int Axis, detail::trace::Value X>
detail::trace::Result<detail::trace::SoftmaxCall<Axis>, X> softmax(const X& x) {
  return call(detail::trace::SoftmaxCall<Axis>{{}, "softmax", detail::trace::Primitive::softmax},
              x);
}

/// Returns the logarithm of `softmax`. It stays finite where the softmax itself would round to
/// zero.
template <int Axis, detail::trace::Value X>
detail::trace::Result<detail::trace::SoftmaxCall<Axis>, X> log_softmax(const X& x) {
  constexpr auto primitive = detail::trace::Primitive::log_softmax;
  return call(detail::trace::SoftmaxCall<Axis>{{}, "log_softmax", primitive}, x);
}

}  // namespace lamina::inline LAMINA_ISA
