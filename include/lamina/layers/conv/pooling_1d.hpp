// Defines the pooling layers for a (channels, length) input. They use the implementation in
// pooling.hpp, and treat the input as an image of one row.
#pragma once

#include "lamina/layers/conv/pooling.hpp"

namespace lamina {

/// Takes the largest value in each window of a (channels, length) input. It has the options of
/// `MaxPool2d`, each with a single number.
template <Index Kernel, class... Options>
struct MaxPool1d {
  static constexpr std::string_view name = "MaxPool1d";

 private:
  friend detail::PartAccess;
  using Spelling = MaxPool1d;
  static constexpr detail::SlidingWindow window = detail::window_of<Options...>(Kernel, Kernel);

  template <concepts::Shape In>
  static constexpr auto requirements() {
    return LAMINA_NEEDS(detail::are_max_pool_options<Options...>,
                        "MaxPool1d takes no options but Stride, Padding and CeilMode, once each") &&
           LAMINA_NEEDS(window.one_number_each(), "MaxPool1d needs one number in each option") &&
           LAMINA_NEEDS(window.valid(),
                        "MaxPool1d needs a positive kernel and stride, and no negative padding") &&
           LAMINA_NEEDS(window.padded_by_half_at_most(),
                        "MaxPool1d needs padding of at most half its kernel") &&
           LAMINA_NEEDS(In::rank == 2, "MaxPool1d needs an input of (channels, length)") &&
           LAMINA_NEEDS(detail::extent_of<In>(0) != dynamic,
                        "MaxPool1d needs a static number of channels") &&
           LAMINA_NEEDS(window.fits<In>(),
                        "MaxPool1d needs a kernel no larger than its padded input");
  }

  template <concepts::Shape In>
  using Bound = detail::BoundPool<detail::Pool::max, window.geometry_for<In>(), 1>;
};

/// Takes the mean of each window of a (channels, length) input. It has the options of `AvgPool2d`,
/// each with a single number.
template <Index Kernel, class... Options>
struct AvgPool1d {
  static constexpr std::string_view name = "AvgPool1d";

 private:
  friend detail::PartAccess;
  using Spelling = AvgPool1d;
  static constexpr detail::SlidingWindow window = detail::window_of<Options...>(Kernel, Kernel);

  template <concepts::Shape In>
  static constexpr auto requirements() {
    return LAMINA_NEEDS(detail::are_average_pool_options<Options...>,
                        "AvgPool1d takes no options but Stride, Padding, CeilMode and "
                        "ExcludePadding, once each") &&
           LAMINA_NEEDS(window.one_number_each(), "AvgPool1d needs one number in each option") &&
           LAMINA_NEEDS(window.valid(),
                        "AvgPool1d needs a positive kernel and stride, and no negative padding") &&
           LAMINA_NEEDS(window.padded_by_half_at_most(),
                        "AvgPool1d needs padding of at most half its kernel") &&
           LAMINA_NEEDS(In::rank == 2, "AvgPool1d needs an input of (channels, length)") &&
           LAMINA_NEEDS(detail::extent_of<In>(0) != dynamic,
                        "AvgPool1d needs a static number of channels") &&
           LAMINA_NEEDS(window.fits<In>(),
                        "AvgPool1d needs a kernel no larger than its padded input");
  }

  template <concepts::Shape In>
  using Bound = detail::BoundPool<detail::Pool::average, window.geometry_for<In>(), 1>;
};

/// Takes the means of windows whose sizes are chosen to give an output of this `Length`.
template <Index Length>
struct AdaptiveAvgPool1d {
  static constexpr std::string_view name = "AdaptiveAvgPool1d";

 private:
  friend detail::PartAccess;
  using Spelling = AdaptiveAvgPool1d;

  template <concepts::Shape In>
  static constexpr detail::Geometry geometry{.y = {},
                                             .x = {.in = In::extents[1], .adaptive = Length},
                                             .in_channels = In::extents[0],
                                             .out_channels = In::extents[0]};

  template <concepts::Shape In>
  static constexpr auto requirements() {
    return LAMINA_NEEDS(Length > 0, "AdaptiveAvgPool1d needs a positive length") &&
           LAMINA_NEEDS(In::rank == 2, "AdaptiveAvgPool1d needs an input of (channels, length)") &&
           LAMINA_NEEDS(detail::extent_of<In>(0) != dynamic,
                        "AdaptiveAvgPool1d needs a static number of channels");
  }

  template <concepts::Shape In>
  using Bound = detail::BoundPool<detail::Pool::average, geometry<In>, 1>;
};

}  // namespace lamina
