// The part of the device seam for fixed-point numbers. Sums are exact, so a result depends on
// neither the order of the terms, the threads nor the instruction set.
#pragma once

#include "lamina/backend/geometry.hpp"
#include "lamina/core/device.hpp"
#include "lamina/core/fixed.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Images are channels last, and weights are in the order of ConvolutionOperands.
template <FixedPoint T>
struct FixedOperands {
  Geometry geometry;
  Index batch = 0;
  const T* x = nullptr;
  const T* weight = nullptr;
  const T* bias = nullptr;
  T* y = nullptr;
};

constexpr Geometry one_pixel(Index inputs, Index outputs) {
  return {.y = {}, .x = {}, .in_channels = inputs, .out_channels = outputs};
}

// Each of (queue, operands):
//   convolve      y = bias + the convolution of x. A matrix product is one with a single pixel.
//   max_pool      and average_pool
//   rectify       y = max(x, 0), where a sample is one pixel
// and transpose(queue, in, out, count, rows, columns), as MatrixKernels has.
template <concepts::Device D, FixedPoint T>
struct FixedKernels;

}  // namespace lamina::inline LAMINA_ISA::detail
