// Has what the losses of single elements share: checking that a target has the prediction's
// extents, and adding up a kernel over the elements that are not padding.
//
// Only a target with a dynamic extent can have a mask (`LossContext::mask`), so no other compiles
// the masked kernels.
#pragma once

#include <string_view>

#include "lamina/losses/loss.hpp"

namespace lamina::inline LAMINA_ISA::detail {

template <class Context>
inline constexpr bool has_dynamic_extent =
    has_dynamic_field<List<PredictionIn<Context>, TargetIn<Context>>>;

// Throws, naming the loss, unless the target has the prediction's extents.
template <class Context>
void check_same_extents([[maybe_unused]] std::string_view loss,
                        [[maybe_unused]] const Context& context) {
  if constexpr (has_dynamic_extent<Context>) {
    if (context.prediction().extents() == context.target().extents()) return;
    fail(loss, " needs a target with the prediction's shape, ", context.prediction().extents(),
         ", not ", context.target().extents());
  }
}

// This kernel returns its element. `V` is a number or a SIMD vector.
struct ElementItself {
  template <Lanes V>
  LAMINA_HOST_DEVICE V operator()(V element) const {
    return element;
  }
};

// This kernel is a loss's, with a result and a gradient of 0 wherever the mask is 0.
template <class Kernel>
struct MaskedLoss {
  Kernel kernel;

  template <Lanes V>
  LAMINA_FLATTEN LAMINA_HOST_DEVICE V operator()(V& gradient, V prediction, V target,
                                                 V mask) const {
    const V loss = kernel(gradient, prediction, target);
    gradient = where(V(0) < mask, gradient, V(0));
    return where(V(0) < mask, loss, V(0));
  }
};

// This kernel is one that returns 1 for a correct prediction, with 0 wherever the mask is 0.
template <class Kernel>
struct MaskedHit {
  Kernel kernel;

  template <Lanes V>
  LAMINA_HOST_DEVICE V operator()(V prediction, V target, V mask) const {
    return kernel(prediction, target) * mask;
  }
};

// Tells `sum_of` that its sum is that of a mask. The score's weight, which has counted every
// position, is reduced to the share that is not padding.
struct AsUnpaddedShare {
  LAMINA_HOST_DEVICE static void write(Score& score, double sum, Index count) {
    score.weight = score.weight * sum / static_cast<double>(count);
  }
};

// Tells `sum_of` that its sum counts the correct predictions among as many as the score's weight.
struct AsHitsOfWeight {
  LAMINA_HOST_DEVICE static void write(Score& score, double sum, Index /*count*/) {
    score.correct = static_cast<Index>(sum);
    score.classified = static_cast<Index>(score.weight);
  }
};

// Calls kernel(gradient, prediction, target) on each element, and leaves the sum in `*result`.
template <concepts::Device D, class Context, class Kernel>
void sum_losses(Queue<D> queue, const Context& context, const Kernel& kernel, Score* result) {
  const Index count = context.prediction().size();
  auto* gradient = context.gradient().data();
  const auto* x = context.prediction().data();
  const auto* y = context.target().data();
  if constexpr (TargetIn<Context>::is_dynamic) {
    if (const auto* mask = context.mask(); mask != nullptr) {
      Summation<D>::sum_of(queue, count, MaskedLoss<Kernel>{kernel}, result, gradient, x, y, mask);
      Summation<D>::template sum_of<AsUnpaddedShare>(queue, count, ElementItself{}, result, mask);
      return;
    }
  }
  Summation<D>::sum_of(queue, count, kernel, result, gradient, x, y);
}

// Counts the elements for which kernel(prediction, target) is 1. It follows `sum_losses`.
template <concepts::Device D, class Context, class Kernel>
void count_correct(Queue<D> queue, const Context& context, const Kernel& kernel, Score* result) {
  const Index count = context.prediction().size();
  const auto* x = context.prediction().data();
  const auto* y = context.target().data();
  if constexpr (TargetIn<Context>::is_dynamic) {
    if (const auto* mask = context.mask(); mask != nullptr) {
      Summation<D>::template sum_of<AsHitsOfWeight>(queue, count, MaskedHit<Kernel>{kernel}, result,
                                                    x, y, mask);
      return;
    }
  }
  Summation<D>::template sum_of<AsHits>(queue, count, kernel, result, x, y);
}

}  // namespace lamina::inline LAMINA_ISA::detail
