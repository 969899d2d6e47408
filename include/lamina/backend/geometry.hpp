// Provides the index arithmetic of convolutions and pooling: which inputs each sliding window
// covers, and which windows cover each input. Both devices use it, at compile time and inside
// kernels.
//
// A layer's geometry may have a `dynamic` height or width. Functions that depend on the image's
// size then apply only to the geometry that `at` returns for an actual size.
#pragma once

#include <algorithm>
#include <cstdint>

#include "lamina/core/platform/compiler.hpp"
#include "lamina/core/platform/wide_product.hpp"
#include "lamina/core/shape.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// How a window slides along one axis of an image. In the functions, `position` is an index in the
// output, `input` is an index in the unpadded input, and a filter position is an index in the
// kernel.
struct WindowAxis {
  // `in` is the extent of the input, without padding. It may be `dynamic`.
  Index in = 1;
  Index kernel = 1;
  Index stride = 1;
  Index padding = 0;
  Index dilation = 1;
  // If `windows` is positive, it is the number of windows, in place of the number that fit in the
  // padded input. Pooling with `CeilMode` needs that, for example.
  Index windows = 0;
  // If `adaptive` is positive, it is the number of windows of an adaptive pool, whose sizes are
  // chosen to cover the input.
  Index adaptive = 0;
  // A dynamic axis cannot state its `windows`. It states instead how far the last window may reach
  // beyond the padded input, or if this is negative, how far before that it must end.
  Index overhang = 0;
  // If this is set, an average pool divides by the number of inputs in each window.
  bool excludes_padding = false;

  // Returns the extent of the dilated kernel.
  LAMINA_HOST_DEVICE constexpr Index span() const { return dilation * (kernel - 1) + 1; }
  // Returns the input index at which a window starts, which is negative in the leading padding.
  LAMINA_HOST_DEVICE constexpr Index start(Index position) const {
    return position * stride - padding;
  }

  // Returns the extent of the padded input, including any extra padding that the last window needs.
  LAMINA_HOST_DEVICE constexpr Index padded() const {
    const Index reach = windows > 0 ? (windows - 1) * stride + span() : 0;
    return reach > in + 2 * padding ? reach : in + 2 * padding;
  }

  // Returns the number of windows, which is the extent of the output.
  LAMINA_HOST_DEVICE constexpr Index out() const {
    if (adaptive > 0) return adaptive;
    return windows > 0 ? windows : (in + 2 * padding - span()) / stride + 1;
  }

  // Returns a copy that has `count` windows. It sets `windows` only if that is necessary, so that
  // equivalent axes are equal as template arguments and share their compiled kernels.
  constexpr WindowAxis with_windows(Index count) const {
    WindowAxis result = *this;
    if (span() > padded() || count != out()) result.windows = count;
    return result;
  }

  // Returns a dynamic axis with this extent of its input. A static axis is returned as it is. An
  // empty batch may have any extent, so one that is too short for a window is raised.
  constexpr WindowAxis at(Index extent) const {
    if (in != dynamic) return *this;
    WindowAxis result = *this;
    result.in = (std::max)({extent, least_input(), Index{1}});
    result.overhang = 0;
    if (overhang == 0) return result;
    return result.with_windows((result.in - least_input()) / stride + 1);
  }

  // Returns the shortest input that has a window, which is zero or less if the padding alone has
  // one. Each further `stride` inputs add a window.
  constexpr Index least_input() const { return span() - 2 * padding - overhang; }

  // Returns whether each input is a window by itself.
  constexpr bool is_pointwise() const {
    return kernel == 1 && stride == 1 && padding == 0 && windows == 0 && overhang == 0;
  }

  // Returns whether a dilation leaves gaps between the inputs that the windows read.
  constexpr bool skips_inputs() const { return padded() == in && out() < dilation; }

  // The filter positions that can fall on a given input start at the one returned here, and are
  // `filter_position_step()` apart. Some may belong to windows beyond the ends of the output, which
  // the caller must skip. If there are none, the result is at least `kernel`.
  LAMINA_HOST_DEVICE constexpr Index first_filter_position(Index input) const {
    if (dilation == 1) return (input + padding) % stride;
    Index offset = 0;
    while (offset < kernel && (input + padding - offset * dilation) % stride != 0) ++offset;
    return offset;
  }
  LAMINA_HOST_DEVICE constexpr Index filter_position_step() const {
    Index step = dilation == 1 ? stride : 1;
    while (step * dilation % stride != 0) ++step;
    return step;
  }

  // The remaining functions assume that there is no dilation, as in pooling.

  // Returns the inputs that a window covers, leaving out the padding.
  LAMINA_HOST_DEVICE constexpr Range window(Index position) const {
    if (adaptive > 0) {
      return {.begin = position * in / adaptive,
              .end = ((position + 1) * in + adaptive - 1) / adaptive};
    }
    const Index begin = start(position);
    return {.begin = begin < 0 ? 0 : begin, .end = begin + kernel > in ? in : begin + kernel};
  }

