#pragma once

#include <concepts>
#include <optional>
#include <string_view>
#include <vector>

#include "lamina/losses/classes.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail {

// Only exp(-|x|) is taken, so nothing overflows, and no small result is a difference.
struct BinaryEntropy {
  double pos_weight;
  bool for_each_class;  // then `gradient` holds the element's pos_weight on the way in

  template <Lanes V>
  LAMINA_HOST_DEVICE V operator()(V& gradient, V x, V target) const {
    const V yes = target * (for_each_class ? gradient : in_lanes<V>(pos_weight));
    const V no = V(1) - target;
    const V odds = exp(-abs(x));
    const V likelier = V(1) / (V(1) + odds);
    const V rarer = odds * likelier;
    const auto negative = x < V(0);
    gradient = no * where(negative, rarer, likelier) - yes * where(negative, likelier, rarer);
    return (yes + no) * log1p(odds) + scale_unless_zero(where(negative, yes, no), abs(x));
  }
};

// 1 if the probability is on the target's side of a half, which a NaN never is.
struct SameSide {
  template <Lanes V>
  LAMINA_HOST_DEVICE V operator()(V x, V target) const {
    return where(V(0.5) < target, where(V(0) < x, V(1), V(0)), where(x <= V(0), V(1), V(0)));
  }
};

template <concepts::Scalar T, Index Classes, Index Inner>
struct SpreadWeights {
  const T* weights;
  T* elements;

  LAMINA_HOST_DEVICE void operator()(Index i) const { elements[i] = weights[i / Inner % Classes]; }
};

}  // namespace detail

/// The mean over every element of -(pos_weight y log(sigmoid(x)) + (1 - y) log(1 - sigmoid(x))).
/// The accuracy is the share of elements for which x > 0 and y > 0.5 agree. Throws if a setting is
/// out of range or does not fit the prediction.
struct BCEWithLogitsLoss {
  /// The weight of a positive target: none, one for all the classes, or one for each.
  std::vector<double> pos_weight{};
  /// The axis of those classes, as for `CrossEntropyLoss`.
  std::optional<int> dim{};

  LossSum compute(const auto& context) const { return detail::score_once(*this, context); }

 private:
  friend detail::PartAccess;

  static constexpr std::string_view name = "BCEWithLogitsLoss";
  void fields(auto&& keep) {
    keep("pos_weight", pos_weight);
    keep("dim", dim);
  }

  template <concepts::StaticShape Prediction, detail::Field Target>
  static constexpr auto requirements() {
    constexpr bool alike = std::same_as<Prediction, Target>;
    return LAMINA_NEEDS(alike,
                        "BCEWithLogitsLoss needs a target with the prediction's shape and scalar");
  }
};

template <concepts::Device D, concepts::Scalar T>
struct detail::Scorer<BCEWithLogitsLoss, D, T> {
  explicit Scorer(const BCEWithLogitsLoss& loss)
      : weights_("BCEWithLogitsLoss's pos_weight", loss.pos_weight),
        entropy_{.pos_weight = loss.pos_weight.empty() ? 1 : loss.pos_weight[0],
                 .for_each_class = loss.pos_weight.size() > 1},
        dim_(loss.dim) {}

  template <class Context>
  void score(Queue<D> queue, const Context& context, Score* result) const {
    using Prediction = RowOf<typename decltype(context.prediction())::Shape>;
    const Index count = context.prediction().size();
    const T* x = context.prediction().data();
    const T* y = context.target().data();
    T* gradient = context.gradient().data();
    if constexpr (Prediction::rank == 0) {
      weights_.one_for_each(1);
    } else {
      const int axis = checked_class_axis<Prediction>("BCEWithLogitsLoss", dim_);
      if (entropy_.for_each_class) spread<Prediction>(queue, axis, count, gradient);
    }
    Summation<D>::sum_of(queue, count, entropy_, result, gradient, x, y);
    Summation<D>::template sum_of<AsHits>(queue, count, SameSide{}, result, x, y);
  }

 private:
  // Gives each element its class's weight. The extents are constants, so that nothing is divided.
  template <concepts::StaticShape Prediction, int Axis = 0>
  void spread(Queue<D> queue, int axis, Index count, T* elements) const {
    constexpr Index classes = lines_along<Prediction>(Axis).length;
    constexpr Index inner = lines_along<Prediction>(Axis).inner;
    if (axis == Axis) {
      for_each_position(queue, count,
                        SpreadWeights<T, classes, inner>{weights_.one_for_each(classes), elements});
    } else if constexpr (Axis + 1 < Prediction::rank) {
      spread<Prediction, Axis + 1>(queue, axis, count, elements);
    }
  }

  ClassWeights<D, T> weights_;
  BinaryEntropy entropy_;
  std::optional<int> dim_;
};

}  // namespace lamina::inline LAMINA_ISA
