// Works out the sizes of a window that slides over a (channels, height, width) input, for
// convolutions and pools. That happens at compile time, except that a dynamic extent gets a
// symbolic size when the model is built. A (channels, length) input is treated as an image of one
// row.
#pragma once

#include <algorithm>
#include <concepts>
#include <type_traits>

#include "lamina/layers/layer.hpp"
#include "lamina/layers/options.hpp"
#include "lamina/layers/sizes.hpp"

namespace lamina {

/// Sets the distance between the inputs that neighbouring elements of a convolution's kernel read.
template <Extent Spacing>
struct Dilation : detail::Option<detail::OptionKind::dilation, Spacing> {};

/// Splits a convolution's input and output channels into groups, so that each output reads only the
/// inputs of its own group. With as many groups as input channels, the convolution is depthwise.
template <Index Count>
struct Groups : detail::Option<detail::OptionKind::groups, Count> {};

/// Pads a convolution's input with enough zeros to give the output the same height and width. If
/// the number of zeros along an axis is odd, the extra one goes after the input. This option
/// replaces `Padding`, and needs a stride of 1.
struct SamePadding : detail::Option<detail::OptionKind::padding, Extent{0}> {};

/// Rounds a pool's output size up, as PyTorch's `ceil_mode` does. The last window may then reach
/// past the padded input, provided that it starts before the input ends.
struct CeilMode : detail::Option<detail::OptionKind::ceil_mode, true> {};

/// Makes an average pool divide by the number of inputs in each window, so that the padding does
/// not count. PyTorch calls this `count_include_pad=False`.
struct ExcludePadding : detail::Option<detail::OptionKind::exclude_padding, true> {};

}  // namespace lamina

namespace lamina::inline LAMINA_ISA::detail {

// Holds a layer's kernel size and options, checks them, and turns them into the `Geometry` that the
// backend's kernels take.
struct SlidingWindow {
  Extent kernel;
  Extent stride;
  Extent padding;
  Extent dilation;
  Index groups;
  bool same;
  bool ceil;
  bool excludes_padding = false;

  constexpr bool valid() const {
    return at_least(kernel, 1) && at_least(stride, 1) && at_least(padding, 0) &&
           stride_suits_padding();
  }

  // Returns false if `SamePadding` is combined with a stride other than 1.
  constexpr bool stride_suits_padding() const {
    return !same || (stride.height == 1 && stride.width == 1);
  }

  // Returns whether each option's height equals its width, as a one-dimensional layer needs.
  constexpr bool one_number_each() const {
    return stride.height == stride.width && padding.height == padding.width &&
           dilation.height == dilation.width;
  }

  template <concepts::Shape In>
  constexpr bool groups_divide(Index out_channels) const {
    return groups > 0 && extent_of<In>(0) % groups == 0 && out_channels % groups == 0;
  }

  // With more padding than this, a pool could have a window that covers only padding.
  constexpr bool padded_by_half_at_most() const {
    return 2 * padding.height <= kernel.height && 2 * padding.width <= kernel.width;
  }

  // Describes the window along one axis of `in` elements, ignoring `SamePadding` and `CeilMode`.
  constexpr WindowAxis along(Index Extent::* axis, Index in) const {
    return {in, kernel.*axis, stride.*axis, padding.*axis, kernel.*axis > 1 ? dilation.*axis : 1};
  }

  // Returns the geometry of the window on an input of shape `In`.
  template <concepts::Shape In>
  constexpr Geometry geometry_for(Index out_channels = extent_of<In>(0)) const {
    return {.y = In::rank == 2 ? WindowAxis{} : over(&Extent::height, extent_of<In>(1)),
            .x = over(&Extent::width, extent_of<In>(In::rank - 1)),
            .in_channels = extent_of<In>(0),
            .out_channels = out_channels,
            .groups = groups};
  }

  // Returns whether there is room for at least one window along each static axis.
  template <concepts::Shape In>
  constexpr bool fits() const {
    return (In::rank == 2 || has_window(&Extent::height, extent_of<In>(1))) &&
           has_window(&Extent::width, extent_of<In>(In::rank - 1));
  }

