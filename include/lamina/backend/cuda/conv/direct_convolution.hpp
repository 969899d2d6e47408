// Implements a direct convolution on the GPU, with one thread for each output or input element. It
// serves depthwise convolutions, and any other whose groups have too few channels to repay a GEMM
// for each.
#pragma once

#include <cstddef>
#include <type_traits>

#include "lamina/backend/cuda/conv/filter_positions.hpp"
#include "lamina/backend/cuda/conv/gemm_convolution.hpp"

namespace lamina::inline LAMINA_ISA::detail::cuda {

template <concepts::Scalar T, Geometry G>
struct DirectOutput {
  ConvolutionOperands<T> op;
  PixelMap<G> map;

  LAMINA_DEVICE void operator()(Index i) const {
    constexpr Geometry g = G;
    constexpr Index inputs = g.group_inputs();
    const Index filter = i % g.out_channels;
    T sum = 0;
    for (Index filter_position = 0; filter_position < g.y.kernel * g.x.kernel; ++filter_position) {
      const Index pixel = map.pixel_under(i / g.out_channels, filter_position);
      if (pixel < 0) continue;
      const T* x = op.x + pixel * g.in_channels + filter / g.group_outputs() * inputs;
      const T* weight = op.weight + filter_position * inputs * g.out_channels + filter;
      for (Index c = 0; c < inputs; ++c) sum += x[c] * weight[c * g.out_channels];
    }
    op.y[i] = activate(op.activation, op.bias == nullptr ? sum : sum + op.bias[filter]);
  }
};

// Computes one element of dx. `op.dy` must be the gradient with respect to the activation's input.
template <concepts::Scalar T, Geometry G>
struct DirectInputGradient {
  ConvolutionOperands<T> op;
  PixelMap<G> map;

  LAMINA_DEVICE void operator()(Index i) const {
    constexpr Geometry g = G;
    constexpr Index inputs = g.group_inputs();
    constexpr Index outputs = g.group_outputs();
    constexpr Index filters = g.out_channels;
    const Index channel = i % g.in_channels;
    const Index first_filter = channel / inputs * outputs;
    T sum = 0;
    map.for_each_window_over(i / g.in_channels, [&](Index pixel, Index filter_position) {
      const T* dz = op.dy + pixel * filters + first_filter;
      const T* weight =
          op.weight + (filter_position * inputs + channel % inputs) * filters + first_filter;
      for (Index c = 0; c < outputs; ++c) sum += dz[c] * weight[c];
    });
    op.dx[i] = op.dx_bias == nullptr ? sum : sum + op.dx_bias[channel];
  }
};

// A job for `reduce_slices` that sums each weight's gradient over the output pixels, so a slice is
// one weight and a position is one pixel. `op.dy` must be the gradient with respect to the
// activation's input.
template <concepts::Scalar T, Geometry G>
struct DirectWeightGradient : Summing<double> {
  ConvolutionOperands<T> op;
  PixelMap<G> map;

  LAMINA_DEVICE double take(ElementIndex element) const {
    constexpr Geometry g = G;
    constexpr Index inputs = g.group_inputs();
    const Index filter = element.slice % g.out_channels;
    const Index row = element.slice / g.out_channels;
    const Index pixel = map.pixel_under(element.position, row / inputs);
    if (pixel < 0) return 0;
    const Index channel = filter / g.group_outputs() * inputs + row % inputs;
    return op.x[pixel * g.in_channels + channel] *
           op.dy[element.position * g.out_channels + filter];
  }
  LAMINA_DEVICE void finish(Index weight, double sum) const {
    op.dweight[weight] += static_cast<T>(sum);
  }
};

template <concepts::Scalar T, Geometry G>
struct DirectConvolution {
  static std::size_t workspace(Queue<Cuda> queue, Index batch, bool training, InputSize size = {}) {
    if (training) queue.workspace.take<T>(batch * G.at(size).out_size());
    return queue.workspace.used();
  }

  static void forward(Queue<Cuda> /*queue*/, const ConvolutionOperands<T>& op) {
    const Geometry g = G.at(op.size);
    for_each_index(op.batch * g.out_size(), DirectOutput<T, G>{op, PixelMap<G>{g}});
  }

  static void backward(Queue<Cuda> queue, const ConvolutionOperands<T>& given) {
    if (!given.wants_gradients()) return;
    const Geometry g = G.at(given.size);
    const ConvolutionOperands<T> op = before_activation(queue, g, given);
    const PixelMap<G> map{g};
    const Index pixels = op.batch * g.y.out() * g.x.out();
    if (op.dx != nullptr) {
      for_each_index(op.batch * g.in_size(), DirectInputGradient<T, G>{op, map});
    }
    if (op.dweight != nullptr) {
      reduce_slices({.length = pixels, .inner = G.depth() * G.out_channels},
                    DirectWeightGradient<T, G>{{}, op, map});
    }
  }
};

constexpr bool has_narrow_groups(const Geometry& g) {
  return g.depthwise() || (g.groups > 1 && g.group_inputs() * g.group_outputs() <= 64);
}

// The convolution that the GPU uses where it does not use cuDNN.
template <concepts::Scalar T, Geometry G>
using BuiltInConvolution =
    std::conditional_t<has_narrow_groups(G), DirectConvolution<T, G>, GemmConvolution<T, G>>;

}  // namespace lamina::inline LAMINA_ISA::detail::cuda
