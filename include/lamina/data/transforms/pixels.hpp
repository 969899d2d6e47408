// Moves the pixels of one image in host memory. The last two axes are its height and width, and any
// before them count as channels.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <initializer_list>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "lamina/core/input.hpp"

namespace lamina::inline LAMINA_ISA {

/// What lies beyond an image's edge.
enum class PaddingMode : std::uint8_t {
  constant,   ///< A fill.
  edge,       ///< The edge's pixel.
  reflect,    ///< The image, mirrored without that pixel.
  symmetric,  ///< The image, mirrored with it.
};

namespace detail {

// A setting written as one number for all channels, or as a list with one for each.
class ChannelValues {
 public:
  ChannelValues(double all = 0) : all_(all) {}
  ChannelValues(std::initializer_list<double> each) : each_(each) {}
  ChannelValues(std::vector<double> each) : each_(std::move(each)) {}

  double operator[](Index channel) const {
    return each_.empty() ? all_ : each_[each_.size() == 1 ? 0 : to_size(channel)];
  }

  void check(std::string_view owner, std::string_view setting, std::integral auto channels) const {
    if (each_.size() > 1 && std::ssize(each_) != channels) {
      fail(owner, " needs one ", setting, ", or one for each of the ", channels, " channels, not ",
           each_.size());
    }
    for (Index channel = 0; channel < channels; ++channel) {
      const double value = (*this)[channel];
      if (!std::isfinite(value)) fail(owner, " needs a finite ", setting, ", not ", value);
    }
  }

 private:
  double all_ = 0;
  std::vector<double> each_;
};

template <concepts::StaticShape S>
  requires(S::rank >= 2)
struct Raster {
  static constexpr Index height = S::extents[S::rank - 2];
  static constexpr Index width = S::extents[S::rank - 1];
  static constexpr Index area = height * width;
  static constexpr Index channels = S::size / area;
};

// Whether a model's or a data set's input is one tensor of floating-point numbers.
template <class In>
concept RealInput = Field<In> && std::floating_point<typename Typed<In>::Element>;
template <class In>
concept ImageInput = RealInput<In> && ShapeOf<In>::rank == 3;

// The input that a transform's context holds.
template <class Context, class X = decltype(std::declval<Context>().input())>
using InputIn = Of<typename X::Element, typename X::Shape>;

// A copy that lasts until this thread's next call. Each thread has its own, since several may read
// one data set.
template <concepts::Element T>
const T* spare_copy(const T* elements, Index count) {
  thread_local Tensor<Shape<dynamic>, Cpu, T> spare;
  if (spare.size() < count) spare = Tensor<Shape<dynamic>, Cpu, T>(count);
  std::copy_n(elements, count, spare.data());
  return spare.data();
}

template <class S, class T>
void flip_horizontally(View<S, Cpu, T> image) {
  constexpr Index width = Raster<S>::width;
  for (Index at = 0; at < S::size; at += width) {
    std::reverse(image.data() + at, image.data() + at + width);
  }
}

template <class S, class T>
void flip_vertically(View<S, Cpu, T> image) {
  using R = Raster<S>;
  for (Index channel = 0; channel < R::channels; ++channel) {
    T* plane = image.data() + channel * R::area;
    for (Index y = 0; y < R::height / 2; ++y) {
      T* row = plane + y * R::width;
      std::swap_ranges(row, row + R::width, plane + (R::height - 1 - y) * R::width);
    }
  }
}

// Throws unless every crop of the padded image can be made, and holds some of the image.
template <concepts::StaticShape S>
void check_padding(std::string_view owner, Index padding) {
  constexpr Index side = (std::min)(Raster<S>::height, Raster<S>::width);
  if (padding < 0 || padding >= side) {
    fail(owner, " needs a padding from 0 to ", side - 1, " for images of shape ", S::extents,
         ", not ", padding);
  }
}

// The position whose pixel is seen at `at`, or -1 for the fill.
constexpr Index source_of(Index at, Index extent, PaddingMode mode) {
  if (at >= 0 && at < extent) return at;
  if (mode == PaddingMode::constant) return -1;
  if (mode == PaddingMode::edge) return at < 0 ? 0 : extent - 1;
  const Index repeated = mode == PaddingMode::symmetric ? 1 : 0;
  return at < 0 ? -at - repeated : 2 * (extent - 1) - at + repeated;
}

// Replaces an image by the window of its size whose corner is at (top, left) in it. Each of those
// is less than its extent away from 0.
template <class S, class T>
void crop_at(View<S, Cpu, T> image, Index top, Index left, PaddingMode mode,
             const ChannelValues& fill) {
  using R = Raster<S>;
  if (top == 0 && left == 0) return;
  const Range inside{.begin = (std::max)(-left, Index{0}),
                     .end = R::width - (std::max)(left, Index{0})};
  const Range outside = left < 0 ? Range{0, inside.begin} : Range{inside.end, R::width};
  for (Index channel = 0; channel < R::channels; ++channel) {
    T* plane = image.data() + channel * R::area;
    const T* original = spare_copy(plane, R::area);
    const auto blank = static_cast<T>(fill[channel]);
    for (Index y = 0; y < R::height; ++y) {
      T* row = plane + y * R::width;
      const Index source_row = source_of(y + top, R::height, mode);
      if (source_row < 0) {
        std::fill_n(row, R::width, blank);
        continue;
      }
      const T* from = original + source_row * R::width;
      std::copy_n(from + inside.begin + left, inside.size(), row + inside.begin);
      for (Index x = outside.begin; x < outside.end; ++x) {
        const Index source = source_of(x + left, R::width, mode);
        row[x] = source < 0 ? blank : from[source];
      }
    }
  }
}

}  // namespace detail
}  // namespace lamina::inline LAMINA_ISA
