// Defines `LayerNorm`, `RMSNorm` and `GroupNorm`. Their statistics come from one sample at a time,
// so they compute the same in training and in prediction. All are cases of one implementation,
// `BoundNorm`. The batch norms are in batch_norm.hpp.
#pragma once

#include <algorithm>
#include <array>
#include <limits>
#include <type_traits>
#include <utility>

#include "lamina/backend/group_norm_kernels.hpp"
#include "lamina/layers/layer.hpp"
#include "lamina/layers/options.hpp"

namespace lamina {

/// Leaves out a normalisation's weight and bias.
struct NoAffine : detail::Option<detail::OptionKind::no_affine, true> {};

}  // namespace lamina

namespace lamina::inline LAMINA_ISA::detail {

template <class... Options>
struct NormSettings {
  using Given = OptionList<Options...>;
  static constexpr double eps = Given::template get<OptionKind::eps>(Real{1e-5}).value;
  static constexpr bool centred = true;
  static constexpr bool affine = !Given::has(OptionKind::no_affine);
  static constexpr bool biased = affine && !Given::has(OptionKind::no_bias);

  static constexpr std::array<Parameter, 2> parameters(Axes shape) {
    return {Parameter{.name = "weight", .shape = shape, .value = 1, .role = trained_if(affine)},
            Parameter{.name = "bias", .shape = shape, .role = trained_if(biased)}};
  }

  // Returns the first normalised axis. `Dim` counts the batch as axis 0, but the result does not.
  static constexpr int first_axis(int rank) {
    const int from = Given::template get<OptionKind::dim>(-1);
    return from + (from < 0 ? rank : -1);
  }
};

// An eps of 0 stands for the machine epsilon of the model's scalar type.
template <class... Options>
struct RmsSettings : NormSettings<NoBias, Options...> {
  static constexpr double eps =
      OptionList<Options...>::template get<OptionKind::eps>(Real{0}).value;
  static constexpr bool centred = false;
};

// Returns the product of the extents of `S` from axis `first` onwards, or `dynamic` if one is.
template <concepts::Shape S>
constexpr Index size_from(int first) {
  Index size = 1;
  for (int axis = first; axis < S::rank; ++axis) {
    if (extent_of<S>(axis) == dynamic) return dynamic;
    size *= extent_of<S>(axis);
  }
  return size;
}

// Normalises a sample whose memory is ordered as [rows][pixels][channels]. The axes before `Rows`
// are the rows, those from there up to `Channels` are the channels, and the later ones are the
// pixels. Each row's channels are split into `Groups` groups, and each group has one mean and
// variance over all its pixels. The statistics keep the mean as two numbers, so that a large mean
// costs no accuracy.
template <concepts::Shape In, int Rows, int Channels, Index Groups, class Settings>
struct BoundNorm {
  static constexpr Index row_statistics = Groups * GroupStatistics<float>::scalars;

  using Output = In;

  static constexpr Traits traits_in(Layout layout, Definition definition) {
    Index statistics = row_statistics;
    for (int axis = 0; axis < Rows; ++axis) statistics *= (std::max)(extent_of<In>(axis), Index{1});
    return {.layout = layout,
            .keeps_output = false,
            .saved_scalars = statistics,
            .eps = Settings::eps,
            .flops = (Settings::centred ? 5 : 3) * static_size<In>,
            .definition = definition};
  }

  static void sizes(LayerSizes& layer) {
    layer.saved_scalars = row_statistics;
    for (int axis = 0; axis < Rows; ++axis) {
      layer.saved_scalars = layer.saved_scalars * layer.input(0, axis);
    }
  }

  // One pixel in one group is a layer norm, which has a kernel of its own.
  template <class Context, class D = typename Context::Device, class T = typename Context::Scalar>
  using Kernel = std::conditional_t<size_from<In>(Channels) == 1 && Groups == 1,
                                    LayerNormalisation<D, T>, GroupNormalisation<D, T>>;

  template <class Context>
  static void forward(const Context& context) {
    auto queue = context.queue();
    const auto op = operands(context, queue);
    Kernel<Context>::forward(queue, op);
  }

