// Defines `BCEWithLogitsLoss`. The public struct holds the settings, and its `Scorer` computes the
// loss and the gradient on the device (see loss.hpp).
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "lamina/losses/classes.hpp"
#include "lamina/losses/element_sums.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail {

// This kernel returns the loss of a logit x and writes its gradient, where `V` is a number or a
// SIMD vector and `where` selects for each element. Its only exponential is exp(-|x|), so nothing
// overflows. It never gets a small result by subtraction, which would lose precision.
struct BinaryCrossEntropy {
  double pos_weight;
  // If this is true, each class has its own pos_weight, and `gradient` holds the element's on
  // entry.
  bool per_class;

  template <Lanes V>
  LAMINA_HOST_DEVICE V operator()(V& gradient, V x, V target) const {
    const V positive_weight = target * (per_class ? gradient : in_lanes<V>(pos_weight));
    const V negative_weight = V(1) - target;
    const V odds = exp(-abs(x));
    // These are sigmoid(|x|) and sigmoid(-|x|).
    const V larger = V(1) / (V(1) + odds);
    const V smaller = odds * larger;
    const auto negative = x < V(0);
    gradient = negative_weight * where(negative, smaller, larger) -
               positive_weight * where(negative, larger, smaller);
    return (positive_weight + negative_weight) * log1p(odds) +
           scale_unless_zero(where(negative, positive_weight, negative_weight), abs(x));
  }
};

// This kernel counts correct predictions. It returns 1 if the predicted probability is on the same
// side of 0.5 as the target, and 0 otherwise, or if the logit is NaN.
struct IsCorrectSide {
  template <Lanes V>
  LAMINA_HOST_DEVICE V operator()(V x, V target) const {
    return where(V(0.5) < target, where(V(0) < x, V(1), V(0)), where(x <= V(0), V(1), V(0)));
  }
};

// This kernel writes each element's class weight, for a tensor of [outer][Classes][Inner]. If
// those are dynamic, it takes them from `slices`.
template <concepts::Scalar T, Index Classes, Index Inner>
struct BroadcastWeights {
  const T* weights;
  T* elements;
  AxisSlices slices{};

  LAMINA_HOST_DEVICE void operator()(Index i) const {
    const Index inner = Inner == dynamic ? slices.inner : Inner;
    elements[i] = weights[i / inner % (Classes == dynamic ? slices.length : Classes)];
  }
};

}  // namespace detail

/// Computes the binary cross-entropy of logits x and targets y, as the mean over all elements of
/// -(pos_weight y log(sigmoid(x)) + (1 - y) log(1 - sigmoid(x))). The accuracy is the fraction of
/// elements for which x > 0 and y > 0.5 agree. Throws if a setting is out of range or does not fit
/// the prediction.
struct BCEWithLogitsLoss {
  /// This weights the positive targets. It may be empty, or hold one weight for all the classes, or
  /// one for each.
  std::vector<double> pos_weight{};
  /// This is the axis of the classes, with the same meaning and default as in `CrossEntropyLoss`.
  std::optional<int> dim{};

  LossSum compute(const auto& context) const { return detail::score_once(*this, context); }

 private:
  friend detail::PartAccess;

  static constexpr std::string_view name = "BCEWithLogitsLoss";
  void fields(auto&& keep) {
    keep("pos_weight", pos_weight);
    keep("dim", dim);
  }

  template <concepts::Shape Prediction, detail::Field Target>
  static constexpr auto requirements() {
    constexpr bool same_shape = detail::may_equal<Prediction, Target>;
    return LAMINA_NEEDS(same_shape,
                        "BCEWithLogitsLoss needs a target with the prediction's shape and scalar");
  }
};

template <concepts::Device D, concepts::Scalar T>
struct detail::Scorer<BCEWithLogitsLoss, D, T> {
  explicit Scorer(const BCEWithLogitsLoss& loss)
      : weights_("BCEWithLogitsLoss's pos_weight", loss.pos_weight),
        kernel_{.pos_weight = loss.pos_weight.empty() ? 1 : loss.pos_weight[0],
                .per_class = loss.pos_weight.size() > 1},
        dim_(loss.dim) {}

  template <class Context>
  void score(Queue<D> queue, const Context& context, Score* result) const {
    using Prediction = PredictionIn<Context>;
    check_same_extents("BCEWithLogitsLoss", context);
    const Index count = context.prediction().size();
    T* gradient = context.gradient().data();
    if constexpr (Prediction::rank == 0) {
      // A prediction with no axes has one class, so this throws if there are several weights.
      weights_.checked_data(1);
    } else {
      const int axis = checked_class_axis<Prediction>("BCEWithLogitsLoss", dim_);
      if constexpr (Prediction::is_dynamic) {
        const AxisSlices slices = slices_along(context.prediction().extents(), axis + 1);
        if (kernel_.per_class) {
          for_each_position(queue, count,
                            BroadcastWeights<T, dynamic, dynamic>{
                                weights_.checked_data(slices.length), gradient, slices});
        }
      } else if (kernel_.per_class) {
        broadcast_weights<Prediction>(queue, axis, count, gradient);
      }
    }
    sum_losses(queue, context, kernel_, result);
    count_correct(queue, context, IsCorrectSide{}, result);
  }

 private:
  // Writes each element's class weight to `elements`. It searches for the `Axis` that equals the
  // run-time `axis`, so that the kernel's extents are constants and it needs no division
  // instruction.
  template <concepts::StaticShape Prediction, int Axis = 0>
  void broadcast_weights(Queue<D> queue, int axis, Index count, T* elements) const {
    constexpr Index classes = slices_along<Prediction>(Axis).length;
    constexpr Index inner = slices_along<Prediction>(Axis).inner;
    if (axis == Axis) {
      for_each_position(
          queue, count,
          BroadcastWeights<T, classes, inner>{weights_.checked_data(classes), elements});
    } else if constexpr (Axis + 1 < Prediction::rank) {
      broadcast_weights<Prediction, Axis + 1>(queue, axis, count, elements);
    }
  }

  ClassWeights<D, T> weights_;
  BinaryCrossEntropy kernel_;
  std::optional<int> dim_;
};

}  // namespace lamina::inline LAMINA_ISA
