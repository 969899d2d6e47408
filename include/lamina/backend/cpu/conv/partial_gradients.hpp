// Accumulates a convolution's dweight and dbias across the parts of a parallel loop. The first part
// adds straight to the gradients, and each other part adds to a buffer of its own. The buffers are
// then added in order, so the result is reproducible.
#pragma once

#include <algorithm>

#include "lamina/backend/cpu/elementwise.hpp"

namespace lamina::inline LAMINA_ISA::detail::cpu {

template <concepts::Scalar T>
class PartialGradients {
 public:
  PartialGradients(Workspace& workspace, const Geometry& g, Index parts)
      : weights_(g.depth() * g.out_channels),
        biases_(g.out_channels),
        parts_(parts),
        sums_(workspace, parts - 1, weights_ + biases_) {}

  // Zeroes one part's buffer, and returns operands whose dweight and dbias point to where that part
  // must add.
  ConvolutionOperands<T> start(ConvolutionOperands<T> op, Index part) const {
    if (part == 0) return op;
    if (op.dweight != nullptr) std::fill_n(op.dweight = sums_[part - 1], weights_, T(0));
    if (op.dbias != nullptr) std::fill_n(op.dbias = sums_[part - 1] + weights_, biases_, T(0));
    return op;
  }

  // Adds the buffers to the gradients. Every part must have called `start`.
  void finish(Queue<Cpu> queue, const ConvolutionOperands<T>& op) const {
    for (Index part = 1; part < parts_; ++part) {
      const T* sums = sums_[part - 1];
      if (op.dweight != nullptr) for_each(queue, weights_, AddTo{}, op.dweight, sums);
      if (op.dbias != nullptr) for_each(queue, biases_, AddTo{}, op.dbias, sums + weights_);
    }
  }

 private:
  Index weights_;
  Index biases_;
  Index parts_;
  PerPart<T> sums_;
};

}  // namespace lamina::inline LAMINA_ISA::detail::cpu
