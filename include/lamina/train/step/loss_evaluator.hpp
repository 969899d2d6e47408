// Applies a trainer's loss, or losses, to a model's outputs, and holds their gradients.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <span>
#include <tuple>
#include <utility>

#include "lamina/core/platform/denormals.hpp"
#include "lamina/losses/several.hpp"
#include "lamina/model/concept.hpp"
#include "lamina/network/lowering/signature.hpp"
#include "lamina/train/step/totals.hpp"

namespace lamina::inline LAMINA_ISA::detail {

template <concepts::Device D, concepts::Scalar T, class Output, Objective L>
class LossEvaluator {
 public:
  using Total = LossSum;
  using Predictions = View<Batched<Output>, D, const T>;

  explicit LossEvaluator(L loss) : scorer_(loss), loss_(std::move(loss)) {}

  static LossSum nothing() { return {}; }

  // `numbers` are what an error calls the samples.
  LossSum score(Predictions prediction, const concepts::Tensor auto& y,
                std::span<const Index> numbers) {
    if (prediction.extent(0) == 0) return {};
    const FlushDenormals flush;
    const auto given = context(prediction, y, numbers);
    if constexpr (ScoredOnDevice<L>) {
      return score_now(scorer_, given);
    } else {
      Memory<D>::zero(gradient_.data(), sizeof(T) * to_size(prediction.size()));
      return loss_.compute(given);
    }
  }

  // The same, with no wait.
  void enqueue(Predictions prediction, const concepts::Tensor auto& y, Score* result) {
    scorer_.score(Queue<D>::current(), context(prediction, y, {}), result);
  }

  // The update divides the gradient of one loss.
  static void divide_gradients(Index /*samples*/, const LossSum& /*whole*/) {}

  // Of the last sum.
  View<Batched<Output>, D, T> gradient(Index samples) {
    return {gradient_.template as<T>(), samples};
  }
  const void* memory() const { return gradient_.data(); }

 private:
  template <concepts::Tensor Y>
  auto context(Predictions prediction, const Y& y, std::span<const Index> numbers) {
    gradient_.reserve(sizeof(T) * to_size(prediction.size()));
    return LossContext<D, T, Output, SampleOf<Y>>{prediction, y, gradient(prediction.extent(0)),
                                                  numbers};
  }

  Scorer<L, D, T> scorer_;
  L loss_;
  Storage<D> gradient_;
};

template <concepts::Scalar T>
struct Rescale {
  T factor;

  template <Lanes V>
  LAMINA_HOST_DEVICE void operator()(V& x) const {
    x = x * V(factor);
  }
};

// Each loss has a weight of its own to be divided by, and that must come before the backward pass
// adds their gradients up.
template <concepts::Device D, concepts::Scalar T, class... Output, class... L>
  requires(sizeof...(Output) == sizeof...(L))
class LossEvaluator<D, T, std::tuple<Output...>, Losses<L...>> {
 public:
  using Total = LossSums<sizeof...(L)>;

  explicit LossEvaluator(const Losses<L...>& losses)
      : LossEvaluator(losses, std::index_sequence_for<L...>{}) {}

  Total nothing() const { return {.factors = factors_}; }

  Total score(const auto& predictions, const auto& y, std::span<const Index> numbers) {
    Total total = nothing();
    each([&](auto i) {
      total.each[i] = std::get<i>(judges_).score(std::get<i>(predictions), std::get<i>(y), numbers);
    });
    return total;
  }

  // The losses' weights, which follow from the targets alone.
  Total weigh(const auto& y, std::span<const Index> numbers) {
    const Index samples = count_samples(y);
    zeros_.reserve(sizeof(T) * to_size(samples * (std::max)({Output::size...})));
    zeros_.zero();
    return score(std::tuple{View<Batched<Output>, D, const T>{zeros_.template as<T>(), samples}...},
                 y, numbers);
  }

  // Makes them those of the objective, given the weights of the whole batch.
  void divide_gradients(Index samples, const Total& whole) {
    each([&](auto i) {
      const auto one = std::get<i>(judges_).gradient(samples);
      const double weight = whole.each[i].weight;
      const Rescale<T> rescale{static_cast<T>(weight == 0 ? 0 : factors_[i] / weight)};
      for_each(Queue<D>::current(), one.size(), rescale, one.data());
    });
  }

  auto gradient(Index samples) {
    return std::apply([&](auto&... one) { return std::tuple{one.gradient(samples)...}; }, judges_);
  }

 private:
  template <std::size_t... I>
  LossEvaluator(const Losses<L...>& losses, std::index_sequence<I...> /*outputs*/)
      : judges_(std::get<I>(LossTerms::of(losses)).loss...),
        factors_{std::get<I>(LossTerms::of(losses)).weight...} {
    for (const double factor : factors_) {
      if (!std::isfinite(factor)) fail("Weighted needs a finite weight, not ", factor);
    }
  }

  static void each(const auto& visit) {
    [&]<std::size_t... I>(std::index_sequence<I...>) {
      (visit(std::integral_constant<std::size_t, I>{}), ...);
    }(std::index_sequence_for<L...>{});
  }

  std::tuple<LossEvaluator<D, T, Output, L>...> judges_;
  std::array<double, sizeof...(L)> factors_;
  Storage<D> zeros_;
};

template <concepts::Loss L>
List<L> losses_in(const L&);
template <class... L>
List<L...> losses_in(const Losses<L...>&);

template <class M, class L>
inline constexpr bool one_loss_each =
    FieldsIn<typename M::Output>::size == decltype(losses_in(std::declval<L>()))::size;

// After a mistake that has been reported, it judges nothing.
struct NoLossEvaluator {
  using Total = LossSum;

  explicit NoLossEvaluator(const auto& /*loss*/) {}
};

template <concepts::Model M, Objective L>
using LossEvaluatorFor =
    std::conditional_t<one_loss_each<M, L>,
                       LossEvaluator<typename M::Device, typename M::Scalar, typename M::Output, L>,
                       NoLossEvaluator>;

template <concepts::Scalar T, class... L, class... Output, class... Target>
constexpr auto target_verdict(List<L...> /*losses*/, List<Output...> /*outputs*/,
                              List<Target...> /*targets*/) {
  if constexpr (sizeof...(L) != sizeof...(Output)) {
    return about<List<L...>, List<Output...>>(
        LAMINA_NEEDS(false, "Trainer needs one loss for each output; several go in Losses{...}"));
  } else if constexpr (sizeof...(Target) != sizeof...(Output)) {
    return about<List<Output...>, List<Target...>>(
        LAMINA_NEEDS(false, "Trainer needs one target for each output; several go in a tuple"));
  } else {
    return (Met{} && ... && verdict_of<L, Output, Untyped<Target, T>>());
  }
}

// The verdict on X and Y as a batch for the model M and the loss L.
template <concepts::Model M, Objective L, concepts::Tensors X, concepts::Tensors Y>
constexpr auto batch_verdict() {
  if constexpr (is_refused<M>) {
    return Met{};
  } else {
    constexpr bool nearby = reaches<Y, typename M::Device>;
    return input_verdict<M, X>() &&
           target_verdict<typename M::Scalar>(decltype(losses_in(std::declval<L>())){},
                                              FieldsIn<typename M::Output>{}, SamplesOf<Y>{}) &&
           about<Y>(
               LAMINA_NEEDS(nearby, "Trainer needs targets on the model's device or on the CPU"));
  }
}

}  // namespace lamina::inline LAMINA_ISA::detail
