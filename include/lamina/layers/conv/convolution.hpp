// Defines `Conv2d` and `Conv1d`, which check their options and input shapes. The passes are in
// bound_convolution.hpp, and the arithmetic of output sizes is in window.hpp.
#pragma once

#include "lamina/layers/conv/bound_convolution.hpp"

namespace lamina {

/// Cross-correlates a (channels, height, width) input with `Channels` filters, and adds a bias. The
/// options are `Stride` (default 1), `Padding` (default 0) or `SamePadding`, `Dilation` (default
/// 1), `Groups` (default 1) and `NoBias`.
template <Index Channels, Extent Kernel, class... Options>
struct Conv2d {
  static constexpr std::string_view name = "Conv2d";

 private:
  friend detail::PartAccess;
  using Spelling = Conv2d;
  using enum detail::OptionKind;
  using Given = detail::OptionList<Options...>;
  static constexpr detail::SlidingWindow window = detail::window_of<Options...>(Kernel, 1);

  template <concepts::Shape In>
  static constexpr auto requirements() {
    return LAMINA_NEEDS(Given::only({stride, padding, dilation, groups, no_bias}),
                        "Conv2d takes no options but Stride, Padding or SamePadding, Dilation, "
                        "Groups and NoBias, once each") &&
           LAMINA_NEEDS(Channels > 0, "Conv2d needs one or more output channels") &&
           LAMINA_NEEDS(window.stride_suits_padding(),
                        "Conv2d needs a stride of 1 for SamePadding") &&
           LAMINA_NEEDS(window.valid(),
                        "Conv2d needs a positive kernel and stride, and no negative padding") &&
           LAMINA_NEEDS(detail::at_least(window.dilation, 1), "Conv2d needs a positive dilation") &&
           LAMINA_NEEDS(In::rank == 3, "Conv2d needs an input of (channels, height, width)") &&
           LAMINA_NEEDS(detail::extent_of<In>(0) != dynamic,
                        "Conv2d needs a static number of channels") &&
           LAMINA_NEEDS(window.groups_divide<In>(Channels),
                        "Conv2d needs Groups that divide its input and output channels") &&
           LAMINA_NEEDS(window.fits<In>(),
                        "Conv2d needs a kernel no larger than its padded input, once dilated");
  }

  template <concepts::Shape In>
  using Bound =
      detail::BoundConvolution<window.geometry_for<In>(Channels), !Given::has(no_bias), 2>;
};

/// Cross-correlates a (channels, length) input with `Channels` filters, and adds a bias. It has the
/// options of `Conv2d`, each with a single number.
template <Index Channels, Index Kernel, class... Options>
struct Conv1d {
  static constexpr std::string_view name = "Conv1d";

 private:
  friend detail::PartAccess;
  using Spelling = Conv1d;
  using enum detail::OptionKind;
  using Given = detail::OptionList<Options...>;
  static constexpr detail::SlidingWindow window = detail::window_of<Options...>(Kernel, 1);

  template <concepts::Shape In>
  static constexpr auto requirements() {
    return LAMINA_NEEDS(Given::only({stride, padding, dilation, groups, no_bias}),
                        "Conv1d takes no options but Stride, Padding or SamePadding, Dilation, "
                        "Groups and NoBias, once each") &&
           LAMINA_NEEDS(window.one_number_each(), "Conv1d needs one number in each option") &&
           LAMINA_NEEDS(Channels > 0, "Conv1d needs one or more output channels") &&
           LAMINA_NEEDS(window.stride_suits_padding(),
                        "Conv1d needs a stride of 1 for SamePadding") &&
           LAMINA_NEEDS(window.valid(),
                        "Conv1d needs a positive kernel and stride, and no negative padding") &&
           LAMINA_NEEDS(detail::at_least(window.dilation, 1), "Conv1d needs a positive dilation") &&
           LAMINA_NEEDS(In::rank == 2, "Conv1d needs an input of (channels, length)") &&
           LAMINA_NEEDS(detail::extent_of<In>(0) != dynamic,
                        "Conv1d needs a static number of channels") &&
           LAMINA_NEEDS(window.groups_divide<In>(Channels),
                        "Conv1d needs Groups that divide its input and output channels") &&
           LAMINA_NEEDS(window.fits<In>(),
                        "Conv1d needs a kernel no larger than its padded input, once dilated");
  }

  template <concepts::Shape In>
  using Bound =
      detail::BoundConvolution<window.geometry_for<In>(Channels), !Given::has(no_bias), 1>;
};

}  // namespace lamina
