// Maps between the input and output pixels of a convolution, for the GPU's own kernels. Pixels are
// numbered through the whole batch, and a filter position is kernel row * kernel width + kernel
// column. The geometry is a template argument, so that the divisions are by constants.
#pragma once

#include "lamina/backend/cuda/launch.hpp"
#include "lamina/backend/geometry.hpp"

namespace lamina::inline LAMINA_ISA::detail::cuda {

// Returns the input pixel that an output pixel reads at a filter position, or -1 if that is
// padding.
template <Geometry G>
LAMINA_DEVICE Index pixel_under(Index output, Index filter_position) {
  constexpr Geometry g = G;
  constexpr Index height = g.y.out();
  constexpr Index width = g.x.out();
  const Index row =
      g.y.start(output / width % height) + filter_position / g.x.kernel * g.y.dilation;
  const Index column = g.x.start(output % width) + filter_position % g.x.kernel * g.x.dilation;
  if (row < 0 || row >= g.y.in || column < 0 || column >= g.x.in) return -1;
  return (output / (height * width) * g.y.in + row) * g.x.in + column;
}

// Calls visit(output pixel, filter position) for each output pixel that reads the given input
// pixel.
template <Geometry G, class Visit>
LAMINA_DEVICE void for_each_window_over(Index input, const Visit& visit) {
  constexpr Geometry g = G;
  constexpr Index height = g.y.out();
  constexpr Index width = g.x.out();
  constexpr Index down = g.y.filter_position_step();
  constexpr Index across = g.x.filter_position_step();
  const Index sample = input / (g.y.in * g.x.in);
  const Index row = input / g.x.in % g.y.in;
  const Index column = input % g.x.in;
  for (Index i = g.y.first_filter_position(row); i < g.y.kernel; i += down) {
    const Index y = (row + g.y.padding - i * g.y.dilation) / g.y.stride;
    if (y < 0 || y >= height) continue;
    for (Index j = g.x.first_filter_position(column); j < g.x.kernel; j += across) {
      const Index x = (column + g.x.padding - j * g.x.dilation) / g.x.stride;
      if (x >= 0 && x < width) visit((sample * height + y) * width + x, i * g.x.kernel + j);
    }
  }
}

}  // namespace lamina::inline LAMINA_ISA::detail::cuda