  template <class Context>
  static void backward(const Context& context) {
    auto queue = context.queue();
    const auto op = operands(context, queue);
    Kernel<Context>::backward(queue, op);
  }

  template <class Context>
  static std::size_t workspace(const Context& context) {
    auto queue = context.queue();
    const auto op = operands(context, queue);
    return Kernel<Context>::workspace(queue, op);
  }

  // Collects the tensors of both passes. Training saves the statistics for the backward pass, and
  // prediction takes room for them from the queue's scratch memory.
  template <class Context, concepts::Scalar T = typename Context::Scalar>
  static GroupNormOperands<T> operands(const Context& context, auto& queue) {
    const auto size_of_axes = [x = context.input()](int begin, int end) {
      Index size = 1;
      for (int axis = begin; axis < end; ++axis) size *= x.extent(axis + 1);
      return size;
    };
    const Index rows = context.batch_size() * size_of_axes(0, Rows);
    return {.samples = rows,
            .pixels = size_of_axes(Channels, In::rank),
            .channels = size_of_axes(Rows, Channels),
            .groups = Groups,
            .eps = Settings::eps > 0 ? Settings::eps : double{std::numeric_limits<T>::epsilon()},
            .centred = Settings::centred,
            .x = context.input().data(),
            .weight = context.parameter(0).data(),
            .bias = context.parameter(1).data(),
            .statistics = context.training()
                              ? context.saved_scalars()
                              : queue.workspace.template take<T>(rows * row_statistics),
            .y = context.output().data(),
            .dy = context.output_gradient().data(),
            .dx = context.input_gradient().data(),
            .dweight = context.gradient(0).data(),
            .dbias = context.gradient(1).data()};
  }
};

// Returns the extents of `S` from axis `First` onwards.
template <concepts::Shape S, int First, int... Later>
constexpr Axes extents_from(std::integer_sequence<int, Later...> /*axes*/) {
  return {extent_of<S>(First + Later)...};
}

// Implements `LayerNorm` or `RMSNorm` over the axes from `Axis` to the last. Each position of the
// earlier axes is a row, which has one pixel and one group.
template <concepts::Shape In, int Axis, class Settings>
struct BoundLayerNorm : BoundNorm<In, Axis, In::rank, 1, Settings> {
  static constexpr std::array parameters = Settings::parameters(
      extents_from<In, Axis>(std::make_integer_sequence<int, In::rank - Axis>{}));
  static constexpr Traits traits = BoundLayerNorm::traits_in(
      Layout::plain,
      Definition{.computes = Settings::centred ? Computes::layer_norm : Computes::rms_norm,
                 .axis = Axis});
  // A sequence can be fed one time step at a time, unless the statistics include the time axis.
  static constexpr bool streams = Axis > 0;
};

// Implements `GroupNorm`, for which a whole sample is one row in the channels-last layout.
template <concepts::Shape In, Index Groups, class Settings>
struct BoundGroupNorm : BoundNorm<In, 0, 1, Groups, Settings> {
  static constexpr std::array parameters = Settings::parameters({extent_of<In>(0)});
  static constexpr Traits traits = BoundGroupNorm::traits_in(
      Layout::channels_last, Definition{.computes = Computes::group_norm, .number = Groups});
};

}  // namespace lamina::inline LAMINA_ISA::detail

namespace lamina {

/// Computes y = (x - mean) / sqrt(variance + eps) * weight + bias. The statistics are taken over
/// all the axes from `Dim` to the last, and the weight and the bias have the shape of those axes.
/// The options are `Dim` (default -1, the last axis), `Eps` (default 1e-5), `NoAffine` and
/// `NoBias`.
template <class... Options>
struct LayerNorm {
  static constexpr std::string_view name = "LayerNorm";

 private:
  friend detail::PartAccess;
  using Spelling = LayerNorm;
  using enum detail::OptionKind;
  using Settings = detail::NormSettings<Options...>;
  using Given = detail::OptionList<Options...>;

