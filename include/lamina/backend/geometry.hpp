// How windows slide over an image.
#pragma once

#include "lamina/core/platform/compiler.hpp"
#include "lamina/core/shape.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// A window's path along one axis.
struct WindowAxis {
  Index in = 1;
  Index kernel = 1;
  Index stride = 1;
  Index padding = 0;
  Index dilation = 1;  // between the taps of a convolution's kernel
  // If positive, the number of windows, which is then not as many as fit in the padded input.
  Index windows = 0;
  // If positive, the number of windows, which then take whatever sizes cover the input.
  Index adaptive = 0;

  // From a window's first tap to its last.
  LAMINA_HOST_DEVICE constexpr Index span() const { return dilation * (kernel - 1) + 1; }
  // The input under a window's first tap, which is negative in the padding.
  LAMINA_HOST_DEVICE constexpr Index start(Index position) const {
    return position * stride - padding;
  }

  // With whatever more the last window needs.
  LAMINA_HOST_DEVICE constexpr Index padded() const {
    const Index reach = windows > 0 ? (windows - 1) * stride + span() : 0;
    return reach > in + 2 * padding ? reach : in + 2 * padding;
  }

  LAMINA_HOST_DEVICE constexpr Index out() const {
    if (adaptive > 0) return adaptive;
    return windows > 0 ? windows : (in + 2 * padding - span()) / stride + 1;
  }

  // Equal paths compare equal however they were asked for, and so share their kernels.
  constexpr WindowAxis with_windows(Index count) const {
    WindowAxis result = *this;
    if (span() > padded() || count != out()) result.windows = count;
    return result;
  }

  // The taps that meet one input, in some window or in one beyond the ends, start at first_tap and
  // are tap_step apart. If there are none, the first is beyond the kernel.
  LAMINA_HOST_DEVICE constexpr Index first_tap(Index input) const {
    if (dilation == 1) return (input + padding) % stride;
    Index tap = 0;
    while (tap < kernel && (input + padding - tap * dilation) % stride != 0) ++tap;
    return tap;
  }
  LAMINA_HOST_DEVICE constexpr Index tap_step() const {
    Index step = dilation == 1 ? stride : 1;
    while (step * dilation % stride != 0) ++step;
    return step;
  }

  // The rest is for pools, which have no dilation.

  // The inputs under one window, leaving out the padding.
  LAMINA_HOST_DEVICE constexpr Range window(Index position) const {
    if (adaptive > 0) {
      return {.begin = position * in / adaptive,
              .end = ((position + 1) * in + adaptive - 1) / adaptive};
    }
    const Index begin = start(position);
    return {.begin = begin < 0 ? 0 : begin, .end = begin + kernel > in ? in : begin + kernel};
  }

  // What an average divides by. As in PyTorch the padding counts, but nothing beyond it does.
  LAMINA_HOST_DEVICE constexpr Index divisor(Index position) const {
    if (adaptive > 0) return window(position).size();
    const Index room = in + padding - start(position);
    return room < kernel ? room : kernel;
  }

  // The windows that one input is under.
  LAMINA_HOST_DEVICE constexpr Range windows_over(Index input) const {
    if (adaptive > 0) {
      return {.begin = input * adaptive / in, .end = ((input + 1) * adaptive + in - 1) / in};
    }
    const Index before = input + padding - kernel;
    const Index end = (input + padding) / stride + 1;
    return {.begin = before < 0 ? 0 : before / stride + 1, .end = end < out() ? end : out()};
  }
};

// One sample of a convolution or a pool. Images are channels-last.
struct Geometry {
  WindowAxis y;
  WindowAxis x;
  Index in_channels = 1;
  Index out_channels = 1;
  Index groups = 1;  // of channels. A filter sees only the inputs of its own group.

  LAMINA_HOST_DEVICE constexpr Index in_size() const { return y.in * x.in * in_channels; }
  LAMINA_HOST_DEVICE constexpr Index out_size() const { return y.out() * x.out() * out_channels; }
  LAMINA_HOST_DEVICE constexpr Index group_inputs() const { return in_channels / groups; }
  LAMINA_HOST_DEVICE constexpr Index group_outputs() const { return out_channels / groups; }
  // The inputs of one filter.
  LAMINA_HOST_DEVICE constexpr Index depth() const { return y.kernel * x.kernel * group_inputs(); }
  // Whether each filter sees one of several channels.
  constexpr bool depthwise() const { return groups > 1 && groups == in_channels; }
};

}  // namespace lamina::inline LAMINA_ISA::detail
