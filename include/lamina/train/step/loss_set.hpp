// Erases the type of a trainer's loss.
//
// A `LossSet` holds the loss for as long as the trainer lives. The type of the targets is known
// only at each call of `step`, `fit` or `evaluate`, so each call asks it for `BoundLosses`:
// function pointers that the training loop can call on raw tensors.
#pragma once

#include <array>
#include <cmath>
#include <cstddef>
#include <span>
#include <tuple>
#include <utility>

#include "lamina/data/raw_batch.hpp"
#include "lamina/losses/several.hpp"
#include "lamina/model/concept.hpp"
#include "lamina/network/lowering/signature.hpp"
#include "lamina/train/step/totals.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// The arguments of a loss. Each list has one tensor for each of the model's outputs, on its device.
struct LossOperands {
  RawTensors predictions;
  RawTensors targets;
  // A micro-batch's targets start at this row.
  Index first_target = 0;
  // Error messages name the samples by these indices. The span may be empty.
  std::span<const Index> indices{};
  // The loss writes the gradient of its sum with respect to each prediction here.
  RawTensors gradients{};
};

// A trainer's losses, bound to the shapes of the model's outputs and to a type of targets.
struct BoundLosses {
  // This is the `LossSet`, which the functions take as their first argument.
  void* self = nullptr;
  // Computes the gradients, and adds each output's loss to the totals.
  void (*score)(void* self, const LossOperands& operands, LossTotals& totals) = nullptr;
  // Queues that work on a GPU without waiting, and leaves the loss in device memory. It is null
  // unless there is a single built-in loss.
  void (*enqueue)(void* self, const LossOperands& operands, Score* result) = nullptr;
  // Multiplies a gradient by a factor. It is null unless there are several losses.
  void (*scale)(const RawTensor& gradient, double factor) = nullptr;
  // This is true if a batch's loss is the sum of the losses of its parts.
  bool per_sample = true;
};

template <concepts::Scalar T>
struct Rescale {
  T factor;

  template <Lanes V>
  LAMINA_HOST_DEVICE void operator()(V& x) const {
    x = x * V(factor);
  }
};

template <concepts::Device D, concepts::Scalar T>
void scale_gradient(const RawTensor& gradient, double factor) {
  for_each(Queue<D>::current(), gradient.rows * gradient.row_size,
           Rescale<T>{static_cast<T>(factor)}, gradient.as<T>());
}

// This is the set of a single loss. Its constructor throws if a built-in loss's settings are
// invalid.
template <Objective L, concepts::Device D, concepts::Scalar T>
class LossSet {
 public:
  explicit LossSet(const L& loss) : scorer_(loss), loss_(loss) {}

  const L& loss() const { return loss_; }

  // Returns the multiplier of each output's mean loss in the objective.
  std::span<const double> factors() const { return factors_; }

  template <class Output, class Target>
  BoundLosses bind(List<Output> /*outputs*/, List<Target> /*targets*/) {
    BoundLosses bound{this, &score_all<Output, Target>};
    if constexpr (Asynchronous<D> && ScoredOnDevice<L>) bound.enqueue = &enqueue<Output, Target>;
    bound.per_sample = is_per_sample<L>;
    return bound;
  }

  // Applies the loss to one of the model's outputs.
  template <class Output, class Target>
  LossSum score(const LossOperands& operands, std::size_t output) {
    const auto given = context<Output, Target>(operands, output);
    if constexpr (ScoredOnDevice<L>) {
      return score_now(scorer_, given);
    } else {
      // A user's loss need not write the elements of the gradient that are zero.
      Memory<D>::zero(operands.gradients[output].data, operands.gradients[output].bytes());
      return loss_.compute(given);
    }
  }

 private:
  template <class Output, class Target>
  static void score_all(void* self, const LossOperands& operands, LossTotals& totals) {
    totals.add(0, static_cast<LossSet*>(self)->template score<Output, Target>(operands, 0));
  }

  template <class Output, class Target>
  static void enqueue(void* self, const LossOperands& operands, Score* result) {
    static_cast<LossSet*>(self)->scorer_.score(Queue<D>::current(),
                                               context<Output, Target>(operands, 0), result);
  }

