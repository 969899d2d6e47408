// Defines the pixel operations behind the image transforms, such as flipping and cropping. Each
// changes one image in place, in host memory. The last two axes of an image are its height and
// width, and any axes before them count as channels.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <initializer_list>
#include <string_view>
#include <utility>
#include <vector>

#include "lamina/core/input.hpp"
#include "lamina/core/requirement.hpp"

namespace lamina::inline LAMINA_ISA {

/// Chooses the values of the pixels beyond an image's edge, as in torchvision.
enum class PaddingMode : std::uint8_t {
  constant,   ///< They have the fill value.
  edge,       ///< They repeat the pixel at the edge.
  reflect,    ///< They mirror the image, without repeating the pixel at the edge.
  symmetric,  ///< They mirror the image, and repeat the pixel at the edge.
};

namespace detail {

// `ChannelValues` is a setting that users write as one number for all channels, or as a list with
// one for each channel.
class ChannelValues {
 public:
  ChannelValues(double value = 0) : uniform_(value) {}
  ChannelValues(std::initializer_list<double> values) : per_channel_(values) {}
  ChannelValues(std::vector<double> values) : per_channel_(std::move(values)) {}

  double operator[](Index channel) const {
    return per_channel_.empty() ? uniform_
                                : per_channel_[per_channel_.size() == 1 ? 0 : to_size(channel)];
  }

  // Throws unless the values are finite, and there is one for all channels or one for each.
  void check(std::string_view owner, std::string_view setting, std::integral auto channels) const {
    if (per_channel_.size() > 1 && std::ssize(per_channel_) != channels) {
      fail(owner, " needs one ", setting, ", or one for each of the ", channels, " channels, not ",
           per_channel_.size());
    }
    for (Index channel = 0; channel < channels; ++channel) {
      const double value = (*this)[channel];
      if (!std::isfinite(value)) fail(owner, " needs a finite ", setting, ", not ", value);
    }
  }

 private:
  double uniform_ = 0;
  std::vector<double> per_channel_;
};

// `ImageSize` holds the dimensions of an image of shape `S`.
template <concepts::StaticShape S>
  requires(S::rank >= 2)
struct ImageSize {
  static constexpr Index height = S::extents[S::rank - 2];
  static constexpr Index width = S::extents[S::rank - 1];
  static constexpr Index area = height * width;
  static constexpr Index channels = S::size / area;
};

// Holds if a model's or a data set's input is a single tensor of floating-point numbers, with a
// static shape.
template <class In>
concept RealInput =
    Field<In> && std::floating_point<typename Typed<In>::Element> && !ShapeOf<In>::is_dynamic;
template <class In>
concept ImageInput = RealInput<In> && ShapeOf<In>::rank == 3;

// Checks that the input of a built-in transform, and each target that it changes, has a static
// shape.
template <class In, Field... Targets>
constexpr auto check_static() {
  constexpr bool is_ragged =
      has_dynamic_field<typename Parts<In>::Fields> || has_dynamic_field<List<Targets...>>;
  return LAMINA_NEEDS(!is_ragged,
                      "the built-in transforms need samples with static shapes; a transform of "
                      "your own may take dynamic ones");
}

// `InputIn` is the `Of<Element, Shape>` that describes the input in a transform's context.
template <class Context, class X = decltype(std::declval<Context>().input())>
using InputIn = Of<typename X::Element, typename X::Shape>;

// Copies the elements to a scratch buffer, which is valid until this thread's next call. Each
// thread has its own buffer, since several threads may read the same data set.
template <concepts::Element T>
const T* scratch_copy(const T* elements, Index count) {
  thread_local Tensor<Shape<dynamic>, Cpu, T> scratch;
  if (scratch.size() < count) scratch = Tensor<Shape<dynamic>, Cpu, T>(count);
  std::copy_n(elements, count, scratch.data());
  return scratch.data();
}

template <class S, class T>
void flip_horizontally(View<S, Cpu, T> image) {
  constexpr Index width = ImageSize<S>::width;
  for (Index at = 0; at < S::size; at += width) {
    std::reverse(image.data() + at, image.data() + at + width);
  }
}

template <class S, class T>
void flip_vertically(View<S, Cpu, T> image) {
  using Size = ImageSize<S>;
  for (Index channel = 0; channel < Size::channels; ++channel) {
    T* plane = image.data() + channel * Size::area;
    for (Index y = 0; y < Size::height / 2; ++y) {
      T* row = plane + y * Size::width;
      std::swap_ranges(row, row + Size::width, plane + (Size::height - 1 - y) * Size::width);
    }
  }
}

// Throws unless `padding` is at least 0 and less than both sides of the image. Every crop of the
// padded image then contains part of the image, and one reflection is enough to fill the rest.
template <concepts::StaticShape S>
void check_padding(std::string_view owner, Index padding) {
  constexpr Index side = (std::min)(ImageSize<S>::height, ImageSize<S>::width);
  if (padding < 0 || padding >= side) {
    fail(owner, " needs a padding from 0 to ", side - 1, " for images of shape ", S::extents,
         ", not ", padding);
  }
}

// Maps the coordinate `at`, which may lie in the padding, to the coordinate in [0, extent) whose
// pixel appears there. Returns -1 if the fill value appears there.
constexpr Index source_coordinate(Index at, Index extent, PaddingMode mode) {
  if (at >= 0 && at < extent) return at;
  if (mode == PaddingMode::constant) return -1;
  if (mode == PaddingMode::edge) return at < 0 ? 0 : extent - 1;
  const Index repeated = mode == PaddingMode::symmetric ? 1 : 0;
  return at < 0 ? -at - repeated : 2 * (extent - 1) - at + repeated;
}

// Replaces an image by a window of the same size whose top left corner is at (top, left) in the
// image. `mode` supplies the pixels that fall outside. The magnitudes of `top` and `left` must be
// less than the height and the width.
template <class S, class T>
void crop_at(View<S, Cpu, T> image, Index top, Index left, PaddingMode mode,
             const ChannelValues& fill) {
  using Size = ImageSize<S>;
  if (top == 0 && left == 0) return;
  const Range inside{.begin = (std::max)(-left, Index{0}),
                     .end = Size::width - (std::max)(left, Index{0})};
  const Range outside = left < 0 ? Range{0, inside.begin} : Range{inside.end, Size::width};
  for (Index channel = 0; channel < Size::channels; ++channel) {
    T* plane = image.data() + channel * Size::area;
    const T* original = scratch_copy(plane, Size::area);
    const auto fill_value = static_cast<T>(fill[channel]);
    for (Index y = 0; y < Size::height; ++y) {
      T* row = plane + y * Size::width;
      const Index source_row = source_coordinate(y + top, Size::height, mode);
      if (source_row < 0) {
        std::fill_n(row, Size::width, fill_value);
        continue;
      }
      const T* from = original + source_row * Size::width;
      std::copy_n(from + inside.begin + left, inside.size(), row + inside.begin);
      for (Index x = outside.begin; x < outside.end; ++x) {
        const Index source = source_coordinate(x + left, Size::width, mode);
        row[x] = source < 0 ? fill_value : from[source];
      }
    }
  }
}

}  // namespace detail
}  // namespace lamina::inline LAMINA_ISA
