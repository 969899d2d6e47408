// Defines the two-dimensional pooling layers, and the implementation that pooling_1d.hpp shares.
// The arithmetic of output sizes is in window.hpp.
#pragma once

#include "lamina/layers/conv/window.hpp"

namespace lamina::inline LAMINA_ISA::detail {

enum class Pool : std::uint8_t { max, average };

// This is true if the options suit a pool. `SamePadding` has the same kind as `Padding`, so it is
// ruled out separately.
template <class... Options>
inline constexpr bool are_average_pool_options =
    OptionList<Options...>::only({OptionKind::stride, OptionKind::padding, OptionKind::ceil_mode,
                                  OptionKind::exclude_padding}) &&
    !window_of<Options...>(1, 1).same;
template <class... Options>
inline constexpr bool are_max_pool_options =
    are_average_pool_options<Options...> && !window_of<Options...>(1, 1).excludes_padding;

// Implements a pool for the sizes, stride and padding in `G`. A one-dimensional pool runs as an
// image of one row.
template <Pool Which, Geometry G, int Dimensions = 2>
struct BoundPool {
  using Output = OutputImage<G, Dimensions>;
  static constexpr Geometry geometry = G;
  static constexpr Index window_size = G.y.kernel * G.x.kernel;

  // A max pool saves the argmax index of each window, so its backward pass needs neither the input
  // nor the output. This is the room for one sample's indices. Each is a byte if the window has
  // fewer than 256 elements, and otherwise a scalar.
  static constexpr Index argmax_count = Which == Pool::max ? argmax_per_sample(G.at({})) : 0;

  static constexpr Traits traits{
      .kind = Which == Pool::max ? Kind::max_pool : Kind::opaque,
      .layout = Layout::channels_last,
      .keeps_input = false,
      .keeps_output = false,
      .saved_scalars = has_byte_argmax(G) ? 0 : argmax_count,
      .saved_bytes = has_byte_argmax(G) ? argmax_count : 0,
      .flops = G.x.adaptive > 0 ? G.at({}).in_size() : G.at({}).out_size() * window_size,
      .definition = {.computes = Which == Pool::max ? Computes::max_pool : Computes::average_pool,
                     .geometry = &geometry}};

  static void sizes(LayerSizes& sizes) {
    const SymInt outputs = size_windows(sizes, G);
    sizes.flops = G.x.adaptive > 0 ? sizes.input_size() : outputs * window_size;
    if (Which != Pool::max) return;
    (has_byte_argmax(G) ? sizes.saved_bytes : sizes.saved_scalars) = outputs + argmax_padding;
  }

  template <class Context>
  using Kernel = Pooling<typename Context::Device, typename Context::Scalar>;

  template <class Context>
  static void forward(const Context& context) {
    if constexpr (Which == Pool::max) {
      Kernel<Context>::max_forward(context.queue(), operands(context));
    } else {
      Kernel<Context>::average_forward(context.queue(), operands(context));
    }
  }

  template <class Context>
  static void backward(const Context& context) {
    if constexpr (Which == Pool::max) {
      Kernel<Context>::max_backward(context.queue(), operands(context));
    } else {
      Kernel<Context>::average_backward(context.queue(), operands(context));
    }
  }

