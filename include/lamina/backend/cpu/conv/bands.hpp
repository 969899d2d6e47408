// Splits an image into bands of rows for the direct convolution, and pads each band with zeros. A
// band is small enough to stay in the cache, and bands let the threads share a small batch.
//
// The micro-kernel that reads a band computes a register tile, which is a few rows and columns of
// output pixels. A window is the input pixels that give one output pixel.
#pragma once

#include <algorithm>
#include <bit>

#include "lamina/backend/cpu/simd/packet.hpp"
#include "lamina/backend/geometry.hpp"

namespace lamina::inline LAMINA_ISA::detail::cpu {

// Divides the rows of an image into bands of about equal height.
class Bands {
 public:
  // Chooses the number of bands for `height` rows. Bands start at multiples of `tile_rows`, the
  // height of a register tile.
  LAMINA_ONE_COPY Bands(const Geometry& g, Index height, Index tile_rows)
      : tile_rows_(tile_rows), tiles_(height / tile_rows) {
    constexpr Index most_elements = Index{1} << 16;
    constexpr Index most_work = Index{1} << 24;
    const Index wanted = (std::max)(divide_up(g.in_size() + g.out_size(), most_elements),
                                    divide_up(g.out_size() * g.depth(), most_work));
    // Bands must not be too small, because each one reads all the filters and adds to all their
    // gradients.
    constexpr Index fewest_pixels = 128;
    const Index most = (std::min)(tiles_, divide_up(g.y.out() * g.x.out(), fewest_pixels));
    count_ = (std::min)(most, static_cast<Index>(std::bit_ceil(to_size(wanted))));
  }

  Index count() const { return count_; }

  // Returns the rows of a band. The last band extends to `height`.
  Range rows(Index band, Index height) const {
    const Range tiles = share_of(tiles_, band, count_);
    return {tiles.begin * tile_rows_, band + 1 == count_ ? height : tiles.end * tile_rows_};
  }

 private:
  Index tile_rows_;
  Index tiles_;
  Index count_;
};

// Returns the distance between adjacent pixels in the input that register tiles read. Pixels that
// are a multiple of a large power of two apart would map to only a few cache sets, so those are
// copied with gaps between them, unless the windows read only part of what would be copied.
constexpr Index input_pixel_stride(const Geometry& g) {
  return g.in_channels % 128 == 0 && !g.x.skips_inputs() ? g.in_channels + 16 : g.in_channels;
}

constexpr Index input_row_stride(const Geometry& g) { return g.x.padded() * input_pixel_stride(g); }

// Supplies the input of up to `most_windows` output rows, surrounded by the convolution's zero
// padding. `needed` says whether that takes a copy, and `size` is the copy's number of scalars.
struct PaddedBand {
  Geometry g;
  Index most_windows;

  Index row_stride = input_row_stride(g);
  bool needed = g.y.padded() * row_stride > g.in_size();
  Index size = needed ? ((most_windows - 1) * g.y.stride + g.y.span()) * row_stride : 0;

  // Returns the padded input of the output rows `windows`. It is copied to `padded` if necessary,
  // and is otherwise read from the image in place. The left and right padding is not written, so
  // the caller must zero `padded` once before its first band.
  template <concepts::Scalar T>
  LAMINA_NOINLINE const T* pad(const T* image, Range windows, T* padded) const {
    const Index top = g.y.start(windows.begin);
    if (!needed) return image + top * row_stride;
    const Index pixel = input_pixel_stride(g);
    const Index runs = pixel == g.in_channels ? 1 : g.x.in;
    const Index length = g.x.in / runs * g.in_channels;
    const Index bottom = g.y.start(windows.end - 1) + g.y.span();
    for (Index y = top; y < bottom; ++y) {
      T* to = padded + (y - top) * row_stride + g.x.padding * pixel;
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
