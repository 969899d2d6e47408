// Applies a trainer's losses to a model's outputs, in training and in evaluation.
#pragma once

#include <cstddef>

#include "lamina/core/platform/denormals.hpp"
#include "lamina/train/step/bound_losses.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Calls the losses, and owns the memory that they write their gradients to.
template <concepts::Device D>
class LossEvaluator {
 public:
  // Adds the loss of each output to `totals`, and computes the gradients.
  LAMINA_NOINLINE void score(const BoundLosses& losses, LossOperands operands, LossTotals& totals) {
    const Index samples = operands.predictions[0].rows;
    operands.gradients = gradients_.arrange(samples, operands.predictions);
    if (samples == 0) return;
    const FlushDenormals flush;
    losses.score(losses.self, operands, totals);
  }

  // With several losses, this turns the gradient of each one's sum into that of its term of the
  // objective. Each has its own weight in `whole_batch` to be divided by, and that must happen
  // before the backward pass adds their gradients together. A single loss's gradient is left as it
  // is, and the update divides it.
  void normalize_gradients(const BoundLosses& losses, const LossTotals& whole_batch) {
    if (losses.scale == nullptr) return;
    for (std::size_t i = 0; i < whole_batch.outputs(); ++i) {
      if (!losses.has_gradient(i)) continue;
      const double weight = whole_batch[i].weight;
      losses.scale(gradients()[i], weight == 0 ? 0 : whole_batch.factors()[i] / weight);
    }
  }

  // Returns the gradient of each summed loss with respect to its predictions, as computed by the
  // last call of `score`.
  RawTensors gradients() const { return gradients_.batch().inputs; }

 private:
  BatchBuffer<D> gradients_;
};

}  // namespace lamina::inline LAMINA_ISA::detail
