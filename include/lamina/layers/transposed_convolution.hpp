#pragma once

#include "lamina/layers/bound_convolution.hpp"

namespace lamina {

/// How many rows and columns a transposed convolution adds at the end of its output. It chooses
/// among the sizes that a strided convolution would reduce to the same one.
template <Extent Extra>
struct OutputPadding : detail::Option<detail::OptionKind::output_padding, Extra> {};

}  // namespace lamina

namespace lamina::inline LAMINA_ISA::detail {

// The convolution that a transposed one reverses, found from the size of its output.
struct ReversedWindow {
  SlidingWindow window;
  Extent extra;

  // PyTorch's rule.
  constexpr bool extra_is_small() const {
    return at_least(extra, 0) &&
           (extra.height < window.stride.height || extra.height < window.dilation.height) &&
           (extra.width < window.stride.width || extra.width < window.dilation.width);
  }

  template <concepts::StaticShape In>
  constexpr bool has_output() const {
    return along(&Extent::height, extent_of<In>(1)).in > 0 &&
           along(&Extent::width, extent_of<In>(2)).in > 0;
  }

  template <concepts::StaticShape In>
  constexpr Geometry onto(Index channels) const {
    return {.y = along(&Extent::height, extent_of<In>(1)).with_windows(extent_of<In>(1)),
            .x = along(&Extent::width, extent_of<In>(2)).with_windows(extent_of<In>(2)),
            .in_channels = channels,
            .out_channels = extent_of<In>(0),
            .groups = window.groups};
  }

 private:
  constexpr WindowAxis along(Index Extent::* axis, Index windows) const {
    WindowAxis slide = window.along(axis, 0);
    slide.in = slide.start(windows - 1) + slide.span() - slide.padding + extra.*axis;
    return slide;
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail

namespace lamina {

/// Spreads each pixel of a (channels, height, width) input over a window of `Channels` output
/// channels, and adds a bias: the transpose of a `Conv2d` with the same options. Options: `Stride`
/// (1), `Padding` (0), which crops the output, `OutputPadding` (0), `Dilation` (1), `Groups` (1)
/// and `NoBias`.
template <Index Channels, Extent Kernel, class... Options>
struct ConvTranspose2d {
  static constexpr std::string_view name = "ConvTranspose2d";

 private:
  friend detail::PartAccess;
  using Spelling = ConvTranspose2d;
  using enum detail::OptionKind;
  using Given = detail::OptionList<Options...>;
  static constexpr detail::SlidingWindow window = detail::window_of<Options...>(Kernel, 1);
  static constexpr detail::ReversedWindow reversed{
      window, Given::template get<detail::OptionKind::output_padding>(Extent{0})};

  template <concepts::StaticShape In>
  static constexpr auto requirements() {
    return LAMINA_NEEDS(Given::only({stride, padding, output_padding, dilation, groups, no_bias}) &&
                            !window.same,
                        "ConvTranspose2d takes no options but Stride, Padding, OutputPadding, "
                        "Dilation, Groups and NoBias, once each") &&
           LAMINA_NEEDS(Channels > 0, "ConvTranspose2d needs one or more output channels") &&
           LAMINA_NEEDS(window.valid() && detail::at_least(window.dilation, 1),
                        "ConvTranspose2d needs a positive kernel, stride and dilation, and no "
                        "negative padding") &&
           LAMINA_NEEDS(reversed.extra_is_small(),
                        "ConvTranspose2d needs an OutputPadding of 0 or more that is less than its "
                        "stride or its dilation") &&
           LAMINA_NEEDS(In::rank == 3,
                        "ConvTranspose2d needs an input of (channels, height, width)") &&
           LAMINA_NEEDS(window.groups_divide<In>(Channels),
                        "ConvTranspose2d needs Groups that divide its input and output channels") &&
           LAMINA_NEEDS(reversed.has_output<In>(),
                        "ConvTranspose2d needs padding that leaves some of its output");
  }

  template <concepts::StaticShape In>
  using Bound =
      detail::BoundTransposedConvolution<reversed.onto<In>(Channels), !Given::has(no_bias), 2>;
};

}  // namespace lamina
