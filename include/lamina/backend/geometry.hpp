// Provides the index arithmetic of convolutions and pooling: which inputs each sliding window
// covers, and which windows cover each input. Both devices use it, at compile time and inside
// kernels.
#pragma once

#include "lamina/core/platform/compiler.hpp"
#include "lamina/core/shape.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// How a window slides along one axis of an image. In the functions, `position` is an index in the
// output, `input` is an index in the unpadded input, and a filter position is an index in the
// kernel.
struct WindowAxis {
  // `in` is the extent of the input, without padding.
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

  // Returns this axis's factor in the divisor of an average pool. As in PyTorch, the padding
  // counts, but any part of the window beyond the padding does not.
  LAMINA_HOST_DEVICE constexpr Index divisor(Index position) const {
    if (adaptive > 0) return window(position).size();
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

// The shape of a convolution or a pool, for one sample. Images are stored channels-last.
struct Geometry {
  WindowAxis y;
  WindowAxis x;
  Index in_channels = 1;
  Index out_channels = 1;
  // The channels are divided into this many groups, and a filter reads only its own group's inputs.
  Index groups = 1;

  LAMINA_HOST_DEVICE constexpr Index in_size() const { return y.in * x.in * in_channels; }
  LAMINA_HOST_DEVICE constexpr Index out_size() const { return y.out() * x.out() * out_channels; }
  LAMINA_HOST_DEVICE constexpr Index group_inputs() const { return in_channels / groups; }
  LAMINA_HOST_DEVICE constexpr Index group_outputs() const { return out_channels / groups; }
  // Returns the number of weights in one filter, which is the K dimension of the equivalent GEMM.
  LAMINA_HOST_DEVICE constexpr Index depth() const { return y.kernel * x.kernel * group_inputs(); }
  // Returns whether there are several input channels and each filter reads only one of them.
  constexpr bool depthwise() const { return groups > 1 && groups == in_channels; }
};

}  // namespace lamina::inline LAMINA_ISA::detail
