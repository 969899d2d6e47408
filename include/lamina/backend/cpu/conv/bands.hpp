// A direct convolution goes through an image in bands of rows, which stay in the cache and let
// threads share a small batch.
#pragma once

#include <algorithm>
#include <bit>

#include "lamina/backend/cpu/simd/packet.hpp"
#include "lamina/backend/geometry.hpp"

namespace lamina::inline LAMINA_ISA::detail::cpu {

class Bands {
 public:
  // Each band has whole tiles of a grid this high.
  LAMINA_ONE_COPY Bands(const Geometry& g, Index height, Index tile_rows)
      : tile_rows_(tile_rows), tiles_(height / tile_rows) {
    constexpr Index most_elements = Index{1} << 16;
    constexpr Index most_work = Index{1} << 24;
    const Index wanted = (std::max)(divide_up(g.in_size() + g.out_size(), most_elements),
                                    divide_up(g.out_size() * g.depth(), most_work));
    // Each band reads all the filters, and adds to all their gradients.
    constexpr Index fewest_pixels = 128;
    const Index most = (std::min)(tiles_, divide_up(g.y.out() * g.x.out(), fewest_pixels));
    count_ = (std::min)(most, static_cast<Index>(std::bit_ceil(to_size(wanted))));
  }

  Index count() const { return count_; }

  // The last band takes whatever is left of `height`.
  Range rows(Index band, Index height) const {
    const Range tiles = share_of(tiles_, band, count_);
    return {tiles.begin * tile_rows_, band + 1 == count_ ? height : tiles.end * tile_rows_};
  }

 private:
  Index tile_rows_;
  Index tiles_;
  Index count_;
};

// The distance between the pixels that tiles read. At multiples of a large power of two they would
// crowd into a few sets of the cache, so then a copy spreads them.
constexpr Index input_pixel(const Geometry& g) {
  return g.in_channels % 128 == 0 ? g.in_channels + 16 : g.in_channels;
}

constexpr Index input_row(const Geometry& g) { return g.x.padded() * input_pixel(g); }

// The inputs of some rows of windows, inside a border of zeros.
struct PaddedBand {
  Geometry g;
  Index most_windows;

  Index row = input_row(g);
  bool needed = g.y.padded() * row > g.in_size();
  Index size = needed ? ((most_windows - 1) * g.y.stride + g.y.span()) * row : 0;

  // Returns where they start: in the image itself if it needs no border. The sides of `padded` are
  // not written, so they are zeroed once for many bands.
  template <concepts::Scalar T>
  LAMINA_NOINLINE const T* of(const T* image, Range windows, T* padded) const {
    const Index top = g.y.start(windows.begin);
    if (!needed) return image + top * row;
    const Index pixel = input_pixel(g);
    const Index runs = pixel == g.in_channels ? 1 : g.x.in;
    const Index length = g.x.in / runs * g.in_channels;
    const Index bottom = g.y.start(windows.end - 1) + g.y.span();
    for (Index y = top; y < bottom; ++y) {
      T* to = padded + (y - top) * row + g.x.padding * pixel;
      if (y < 0 || y >= g.y.in) {
        std::fill_n(to, g.x.in * pixel, T(0));
        continue;
      }
      for (Index run = 0; run < runs; ++run, to += pixel) {
        for_each_packet<T>(length,
                           [to, from = image + (y * runs + run) * length](Index i, auto lanes) {
                             Packet<T>::load(from + i, lanes).store(to + i, lanes);
                           });
      }
    }
    return padded;
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail::cpu
