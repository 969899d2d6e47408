// The contract between a loss and the trainer.
#pragma once

#include <concepts>
#include <span>

#include "lamina/backend/backend.hpp"
#include "lamina/core/input.hpp"
#include "lamina/core/requirement.hpp"

namespace lamina {

/// What a loss found in some samples. The trainer adds these up over batches and ranks, and
/// divides once.
struct LossSum {
  double sum = 0;
  /// What the sum is divided by to give the mean: the number of samples, or of elements.
  double weight = 0;
  /// For a classifier, how many predictions were right, and out of how many.
  double correct = 0;
  double classified = 0;

  LossSum& operator+=(const LossSum& other) {
    sum += other.sum;
    weight += other.weight;
    correct += other.correct;
    classified += other.classified;
    return *this;
  }
};

namespace detail {

// What a loss is given.
template <concepts::Device D, concepts::Scalar T, concepts::StaticShape Output, Field Target>
class LossContext {
 public:
  using Device = D;
  using Scalar = T;
  using Predictions = View<Batched<Output>, D, const T>;
  using Targets = View<Batched<ShapeOf<Target>>, D, const typename Typed<Target, T>::Element>;
  using Gradients = View<Batched<Output>, D, T>;

  // `numbers` are the samples' places in their data set, if they have one.
  LossContext(Predictions prediction, Targets target, Gradients gradient,
              std::span<const Index> numbers)
      : prediction_(prediction), target_(target), gradient_(gradient), numbers_(numbers) {}

  Predictions prediction() const { return prediction_; }
  Targets target() const { return target_; }
  // Where the loss writes the gradient of its sum.
  Gradients gradient() const { return gradient_; }
  // What to call a row of the batch in an error.
  Index sample_number(Index row) const { return numbers_.empty() ? row : numbers_[to_size(row)]; }

  Queue<D> queue() const { return Queue<D>::current(); }

 private:
  Predictions prediction_;
  Targets target_;
  Gradients gradient_;
  std::span<const Index> numbers_;
};

using AnyLossContext = LossContext<Cpu, float, Shape<1>, Shape<1>>;

}  // namespace detail

namespace concepts {

/// A value with any `requirements<Prediction, Target>()`, and `LossSum compute(context)`. That
/// reads `context.prediction()` and `context.target()`, and writes `context.gradient()`.
template <class L>
concept Loss = std::copyable<L> && requires(const L& loss, const detail::AnyLossContext& context) {
  { loss.compute(context) } -> std::same_as<LossSum>;
};

}  // namespace concepts
}  // namespace lamina