  template <class Context>
  static PoolingOperands<typename Context::Scalar> operands(const Context& context) {
    return {.geometry = G.at(size_of_images(context.input())),
            .batch = context.batch_size(),
            .x = context.input().data(),
            .y = context.output().data(),
            .argmax_indices = context.saved_bytes(),
            .dy = context.output_gradient().data(),
            .dx = context.input_gradient().data(),
            .rectified = context.rectified()};
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail

namespace lamina {

/// Takes the largest value in each window, or NaN if the window has one. The options are `Stride`
/// (by default the kernel's size), `Padding` (default 0) and `CeilMode`.
template <Extent Kernel, class... Options>
struct MaxPool2d {
  static constexpr std::string_view name = "MaxPool2d";

 private:
  friend detail::PartAccess;
  using Spelling = MaxPool2d;
  static constexpr detail::SlidingWindow window = detail::window_of<Options...>(Kernel, Kernel);

  template <concepts::Shape In>
  static constexpr auto requirements() {
    return LAMINA_NEEDS(detail::are_max_pool_options<Options...>,
                        "MaxPool2d takes no options but Stride, Padding and CeilMode, once each") &&
           LAMINA_NEEDS(window.valid(),
                        "MaxPool2d needs a positive kernel and stride, and no negative padding") &&
           LAMINA_NEEDS(window.padded_by_half_at_most(),
                        "MaxPool2d needs padding of at most half its kernel") &&
           LAMINA_NEEDS(In::rank == 3, "MaxPool2d needs an input of (channels, height, width)") &&
           LAMINA_NEEDS(detail::extent_of<In>(0) != dynamic,
                        "MaxPool2d needs a static number of channels") &&
           LAMINA_NEEDS(window.fits<In>(),
                        "MaxPool2d needs a kernel no larger than its padded input");
  }

  template <concepts::Shape In>
  using Bound = detail::BoundPool<detail::Pool::max, window.geometry_for<In>()>;
};

/// Takes the mean of each window, in which padding counts as zeros. The options are `Stride` (by
/// default the kernel's size), `Padding` (default 0), `CeilMode` and `ExcludePadding`.
template <Extent Kernel, class... Options>
struct AvgPool2d {
  static constexpr std::string_view name = "AvgPool2d";

 private:
  friend detail::PartAccess;
  using Spelling = AvgPool2d;
  static constexpr detail::SlidingWindow window = detail::window_of<Options...>(Kernel, Kernel);

  template <concepts::Shape In>
  static constexpr auto requirements() {
    return LAMINA_NEEDS(detail::are_average_pool_options<Options...>,
                        "AvgPool2d takes no options but Stride, Padding, CeilMode and "
                        "ExcludePadding, once each") &&
           LAMINA_NEEDS(window.valid(),
                        "AvgPool2d needs a positive kernel and stride, and no negative padding") &&
           LAMINA_NEEDS(window.padded_by_half_at_most(),
                        "AvgPool2d needs padding of at most half its kernel") &&
           LAMINA_NEEDS(In::rank == 3, "AvgPool2d needs an input of (channels, height, width)") &&
           LAMINA_NEEDS(detail::extent_of<In>(0) != dynamic,
                        "AvgPool2d needs a static number of channels") &&
           LAMINA_NEEDS(window.fits<In>(),
                        "AvgPool2d needs a kernel no larger than its padded input");
  }

  template <concepts::Shape In>
  using Bound = detail::BoundPool<detail::Pool::average, window.geometry_for<In>()>;
};

/// Takes the means of windows whose sizes are chosen to give an output of height and width `Size`.
template <Extent Size>
struct AdaptiveAvgPool2d {
  static constexpr std::string_view name = "AdaptiveAvgPool2d";

 private:
  friend detail::PartAccess;
  using Spelling = AdaptiveAvgPool2d;

  template <concepts::Shape In>
  static constexpr detail::Geometry geometry{.y = {.in = In::extents[1], .adaptive = Size.height},
                                             .x = {.in = In::extents[2], .adaptive = Size.width},
                                             .in_channels = In::extents[0],
                                             .out_channels = In::extents[0]};

  template <concepts::Shape In>
  static constexpr auto requirements() {
    return LAMINA_NEEDS(detail::at_least(Size, 1), "AdaptiveAvgPool2d needs a positive size") &&
           LAMINA_NEEDS(In::rank == 3,
                        "AdaptiveAvgPool2d needs an input of (channels, height, width)") &&
           LAMINA_NEEDS(detail::extent_of<In>(0) != dynamic,
                        "AdaptiveAvgPool2d needs a static number of channels");
  }

  template <concepts::Shape In>
  using Bound = detail::BoundPool<detail::Pool::average, geometry<In>>;
};

}  // namespace lamina
