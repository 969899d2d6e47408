// What convolutions and pools share: a window that slides over a (channels, height, width) input.
// A (channels, length) input is an image of one row.
#pragma once

#include <concepts>
#include <type_traits>

#include "lamina/layers/layer.hpp"
#include "lamina/layers/options.hpp"

namespace lamina {

/// How far apart the inputs under a convolution's kernel are.
template <Extent Spacing>
struct Dilation : detail::Option<detail::OptionKind::dilation, Spacing> {};

/// Splits a convolution's input and output channels into groups that do not see each other. With as
/// many groups as input channels it is depthwise.
template <Index Count>
struct Groups : detail::Option<detail::OptionKind::groups, Count> {};

/// In place of `Padding`: the zeros that make a convolution's output as large as its input. If
/// their number is odd, the last goes after the input. The stride must be 1.
struct SamePadding : detail::Option<detail::OptionKind::padding, Extent{0}> {};

/// Gives a pool a last window that overhangs the padded input, if it starts within the input.
struct CeilMode : detail::Option<detail::OptionKind::ceil_mode, true> {};

}  // namespace lamina

namespace lamina::inline LAMINA_ISA::detail {

struct SlidingWindow {
  Extent kernel;
  Extent stride;
  Extent padding;
  Extent dilation;
  Index groups;
  bool same;
  bool ceil;

  constexpr bool valid() const {
    return at_least(kernel, 1) && at_least(stride, 1) && at_least(padding, 0) && can_be_same();
  }

  constexpr bool can_be_same() const { return !same || (stride.height == 1 && stride.width == 1); }

  // Whether no option has a height and a width that differ.
  constexpr bool one_number_each() const {
    return stride.height == stride.width && padding.height == padding.width &&
           dilation.height == dilation.width;
  }

  template <concepts::StaticShape In>
  constexpr bool groups_divide(Index out_channels) const {
    return groups > 0 && extent_of<In>(0) % groups == 0 && out_channels % groups == 0;
  }

  // Otherwise a pool could have a window with nothing but padding under it.
  constexpr bool padded_by_half_at_most() const {
    return 2 * padding.height <= kernel.height && 2 * padding.width <= kernel.width;
  }

  // The path along one axis, before SamePadding and CeilMode.
  constexpr WindowAxis along(Index Extent::* axis, Index in) const {
    return {in, kernel.*axis, stride.*axis, padding.*axis, kernel.*axis > 1 ? dilation.*axis : 1};
  }

  template <concepts::StaticShape In>
  constexpr Geometry over(Index out_channels = extent_of<In>(0)) const {
    return {.y = In::rank == 2 ? WindowAxis{} : completed(along(&Extent::height, extent_of<In>(1))),
            .x = completed(along(&Extent::width, extent_of<In>(In::rank - 1))),
            .in_channels = extent_of<In>(0),
            .out_channels = out_channels,
            .groups = groups};
  }

  template <concepts::StaticShape In>
  constexpr bool fits() const {
    return (In::rank == 2 || has_window(along(&Extent::height, extent_of<In>(1)))) &&
           has_window(along(&Extent::width, extent_of<In>(In::rank - 1)));
  }

 private:
  constexpr bool has_window(const WindowAxis& slide) const {
    return same || slide.span() <= slide.padded() + (ceil ? slide.stride - 1 : 0);
  }

  constexpr WindowAxis completed(WindowAxis slide) const {
    if (same) {
      slide.padding = (slide.span() - 1) / 2;
      return slide.with_windows(slide.in);
    }
    if (!ceil) return slide;
    const Index last = divide_up(slide.padded() - slide.span(), slide.stride);
    return slide.with_windows(slide.start(last) < slide.in ? last + 1 : last);
  }
};

template <class... Options>
constexpr SlidingWindow window_of(Extent kernel, Extent default_stride) {
  using Given = OptionList<Options...>;
  return {.kernel = kernel,
          .stride = Given::template get<OptionKind::stride>(default_stride),
          .padding = Given::template get<OptionKind::padding>(Extent{0}),
          .dilation = Given::template get<OptionKind::dilation>(Extent{1}),
          .groups = Given::template get<OptionKind::groups>(Index{1}),
          .same = (std::derived_from<Options, SamePadding> || ...),
          .ceil = Given::has(OptionKind::ceil_mode)};
}

// The shape of an image for a layer of 1 or 2 dimensions.
template <int Dimensions, Index Channels, Index Height, Index Width>
using ImageShape =
    std::conditional_t<Dimensions == 1, Shape<Channels, Width>, Shape<Channels, Height, Width>>;

template <Geometry G, int Dimensions = 2>
using ImageAfter = ImageShape<Dimensions, G.out_channels, G.y.out(), G.x.out()>;

}  // namespace lamina::inline LAMINA_ISA::detail
