// Declares the backend interface for inference with fixed-point numbers, which only the CPU
// implements. Sums are exact, so a result does not depend on the order of the terms, the number of
// threads or the instruction set.
#pragma once

#include "lamina/backend/geometry.hpp"
#include "lamina/core/device.hpp"
#include "lamina/core/fixed.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// The sizes and arrays of a fixed-point operation. Images are channels-last, and weights are
// [kernel height][kernel width][input channel of the group][output channel].
template <FixedPoint T>
struct FixedOperands {
  Geometry geometry;
  Index batch = 0;
  const T* x = nullptr;
  const T* weight = nullptr;
  const T* bias = nullptr;
  T* y = nullptr;
};

// Returns the geometry of a 1 x 1 convolution over a single pixel, which is a matrix
// multiplication.
constexpr Geometry one_pixel(Index inputs, Index outputs) {
  return {.y = {}, .x = {}, .in_channels = inputs, .out_channels = outputs};
}

// A device specialises this with the following functions.
//   convolve(queue, operands)       y = bias + the convolution of x
//   max_pool(queue, operands)
//   average_pool(queue, operands)
//   rectify(queue, operands)        y = max(x, 0), where each sample is described as one pixel
//   transpose(queue, in, out, count, rows, columns)   transposes `count` consecutive matrices
template <concepts::Device D, FixedPoint T>
struct FixedKernels;

}  // namespace lamina::inline LAMINA_ISA::detail
