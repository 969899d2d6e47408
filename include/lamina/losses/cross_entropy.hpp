// Defines `CrossEntropyLoss`, which includes the softmax. The public struct holds the settings, and
// its `Scorer` checks them and runs the kernel (see loss.hpp). Labels, probabilities, smoothing and
// class weights all reduce to one weighted target probability for each class, so a single kernel
// (backend/classification.hpp) serves every combination.
#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "lamina/backend/classification_kernels.hpp"
#include "lamina/losses/classes.hpp"
#include "lamina/losses/element_sums.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail {

// Returns whether the labels' extents may be the prediction's with this axis removed.
template <std::size_t PredictionRank, std::size_t LabelRank>
constexpr bool labels_fit(const std::array<Index, PredictionRank>& prediction,
                          const std::array<Index, LabelRank>& labels, int axis) {
  bool fit = LabelRank + 1 == PredictionRank;
  for (std::size_t i = 0; fit && i != LabelRank; ++i) {
    fit = may_agree(labels[i], prediction[i < to_size(axis) ? i : i + 1]);
  }
  return fit;
}

// Returns the first axis of the prediction that could hold the classes for this target, or the
// prediction's rank if none could.
template <concepts::Shape Prediction, Field Target>
constexpr int first_class_axis() {
  if constexpr (std::same_as<typename Typed<Target>::Element, std::int64_t>) {
    int axis = 0;
    while (axis < Prediction::rank &&
           !labels_fit(Prediction::extents, ShapeOf<Target>::extents, axis)) {
      ++axis;
    }
    return axis;
  } else {
    return may_equal<Prediction, Target> ? 0 : Prediction::rank;
  }
}

}  // namespace detail

/// Computes the mean of -log(softmax(logits)[label]). The target either has an `std::int64_t` label
/// for each position of the prediction, or has the prediction's shape and holds probabilities.
/// Throws if a label is neither a class nor `ignore_index`, or if a setting is out of range or does
/// not fit the shapes.
struct CrossEntropyLoss {
  /// This holds a weight for each class, or is empty. With labels as targets, the mean divides by
  /// the sum of their weights.
  std::vector<double> weight{};
  /// A position with this label has no loss, weight or gradient, and does not count towards
  /// accuracy.
  std::int64_t ignore_index = -100;
  /// This fraction of each target, from 0 to 1, is spread evenly over all the classes.
  double label_smoothing = 0;
  /// This is the axis of the classes, where the batch is axis 0 and the last axis is -1. By default
  /// it is the channels of a (channels, height, width) prediction, and the last axis of any other,
  /// whatever their extents.
  std::optional<int> dim{};

  LossSum compute(const auto& context) const { return detail::score_once(*this, context); }

 private:
  friend detail::PartAccess;

  static constexpr std::string_view name = "CrossEntropyLoss";
  void fields(auto&& keep) {
    keep("weight", weight);
    keep("ignore_index", ignore_index);
    keep("label_smoothing", label_smoothing);
    keep("dim", dim);
  }

  template <concepts::Shape Prediction, detail::Field Target>
  static constexpr auto requirements() {
    constexpr bool fits = detail::first_class_axis<Prediction, Target>() < Prediction::rank;
    return LAMINA_NEEDS(Prediction::rank > 0,
                        "CrossEntropyLoss needs a prediction with an axis, of a logit a class") &&
           LAMINA_NEEDS(fits,
                        "CrossEntropyLoss needs Labels: std::int64_t in the prediction's shape "
                        "without the classes, or else probabilities in its whole shape");
  }
};

template <concepts::Device D, concepts::Scalar T>
struct detail::Scorer<CrossEntropyLoss, D, T> {
  explicit Scorer(const CrossEntropyLoss& loss)
      : weights_("CrossEntropyLoss's weight", loss.weight),
        ignore_index_(loss.ignore_index),
        smoothing_(loss.label_smoothing),
        dim_(loss.dim) {
    if (!(smoothing_ >= 0 && smoothing_ <= 1)) {
      fail("CrossEntropyLoss needs a label_smoothing from 0 to 1, not ", smoothing_);
    }
  }