  template <class Output, class Target>
  static LossContext<D, T, Output, Target> context(const LossOperands& operands,
                                                   std::size_t output) {
    using Element = const typename Target::Element;
    const Index samples = operands.predictions[output].rows;
    Element* targets =
        operands.targets[output].as<Element>() + operands.first_target * Target::Shape::size;
    return LossContext<D, T, Output, Target>{
        View<Batched<Output>, D, const T>{operands.predictions[output].as<const T>(), samples},
        View<Batched<typename Target::Shape>, D, Element>{targets, samples},
        View<Batched<Output>, D, T>{operands.gradients[output].as<T>(), samples}, operands.indices};
  }

  Scorer<L, D, T> scorer_;
  L loss_;
  std::array<double, 1> factors_{1};
};

// This is the set of a model with several outputs, which has one loss for each.
template <class... L, concepts::Device D, concepts::Scalar T>
class LossSet<Losses<L...>, D, T> {
 public:
  explicit LossSet(const Losses<L...>& losses) : LossSet(losses, std::index_sequence_for<L...>{}) {}

  const Losses<L...>& loss() const { return losses_; }
  std::span<const double> factors() const { return factors_; }

  template <class... Output, class... Target>
  BoundLosses bind(List<Output...> /*outputs*/, List<Target...> /*targets*/) {
    const auto score_all = [](void* self, const LossOperands& operands, LossTotals& totals) {
      const auto score_each = [&](LossSet<L, D, T>&... one) {
        std::size_t output = 0;
        ((totals.add(output, one.template score<Output, Target>(operands, output)), ++output), ...);
      };
      std::apply(score_each, static_cast<LossSet*>(self)->each_);
    };
    return BoundLosses{this, score_all, nullptr, &scale_gradient<D, T>,
                       is_per_sample<Losses<L...>>};
  }

 private:
  template <std::size_t... N>
  LossSet(const Losses<L...>& losses, std::index_sequence<N...> /*outputs*/)
      : losses_(losses),
        each_(std::get<N>(LossTerms::of(losses)).loss...),
        factors_{std::get<N>(LossTerms::of(losses)).weight...} {
    for (const double factor : factors_) {
      if (!std::isfinite(factor)) fail("Weighted needs a finite weight, not ", factor);
    }
  }

  Losses<L...> losses_;
  std::tuple<LossSet<L, D, T>...> each_;
  std::array<double, sizeof...(L)> factors_;
};

template <concepts::Loss L>
List<L> losses_in(const L&);
template <class... L>
List<L...> losses_in(const Losses<L...>&);

template <concepts::Scalar T, class... L, class... Output, class... Target>
constexpr auto check_losses(List<L...> /*losses*/, List<Output...> /*outputs*/,
                            List<Target...> /*targets*/) {
  if constexpr (sizeof...(L) != sizeof...(Output)) {
    return with_error_types<List<L...>, List<Output...>>(
        LAMINA_NEEDS(false, "Trainer needs one loss for each output; several go in Losses{...}"));
  } else if constexpr (sizeof...(Target) != sizeof...(Output)) {
    return with_error_types<List<Output...>, List<Target...>>(
        LAMINA_NEEDS(false, "Trainer needs one target for each output; several go in a tuple"));
  } else {
    return (Met{} && ... && check_requirements<L, Output, Untyped<Target, T>>());
  }
}

// Checks at compile time that the inputs X and the targets Y suit the model M and the loss L. The
// training loop sees only raw tensors, so every batch and data set must pass this check first.
template <concepts::Model M, Objective L, concepts::Tensors X, concepts::Tensors Y>
constexpr auto check_batch() {
  if constexpr (has_invalid_network<M>) {
    return Met{};
  } else {
    constexpr bool nearby = is_usable_on<Y, typename M::Device>;
    return check_input<M, X>() &&
           check_losses<typename M::Scalar>(decltype(losses_in(std::declval<L>())){},
                                            FieldsIn<typename M::Output>{}, SamplesOf<Y>{}) &&
           with_error_types<Y>(
               LAMINA_NEEDS(nearby, "Trainer needs targets on the model's device or on the CPU"));
  }
}

}  // namespace lamina::inline LAMINA_ISA::detail
