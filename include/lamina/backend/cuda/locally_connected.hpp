// Implements locally connected layers on the GPU, with one thread for each element of a result. The
// threads of the output and of the input's gradient are ordered by pixel and then by sample, so
// that those which read the same weights run together.
#pragma once

#include <cstddef>

#include "lamina/backend/cuda/launch.hpp"
#include "lamina/backend/locally_connected.hpp"

namespace lamina::inline LAMINA_ISA::detail {
namespace cuda {

template <concepts::Scalar T>
struct LocalForward {
  LocallyConnectedOperands<T> op;

  LAMINA_DEVICE void operator()(Index i) const {
    const Geometry& g = op.geometry;
    const Index n = g.out_channels;
    const Index pixel = i / n / op.batch;
    const Index sample = i / n % op.batch;
    const KernelSpan down = KernelSpan::at(g.y, pixel / g.x.out());
    const KernelSpan across = KernelSpan::at(g.x, pixel % g.x.out());
    T total = op.bias != nullptr ? op.bias[pixel * n + i % n] : T(0);
    for (Index ky = down.filter_positions.begin; ky < down.filter_positions.end; ++ky) {
      const Index input_row = sample * g.y.in + down.origin + ky;
      const Index input = (input_row * g.x.in + across.origin) * g.in_channels;
      const Index weight = (pixel * g.y.kernel + ky) * g.x.kernel * g.in_channels;
      T sum = 0;
      for (Index k = across.filter_positions.begin * g.in_channels;
           k < across.filter_positions.end * g.in_channels; ++k) {
        sum += op.x[input + k] * op.weight[(weight + k) * n + i % n];
      }
      total += sum;
    }
    op.y[sample * g.out_size() + pixel * n + i % n] = total;
  }
};

template <concepts::Scalar T>
struct LocalWeightGradient {
  LocallyConnectedOperands<T> op;

  LAMINA_DEVICE void operator()(Index i) const {
    const Geometry& g = op.geometry;
    const Index n = g.out_channels;
    const Index pixel = i / n / g.depth();
    const Index k = i / n % g.depth();
    const Index filter_position = k / g.in_channels;
    const Index y = KernelSpan::at(g.y, pixel / g.x.out()).origin + filter_position / g.x.kernel;
    const Index x = KernelSpan::at(g.x, pixel % g.x.out()).origin + filter_position % g.x.kernel;
    if (y < 0 || y >= g.y.in || x < 0 || x >= g.x.in) return;
    const T* input = op.x + (y * g.x.in + x) * g.in_channels + k % g.in_channels;
    const T* dy = op.dy + pixel * n + i % n;
    T sum = 0;
    for (Index sample = 0; sample < op.batch; ++sample) {
      sum += input[sample * g.in_size()] * dy[sample * g.out_size()];
    }
    op.dweight[i] += sum;
  }
};

template <concepts::Scalar T>
struct LocalInputGradient {
  LocallyConnectedOperands<T> op;

  LAMINA_DEVICE void operator()(Index i) const {
    const Geometry& g = op.geometry;
    const Index n = g.out_channels;
    const Index channel = i % g.in_channels;
    const Index sample = i / g.in_channels % op.batch;
    const Index pixel = i / g.in_channels / op.batch;
    const Index input_row = pixel / g.x.in;
    const Index column = pixel % g.x.in;
    const Range down = g.y.windows_over(input_row);
    const Range across = g.x.windows_over(column);
    T total = 0;
    for (Index y = down.begin; y < down.end; ++y) {
      for (Index x = across.begin; x < across.end; ++x) {
        const Index window = y * g.x.out() + x;
        const Index row = window * g.y.kernel + input_row - KernelSpan::at(g.y, y).origin;
        const Index filter_position = row * g.x.kernel + column - KernelSpan::at(g.x, x).origin;
        const T* w = op.weight + (filter_position * g.in_channels + channel) * n;
        const T* dy = op.dy + sample * g.out_size() + window * n;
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
    cuda::for_each_index(op.batch * op.geometry.out_size(), cuda::LocalForward<T>{op});
  }

  static void weight_gradient(Queue<Cuda> /*queue*/, const LocallyConnectedOperands<T>& op) {
    cuda::for_each_index(op.geometry.depth() * op.geometry.out_size(),
                         cuda::LocalWeightGradient<T>{op});
  }

  static void input_gradient(Queue<Cuda> /*queue*/, const LocallyConnectedOperands<T>& op) {
    cuda::for_each_index(op.batch * op.geometry.in_size(), cuda::LocalInputGradient<T>{op});
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail
