// Defines `ConvTranspose2d`. It is described by the ordinary convolution that it reverses, which
// maps its output back to its input. This file finds that convolution, and bound_convolution.hpp
// has the passes.
#pragma once

#include "lamina/layers/conv/bound_convolution.hpp"

namespace lamina {

/// Sets how many rows and columns a transposed convolution adds at the end of its output. A strided
/// convolution reduces several input sizes to the same output size, and this chooses among them.
template <Extent Extra>
struct OutputPadding : detail::Option<detail::OptionKind::output_padding, Extra> {};

}  // namespace lamina

namespace lamina::inline LAMINA_ISA::detail {

// Finds the convolution that a transposed convolution reverses. Below, `In` is the shape of the
// transposed convolution's input, which is the ordinary one's output.
struct ReversedWindow {
  SlidingWindow window;
  Extent output_padding;

  // As in PyTorch, the output padding must be less than the stride or the dilation on each axis.
  constexpr bool output_padding_valid() const {
    return at_least(output_padding, 0) &&
           (output_padding.height < window.stride.height ||
            output_padding.height < window.dilation.height) &&
           (output_padding.width < window.stride.width ||
            output_padding.width < window.dilation.width);
  }

  template <concepts::Shape In>
  constexpr bool has_output() const {
    return has_output(&Extent::height, extent_of<In>(1)) &&
           has_output(&Extent::width, extent_of<In>(2));
  }

  // Returns the ordinary convolution's geometry, given the transposed one's output `channels`.
  template <concepts::Shape In>
  constexpr Geometry geometry_for(Index channels) const {
    return {.y = along(&Extent::height, extent_of<In>(1)),
            .x = along(&Extent::width, extent_of<In>(2)),
            .in_channels = channels,
            .out_channels = extent_of<In>(0),
            .groups = window.groups};
  }

 private:
  // Describes one axis of the ordinary convolution for any size of its input, which is the output
  // padding longer than its windows need.
  constexpr WindowAxis along_any(Index Extent::* axis) const {
    WindowAxis path = window.along(axis, dynamic);
    path.overhang = -(output_padding.*axis);
    return path;
  }

  // Describes that axis with the input size that gives this many windows.
  constexpr WindowAxis along(Index Extent::* axis, Index windows) const {
    const WindowAxis path = along_any(axis);
    return windows == dynamic ? path : path.at(shortest_input(path, windows));
  }

  constexpr bool has_output(Index Extent::* axis, Index windows) const {
    return windows == dynamic || shortest_input(along_any(axis), windows) > 0;
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail

namespace lamina {

/// Computes the transpose of a `Conv2d` with the same options: it spreads each pixel of a
/// (channels, height, width) input over a window of `Channels` output channels, and adds a bias.
/// The options are `Stride` (default 1), `Padding` (default 0), which crops the output,
/// `OutputPadding` (default 0), `Dilation` (default 1), `Groups` (default 1) and `NoBias`.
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

  template <concepts::Shape In>
  static constexpr auto requirements() {
    return LAMINA_NEEDS(Given::only({stride, padding, output_padding, dilation, groups, no_bias}) &&
                            !window.same,
                        "ConvTranspose2d takes no options but Stride, Padding, OutputPadding, "
                        "Dilation, Groups and NoBias, once each") &&
           LAMINA_NEEDS(Channels > 0, "ConvTranspose2d needs one or more output channels") &&
           LAMINA_NEEDS(window.valid() && detail::at_least(window.dilation, 1),
                        "ConvTranspose2d needs a positive kernel, stride and dilation, and no "
                        "negative padding") &&
           LAMINA_NEEDS(reversed.output_padding_valid(),
                        "ConvTranspose2d needs an OutputPadding of 0 or more that is less than its "
                        "stride or its dilation") &&
           LAMINA_NEEDS(In::rank == 3,
                        "ConvTranspose2d needs an input of (channels, height, width)") &&
           LAMINA_NEEDS(detail::extent_of<In>(0) != dynamic,
                        "ConvTranspose2d needs a static number of channels") &&
           LAMINA_NEEDS(window.groups_divide<In>(Channels),
                        "ConvTranspose2d needs Groups that divide its input and output channels") &&
           LAMINA_NEEDS(reversed.has_output<In>(),
                        "ConvTranspose2d needs padding that leaves some of its output");
  }

  template <concepts::Shape In>
  using Bound = detail::BoundTransposedConvolution<reversed.geometry_for<In>(Channels),
                                                   !Given::has(no_bias), 2>;
};

}  // namespace lamina
