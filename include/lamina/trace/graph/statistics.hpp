// Writes the reductions that are not primitives in terms of those that are. Like `reduce`, they
// keep the reduced axes with an extent of 1.
#pragma once

#include <limits>

#include "lamina/trace/graph/primitives.hpp"

namespace lamina::inline LAMINA_ISA::detail::trace {

// Returns the position of the first smallest element along an axis. A NaN counts as the smallest.
LAMINA_LAZY Term argmin(Term x, int axis) {
  // The most negative integer has no negative, but -1 - x never overflows.
  const Term reversed = x.type() == ElementType::real ? -x : -1 - cast(x, ElementType::i64);
  return reduce(ReductionOp::argmax, reversed, only_axis(axis));
}

// Returns the sum of the squared deviations from the mean, over their count less `correction`.
LAMINA_LAZY Term var(Term x, AxisSet axes, double correction) {
  // Subtracting one of the elements first keeps the mean accurate when they have a large offset.
  Term first = detach(x);
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (contains(axes, axis)) first = slice(first, axis, 0, 1);
  }
  const Term shifted = x - first;
  const Term deviation = shifted - mean(shifted, axes);
  const Term squares = sum(deviation * deviation, axes);
  return squares / maximum(real_count(*x.graph, count_along(x, axes)) - correction, 0);
}

// Returns log(sum(exp(x))) without overflow.
LAMINA_LAZY Term logsumexp(Term x, AxisSet axes) {
  if (count_along(x, axes) == 0) return log(sum(x, axes));
  const Term largest = detach(reduce(ReductionOp::max, x, axes));
  const Term shift =
      where(equal(abs(largest), std::numeric_limits<double>::infinity()), 0, largest);
  return log(sum(exp(x - shift), axes)) + shift;
}

// Divides x by its p-norm over some axes, or by `eps` where that is larger. Throws unless p is
// positive.
LAMINA_LAZY Term normalize(Term x, AxisSet axes, double p, double eps) {
  if (!(p > 0)) fail(x.graph->function, " needs a positive p, not ", p);
  if (count_along(x, axes) == 0) return x;
  const bool by_largest = p == std::numeric_limits<double>::infinity();
  Term total;
  if (by_largest || p == 1) {
    total = reduce(by_largest ? ReductionOp::max : ReductionOp::sum, abs(x), axes);
  } else if (p == 2) {
    total = sum(x * x, axes);
  } else {
    // A power may have an infinite derivative at 0, where PyTorch takes the gradient to be 0.
    const Term is_zero = equal(x, 0);
    total = sum(where(is_zero, 0, pow(where(is_zero, 1, abs(x)), p)), axes);
  }
  const auto root = [&](Term power) {
    if (by_largest || p == 1) return power;
    return p == 2 ? sqrt(power) : pow(power, 1 / p);
  };
  // The root is kept away from 0, since its infinite derivative would turn a zero gradient into
  // NaN.
  const Term is_tiny = root(total) < eps;
  return x / where(is_tiny, eps, root(where(is_tiny, 1, total)));
}

}  // namespace lamina::inline LAMINA_ISA::detail::trace