  template <class Context>
  void score(Queue<D> queue, const Context& context, Score* result) const {
    using Prediction = PredictionIn<Context>;
    using TargetShape = TargetIn<Context>;
    using Target = typename decltype(context.target())::Element;
    const int axis = checked_class_axis<Prediction>("CrossEntropyLoss", dim_);
    check_targets<Prediction, TargetShape, Target>(axis);
    check_extents(context, axis + 1);

    const AxisSlices slices = slices_along(context.prediction().extents(), axis + 1);
    const CrossEntropy<T, Target> loss{
        .logits = {.slices = slices,
                   .x = context.prediction().data(),
                   .targets = context.target().data(),
                   .gradient = context.gradient().data(),
                   .weights = weights_.checked_data(slices.length),
                   .places = label_layout(context.target().extents())},
        .ignore_index = ignore_index_,
        .kept = static_cast<T>(1 - smoothing_),
        .spread = static_cast<T>(smoothing_ / static_cast<double>(slices.length))};
    Classification<D, T>::template cross_entropy<slice_kind<Prediction, TargetShape, Target>()>(
        queue, loss, result);
  }

 private:
  // Returns what the shapes alone prove about the slices, so that fewer kernels are compiled.
  template <concepts::Shape Prediction, concepts::Shape TargetShape, concepts::Element Target>
  static constexpr SliceKind slice_kind() {
    constexpr bool soft = concepts::Scalar<Target>;
    constexpr int earliest =
        soft ? 0 : first_class_axis<Prediction, Of<std::int64_t, TargetShape>>();
    if (earliest < Prediction::rank - 1) return SliceKind::any;
    if (Prediction::rank > 0 && Prediction::extents.back() == dynamic) return SliceKind::any;
    const bool is_short = Prediction::rank == 0 || Prediction::extents.back() <= few_classes;
    return is_short && !soft ? SliceKind::short_rows : SliceKind::rows;
  }

  // Throws if the settings do not suit the targets. The compiler cannot check this, since `dim` and
  // `ignore_index` are run-time values.
  template <concepts::Shape Prediction, concepts::Shape TargetShape, concepts::Element Target>
  void check_targets([[maybe_unused]] int axis) const {
    if constexpr (concepts::Scalar<Target>) {
      if (ignore_index_ >= 0) {
        fail("CrossEntropyLoss cannot ignore class ", ignore_index_, " in probabilities");
      }
    } else if constexpr (Prediction::rank > 1) {
      if (!labels_fit(Prediction::extents, TargetShape::extents, axis)) {
        fail("CrossEntropyLoss takes dim ", axis + 1, " of a prediction of ", Prediction::extents,
             " for the classes, which labels of ", TargetShape::extents, " do not fit; set .dim = ",
             first_class_axis<Prediction, Of<Target, TargetShape>>() + 1);
      }
    }
  }

  // Throws if the dynamic extents of the targets do not suit the prediction's. The classes are
  // along `dim` of the batch.
  template <class Context>
  static void check_extents([[maybe_unused]] const Context& context, [[maybe_unused]] int dim) {
    if constexpr (concepts::Scalar<typename decltype(context.target())::Element>) {
      check_same_extents("CrossEntropyLoss", context);
    } else if constexpr (has_dynamic_extent<Context>) {
      const auto prediction = context.prediction().extents();
      const auto labels = context.target().extents();
      if (labels_fit(prediction, labels, dim)) return;
      int other = PredictionIn<Context>::rank;
      while (other > 0 && !labels_fit(prediction, labels, other)) --other;
      fail("CrossEntropyLoss takes dim ", dim, " of a prediction of ", prediction,
           " for the classes, which labels of ", labels, " do not fit",
           other > 0 ? text("; set .dim = ", other, " if the classes are there") : "");
    }
  }

  // Describes how one sample's labels are arranged, so that an error can say where a bad one is.
  // The extents are those of the batch.
  template <std::size_t Rank>
  static LabelPlaces label_layout(const std::array<Index, Rank>& extents) {
    return LabelPlaces{.count = slices_along(extents, 0).inner,
                       .columns = Rank == 3 ? extents.back() : 0};
  }

  ClassWeights<D, T> weights_;
  std::int64_t ignore_index_;
  double smoothing_;
  std::optional<int> dim_;
};

}  // namespace lamina::inline LAMINA_ISA
