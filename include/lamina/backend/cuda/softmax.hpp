// Implements softmax and log-softmax on the GPU. A slice is the logits along the softmax's axis. A
// team of threads passes over its slice several times, and only the first pass misses the cache.
#pragma once

#include <array>
#include <limits>

#include "lamina/backend/cuda/reduce/slice_team.hpp"
#include "lamina/backend/scoring.hpp"

namespace lamina::inline LAMINA_ISA::detail {
namespace cuda {

// A NaN or a positive infinity makes the sum of the exponentials NaN, and so the whole slice.
template <concepts::Scalar T, bool Log>
struct SoftmaxForward {
  static constexpr int resident_blocks = 2;

  SliceGrid grid;
  const T* x;
  T* y;

  LAMINA_DEVICE void operator()(Index block, int thread, void* shared) const {
    const SliceTeam team{grid, block, thread, shared};
    const auto logit = [&](ElementIndex element) { return x[element.offset]; };
    const T highest = team.reduce(-std::numeric_limits<T>::infinity(), logit,
                                  [](T a, T b) { return maximum(a, b); });
    const T sum = team.sum<T, 1>(
        [&](ElementIndex element) { return std::array<T, 1>{exp(logit(element) - highest)}; })[0];
    const T normaliser = Log ? log(sum) : 1 / sum;
    team.for_each(logit, [&](ElementIndex element, T value) {
      y[element.offset] = Log ? value - highest - normaliser : exp(value - highest) * normaliser;
    });
  }
};

template <concepts::Scalar T, bool Log>
struct SoftmaxBackward {
  static constexpr int resident_blocks = 2;

  SliceGrid grid;
  const T* y;
  const T* dy;
  T* dx;

  LAMINA_DEVICE void operator()(Index block, int thread, void* shared) const {
    using Gradient = SoftmaxGradient<Log>;
    const SliceTeam team{grid, block, thread, shared};
    const T sum = team.sum<T, 1>([&](ElementIndex element) {
      return std::array<T, 1>{Gradient::term(y[element.offset], dy[element.offset])};
    })[0];
    team.for_each(
        [&](ElementIndex at) { return Gradient::result(y[at.offset], dy[at.offset], sum); },
        [&](ElementIndex at, T gradient) { dx[at.offset] = gradient; });
  }
};

}  // namespace cuda

template <concepts::Scalar T>
struct Softmaxes<Cuda, T> {
  static void forward(Queue<Cuda> /*queue*/, AxisSlices slices, const T* x, T* y) {
    launch<cuda::SoftmaxForward<T, false>>(slices, x, y);
  }
  static void log_forward(Queue<Cuda> /*queue*/, AxisSlices slices, const T* x, T* y) {
    launch<cuda::SoftmaxForward<T, true>>(slices, x, y);
  }

  static void backward(Queue<Cuda> /*queue*/, AxisSlices slices, const T* y, const T* dy, T* dx) {
    launch<cuda::SoftmaxBackward<T, false>>(slices, y, dy, dx);
  }
  static void log_backward(Queue<Cuda> /*queue*/, AxisSlices slices, const T* y, const T* dy,
                           T* dx) {
    launch<cuda::SoftmaxBackward<T, true>>(slices, y, dy, dx);
  }

 private:
  template <class Kernel, concepts::ViewElement... Elements>
  static void launch(AxisSlices slices, Elements*... arrays) {
    const cuda::SliceGrid grid{slices};
    cuda::for_each_block(grid.blocks(), cuda::block_threads * sizeof(T), Kernel{grid, arrays...});
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail
