// Accumulates the gradients of the weight and bias of a layer norm or group norm across threads.
#pragma once

#include <algorithm>

#include "lamina/backend/cpu/parallel.hpp"
#include "lamina/backend/group_norm.hpp"

namespace lamina::inline LAMINA_ISA::detail::cpu {

// Each part of a parallel loop sums into its own array of doubles, which has dbias for every
// channel followed by dweight. The arrays are added in order, so the result is reproducible.
class AffineGradients {
 public:
  AffineGradients(Queue<Cpu>& queue, Index channels)
      : channels_(channels), totals_(queue.workspace, queue.threads, 2 * channels) {}

  // Zeroes one part's array and returns it.
  double* cleared(Index part) const {
    std::fill_n(totals_[part], 2 * channels_, 0.0);
    return totals_[part];
  }

  // Adds the arrays of the first `parts` parts to op.dbias and op.dweight, where those are not
  // null.
  template <concepts::Scalar T>
  void add_to(const GroupNormOperands<T>& op, Index parts) const {
    add(op.dbias, 0, parts);
    add(op.dweight, channels_, parts);
  }

 private:
  template <concepts::Scalar T>
  void add(T* gradient, Index first, Index parts) const {
    if (gradient == nullptr) return;
    for (Index c = 0; c < channels_; ++c) {
      double sum = 0;
      for (Index part = 0; part < parts; ++part) sum += totals_[part][first + c];
      gradient[c] += static_cast<T>(sum);
    }
  }

  Index channels_;
  PerPart<double> totals_;
};

}  // namespace lamina::inline LAMINA_ISA::detail::cpu
