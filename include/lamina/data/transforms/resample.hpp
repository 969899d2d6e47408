// Reads an image at the points that an affine map gives.
#pragma once

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "lamina/data/transforms/pixels.hpp"

namespace lamina::inline LAMINA_ISA {

/// How an image is read between its pixels.
enum class InterpolationMode : std::uint8_t {
  nearest,   ///< The nearest pixel.
  bilinear,  ///< A blend of the four around the point.
};

namespace detail {

// Two rows that take a pixel's (x, y, 1) to the x and y that it is read from. Both are measured
// from the middle of the image.
using AffineMap = std::array<double, 6>;

// The pixels that are read for one point, and their weights. Those off the image are left out.
template <concepts::StaticShape S>
struct Taps {
  std::array<Index, 4> offsets{};
  std::array<double, 4> weights{};
  std::size_t count = 0;
  double coverage = 0;

  void add(double x, double y, double weight) {
    using R = Raster<S>;
    if (!(x >= 0 && x < R::width && y >= 0 && y < R::height)) return;
    offsets[count] = static_cast<Index>(y) * R::width + static_cast<Index>(x);
    weights[count++] = weight;
    coverage += weight;
  }

  Taps(double x, double y, bool blend) {
    if (!blend) {
      add(std::nearbyint(x), std::nearbyint(y), 1);
      return;
    }
    const double left = std::floor(x);
    const double top = std::floor(y);
    add(left, top, (left + 1 - x) * (top + 1 - y));
    add(left + 1, top, (x - left) * (top + 1 - y));
    add(left, top + 1, (left + 1 - x) * (y - top));
    add(left + 1, top + 1, (x - left) * (y - top));
  }

  // As torchvision does, this takes zeros for the missing pixels, and then fades that to the fill.
  template <class T>
  T blend(const T* plane, double fill) const {
    double sum = 0;
    for (std::size_t i = 0; i < count; ++i)
      sum += weights[i] * static_cast<double>(plane[offsets[i]]);
    return static_cast<T>(sum * coverage + fill * (1 - coverage));
  }
};

// Integers are classes, which are never blended.
template <class S, class T>
void resample(View<S, Cpu, T> image, const AffineMap& map, InterpolationMode mode,
              const ChannelValues& fill) {
  using R = Raster<S>;
  constexpr double middle_x = static_cast<double>(R::width - 1) / 2;
  constexpr double middle_y = static_cast<double>(R::height - 1) / 2;
  const bool blend = std::is_floating_point_v<T> && mode == InterpolationMode::bilinear;
  const T* original = spare_copy(image.data(), S::size);
  for (Index row = 0; row < R::height; ++row) {
    for (Index column = 0; column < R::width; ++column) {
      const double x = static_cast<double>(column) - middle_x;
      const double y = static_cast<double>(row) - middle_y;
      const Taps<S> taps{map[0] * x + map[1] * y + map[2] + middle_x,
                         map[3] * x + map[4] * y + map[5] + middle_y, blend};
      for (Index channel = 0; channel < R::channels; ++channel) {
        const T* plane = original + channel * R::area;
        T& pixel = image.data()[channel * R::area + row * R::width + column];
        if (taps.count == 0) {
          pixel = static_cast<T>(fill[channel]);
        } else {
          pixel = blend ? taps.blend(plane, fill[channel]) : plane[taps.offsets[0]];
        }
      }
    }
  }
}

}  // namespace detail
}  // namespace lamina::inline LAMINA_ISA