  template <concepts::Shape In>
  static constexpr auto requirements() {
    constexpr int first = Settings::first_axis(In::rank);
    return LAMINA_NEEDS(
               Given::only({dim, eps, no_affine, no_bias}),
               "LayerNorm takes no options but Dim, Eps, NoAffine and NoBias, once each") &&
           LAMINA_NEEDS(Settings::eps > 0, "LayerNorm needs a positive Eps") &&
           LAMINA_NEEDS(
               first >= 0 && first < In::rank,
               "LayerNorm needs a Dim that its input has, other than the batch's Dim<0>") &&
           LAMINA_NEEDS(In::rank - first <= 6, "LayerNorm needs six axes or fewer") &&
           LAMINA_NEEDS(!Settings::affine || detail::size_from<In>(first) != dynamic,
                        "LayerNorm needs static extents from Dim on, since they size its weight");
  }

  template <concepts::Shape In>
  using Bound = detail::BoundLayerNorm<In, Settings::first_axis(In::rank), Settings>;
};

/// Computes y = x / sqrt(mean(x^2) + eps) * weight. The mean is taken over all the axes from `Dim`
/// to the last, and the weight has the shape of those axes. The options are `Dim` (default -1, the
/// last axis), `Eps` (default: the machine epsilon of the model's scalar type) and `NoAffine`.
template <class... Options>
struct RMSNorm {
  static constexpr std::string_view name = "RMSNorm";

 private:
  friend detail::PartAccess;
  using Spelling = RMSNorm;
  using enum detail::OptionKind;
  using Settings = detail::RmsSettings<Options...>;
  using Given = detail::OptionList<Options...>;

  template <concepts::Shape In>
  static constexpr auto requirements() {
    constexpr int first = Settings::first_axis(In::rank);
    return LAMINA_NEEDS(Given::only({dim, eps, no_affine}),
                        "RMSNorm takes no options but Dim, Eps and NoAffine, once each") &&
           LAMINA_NEEDS(Settings::eps > 0 || !Given::has(eps), "RMSNorm needs a positive Eps") &&
           LAMINA_NEEDS(first >= 0 && first < In::rank,
                        "RMSNorm needs a Dim that its input has, other than the batch's Dim<0>") &&
           LAMINA_NEEDS(In::rank - first <= 6, "RMSNorm needs six axes or fewer") &&
           LAMINA_NEEDS(!Settings::affine || detail::size_from<In>(first) != dynamic,
                        "RMSNorm needs static extents from Dim on, since they size its weight");
  }

  template <concepts::Shape In>
  using Bound = detail::BoundLayerNorm<In, Settings::first_axis(In::rank), Settings>;
};

/// Computes y = (x - mean) / sqrt(variance + eps) * weight + bias for a (channels, ...) input. The
/// channels are split into `Groups` consecutive groups. Each group has its own statistics, and each
/// channel has its own weight and bias. The options are `Eps` (default 1e-5) and `NoAffine`.
template <Index Groups, class... Options>
struct GroupNorm {
  static constexpr std::string_view name = "GroupNorm";

 private:
  friend detail::PartAccess;
  using Spelling = GroupNorm;
  using enum detail::OptionKind;
  using Settings = detail::NormSettings<Options...>;

  template <concepts::Shape In>
  static constexpr auto requirements() {
    return LAMINA_NEEDS(Settings::Given::only({eps, no_affine}),
                        "GroupNorm takes no options but Eps and NoAffine, once each") &&
           LAMINA_NEEDS(Settings::eps > 0, "GroupNorm needs a positive Eps") &&
           LAMINA_NEEDS(In::rank > 0, "GroupNorm needs an input of (channels, ...)") &&
           LAMINA_NEEDS(detail::extent_of<In>(0) != dynamic,
                        "GroupNorm needs a static number of channels") &&
           LAMINA_NEEDS(Groups > 0 && detail::extent_of<In>(0) % Groups == 0,
                        "GroupNorm needs a number of groups that divides its input's channels");
  }

  template <concepts::Shape In>
  using Bound = detail::BoundGroupNorm<In, Groups, Settings>;
};

}  // namespace lamina
