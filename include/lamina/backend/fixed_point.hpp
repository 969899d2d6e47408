// The operations on fixed-point numbers, which only the CPU has. Sums are exact, so a result
// depends on neither the order of the terms, the threads nor the instruction set.
//
// FixedKernels<Device, T> has, each of (queue, FixedOperands<T>):
//   convolve      y = bias + the convolution of x. A matrix product is one with a single pixel.
//   max_pool      and average_pool
//   rectify       y = max(x, 0), where a sample is one pixel
// and transpose(queue, in, out, count, rows, columns), as Matrices has.
#pragma once

#include "lamina/backend/cpu/fixed_point.hpp"
