// The contract between a loss and the trainer.
#pragma once

#include <concepts>
#include <span>
#include <string>

#include "lamina/backend/backend.hpp"
#include "lamina/core/input.hpp"
#include "lamina/core/requirement.hpp"

namespace lamina::inline LAMINA_ISA {

/// What a loss found in some samples. The trainer adds these up over batches and ranks, and
/// divides once.
struct LossSum {
  /// Of the samples' losses.
  double sum = 0;
  /// What the sum is divided by to give the mean: the number of samples or of elements, or the sum
  /// of the labels' weights.
  double weight = 0;
  /// For a classifier, how many predictions were right, and out of how many.
  double correct = 0;
  double classified = 0;

  /// Adds what was found in other samples.
  LossSum& operator+=(const LossSum& other) {
    sum += other.sum;
    weight += other.weight;
    correct += other.correct;
    classified += other.classified;
    return *this;
  }
};

namespace detail {

// The place of a batch's row in its data set, if `numbers` says.
inline Index number_of(Index row, std::span<const Index> numbers) {
  return numbers.empty() ? row : numbers[to_size(row)];
}

// What a loss is given.
template <concepts::Device D, concepts::Scalar T, concepts::StaticShape Output, Field Target>
class LossContext {
  using Predictions = View<Batched<Output>, D, const T>;
  using Targets = View<Batched<ShapeOf<Target>>, D, const typename Typed<Target, T>::Element>;
  using Gradients = View<Batched<Output>, D, T>;

 public:
  using Device = D;
  using Scalar = T;

  LossContext(Predictions prediction, Targets target, Gradients gradient,
              std::span<const Index> numbers)
      : prediction_(prediction), target_(target), gradient_(gradient), numbers_(numbers) {}

  Predictions prediction() const { return prediction_; }
  Targets target() const { return target_; }
  // Where the loss writes the gradient of its sum.
  Gradients gradient() const { return gradient_; }
  // What to call a row of the batch in an error.
  Index sample_number(Index row) const { return number_of(row, numbers_); }

 private:
  Predictions prediction_;
  Targets target_;
  Gradients gradient_;
  std::span<const Index> numbers_;
};

using AnyLossContext = LossContext<Cpu, float, Shape<1>, Shape<1>>;

// A built-in loss specialises this. It is made from the loss, which it checks, and holds whatever
// that needs on the device. Its score(queue, context, Score*) neither waits nor allocates, once it
// has seen a batch of that size.
template <class L, concepts::Device D, concepts::Scalar T>
struct Scorer {
  using Missing = void;

  explicit Scorer(const L& /*loss*/) {}
};

template <class L>
concept ScoredOnDevice = !requires { typename Scorer<L, Cpu, float>::Missing; };

// Whether a loss of a batch is the sum of the losses of its parts, as each built-in one is.
template <class L>
inline constexpr bool is_per_sample = ScoredOnDevice<L> || requires {
  requires bool { L::per_sample };
};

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

// Throws if there was a bad label. `number` gives what to call a row of the batch.
LossSum conclude(const Score& score, const std::invocable<Index> auto& number) {
  if (score.bad_sample >= 0) fail_on_label(score, number(score.bad_sample));
  return {.sum = score.loss,
          .weight = score.weight,
          .correct = static_cast<double>(score.correct),
          .classified = static_cast<double>(score.classified)};
}

template <class L, concepts::Device D, concepts::Scalar T>
LossSum score_now(Scorer<L, D, T>& scorer, const auto& context) {
  const auto score = Queue<D>::template fetch<Score>(
      [&](Score* result) { scorer.score(Queue<D>::current(), context, result); });
  return conclude(score, [&](Index row) { return context.sample_number(row); });
}

// The `compute` of a built-in loss. A user's loss may call it, and then no trainer has checked that
// the shapes suit it. From this depth, reporting the verdict itself would take over 25 lines.
template <class L, concepts::Device D, concepts::Scalar T, class Output, Field Target>
LossSum score_once(const L& loss, const LossContext<D, T, Output, Target>& context) {
  constexpr bool suited = !is_unmet<decltype(verdict_of<L, Output, Untyped<Target, T>>())>;
  static_assert(suited,
                "this built-in loss needs another prediction or target; give it to a Trainer by "
                "itself to see which");
  if constexpr (suited) {
    Scorer<L, D, T> scorer{loss};
    return score_now(scorer, context);
  } else {
    return {};
  }
}

}  // namespace detail

namespace concepts {

/// A value with any `requirements<Prediction, Target>()`, and `LossSum compute(context)`. That
/// reads `context.prediction()` and `context.target()`, and writes `context.gradient()`. It may
/// pass its context on to the `compute` of a built-in loss. It is given each batch whole, over all
/// micro-batches and ranks, unless it has `static constexpr bool per_sample = true`.
template <class L>
concept Loss = std::copyable<L> && requires(const L& loss, const detail::AnyLossContext& context) {
  { loss.compute(context) } -> std::same_as<LossSum>;
};

}  // namespace concepts
}  // namespace lamina::inline LAMINA_ISA
