// Implements locally connected layers on the GPU, with one thread for each element of a result. The
// threads of the output and of the input's gradient are ordered by pixel and then by sample, so
// that those which read the same weights run together.
#pragma once

#include <cstddef>

#include "lamina/backend/cuda/conv/windows.hpp"
#include "lamina/backend/locally_connected.hpp"

namespace lamina::inline LAMINA_ISA::detail {
namespace cuda {

// The operands, with their extents prepared for dividing indices.
template <concepts::Scalar T>
struct LocalShape {
  LocallyConnectedOperands<T> op;
  Windows<Index> down{op.geometry.y};
  Windows<Index> across{op.geometry.x};
  Extent<Index> batch{op.batch};
  Extent<Index> in_channels{op.geometry.in_channels};
  Extent<Index> out_channels{op.geometry.out_channels};
  Extent<Index> kernel_height{op.geometry.y.kernel};
  Extent<Index> kernel_width{op.geometry.x.kernel};
  Index out_size = op.geometry.out_size();
};

template <concepts::Scalar T>
struct LocalForward {
  LocalShape<T> shape;

  LAMINA_DEVICE void operator()(Index i) const {
    const LocallyConnectedOperands<T>& op = shape.op;
    const Geometry& g = op.geometry;
    const Index n = g.out_channels;
    const Index filter = shape.out_channels.take_from(i);
    const Index sample = shape.batch.take_from(i);
    const Index pixel = i;
    const KernelSpan across = KernelSpan::at(g.x, shape.across.out.take_from(i));
    const KernelSpan down = KernelSpan::at(g.y, i);
    T total = op.bias != nullptr ? op.bias[pixel * n + filter] : T(0);
    for (Index ky = down.filter_positions.begin; ky < down.filter_positions.end; ++ky) {
      const Index input_row = sample * g.y.in + down.origin + ky;
      const Index input = (input_row * g.x.in + across.origin) * g.in_channels;
      const Index weight = (pixel * g.y.kernel + ky) * g.x.kernel * g.in_channels;
      T sum = 0;
      for (Index k = across.filter_positions.begin * g.in_channels;
           k < across.filter_positions.end * g.in_channels; ++k) {
        sum += op.x[input + k] * op.weight[(weight + k) * n + filter];
      }
      total += sum;
    }
    op.y[sample * shape.out_size + pixel * n + filter] = total;
  }
};

template <concepts::Scalar T>
struct LocalWeightGradient {
  LocalShape<T> shape;

  LAMINA_DEVICE void operator()(Index weight) const {
    const LocallyConnectedOperands<T>& op = shape.op;
    const Geometry& g = op.geometry;
    Index i = weight;
    const Index filter = shape.out_channels.take_from(i);
    const Index channel = shape.in_channels.take_from(i);
    const Index kx = shape.kernel_width.take_from(i);
    const Index ky = shape.kernel_height.take_from(i);
    const Index pixel = i;
    const Index x = g.x.start(shape.across.out.take_from(i)) + kx;
    const Index y = g.y.start(i) + ky;
    if (y < 0 || y >= g.y.in || x < 0 || x >= g.x.in) return;
    const T* input = op.x + (y * g.x.in + x) * g.in_channels + channel;
    const T* dy = op.dy + pixel * g.out_channels + filter;
    T sum = 0;
    for (Index sample = 0; sample < op.batch; ++sample) {
      sum += input[sample * g.in_size()] * dy[sample * shape.out_size];
    }
    op.dweight[weight] += sum;
  }
};

template <concepts::Scalar T>
struct LocalInputGradient {
  LocalShape<T> shape;

  LAMINA_DEVICE void operator()(Index i) const {
    const LocallyConnectedOperands<T>& op = shape.op;
    const Geometry& g = op.geometry;
    const Index n = g.out_channels;
    const Index channel = shape.in_channels.take_from(i);
    const Index sample = shape.batch.take_from(i);
    const Index pixel = i;
    const Index column = shape.across.in.take_from(i);
    const Index input_row = i;
    const Interval<Index> down = shape.down.windows_over(input_row);
    const Interval<Index> across = shape.across.windows_over(column);
    T total = 0;
    for (Index y = down.begin; y < down.end; ++y) {
      for (Index x = across.begin; x < across.end; ++x) {
        const Index window = y * shape.across.out.value() + x;
        const Index row = window * g.y.kernel + input_row - g.y.start(y);
        const Index filter_position = row * g.x.kernel + column - g.x.start(x);
        const T* w = op.weight + (filter_position * g.in_channels + channel) * n;
        const T* dy = op.dy + sample * shape.out_size + window * n;
        T sum = 0;
        for (Index k = 0; k < n; ++k) sum += w[k] * dy[k];
        total += sum;
      }
    }
    op.dx[sample * g.in_size() + pixel * g.in_channels + channel] = total;
  }
};

}  // namespace cuda

template <concepts::Scalar T>
struct LocallyConnectedKernels<Cuda, T> {
  static std::size_t workspace(Queue<Cuda> queue, const Geometry& /*g*/, Index /*batch*/) {
    return queue.workspace.used();
  }

  static void forward(Queue<Cuda> /*queue*/, const LocallyConnectedOperands<T>& op) {
    cuda::for_each_index(op.batch * op.geometry.out_size(),
                         cuda::LocalForward<T>{cuda::LocalShape<T>{op}});
  }

  static void weight_gradient(Queue<Cuda> /*queue*/, const LocallyConnectedOperands<T>& op) {
    cuda::for_each_index(op.geometry.depth() * op.geometry.out_size(),
                         cuda::LocalWeightGradient<T>{cuda::LocalShape<T>{op}});
  }

  static void input_gradient(Queue<Cuda> /*queue*/, const LocallyConnectedOperands<T>& op) {
    cuda::for_each_index(op.batch * op.geometry.in_size(),
                         cuda::LocalInputGradient<T>{cuda::LocalShape<T>{op}});
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail
