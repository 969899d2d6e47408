// Maps between the input and output pixels of a convolution, for the GPU's own kernels. Pixels are
// numbered through the whole batch, and a filter position is kernel row * kernel width + kernel
// column. The geometry is a template argument, so that divisions by its static parts are by
// constants.
#pragma once

#include "lamina/backend/cuda/launch.hpp"
#include "lamina/backend/geometry.hpp"

namespace lamina::inline LAMINA_ISA::detail::cuda {

// The pixels of the convolution `G`, which a kernel takes as an argument.
template <Geometry G>
class PixelMap {
 public:
  // `g` is G at the image's actual size.
  constexpr explicit PixelMap(const Geometry& g)
      : in_height_(g.y.in), in_width_(g.x.in), height_(g.y.out()), width_(g.x.out()) {}

  // Returns the input pixel that an output pixel reads at a filter position, or -1 if that is
  // padding.
  LAMINA_DEVICE Index pixel_under(Index output, Index filter_position) const {
    constexpr Geometry g = G;
    const Index rows = width_.quotient(output);
    const Index row =
        g.y.start(height_.remainder(rows)) + filter_position / g.x.kernel * g.y.dilation;
    const Index column =
        g.x.start(width_.remainder(output)) + filter_position % g.x.kernel * g.x.dilation;
    if (row < 0 || row >= in_height_.value() || column < 0 || column >= in_width_.value())
      return -1;
    return (height_.quotient(rows) * in_height_.value() + row) * in_width_.value() + column;
  }

  // Calls visit(output pixel, filter position) for each output pixel that reads the given input
  // pixel.
  template <class Visit>
  LAMINA_DEVICE void for_each_window_over(Index input, const Visit& visit) const {
    constexpr Geometry g = G;
    constexpr Index down = g.y.filter_position_step();
    constexpr Index across = g.x.filter_position_step();
    const Index height = height_.value();
    const Index width = width_.value();
    const Index rows = in_width_.quotient(input);
    const Index sample = in_height_.quotient(rows);
    const Index row = in_height_.remainder(rows);
    const Index column = in_width_.remainder(input);
    for (Index i = g.y.first_filter_position(row); i < g.y.kernel; i += down) {
      const Index y = (row + g.y.padding - i * g.y.dilation) / g.y.stride;
      if (y < 0 || y >= height) continue;
      for (Index j = g.x.first_filter_position(column); j < g.x.kernel; j += across) {
        const Index x = (column + g.x.padding - j * g.x.dilation) / g.x.stride;
        if (x >= 0 && x < width) visit((sample * height + y) * width + x, i * g.x.kernel + j);
      }
    }
  }

 private:
  Divisor<G.y.in> in_height_;
  Divisor<G.x.in> in_width_;
  Divisor<G.out_height()> height_;
  Divisor<G.out_width()> width_;
};

}  // namespace lamina::inline LAMINA_ISA::detail::cuda
