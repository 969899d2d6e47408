// Writes the activation functions with elementwise terms, from which their derivatives follow.
//
// Both branches of a `where` are computed, and the one that is not taken gets a gradient of zero.
// Zero times infinity is NaN, so a branch that could overflow is given a harmless input wherever it
// is not taken.
#pragma once

#include <numbers>

#include "lamina/trace/graph/elementwise.hpp"

namespace lamina::inline LAMINA_ISA::detail::trace {

LAMINA_ONE_COPY inline Term leaky_relu(Term x, double slope) { return x * where(x > 0, 1, slope); }

LAMINA_ONE_COPY inline Term elu(Term x, double alpha) {
  const Term positive = x > 0;
  return where(positive, x, alpha * expm1(where(positive, 0, x)));
}

// This is the exact GELU. It computes 1 + erf(u) as erfc(-u), which avoids cancellation for
// negative x.
LAMINA_ONE_COPY inline Term gelu(Term x) {
  const Term twice_probability = erfc(x * (-std::numbers::sqrt2 / 2));
  return x * 0.5 * twice_probability;
}

// This is GELU's tanh approximation. It computes 1 + tanh(u) as 2 sigmoid(2 u), for the same
// reason.
LAMINA_ONE_COPY inline Term tanh_gelu(Term x) {
  constexpr double scale = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return x * sigmoid(x * (square(x) * (0.044715 * scale) + scale));
}

LAMINA_ONE_COPY inline Term silu(Term x) { return x * sigmoid(x); }

LAMINA_ONE_COPY inline Term softplus(Term x, double beta, double threshold) {
  const Term scaled = beta == 1 ? x : x * beta;
  const Term is_linear = scaled > threshold;
  const Term curved = log1p(exp(where(is_linear, 0, scaled)));
  return where(is_linear, x, beta == 1 ? curved : curved / beta);
}

// As in PyTorch, the derivative is zero at -3 and at 3.
LAMINA_ONE_COPY inline Term hardsigmoid(Term x) {
  const Term line = (x + 3) / 6;
  const Term flat = detach(minimum(relu(line), 1));
  return where(abs(x) < 3, line, flat);
}

LAMINA_ONE_COPY inline Term hardswish(Term x) { return x * hardsigmoid(x); }

}  // namespace lamina::inline LAMINA_ISA::detail::trace