  // Returns this axis's factor in the divisor of an average pool. By default the padding
  // counts, but any part of the window beyond the padding does not.
  LAMINA_HOST_DEVICE constexpr Index divisor(Index position) const {
    if (adaptive > 0 || excludes_padding) return window(position).size();
    const Index room = in + padding - start(position);
    return room < kernel ? room : kernel;
  }

  // Returns the windows that cover an input.
  LAMINA_HOST_DEVICE constexpr Range windows_over(Index input) const {
    if (adaptive > 0) {
      return {.begin = input * adaptive / in, .end = ((input + 1) * adaptive + in - 1) / in};
    }
    const Index before = input + padding - kernel;
    const Index end = (input + padding) / stride + 1;
    return {.begin = before < 0 ? 0 : before / stride + 1, .end = end < out() ? end : out()};
  }
};

// The actual size of the input of a convolution or a pool.
struct InputSize {
  Index height = 0;
  Index width = 0;
};

// The shape of a convolution or a pool, for one sample. Images are stored channels-last.
struct Geometry {
  WindowAxis y;
  WindowAxis x;
  Index in_channels = 1;
  Index out_channels = 1;
  // The channels are divided into this many groups, and a filter reads only its own group's inputs.
  Index groups = 1;

  // Returns the extents of the output, either of which may be `dynamic`.
  constexpr Index out_height() const {
    return y.in == dynamic && y.adaptive == 0 ? dynamic : y.out();
  }
  constexpr Index out_width() const {
    return x.in == dynamic && x.adaptive == 0 ? dynamic : x.out();
  }

  constexpr bool is_dynamic() const { return y.in == dynamic || x.in == dynamic; }
  // Returns the geometry for an image of this size, of which only the dynamic extents are read.
  constexpr Geometry at(InputSize size) const {
    return {y.at(size.height), x.at(size.width), in_channels, out_channels, groups};
  }

  LAMINA_HOST_DEVICE constexpr Index in_size() const { return y.in * x.in * in_channels; }
  LAMINA_HOST_DEVICE constexpr Index out_size() const { return y.out() * x.out() * out_channels; }
  LAMINA_HOST_DEVICE constexpr Index group_inputs() const { return in_channels / groups; }
  LAMINA_HOST_DEVICE constexpr Index group_outputs() const { return out_channels / groups; }
  // Returns the number of weights in one filter, which is the K dimension of the equivalent GEMM.
  LAMINA_HOST_DEVICE constexpr Index depth() const { return y.kernel * x.kernel * group_inputs(); }
  // Returns whether there are several input channels and each filter reads only one of them.
  constexpr bool depthwise() const { return groups > 1 && groups == in_channels; }
};

// A positive number by which a kernel divides its indices. If it is `Known`, the compiler replaces
// the division with a multiplication and a shift. If `Known` is `dynamic`, the constructor does so.
template <Index Known>
struct Divisor {
  constexpr explicit Divisor(Index /*value*/) {}

  LAMINA_HOST_DEVICE static constexpr Index value() { return Known; }
  LAMINA_HOST_DEVICE static constexpr Index quotient(Index index) { return index / Known; }
  LAMINA_HOST_DEVICE static constexpr Index remainder(Index index) { return index % Known; }
};

template <>
class Divisor<dynamic> {
 public:
  // The factor is 2^(63 + shift) / value, rounded up, where 2^shift is the first power of two that
  // reaches the value. Its error is then too small to change the quotient of any Index.
  constexpr explicit Divisor(Index value) : value_(value) {
    const auto divisor = static_cast<std::uint64_t>(value);
    constexpr std::uint64_t top = std::uint64_t{1} << 63U;
    factor_ = top / divisor;
    std::uint64_t rest = top % divisor;
    for (; std::uint64_t{1} << shift_ < divisor; ++shift_) {
      const bool carries = 2 * rest >= divisor;
      factor_ = 2 * factor_ + (carries ? 1 : 0);
      rest = 2 * rest - (carries ? divisor : 0);
    }
    if (rest > 0) ++factor_;
  }

  LAMINA_HOST_DEVICE constexpr Index value() const { return value_; }
  // The index must not be negative.
  LAMINA_HOST_DEVICE Index quotient(Index index) const {
    return static_cast<Index>(multiply_high(2 * static_cast<std::uint64_t>(index), factor_) >>
                              shift_);
  }
  LAMINA_HOST_DEVICE Index remainder(Index index) const { return index - quotient(index) * value_; }

 private:
  Index value_;
  std::uint64_t factor_ = 0;
  std::uint64_t shift_ = 0;
};

}  // namespace lamina::inline LAMINA_ISA::detail