 private:
  // Describes the window along a dynamic axis, with the effect of `SamePadding` or `CeilMode`.
  constexpr WindowAxis over_any(Index Extent::* axis) const {
    WindowAxis path = along(axis, dynamic);
    if (same) {
      path.padding = (path.span() - 1) / 2;
      path.overhang = (path.span() - 1) % 2;
    }
    path.excludes_padding = excludes_padding;
    // The last window must start before the input ends.
    if (ceil) path.overhang = (std::min)(path.stride, path.span() - path.padding) - 1;
    return path;
  }

  constexpr WindowAxis over(Index Extent::* axis, Index in) const {
    return in == dynamic ? over_any(axis) : over_any(axis).at(in);
  }

  constexpr bool has_window(Index Extent::* axis, Index in) const {
    return in == dynamic || in >= over_any(axis).least_input();
  }
};

// Reads the window's settings from a layer's options.
template <class... Options>
constexpr SlidingWindow window_of(Extent kernel, Extent default_stride) {
  using Given = OptionList<Options...>;
  return {.kernel = kernel,
          .stride = Given::template get<OptionKind::stride>(default_stride),
          .padding = Given::template get<OptionKind::padding>(Extent{0}),
          .dilation = Given::template get<OptionKind::dilation>(Extent{1}),
          .groups = Given::template get<OptionKind::groups>(Index{1}),
          .same = (std::derived_from<Options, SamePadding> || ...),
          .ceil = Given::has(OptionKind::ceil_mode),
          .excludes_padding = Given::has(OptionKind::exclude_padding)};
}

// This is the shape of an image, which has no height if the layer is one-dimensional.
template <int Dimensions, Index Channels, Index Height, Index Width>
using ImageShape =
    std::conditional_t<Dimensions == 1, Shape<Channels, Width>, Shape<Channels, Height, Width>>;

// This is the output shape of a convolution or pool with the geometry `G`.
template <Geometry G, int Dimensions = 2>
using OutputImage = ImageShape<Dimensions, G.out_channels, G.out_height(), G.out_width()>;

// Returns the size of the images, or of the sequences, in a view of a batch. A view with only the
// batch axis stands for images of a static size, which the kernels know already.
template <class Images>
InputSize size_of_images(const Images& images) {
  constexpr int last = Images::Shape::rank - 1;
  if (last == 0) return {};
  return {.height = last == 2 ? 1 : images.extent(2), .width = images.extent(last)};
}

// Returns the words for one of a sample's spatial axes in an error message.
constexpr const char* spatial_axis_name(std::size_t axis, std::size_t rank) {
  if (rank == 2) return "a length";
  return axis == 1 ? "a height" : "a width";
}

// Returns the number of windows along a dynamic axis of `in` elements.
LAMINA_LAZY SymInt count_windows(const WindowAxis& path, const SymInt& in) {
  if (path.adaptive > 0) return path.adaptive;
  return floor_divide(in + (path.stride - path.least_input()), path.stride);
}

// Sets the dynamic extents of a convolution's or a pool's output, and makes the model refuse an
// input that has no window. Returns the number of elements in one sample of the output.
LAMINA_LAZY SymInt size_windows(LayerSizes& sizes, const Geometry& g) {
  const std::size_t rank = sizes.output.size();
  SymInt elements = g.out_channels;
  for (std::size_t axis = 1; axis < rank; ++axis) {
    const WindowAxis& path = axis + 1 == rank ? g.x : g.y;
    if (path.in == dynamic) {
      const SymInt& in = sizes.inputs[0][axis];
      const Index least = (std::max)(path.least_input(), Index{1});
      sizes.require_at_least(in, least, spatial_axis_name(axis, rank));
      sizes.output[axis] = count_windows(path, in);
    }
    elements = elements * sizes.output[axis];
  }
  return elements;
}

}  // namespace lamina::inline LAMINA_ISA::detail
