// Defines `save_image_grid`, which draws a batch of images or filters as the tiles of one PNG file,
// like torchvision's `save_image`.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>

#include "lamina/core/tensor.hpp"
#include "lamina/io/file/atomic_file.hpp"
#include "lamina/io/plots/finite_range.hpp"
#include "lamina/io/plots/png_writer.hpp"

namespace lamina::inline LAMINA_ISA {

/// Holds the options of `save_image_grid`.
struct GridOptions {
  /// This is the number of tiles in a row. With 0, the grid is about square.
  Index columns = 0;
  /// Each element is drawn as a square of this many pixels on a side. With 0, the zoom is the
  /// smallest that makes a tile's longer side at least 48 pixels.
  Index zoom = 0;
  /// The smallest value is drawn black and the largest white. If this is true, those are found for
  /// each tile separately, and otherwise over all the tiles.
  bool scale_each = false;
};

namespace detail {

// Gives the number and the shape of the tiles. A tile has 1 channel for grey, or 3 for RGB.
struct Tiles {
  Index count;
  Index channels;
  Index height;
  Index width;
};

// Lays out the tiles in rows and columns, with a gap around each. `left` and `top` give a tile's
// position in pixels.
struct TileGrid {
  LAMINA_LAZY TileGrid(const Tiles& all, const GridOptions& options)
      : tiles(all), columns((std::min)(options.columns, all.count)), zoom(options.zoom) {
    constexpr Index min_tile_side = 48;
    constexpr Index max_area = Index{1} << 28;
    if (tiles.count == 0) fail("save_image_grid needs at least one image");
    if (columns < 0 || zoom < 0) fail("save_image_grid needs columns and a zoom of 0 or more");
    if (columns == 0) columns = std::lround(std::ceil(std::sqrt(tiles.count)));
    if (zoom == 0) zoom = (min_tile_side - 1) / (std::max)(tiles.height, tiles.width) + 1;
    gap = (std::max)(gap, zoom / 2);
    rows = (tiles.count - 1) / columns + 1;
    const auto length = [&](Index count, Index extent) {
      const double tile = static_cast<double>(extent) * static_cast<double>(zoom);
      return static_cast<double>(count) * tile +
             static_cast<double>(count + 1) * static_cast<double>(gap);
    };
    if (length(columns, tiles.width) * length(rows, tiles.height) > max_area) {
      fail("save_image_grid cannot draw more than ", max_area,
           " pixels: give it fewer images or a smaller zoom");
    }
  }

  std::size_t left(Index column) const {
    return to_size(gap + column * (tiles.width * zoom + gap));
  }
  std::size_t top(Index row) const { return to_size(gap + row * (tiles.height * zoom + gap)); }

  Tiles tiles;
  Index columns;
  Index zoom;
  Index rows = 0;
  Index gap = 2;
};

// Scales a value to the range 0 to 255. Positive infinity is white, and NaN and negative infinity
// are black.
inline std::uint8_t grey_level(double value, const FiniteRange& range) {
  if (!std::isfinite(value)) return value > 0 ? 255 : 0;
  return static_cast<std::uint8_t>(std::lround(255 * range.fraction(value)));
}

// Draws the tiles, and returns the bytes of the PNG file.
template <concepts::Element T>
std::string grid_picture(const T* values, const TileGrid& grid, bool scale_each) {
  const auto [count, channels, height, width] = grid.tiles;
  const Index size = channels * height * width;
  const std::size_t zoom = to_size(grid.zoom);
  png::Canvas canvas{grid.left(grid.columns), grid.top(grid.rows), to_size(channels)};
  FiniteRange range;
  for (Index tile = 0; tile < count; ++tile, values += size) {
    if (scale_each || tile == 0) {
      range = {};
      for (const T value : std::span{values, to_size(scale_each ? size : count * size)}) {
        range.include(static_cast<double>(value));
      }
    }
    for (Index i = 0; i < size; ++i) {
      canvas.fill_square(grid.left(tile % grid.columns) + to_size(i % width) * zoom,
                         grid.top(tile / grid.columns) + to_size(i / width % height) * zoom, zoom,
                         to_size(i / width / height),
                         grey_level(static_cast<double>(values[i]), range));
    }
  }
  return canvas.file();
}

template <concepts::Element T>
void write_image_grid(const std::filesystem::path& path, const T* values, const Tiles& tiles,
                      const GridOptions& options) {
  const std::string bytes = grid_picture(values, TileGrid{tiles, options}, options.scale_each);
  AtomicFile file{path};
  file.write(bytes.data(), bytes.size());
  file.commit();
}

}  // namespace detail

/// Draws images or filters of shape (N, C, H, W) or (N, H, W), on any device, as a PNG file. Three
/// channels are drawn as RGB. With any other number, each channel is a grey tile of its own. Throws
/// if there is no image, an option is negative, the picture would have over 2^28 pixels, or the
/// file cannot be written.
template <concepts::Tensor X>
void save_image_grid(const X& images, const std::filesystem::path& path,
                     const GridOptions& options = {}) {
  constexpr int rank = X::Shape::rank;
  constexpr bool holds_images = rank == 3 || rank == 4;
  static_assert(holds_images, "save_image_grid needs a tensor of shape (N, C, H, W) or (N, H, W)");
  if constexpr (holds_images) {
    const auto copy = images.template to<Cpu>();
    const Index channels = rank == 4 && copy.extent(1) == 3 ? 3 : 1;
    const Index height = copy.extent(rank - 2);
    const Index width = copy.extent(rank - 1);
    const Index count = copy.size() / (channels * height * width);
    detail::write_image_grid(path, copy.data(), {count, channels, height, width}, options);
  }
}

}  // namespace lamina::inline LAMINA_ISA
