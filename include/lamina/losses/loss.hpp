// Defines what a loss is, and how the trainer calls one.
//
// A loss returns a sum and a weight, not a mean. The trainer adds these up over micro-batches and
// ranks and divides once, so the result does not depend on how a batch is split.
//
// Every loss but a `FunctionLoss` has `compute(context)`, which returns its result to the host. A
// built-in loss also has a `Scorer`, which leaves the result in device memory. The trainer uses the
// Scorer where there is one, so that it need not wait for a GPU at each step. Beside its settings,
// a built-in loss has these private members, which the library reaches through `PartAccess`:
//
// - `name` and `fields(keep)` list the loss and its settings for a checkpoint.
// - `requirements<Prediction, Target>()` checks the shapes at compile time. The Scorer checks any
//   dynamic extents.
#pragma once

#include <concepts>
#include <span>
#include <string>
#include <utility>

#include "lamina/backend/backend.hpp"
#include "lamina/core/input.hpp"
#include "lamina/core/requirement.hpp"

namespace lamina::inline LAMINA_ISA {

/// Holds a loss's totals over some samples. The trainer adds these up over batches and ranks, and
/// then divides once.
struct LossSum {
  /// This is the sum of the samples' losses.
  double sum = 0;
  /// Dividing `sum` by this gives the mean. It is the number of samples or of elements, or the sum
  /// of the labels' weights.
  double weight = 0;
  /// For a classifier, `correct` predictions were right, out of `classified` in all.
  double correct = 0;
  double classified = 0;

  /// Adds the totals of other samples.
  LossSum& operator+=(const LossSum& other) {
    sum += other.sum;
    weight += other.weight;
    correct += other.correct;
    classified += other.classified;
    return *this;
  }
};

namespace detail {

// Returns the data set's index for a row of the batch, or the row itself if no indices are given.
inline Index dataset_index(Index row, std::span<const Index> indices) {
  return indices.empty() ? row : indices[to_size(row)];
}

// A loss is given this context, which has one batch's tensors on device `D`. `Output` and `Target`
// describe one sample of the prediction and of the target.
template <concepts::Device D, concepts::Scalar T, concepts::Shape Output, Field Target>
class LossContext {
  using Predictions = View<Batched<Output>, D, const T>;
  using Targets = View<Batched<ShapeOf<Target>>, D, const typename Typed<Target, T>::Element>;
  using Gradients = View<Batched<Output>, D, T>;

 public:
  using Device = D;
  using Scalar = T;

  LossContext(Predictions prediction, Targets target, Gradients gradient,
              std::span<const Index> indices, const T* mask = nullptr)
      : prediction_(prediction),
        target_(target),
        gradient_(gradient),
        indices_(indices),
        mask_(mask) {}

  Predictions prediction() const { return prediction_; }
  Targets target() const { return target_; }
  // The loss writes the gradient of its sum, with respect to the prediction, to this view.
  Gradients gradient() const { return gradient_; }
  // Returns the index by which an error message should name this row of the batch.
  Index sample_number(Index row) const { return dataset_index(row, indices_); }
  // Returns an array of the target's size that is 0 at its padding and 1 elsewhere, or null if the
  // target is known to have no padding.
  const T* mask() const { return mask_; }

 private:
  Predictions prediction_;
  Targets target_;
  Gradients gradient_;
  std::span<const Index> indices_;
  const T* mask_;
};

// These are the shapes of one sample's prediction and target in a loss's context.
template <class Context>
using PredictionIn = RowOf<typename decltype(std::declval<Context>().prediction())::Shape>;
template <class Context>
using TargetIn = RowOf<typename decltype(std::declval<Context>().target())::Shape>;

// Returns whether two extents are equal, or may be because one is dynamic.
constexpr bool may_agree(Index a, Index b) { return a == b || a == dynamic || b == dynamic; }

// This is true if the field `Target` has the model's scalar type, and may have the prediction's
// shape.
template <class Prediction, class Target>
inline constexpr bool may_equal = false;
template <Index... A, Index... B>
  requires(sizeof...(A) == sizeof...(B))
inline constexpr bool may_equal<Shape<A...>, Shape<B...>> = (may_agree(A, B) && ...);

// The `Loss` concept tries `compute` on this arbitrary context.
using AnyLossContext = LossContext<Cpu, float, Shape<1>, Shape<1>>;

// A Scorer computes a built-in loss on the device, and each such loss specialises it. The
// constructor checks the loss's settings, and copies any that are needed to the device.
// score(queue, context, result) writes the gradient, and leaves the totals in `*result`, which is
// in device memory. It neither waits nor allocates, once it has seen a batch of that size.
//
// This primary template stands for a user's loss, which has no Scorer.
template <class L, concepts::Device D, concepts::Scalar T>
struct Scorer {
  using Missing = void;

