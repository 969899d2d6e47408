// Defines `LayerNorm` and `GroupNorm`. Their statistics come from one sample at a time, so they
// compute the same in training and in prediction. Both are cases of one implementation,
// `BoundNorm`. The batch norms are in batch_norm.hpp.
#pragma once

#include <array>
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
  static constexpr bool affine = !Given::has(OptionKind::no_affine);
  static constexpr bool biased = affine && !Given::has(OptionKind::no_bias);

  static constexpr std::array<Parameter, 2> parameters(Axes shape) {
    return {Parameter{.name = "weight", .shape = shape, .value = 1, .role = trained_if(affine)},
            Parameter{.name = "bias", .shape = shape, .role = trained_if(biased)}};
  }
};

// Normalises a sample whose memory is ordered as [Rows][pixels][Channels]. Each row's channels are
// split into `Groups` groups, and each group has one mean and variance over all its pixels. The
// statistics keep the mean as two numbers, so that a large mean costs no accuracy.
template <concepts::StaticShape In, Index Rows, Index Channels, Index Groups, class Settings>
struct BoundNorm {
  static constexpr Index pixels = In::size / (Rows * Channels);
  static constexpr Index statistics = Rows * Groups * GroupStatistics<float>::scalars;

  using Output = In;

  static constexpr Traits traits_in(Layout layout, Definition definition) {
    return {.layout = layout,
            .keeps_output = false,
            .saved_scalars = statistics,
            .eps = Settings::eps,
            .flops = 5 * In::size,
            .definition = definition};
  }

  // One pixel in one group is a layer norm, which has a kernel of its own.
  template <class Context, class D = typename Context::Device, class T = typename Context::Scalar>
  using Kernel = std::conditional_t<pixels == 1 && Groups == 1, LayerNormalisation<D, T>,
                                    GroupNormalisation<D, T>>;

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
    const Index batch = context.batch_size();
    return {.samples = batch * Rows,
            .pixels = pixels,
            .channels = Channels,
            .groups = Groups,
            .eps = Settings::eps,
            .x = context.input().data(),
            .weight = context.parameter(0).data(),
            .bias = context.parameter(1).data(),
            .statistics = context.training() ? context.saved_scalars()
                                             : queue.workspace.template take<T>(batch * statistics),
            .y = context.output().data(),
            .dy = context.output_gradient().data(),
            .dx = context.input_gradient().data(),
            .dweight = context.gradient(0).data(),
            .dbias = context.gradient(1).data()};
  }
};

// Returns the extents of `S` from axis `First` onwards.
template <concepts::StaticShape S, int First, int... Later>
constexpr Axes extents_from(std::integer_sequence<int, Later...> /*axes*/) {
  return {extent_of<S>(First + Later)...};
}

// Implements `LayerNorm` over the axes from `Axis` to the last. Each position of the earlier axes
// is a row, which has one pixel and one group.
template <concepts::StaticShape In, int Axis, class Settings,
          Index Rows = slices_along<In>(Axis).outer>
struct BoundLayerNorm : BoundNorm<In, Rows, In::size / Rows, 1, Settings> {
  static constexpr std::array parameters = Settings::parameters(
      extents_from<In, Axis>(std::make_integer_sequence<int, In::rank - Axis>{}));
  static constexpr Traits traits = BoundLayerNorm::traits_in(
      Layout::plain, Definition{.computes = Computes::layer_norm, .axis = Axis});
  // A sequence can be fed one time step at a time, unless the statistics include the time axis.
  static constexpr bool streams = Axis > 0;
};

// Implements `GroupNorm`, for which a whole sample is one row in the channels-last layout.
template <concepts::StaticShape In, Index Groups, class Settings>
struct BoundGroupNorm : BoundNorm<In, 1, extent_of<In>(0), Groups, Settings> {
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

  // Returns the first normalised axis. `Dim` counts the batch as axis 0, but the result does not.
  static constexpr int first_axis(int rank) {
    const int from = Given::template get<dim>(-1);
    return from + (from < 0 ? rank : -1);
  }

  template <concepts::StaticShape In>
  static constexpr auto requirements() {
    return LAMINA_NEEDS(
               Given::only({dim, eps, no_affine, no_bias}),
               "LayerNorm takes no options but Dim, Eps, NoAffine and NoBias, once each") &&
           LAMINA_NEEDS(Settings::eps > 0, "LayerNorm needs a positive Eps") &&
           LAMINA_NEEDS(
               first_axis(In::rank) >= 0 && first_axis(In::rank) < In::rank,
               "LayerNorm needs a Dim that its input has, other than the batch's Dim<0>") &&
           LAMINA_NEEDS(In::rank - first_axis(In::rank) <= 6, "LayerNorm needs six axes or fewer");
  }

  template <concepts::StaticShape In>
  using Bound = detail::BoundLayerNorm<In, first_axis(In::rank), Settings>;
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

  template <concepts::StaticShape In>
  static constexpr auto requirements() {
    return LAMINA_NEEDS(Settings::Given::only({eps, no_affine}),
                        "GroupNorm takes no options but Eps and NoAffine, once each") &&
           LAMINA_NEEDS(Settings::eps > 0, "GroupNorm needs a positive Eps") &&
           LAMINA_NEEDS(In::rank > 0, "GroupNorm needs an input of (channels, ...)") &&
           LAMINA_NEEDS(Groups > 0 && detail::extent_of<In>(0) % Groups == 0,
                        "GroupNorm needs a number of groups that divides its input's channels");
  }

  template <concepts::StaticShape In>
  using Bound = detail::BoundGroupNorm<In, Groups, Settings>;
};

}  // namespace lamina
