// Fits a decoded picture to a sample's shape, with the filters and the rounding of Pillow.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <vector>

#include "lamina/core/element.hpp"
#include "lamina/core/platform/compiler.hpp"
#include "lamina/core/shape.hpp"

namespace lamina::inline LAMINA_ISA {

/// How an image gets its shape. By default it is scaled to cover the shape, and the middle is kept.
struct ResizeOptions {
  /// Scale each axis by itself, so that none of the image is cut off.
  bool stretch = false;
  /// Use a bicubic filter, not a bilinear one.
  bool bicubic = false;
  /// Scale to the shape's extents divided by this, before the middle is kept. It is timm's
  /// `crop_pct`, from 0.01 to 1.
  double crop_fraction = 1;
};

namespace detail {

// One axis of a picture as it is to be seen, in memory that may be turned or mirrored.
struct PictureAxis {
  Index length = 0;
  Index stride = 0;  // negative if it runs backwards

  Index offset(Index pixel) const { return (stride < 0 ? pixel - (length - 1) : pixel) * stride; }
};

struct PictureAxes {
  PictureAxis rows;
  PictureAxis columns;
};

// The eight orientations of EXIF, of pixels that are stored row by row.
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

// For each of the middle `kept` pixels of an axis that is resized, the pixels that it averages.
class ResizeFilter {
 public:
  LAMINA_LAZY ResizeFilter(Index from, Index resized, Index kept, bool bicubic)
      : windows_(to_size(kept)) {
    const double scale = static_cast<double>(from) / static_cast<double>(resized);
    const double filter_scale = (std::max)(scale, 1.0);  // against aliasing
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

  // The pixels that any of them uses.
  Range used() const {
    return {windows_.front().first, windows_.back().first + std::ssize(windows_.back().weights)};
  }

  // One pixel, as a whole level from 0 to `white`.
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

  static double cubic(double x) {
    if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
    return x < 2 ? ((2.5 - 0.5 * x) * x - 4) * x + 2 : 0;
  }

  std::vector<Window> windows_;
};

// Writes planes of `height` by `width` values from 0 to 1. Each pixel has `channels` levels.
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

  // A band of columns at a time, so that a tall, thin picture needs little memory.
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