  explicit Scorer(const L& /*loss*/) {}
};

// Holds if the loss has specialised Scorer.
template <class L>
concept ScoredOnDevice = !requires { typename Scorer<L, Cpu, float>::Missing; };

// This is true if the loss of a batch is the sum of the losses of its parts, so that the trainer
// may compute it a part at a time. That holds for every built-in loss, and a user's can declare it.
template <class L>
inline constexpr bool is_per_sample = ScoredOnDevice<L> || requires {
  requires bool { L::per_sample };
};

// This is true if `L` is a `FunctionLoss`, which has no `compute`.
template <class L>
inline constexpr bool is_function_loss = false;

// Throws the error for a label that is not one of the classes.
[[noreturn]] inline void fail_on_label(const Score& score, Index sample) {
  const auto [count, columns] = score.places;
  const Index position = score.bad_position;
  std::string place;
  if (columns > 0) {
    place = text(" at row ", position / columns, ", column ", position % columns);
  } else if (count > 1) {
    place = text(" at position ", position);
  }
  fail("sample ", sample, " has label ", score.bad_label, place,
       ", but the model's classes are 0 to ", score.classes - 1);
}

// Converts a Scorer's result to a LossSum, and throws if it records a bad label. `sample_index`
// maps a row of the batch to the index by which the message names that sample.
LossSum to_loss_sum(const Score& score, const std::invocable<Index> auto& sample_index) {
  if (score.bad_sample >= 0) fail_on_label(score, sample_index(score.bad_sample));
  return {.sum = score.loss,
          .weight = score.weight,
          .correct = static_cast<double>(score.correct),
          .classified = static_cast<double>(score.classified)};
}

// Runs a Scorer, waits for its result, and returns that to the host.
template <class L, concepts::Device D, concepts::Scalar T>
LossSum score_now(Scorer<L, D, T>& scorer, const auto& context) {
  const auto score = Queue<D>::template fetch<Score>(
      [&](Score* result) { scorer.score(Queue<D>::current(), context, result); });
  return to_loss_sum(score, [&](Index row) { return context.sample_number(row); });
}

// Implements `compute` for every built-in loss, with a temporary Scorer.
//
// A user's loss may call such a `compute`, and then no trainer has checked the shapes, so this
// function does. Its message is a general one, because the loss's own compile error would be more
// than 25 lines long from this depth of calls.
template <class L, concepts::Device D, concepts::Scalar T, class Output, Field Target>
LossSum score_once(const L& loss, const LossContext<D, T, Output, Target>& context) {
  constexpr bool shapes_fit =
      !is_unmet<decltype(check_requirements<L, Output, Untyped<Target, T>>())>;
  static_assert(shapes_fit,
                "this built-in loss needs another prediction or target; give it to a Trainer by "
                "itself to see which");
  if constexpr (shapes_fit) {
    Scorer<L, D, T> scorer{loss};
    return score_now(scorer, context);
  } else {
    return {};
  }
}

}  // namespace detail

namespace concepts {

/// A loss is a copyable value with a function `LossSum compute(context)`, which reads
/// `context.prediction()` and `context.target()`, and writes `context.gradient()`. It may pass its
/// context on to the `compute` of a built-in loss, and may check shapes in
/// `requirements<Prediction, Target>()`.
///
/// A loss is given each batch whole, gathered over all micro-batches and ranks, unless it declares
/// `static constexpr bool per_sample = true`. A `FunctionLoss` is a loss too.
template <class L>
concept Loss = detail::is_function_loss<L> ||
               (std::copyable<L> && requires(const L& loss, const detail::AnyLossContext& context) {
                 { loss.compute(context) } -> std::same_as<LossSum>;
               });

}  // namespace concepts
}  // namespace lamina::inline LAMINA_ISA
