// What convolutions and pools share: a window that slides over a (channels, height, width) input.
#pragma once

#include "lamina/layers/layer.hpp"
#include "lamina/layers/options.hpp"

namespace lamina::detail {

struct SlidingWindow {
  Extent kernel;
  Extent stride;
  Extent padding;

  constexpr bool valid() const {
    return at_least(kernel, 1) && at_least(stride, 1) && at_least(padding, 0);
  }

  template <concepts::StaticShape In>
  constexpr Geometry over(Index out_channels = extent_of<In>(0)) const {
    return {.y = {extent_of<In>(1), kernel.height, stride.height, padding.height},
            .x = {extent_of<In>(2), kernel.width, stride.width, padding.width},
            .in_channels = extent_of<In>(0),
            .out_channels = out_channels};
  }

  template <concepts::StaticShape In>
  constexpr bool fits() const {
    const Geometry g = over<In>();
    return g.y.kernel <= g.y.padded() && g.x.kernel <= g.x.padded();
  }

  // Otherwise a pool could have a window with nothing but padding under it.
  constexpr bool padded_by_half_at_most() const {
    return 2 * padding.height <= kernel.height && 2 * padding.width <= kernel.width;
  }
};

template <class... Options>
constexpr SlidingWindow window_of(Extent kernel, Extent default_stride) {
  using Given = OptionList<Options...>;
  return {.kernel = kernel,
          .stride = Given::template get<OptionKind::stride>(default_stride),
          .padding = Given::template get<OptionKind::padding>(Extent{0})};
}

template <Geometry G>
using ImageAfter = Shape<G.out_channels, G.y.out(), G.x.out()>;

}  // namespace lamina::detail
