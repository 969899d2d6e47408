// Resizes and crops a decoded image to a sample's shape. It uses the filters and the rounding of
// Pillow, so that the values match those that torchvision's transforms give for a PIL image. A
// "level" is the 8-bit or 16-bit value of one channel of a pixel.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <vector>

#include "lamina/core/element.hpp"
#include "lamina/core/platform/compiler.hpp"
#include "lamina/core/shape.hpp"

namespace lamina::inline LAMINA_ISA {

/// Says how an image is fitted to a shape. By default it keeps its proportions, is scaled to cover
/// the shape, and is cropped to its centre.
struct ResizeOptions {
  /// If true, each axis is scaled separately, so that the proportions change and need no cropping.
  bool stretch = false;
  /// If true, the filter is bicubic instead of bilinear.
  bool bicubic = false;
  /// The image is scaled to the shape's extents divided by this fraction, and then cropped to its
  /// centre. This is timm's `crop_pct`, and must be from 0.01 to 1.
  double crop_fraction = 1;
};

namespace detail {

// Describes one axis of the upright image, whose pixels may be stored rotated or mirrored.
struct PictureAxis {
  Index length = 0;
  // The stride is negative if the axis runs backwards in memory.
  Index stride = 0;

  Index offset(Index pixel) const { return (stride < 0 ? pixel - (length - 1) : pixel) * stride; }
};

struct PictureAxes {
  PictureAxis rows;
  PictureAxis columns;
};

// Returns the axes that show a row-major image upright, given its EXIF orientation from 1 to 8.
// Orientations above 4 swap the axes, and each group of four covers the ways to mirror them.
inline PictureAxes upright_axes(Index height, Index width, Index channels, int orientation) {
  const int corner = (orientation - 1) % 4;
  const PictureAxis vertical{.length = height, .stride = width * channels};
  const PictureAxis horizontal{.length = width, .stride = channels};
  PictureAxes axes =
      orientation > 4 ? PictureAxes{horizontal, vertical} : PictureAxes{vertical, horizontal};
  if (corner == 1 || corner == 2) axes.columns.stride *= -1;
  if (corner >= 2) axes.rows.stride *= -1;
  return axes;
}

// Resamples one axis from `from` pixels to `resized` pixels, of which only the middle `kept` are
// computed. Each output pixel is a weighted average of a window of source pixels.
class ResizeFilter {
 public:
  LAMINA_LAZY ResizeFilter(Index from, Index resized, Index kept, bool bicubic)
      : windows_(to_size(kept)) {
    const double scale = static_cast<double>(from) / static_cast<double>(resized);
    // When the image shrinks, the filter widens in proportion, which prevents aliasing.
    const double filter_scale = (std::max)(scale, 1.0);
    const double support = filter_scale * (bicubic ? 2 : 1);
    double position = std::nearbyint(static_cast<double>(resized - kept) / 2) + 0.5;
    for (Window& window : windows_) {
      const double centre = scale * position++;
      window.first = std::max<Index>(0, std::llround(centre - support));
      const auto end = std::min<Index>(from, std::llround(centre + support));
      double total = 0;
      for (Index pixel = window.first; pixel < end; ++pixel) {
        const double x = std::abs(static_cast<double>(pixel) + 0.5 - centre) / filter_scale;
        total += window.weights.emplace_back(bicubic ? cubic(x) : (std::max)(0.0, 1 - x));
      }
      for (double& weight : window.weights) weight /= total;
    }
  }

  // Returns the range of source pixels that any output pixel reads.
  Range used() const {
    return {windows_.front().first, windows_.back().first + std::ssize(windows_.back().weights)};
  }

  // Computes one output pixel, rounded to a whole level from 0 to `white`. `level_at(i)` must
  // return the level of source pixel i.
  double apply(Index pixel, double white, const auto& level_at) const {
    const Window& window = windows_[to_size(pixel)];
    double sum = 0;
    Index source = window.first;
    for (const double weight : window.weights) sum += weight * level_at(source++);
    return std::clamp(std::floor(sum + 0.5), 0.0, white);
  }

 private:
  struct Window {
    Index first = 0;
    std::vector<double> weights;
  };

  // This is the cubic convolution kernel with a = -0.5, as in Pillow.
  static double cubic(double x) {
    if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
    return x < 2 ? ((2.5 - 0.5 * x) * x - 4) * x + 2 : 0;
  }

  std::vector<Window> windows_;
};

// Resizes an image whose pixels each have `channels` interleaved levels. Writes one plane of
// `height` by `width` values from 0 to 1 for each channel.
template <class Level, concepts::Scalar T>
void resize_picture(const Level* pixels, PictureAxes axes, Index channels, Index height,
                    Index width, const ResizeOptions& options, T* planes) {
  constexpr double white = static_cast<Level>(-1);
  auto full_height = static_cast<Index>(static_cast<double>(height) / options.crop_fraction);
  auto full_width = static_cast<Index>(static_cast<double>(width) / options.crop_fraction);
  if (!options.stretch) {
    const Index proportional_width = full_height * axes.columns.length / axes.rows.length;
    if (proportional_width < full_width)
      full_height = full_width * axes.rows.length / axes.columns.length;
    full_width = (std::max)(full_width, proportional_width);
  }
  const ResizeFilter horizontal{axes.columns.length, full_width, width, options.bicubic};
  const ResizeFilter vertical{axes.rows.length, full_height, height, options.bicubic};

  // As in Pillow, the rows are resized first and rounded to whole levels, and then the columns.
  // This is done for one band of columns at a time, so that a tall, thin image needs little memory.
  constexpr Index band = 16;
  const Range rows = vertical.used();
  std::vector<Level> resized_rows(to_size(rows.size() * band));
  for (Index channel = 0; channel < channels; ++channel) {
    for (Index left = 0; left < width; left += band) {
      const Index count = (std::min)(band, width - left);
      for (Index row = 0; row < rows.size(); ++row) {
        const Level* source_row = pixels + channel + axes.rows.offset(rows.begin + row);
        const auto in_row = [&](Index column) { return source_row[axes.columns.offset(column)]; };
        for (Index x = 0; x < count; ++x) {
          resized_rows[to_size(row * band + x)] =
              static_cast<Level>(horizontal.apply(left + x, white, in_row));
        }
      }
      for (Index y = 0; y < height; ++y) {
        for (Index x = 0; x < count; ++x) {
          const auto in_band = [&](Index row) {
            return resized_rows[to_size((row - rows.begin) * band + x)];
          };
          planes[(channel * height + y) * width + left + x] =
              static_cast<T>(vertical.apply(y, white, in_band)) / static_cast<T>(white);
        }
      }
    }
  }
}

}  // namespace detail
}  // namespace lamina::inline LAMINA_ISA
