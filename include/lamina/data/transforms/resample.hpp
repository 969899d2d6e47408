// Warps an image by an affine map, with nearest-neighbour or bilinear interpolation. `RandomAffine`
// uses it.
#pragma once

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "lamina/data/transforms/pixels.hpp"

namespace lamina::inline LAMINA_ISA {

/// Chooses how an image is sampled at a point between its pixels.
enum class InterpolationMode : std::uint8_t {
  nearest,   ///< The nearest pixel is used.
  bilinear,  ///< The four surrounding pixels are blended.
};

namespace detail {

// `AffineMap` is a row-major 2 x 3 matrix that maps an output pixel's (x, y, 1) to the input point
// (x, y) that it is read from. Both points are measured from the middle of the image.
using AffineMap = std::array<double, 6>;

// `SourcePixels` holds the input pixels that contribute to one sampled point, with their weights.
// Pixels outside the image are left out.
template <concepts::StaticShape S>
struct SourcePixels {
  std::array<Index, 4> offsets{};
  std::array<double, 4> weights{};
  std::size_t count = 0;
  // `coverage` is the sum of the weights, which is below 1 if some pixels were outside the image.
  double coverage = 0;

  void add(double x, double y, double weight) {
    using Size = ImageSize<S>;
    if (!(x >= 0 && x < Size::width && y >= 0 && y < Size::height)) return;
    offsets[count] = static_cast<Index>(y) * Size::width + static_cast<Index>(x);
    weights[count++] = weight;
    coverage += weight;
  }

  SourcePixels(double x, double y, bool blend) {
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

  // Returns the interpolated value for one channel. As torchvision does, it interpolates with zeros
  // for the pixels outside the image, and then blends that result with `fill` according to
  // `coverage`.
  template <class T>
  T blend(const T* plane, double fill) const {
    double sum = 0;
    for (std::size_t i = 0; i < count; ++i) {
      sum += weights[i] * static_cast<double>(plane[offsets[i]]);
    }
    return static_cast<T>(sum * coverage + fill * (1 - coverage));
  }
};

// Replaces `image` by its warped version. An image of integers holds class indices, so it always
// uses the nearest pixel.
template <class S, class T>
void resample(View<S, Cpu, T> image, const AffineMap& map, InterpolationMode mode,
              const ChannelValues& fill) {
  using Size = ImageSize<S>;
  constexpr double middle_x = static_cast<double>(Size::width - 1) / 2;
  constexpr double middle_y = static_cast<double>(Size::height - 1) / 2;
  const bool blend = std::is_floating_point_v<T> && mode == InterpolationMode::bilinear;
  const T* original = scratch_copy(image.data(), S::size);
  for (Index row = 0; row < Size::height; ++row) {
    for (Index column = 0; column < Size::width; ++column) {
      const double x = static_cast<double>(column) - middle_x;
      const double y = static_cast<double>(row) - middle_y;
      const SourcePixels<S> sources{map[0] * x + map[1] * y + map[2] + middle_x,
                                    map[3] * x + map[4] * y + map[5] + middle_y, blend};
      for (Index channel = 0; channel < Size::channels; ++channel) {
        const T* plane = original + channel * Size::area;
        T& pixel = image.data()[channel * Size::area + row * Size::width + column];
        if (sources.count == 0) {
          pixel = static_cast<T>(fill[channel]);
        } else {
          pixel = blend ? sources.blend(plane, fill[channel]) : plane[sources.offsets[0]];
        }
      }
    }
  }
}

}  // namespace detail
}  // namespace lamina::inline LAMINA_ISA
