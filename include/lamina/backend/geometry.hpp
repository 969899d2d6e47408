// How windows slide over an image.
#pragma once

#include "lamina/core/platform/compiler.hpp"
#include "lamina/core/shape.hpp"

namespace lamina::detail {

// A window's path along one axis.
struct Slide {
  Index in = 1;
  Index kernel = 1;
  Index stride = 1;
  Index padding = 0;
  // If positive, the number of windows, which then take whatever sizes cover the input.
  Index adaptive = 0;

  LAMINA_HOST_DEVICE constexpr Index padded() const { return in + 2 * padding; }

  LAMINA_HOST_DEVICE constexpr Index out() const {
    return adaptive > 0 ? adaptive : (padded() - kernel) / stride + 1;
  }

  // The inputs under one window, leaving out the padding.
  LAMINA_HOST_DEVICE constexpr Range window(Index position) const {
    if (adaptive > 0) {
      return {.begin = position * in / adaptive,
              .end = ((position + 1) * in + adaptive - 1) / adaptive};
    }
    const Index begin = position * stride - padding;
    return {.begin = begin < 0 ? 0 : begin, .end = begin + kernel > in ? in : begin + kernel};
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
  Slide y;
  Slide x;
  Index in_channels = 1;
  Index out_channels = 1;

  LAMINA_HOST_DEVICE constexpr Index in_size() const { return y.in * x.in * in_channels; }
  LAMINA_HOST_DEVICE constexpr Index out_size() const { return y.out() * x.out() * out_channels; }
  // The inputs of one filter.
  LAMINA_HOST_DEVICE constexpr Index depth() const { return y.kernel * x.kernel * in_channels; }
};

}  // namespace lamina::detail
