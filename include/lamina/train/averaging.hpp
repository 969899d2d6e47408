// Implements test-time augmentation: `predict_averaged` and `evaluate_averaged` average a
// classifier's predictions over flips and crops of each image.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <span>
#include <vector>

#include "lamina/core/settings.hpp"
#include "lamina/data/dataset.hpp"
#include "lamina/data/transforms/pixels.hpp"
#include "lamina/model/concept.hpp"
#include "lamina/network/lowering/signature.hpp"
#include "lamina/plan/op_graph.hpp"
#include "lamina/train/evaluation.hpp"

namespace lamina::inline LAMINA_ISA {

/// Chooses the views of an image that are averaged. Each crop is used with each combination of the
/// flips.
struct AveragingOptions {
  bool horizontal_flip = true;
  bool vertical_flip = false;
  /// If this is above 0, the crops are the image itself and the four corners of the padded image.
  Index padding = 0;
  /// The value of constant padding, as one number or one for each channel.
  detail::ChannelValues fill{};
  PaddingMode padding_mode = PaddingMode::constant;
  /// Whether to average probabilities, or else the outputs as they are. The probabilities are the
  /// softmax of the outputs, unless the network ends in `Softmax` or `Sigmoid`.
  bool probabilities = true;
};

namespace detail {

// A classifier's output is a single tensor with one score for each class.
template <class Output>
concept Scores = concepts::StaticShape<Output> && Output::rank <= 1;

template <concepts::Model M, concepts::Tensors X>
constexpr auto check_averaging() {
  using In = typename M::Input;
  using Out = typename M::Output;
  return with_error_types<In, Out>(
             LAMINA_NEEDS(!has_dynamic_field<typename Parts<In>::Fields>,
                          "averaging needs a model with static shapes") &&
             LAMINA_NEEDS(ImageInput<In>,
                          "averaging needs a model whose input has channels, height and width") &&
             LAMINA_NEEDS(Scores<Out>, "averaging needs a model with one output of one axis")) &&
         check_input<M, X>();
}

// Applies softmax in place.
template <concepts::Scalar T>
void make_probabilities(std::span<T> scores) {
  const T largest = *std::max_element(scores.begin(), scores.end());
  double sum = 0;
  for (T& score : scores) {
    score = std::exp(score - largest);
    sum += score;
  }
  for (T& score : scores) score = static_cast<T>(score / sum);
}

// Returns whether a network ends in Softmax or Sigmoid, as a layer or as a function. Layers that
// leave the values unchanged in evaluation mode, such as Flatten and Dropout, may follow it.
inline bool gives_probabilities(const OpGraph& graph) {
  for (std::size_t value = graph.inference_outputs[0]; value >= graph.inputs.size();) {
    const OpNode& node = graph.producer_of(value);
    const Kind kind = node.layer->traits.kind;
    const bool reshapes =
        node.is_function() ? graph.traced->describe(value).is_reshape : kind == Kind::view;
    if (kind != Kind::identity && kind != Kind::training_only && !reshapes) {
      return node.layer->name == "Softmax" || node.layer->name == "Sigmoid";
    }
    value = node.sources[0];
  }
  return false;
}

// Returns the mean prediction over the views of each image. `x` and the result are on the host.
template <concepts::Model M, concepts::Tensor X>
auto mean_over_views(const M& model, const X& x, const AveragingOptions& options) {
  using T = typename M::Scalar;
  using In = ShapeOf<typename M::Input>;
  using Out = ShapeOf<typename M::Output>;
  check_padding<In>("averaging", options.padding);
  options.fill.check("averaging", "fill", rows_of<In>);
  const bool softmax = options.probabilities && !gives_probabilities(Access::plans(model).graph);
  if (softmax && Out::size == 1) {
    fail("the softmax of one output is always 1; average it with .probabilities = false");
  }

  const Index samples = x.extent(0);
  Batch<In, Cpu, T> views(samples);
  Batch<Out, Cpu, T> total(samples);
  int count = 0;
  const auto add_view = [&](Index top, Index left, bool mirrored, bool upside_down) {
    std::copy_n(x.data(), x.size(), views.data());
    for (Index n = 0; n < samples; ++n) {
      crop_at(views[n], top, left, options.padding_mode, options.fill);
      if (mirrored) flip_horizontally(views[n]);
      if (upside_down) flip_vertically(views[n]);
    }
    auto y = model.predict(views);
    for (Index n = 0; softmax && n < samples; ++n) make_probabilities<T>(y[n].span());
    for (Index i = 0; i < y.size(); ++i) total.data()[i] += y.data()[i];
    ++count;
  };

  const Index p = options.padding;
  const std::array<std::array<Index, 2>, 5> corners{{{0, 0}, {-p, -p}, {-p, p}, {p, -p}, {p, p}}};
  for (std::size_t corner = 0; corner < (p > 0 ? corners.size() : 1); ++corner) {
    const auto [top, left] = corners[corner];
    add_view(top, left, false, false);
    if (options.horizontal_flip) add_view(top, left, true, false);
    if (options.vertical_flip) add_view(top, left, false, true);
    if (options.horizontal_flip && options.vertical_flip) add_view(top, left, true, true);
  }
  for (T& each : total) each /= static_cast<T>(count);
  return total;
}

// Returns how many classes score higher than the label's. Throws if the label is not a class or a
// score is NaN.
template <concepts::Scalar T>
Index checked_rank_of_label(std::span<const T> scores, std::int64_t label, Index sample) {
  if (label < 0 || label >= std::ssize(scores)) {
    fail("sample ", sample, " has label ", label, ", but the model's classes are 0 to ",
         scores.size() - 1);
  }
  if (std::any_of(scores.begin(), scores.end(), [](T score) { return std::isnan(score); })) {
    fail("the model's output for sample ", sample, " is not a number");
  }
  return LabelledLogits<T>{scores.data(), 1, std::ssize(scores), label}.rank_of_label();
}

}  // namespace detail

/// Predicts as `model.predict(x)` does, but returns the mean of the class probabilities over flips
/// and crops of each image. Throws if an option is out of range.
template <concepts::Model M, concepts::Tensor X>
auto predict_averaged(const M& model, const X& x, const AveragingOptions& options = {}) {
  if constexpr (!detail::require_met(detail::check_averaging<M, X>())) {
    return Batch<Shape<1>>{};
  } else if constexpr (detail::all_on<X, Cpu>) {
    return detail::mean_over_views(model, x, options);
  } else {
    return detail::mean_over_views(model, x.template to<Cpu>(), options)
        .template to<typename X::Device>();
  }
}

/// Returns the `accuracy` of `predict_averaged` over a data set, and its `top_k_accuracy` if that
/// is asked for. The `loss` is NaN. Throws if an option is out of range, the data set is empty, a
/// label is not a class or a score is NaN.
template <concepts::Model M, concepts::Dataset Data>
Metrics evaluate_averaged(const M& model, const Data& data, const AveragingOptions& views = {},
                          const EvaluateOptions& options = {}) {
  using T = typename M::Scalar;
  using Batcher = detail::BatcherFor<Data, T>;
  constexpr bool labelled = std::same_as<typename Data::Target, Of<std::int64_t, Shape<>>>;
  constexpr auto target_check = detail::with_error_types<typename Data::Target>(
      LAMINA_NEEDS(labelled, "evaluate_averaged needs a data set whose target is a label"));
  const auto samples = static_cast<Index>(data.size());
  detail::check_batching("evaluate_averaged", samples, options.batch_size);
  detail::check_count("evaluate_averaged", "top_k", options.top_k, 0);

  Index correct = 0;
  Index in_top_k = 0;
  if constexpr (detail::require_met(detail::check_averaging<M, typename Batcher::InputViews>() &&
                                    target_check)) {
    detail::Matched<Data> matched{data};
    matched.match(detail::Access::names(model));
    Batcher batch{(std::min)(samples, options.batch_size)};
    std::vector<Index> indices;
    for (Index first = 0; first < samples; first += std::ssize(indices)) {
      indices.resize(detail::to_size((std::min)(samples - first, options.batch_size)));
      std::iota(indices.begin(), indices.end(), first);
      batch.gather(matched, indices, {.seed = model.seed()});
      const auto scores = detail::mean_over_views(model, batch.inputs(), views);
      for (Index n = 0; n < scores.extent(0); ++n) {
        const Index rank =
            detail::checked_rank_of_label<T>(scores[n].span(), batch.targets()(n), first + n);
        if (rank == 0) ++correct;
        if (rank < options.top_k) ++in_top_k;
      }
    }
  }
  Metrics metrics{.accuracy = static_cast<double>(correct) / static_cast<double>(samples)};
  if (options.top_k > 0) {
    metrics.top_k_accuracy = static_cast<double>(in_top_k) / static_cast<double>(samples);
  }
  return metrics;
}

}  // namespace lamina::inline LAMINA_ISA
