// Implements the forward pass of a depthwise convolution with a common kernel width and stride.
//
// The general micro-kernel (depthwise_tile.hpp) loads an input for each multiply-add. This one
// holds a row of the kernel in registers, loads each input under a run of windows once, and adds it
// to every window that covers it. The two add their terms in the same order.
#pragma once

#include <algorithm>

#include "lamina/backend/cpu/conv/tile.hpp"
#include "lamina/backend/geometry.hpp"

namespace lamina::inline LAMINA_ISA::detail::cpu {

// Describes one row of outputs. `x` and `weight` point to the first of the `rows` rows of the
// kernel that lie inside the image. There must be at least one SIMD vector of channels.
template <concepts::Scalar T>
struct DepthwiseRow {
  const WindowAxis& across;
  Index channels;
  Index rows;
  const T* x;
  Index x_row_step;
  const T* weight;
  const T* bias;
  T* y;
  // Results are clamped to at least this value, so zero applies a ReLU.
  T lower_bound;
};

template <concepts::Scalar T>
using DepthwiseRowKernel = void (*)(DepthwiseRow<T>);

// With a kernel of the same width and one input, this many sums fill 15 of AVX2's 16 registers.
inline constexpr Index depthwise_run = 7;

// Computes one SIMD vector of channels for `count` windows, whose first input would be at the
// offset `first` in a row. Bit i of `inside` says whether input i is needed and is not padding.
template <Index Kernel, Index Stride, concepts::Scalar T>
LAMINA_INLINE void depthwise_windows(const DepthwiseRow<T>& job, Index first, unsigned inside,
                                     Index channel, T* y, Index count) {
  using P = Packet<T>;
  const Index step = job.channels;
  // NOLINTBEGIN(modernize-avoid-c-arrays): these are registers
  P sums[to_size(depthwise_run)];
  P weights[to_size(Kernel)];
  // NOLINTEND(modernize-avoid-c-arrays)
  LAMINA_UNROLL
  for (P& sum : sums) sum = T(0);
  const T* weight = job.weight + channel;
  for (Index row = 0; row < job.rows; ++row) {
    LAMINA_UNROLL
    for (Index k = 0; k < Kernel; ++k, weight += step) weights[k] = P::load(weight);
    Index at = first + row * job.x_row_step + channel;
    LAMINA_UNROLL
    for (Index i = 0; i < (depthwise_run - 1) * Stride + Kernel; ++i, at += step) {
      if ((inside >> i & 1U) == 0) continue;
      const P input = keep_in_register(P::load(job.x + at));
      LAMINA_UNROLL
      for (Index n = 0; n < depthwise_run; ++n) {
        const Index k = i - n * Stride;
        if (k >= 0 && k < Kernel) sums[n] = multiply_add(input, weights[k], sums[n]);
      }
    }
  }
  const P bias = job.bias != nullptr ? P::load(job.bias + channel) : P(0);
  LAMINA_UNROLL
  for (Index n = 0; n < depthwise_run; ++n) {
    if (n < count) maximum(sums[n] + bias, P(job.lower_bound)).store(y + n * step + channel);
  }
}

// The job is passed by value, so that the compiler knows that no SIMD store changes it.
template <concepts::Scalar T, Index Kernel, Index Stride>
LAMINA_FLATTEN LAMINA_NOINLINE void depthwise_row(const DepthwiseRow<T> job) {
  constexpr Index size = Packet<T>::size;
  const WindowAxis across = job.across;
  const Index width = across.out();
  for (Index window = 0; window < width; window += depthwise_run) {
    const Index count = (std::min)(depthwise_run, width - window);
    const Index start = across.start(window);
    const Index end = std::clamp(across.in - start, Index{0}, (count - 1) * Stride + Kernel);
    const unsigned inside = (1U << end) - (1U << std::clamp(-start, Index{0}, end));
    T* const y = job.y + window * job.channels;
    // Masked stores are slow, so the last vector overlaps the one before it.
    for (Index channel = 0; channel < job.channels; channel += size) {
      depthwise_windows<Kernel, Stride>(job, start * job.channels, inside,
                                        (std::min)(channel, job.channels - size), y, count);
    }
  }
}

// Returns whether `depthwise_row` can compute a depthwise convolution of this shape.
template <concepts::Scalar T>
constexpr bool suits_depthwise_row(const Geometry& g) {
  return g.x.kernel >= 2 && g.x.kernel <= 7 && g.x.stride <= 2 && g.x.dilation == 1 &&
         g.out_channels >= Packet<T>::size;
}

}  // namespace lamina::inline LAMINA_ISA::detail::cpu
