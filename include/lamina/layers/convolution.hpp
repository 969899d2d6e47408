#pragma once

#include <array>

#include "lamina/layers/window.hpp"

namespace lamina {
namespace detail {

template <Geometry G, bool Biased>
struct BoundConvolution {
  using Output = ImageAfter<G>;

  static constexpr std::array parameters{
      Parameter{.name = "weight",
                .shape = {G.out_channels, G.in_channels, G.y.kernel, G.x.kernel},
                .fan_in = G.depth(),
                .order = {2, 3, 1, 0}},
      Parameter{.name = "bias",
                .shape = {G.out_channels},
                .fan_in = G.depth(),
                .role = trained_if(Biased)}};

  static constexpr Traits traits{.kind = Kind::product,
                                 .layout = Layout::channels_last,
                                 .keeps_output = false,
                                 .flops = 2 * G.out_size() * G.depth()};

  template <class Context>
  using Kernel = Convolution<typename Context::Device, typename Context::Scalar, G>;

  template <class Context>
  static void forward(const Context& context) {
    Kernel<Context>::forward(context.queue(), {.batch = context.batch_size(),
                                               .activation = context.activation(),
                                               .x = context.input().data(),
                                               .weight = context.parameter(0).data(),
                                               .bias = context.parameter(1).data(),
                                               .y = context.output().data()});
  }

  template <class Context>
  static void backward(const Context& context) {
    Kernel<Context>::backward(context.queue(), {.batch = context.batch_size(),
                                                .activation = context.activation(),
                                                .x = context.input().data(),
                                                .weight = context.parameter(0).data(),
                                                .y = context.output().data(),
                                                .dy = context.output_gradient().data(),
                                                .dx = context.input_gradient().data(),
                                                .dweight = context.gradient(0).data(),
                                                .dbias = context.gradient(1).data()});
  }

  template <class Context>
  static std::size_t workspace(const Context& context) {
    return Kernel<Context>::workspace(context.queue(), context.batch_size(), context.training());
  }
};

}  // namespace detail

/// Cross-correlates a (channels, height, width) input with `Channels` filters, and adds a bias.
/// Options: `Stride` (1), `Padding` (0) and `NoBias`.
template <Index Channels, Extent Kernel, class... Options>
class Conv2d {
  using enum detail::OptionKind;
  using Given = detail::OptionList<Options...>;
  static constexpr detail::SlidingWindow window = detail::window_of<Options...>(Kernel, 1);

 public:
  static constexpr std::string_view name = "Conv2d";

  template <concepts::StaticShape In>
  static constexpr auto requirements() {
    return LAMINA_NEEDS(Given::only({stride, padding, no_bias}),
                        "Conv2d takes no options but Stride, Padding and NoBias, once each") &&
           LAMINA_NEEDS(Channels > 0, "Conv2d needs one or more output channels") &&
           LAMINA_NEEDS(window.valid(),
                        "Conv2d needs a positive kernel and stride, and no negative padding") &&
           LAMINA_NEEDS(In::rank == 3, "Conv2d needs an input of (channels, height, width)") &&
           LAMINA_NEEDS(window.fits<In>(), "Conv2d needs a kernel no larger than its padded input");
  }

  template <concepts::StaticShape In>
  using Bound = detail::BoundConvolution<window.over<In>(Channels), !Given::has(no_bias)>;
};

}  // namespace lamina
