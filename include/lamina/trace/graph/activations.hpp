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

// As in PyTorch, the derivative at 0 is alpha, and the second derivative there is 0.
LAMINA_ONE_COPY inline Term elu(Term x, double alpha) {
  const Term negative = x < 0;
  const Term curved = alpha * expm1(where(negative, x, 0));
  return where(negative, curved, alpha == 1 ? x : x * where(equal(x, 0), alpha, 1));
}

// This is the exact GELU. It computes 1 + erf(u) as erfc(-u), which avoids cancellation for
// negative x.
LAMINA_ONE_COPY inline Term gelu(Term x) {
  const Term twice_probability = erfc(x * (-std::numbers::sqrt2 / 2));
  return x * 0.5 * twice_probability;
}

// This is GELU's tanh approximation. It computes 1 + tanh(u) as 2 sigmoid(2 u), for the same
// reason. The derivatives of a sigmoid near 1 are inaccurate, so it is only ever evaluated
// below one half.
LAMINA_ONE_COPY inline Term tanh_gelu(Term x) {
  constexpr double scale = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  const Term inner = x * (square(x) * (0.044715 * scale) + scale);
  const Term negative = x < 0;
  const Term tail = sigmoid(where(negative, inner, -inner));
  return x * where(negative, tail, 1 - tail);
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
  const Term from_three = where(x >= 3, 1, not_a_number);
  const Term rising = where(x < 3, line, from_three);
  return where(x <= -3, 0, rising);
}

LAMINA_ONE_COPY inline Term hardswish(Term x) { return x * hardsigmoid(x); }

}  // namespace lamina::inline LAMINA_ISA::detail::trace
