// Defines `LocallyConnected2d`, a convolution whose filters are not shared between positions.
#pragma once

#include <array>
#include <cstddef>

#include "lamina/backend/locally_connected_kernels.hpp"
#include "lamina/layers/conv/window.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Implements `LocallyConnected2d` for the sizes, stride and padding in `G`.
template <Geometry G, bool Biased>
struct BoundLocallyConnected {
  using Output = OutputImage<G>;
  static constexpr Geometry geometry = G;

  // In memory, each output pixel's weights and biases are together, with the output channel
  // innermost.
  static constexpr std::array parameters{Parameter{.name = "weight",
                                                   .shape = {G.y.out(), G.x.out(), G.out_channels,
                                                             G.in_channels, G.y.kernel, G.x.kernel},
                                                   .fan_in = G.depth(),
                                                   .order = {0, 1, 4, 5, 3, 2}},
                                         Parameter{.name = "bias",
                                                   .shape = {G.out_channels, G.y.out(), G.x.out()},
                                                   .fan_in = G.depth(),
                                                   .order = {1, 2, 0},
                                                   .role = trained_if(Biased)}};

  // Nothing is fused or folded into this layer. Folding a batch norm assumes one bias for each
  // channel, but here each pixel has its own.
  static constexpr Traits traits{
      .layout = Layout::channels_last,
      .keeps_output = false,
      .flops = 2 * Output::size * G.depth(),
      .definition = {.computes = Computes::locally_connected, .geometry = &geometry}};

  template <class Context>
  using Kernel = LocallyConnectedKernels<typename Context::Device, typename Context::Scalar>;

  template <class Context>
  static void forward(const Context& context) {
    Kernel<Context>::forward(context.queue(), operands(context));
  }

  template <class Context>
  static void backward(const Context& context) {
    auto op = operands(context);
    op.dy = context.output_gradient().data();
    op.dx = context.input_gradient().data();
    op.dweight = context.gradient(0).data();
    if (op.dx != nullptr) Kernel<Context>::input_gradient(context.queue(), op);
    if (op.dweight != nullptr) Kernel<Context>::weight_gradient(context.queue(), op);
    if (auto* dbias = context.gradient(1).data(); dbias != nullptr) {
      add_rows(context.queue(), as_matrix(context.output_gradient(), Output::size), dbias);
    }
  }

  template <class Context>
  static std::size_t workspace(const Context& context) {
    return Kernel<Context>::workspace(context.queue(), G, context.batch_size());
  }

  template <class Context>
  static LocallyConnectedOperands<typename Context::Scalar> operands(const Context& context) {
    return {.geometry = G,
            .batch = context.batch_size(),
            .x = context.input().data(),
            .weight = context.parameter(0).data(),
            .bias = context.parameter(1).data(),
            .y = context.output().data()};
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail

namespace lamina {

/// Works like `Conv2d`, except that every output pixel has its own filters and biases. In files,
/// the weight is (output height, output width, Channels, input channels, kernel height, kernel
/// width), and the bias has the output's shape. The options are `Stride` (default 1), `Padding`
/// (default 0) and `NoBias`.
template <Index Channels, Extent Kernel, class... Options>
struct LocallyConnected2d {
  static constexpr std::string_view name = "LocallyConnected2d";

 private:
  friend detail::PartAccess;
  using Spelling = LocallyConnected2d;
  using enum detail::OptionKind;
  using Given = detail::OptionList<Options...>;
  static constexpr detail::SlidingWindow window = detail::window_of<Options...>(Kernel, 1);

  template <concepts::Shape In>
  static constexpr auto requirements() {
    return LAMINA_NEEDS(
               Given::only({stride, padding, no_bias}),
               "LocallyConnected2d takes no options but Stride, Padding and NoBias, once each") &&
           LAMINA_NEEDS(Channels > 0, "LocallyConnected2d needs one or more output channels") &&
           LAMINA_NEEDS(
               window.valid(),
               "LocallyConnected2d needs a positive kernel and stride, and no negative padding") &&
           LAMINA_NEEDS(In::rank == 3,
                        "LocallyConnected2d needs an input of (channels, height, width)") &&
           LAMINA_NEEDS(
               !In::is_dynamic,
               "LocallyConnected2d needs a static shape, since each pixel has its own weights") &&
           LAMINA_NEEDS(window.fits<In>(),
                        "LocallyConnected2d needs a kernel no larger than its padded input");
  }

  template <concepts::Shape In>
  using Bound =
      detail::BoundLocallyConnected<window.geometry_for<In>(Channels), !Given::has(no_bias)>;
};

}  // namespace lamina
