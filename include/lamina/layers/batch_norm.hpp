// Defines `BatchNorm1d` and `BatchNorm2d`. This file declares their parameters and collects their
// tensors, and the backend's kernel (backend/batch_norm.hpp) does the arithmetic.
#pragma once

#include <array>

#include "lamina/layers/layer.hpp"
#include "lamina/layers/options.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Reads and checks a batch norm's options.
template <class... Options>
struct BatchNormSettings {
  using Given = OptionList<Options...>;
  static constexpr double eps = Given::template get<OptionKind::eps>(Real{1e-5}).value;
  static constexpr double momentum = Given::template get<OptionKind::momentum>(Real{0.1}).value;
  static constexpr bool options_known = Given::only({OptionKind::eps, OptionKind::momentum});
  static constexpr bool valid = eps > 0 && momentum >= 0 && momentum <= 1;
};

// Implements both batch norms for the input shape `In`. The layout is channels-last, so the kernel
// sees a batch as a matrix with a row for each pixel and a column for each channel. The planner may
// fuse a residual sum and an activation into it.
template <concepts::Shape In, class Settings>
struct BoundBatchNorm {
  static constexpr Index channels = In::extents[0];
  static constexpr Index pixels = static_size<In> / channels;

  using Output = In;
  using enum Parameter::Role;

  static constexpr std::array parameters{
      Parameter{.name = "weight", .shape = {channels}, .value = 1},
      Parameter{.name = "bias", .shape = {channels}},
      Parameter{.name = "running_mean", .shape = {channels}, .role = buffer},
      Parameter{.name = "running_var", .shape = {channels}, .value = 1, .role = buffer},
      Parameter{.name = "num_batches_tracked", .role = counter}};

  // The traits tell the planner what to allocate. The backward pass needs each channel's mean and
  // reciprocal standard deviation. With a fused ReLU, it also saves a bit mask of where that
  // gave zero, so that the output need not be kept. An input with very few pixels has no such mask.
  // In distributed training, each pass all-reduces two sums per channel and the number of rows.
  static constexpr Traits traits{
      .kind = Kind::batch_norm,
      .layout = Layout::channels_last,
      .keeps_output = false,
      .in_place = true,
      .relu_mask_scalars = pixels < rows_of_signs && !In::is_dynamic
                               ? 0
                               : divide_up(pixels, rows_of_signs) * channels,
      .statistics = 2 * channels,
      .all_reduce_count = batch_norm_all_reduce_count(channels),
      .eps = Settings::eps,
      .flops = 2 * static_size<In>,
      .definition = {Computes::batch_norm}};

  static void sizes(LayerSizes& layer) {
    const SymInt all_pixels = floor_divide(layer.input_size(), channels);
    layer.relu_mask_scalars = divide_up(all_pixels, rows_of_signs) * channels;
  }

  template <class Context>
  using Kernel = BatchNormalisation<typename Context::Device, typename Context::Scalar>;

  template <class Context>
  static void forward(const Context& context) {
    Kernel<Context>::forward(context.queue(), operands(context));
  }

  template <class Context>
  static void backward(const Context& context) {
    Kernel<Context>::backward(context.queue(), operands(context));
  }

  template <class Context>
  static std::size_t workspace(const Context& context) {
    return Kernel<Context>::workspace(context.queue(), channels);
  }

  // Collects the tensors of both passes. Parameter 2 is the running mean, and a layer in which that
  // is frozen uses its running statistics even in training.
  template <class Context>
  static BatchNormOperands<typename Context::Scalar> operands(const Context& context) {
    return {.rows = context.input().size() / channels,
            .channels = channels,
            .use_batch = context.training() && !context.frozen(2),
            .eps = Settings::eps,
            .momentum = Settings::momentum,
            .activation = context.activation(),
            .x = context.input().data(),
            .residual = context.residual(),
            .weight = context.parameter(0).data(),
            .bias = context.parameter(1).data(),
            .running_mean = context.buffer(2).data(),
            .running_var = context.buffer(3).data(),
            .batches = context.counter(4).data(),
            .statistics = context.statistics(),
            .y = context.output().data(),
            .signs = context.saved_scalars(),
            .dy = context.output_gradient().data(),
            .other_dy = context.other_gradient(),
            .dx = context.input_gradient().data(),
            .dresidual = context.residual_gradient(),
            .dweight = context.gradient(0).data(),
            .dbias = context.gradient(1).data(),
            .all_reduce = context.all_reduce()};
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail

namespace lamina {

/// Computes y = (x - mean) / sqrt(variance + eps) * weight + bias for each channel of a (channels)
/// or (channels, length) input. Training uses the batch's statistics, and prediction uses their
/// running averages. A training batch with only one value per channel also uses the running
/// averages, and does not update them. The options are `Eps` (default 1e-5) and `Momentum` (default
/// 0.1).
template <class... Options>
struct BatchNorm1d {
  static constexpr std::string_view name = "BatchNorm1d";

 private:
  friend detail::PartAccess;
  using Spelling = BatchNorm1d;
  using Settings = detail::BatchNormSettings<Options...>;

  template <concepts::Shape In>
  static constexpr auto requirements() {
    return LAMINA_NEEDS(Settings::options_known,
                        "BatchNorm1d takes no options but Eps and Momentum, once each") &&
           LAMINA_NEEDS(Settings::valid,
                        "BatchNorm1d needs a positive Eps and a Momentum from 0 to 1") &&
           LAMINA_NEEDS(In::rank == 1 || In::rank == 2,
                        "BatchNorm1d needs an input of (channels) or (channels, length)") &&
           LAMINA_NEEDS(detail::extent_of<In>(0) != dynamic,
                        "BatchNorm1d needs static channels, since they size its parameters");
  }

  template <concepts::Shape In>
  using Bound = detail::BoundBatchNorm<In, Settings>;
};

/// Normalises each channel of a (channels, height, width) input, in the same way and with the same
/// options as `BatchNorm1d`.
template <class... Options>
struct BatchNorm2d {
  static constexpr std::string_view name = "BatchNorm2d";

 private:
  friend detail::PartAccess;
  using Spelling = BatchNorm2d;
  using Settings = detail::BatchNormSettings<Options...>;

  template <concepts::Shape In>
  static constexpr auto requirements() {
    return LAMINA_NEEDS(Settings::options_known,
                        "BatchNorm2d takes no options but Eps and Momentum, once each") &&
           LAMINA_NEEDS(Settings::valid,
                        "BatchNorm2d needs a positive Eps and a Momentum from 0 to 1") &&
           LAMINA_NEEDS(In::rank == 3, "BatchNorm2d needs an input of (channels, height, width)") &&
           LAMINA_NEEDS(detail::extent_of<In>(0) != dynamic,
                        "BatchNorm2d needs static channels, since they size its parameters");
  }

  template <concepts::Shape In>
  using Bound = detail::BoundBatchNorm<In, Settings>;
};

}  // namespace lamina
