// Implements max and average pooling on the GPU. The forward pass has one thread for each output.
// The backward pass has one for each input, which gathers from the windows that cover it, so it
// needs no atomics.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>

#include "lamina/backend/cuda/launch.hpp"
#include "lamina/backend/operations.hpp"

namespace lamina::inline LAMINA_ISA::detail {
namespace cuda {

// The coordinates of an element in a batch of channels-last images.
struct Pixel {
  Index sample;
  Index y;
  Index x;
  Index channel;

  LAMINA_DEVICE static Pixel at(Index i, Index height, Index width, Index channels) {
    const Index pixel = i / channels;
    return {pixel / width / height, pixel / width % height, pixel % width, i % channels};
  }
};

// Reads and writes the argmax index of one output of a max pool, which is the position of the
// maximum within its window. It is stored as a byte if the window is small enough, and otherwise as
// a T.
template <concepts::Scalar T>
struct ArgMaxIndex {
  LAMINA_DEVICE ArgMaxIndex(const PoolingOperands<T>& op, Index sample, Index output)
      : all(op.argmax_indices),
        at(output + sample * argmax_padding),
        is_byte(has_byte_argmax(op.geometry)) {}

  LAMINA_DEVICE void set(Index position) const {
    if (is_byte) {
      static_cast<std::uint8_t*>(all)[at] = static_cast<std::uint8_t>(position);
    } else {
      static_cast<T*>(all)[at] = static_cast<T>(position);
    }
  }
  LAMINA_DEVICE bool is(Index position) const {
    return is_byte ? static_cast<std::uint8_t*>(all)[at] == position
                   : static_cast<T*>(all)[at] == static_cast<T>(position);
  }

  void* all;
  Index at;
  bool is_byte;
};

template <concepts::Scalar T, bool Max>
struct PoolForward {
  PoolingOperands<T> op;

  // As in PyTorch, the first of several equal maxima is chosen, and a NaN replaces any earlier
  // choice.
  LAMINA_DEVICE void operator()(Index i) const {
    const Geometry& g = op.geometry;
    const Pixel out = Pixel::at(i, g.y.out(), g.x.out(), g.in_channels);
    const Range rows = g.y.window(out.y);
    const Range columns = g.x.window(out.x);
    T result = Max ? -std::numeric_limits<T>::infinity() : T(0);
    Index argmax = 0;
    Index position = 0;
    for (Index y = rows.begin; y < rows.end; ++y) {
      for (Index x = columns.begin; x < columns.end; ++x, ++position) {
        const T value =
            op.x[((out.sample * g.y.in + y) * g.x.in + x) * g.in_channels + out.channel];
        if constexpr (!Max) {
          result += value;
        } else if (value > result || std::isnan(value)) {
          result = value;
          argmax = position;
        }
      }
    }
    op.y[i] = Max ? result : result / static_cast<T>(g.y.divisor(out.y) * g.x.divisor(out.x));
    if (Max && op.argmax_indices != nullptr) {
      // If a fused ReLU passes back no gradient, the index is the window's size, which matches no
      // input.
      ArgMaxIndex<T>(op, out.sample, i).set(op.rectified && result <= 0 ? position : argmax);
    }
  }
};

template <concepts::Scalar T, bool Max>
struct PoolBackward {
  PoolingOperands<T> op;

  LAMINA_DEVICE void operator()(Index i) const {
    const Geometry& g = op.geometry;
    const Pixel in = Pixel::at(i, g.y.in, g.x.in, g.in_channels);
    const Range window_rows = g.y.windows_over(in.y);
    const Range window_columns = g.x.windows_over(in.x);
    const Index height = g.y.out();
    const Index width = g.x.out();
    T sum = 0;
    for (Index y = window_rows.begin; y < window_rows.end; ++y) {
      for (Index x = window_columns.begin; x < window_columns.end; ++x) {
        const Index out = ((in.sample * height + y) * width + x) * g.in_channels + in.channel;
        if constexpr (Max) {
          const Range rows = g.y.window(y);
          const Range columns = g.x.window(x);
          const Index position = (in.y - rows.begin) * columns.size() + in.x - columns.begin;
          if (ArgMaxIndex<T>(op, in.sample, out).is(position)) sum += op.dy[out];
        } else {
          sum += op.dy[out] / static_cast<T>(g.y.divisor(y) * g.x.divisor(x));
        }
      }
    }
    op.dx[i] = sum;
  }
};

}  // namespace cuda

template <concepts::Scalar T>
struct Pooling<Cuda, T> {
  using Operands = PoolingOperands<T>;

  static void max_forward(Queue<Cuda> /*queue*/, const Operands& op) { forward<true>(op); }
  static void max_backward(Queue<Cuda> /*queue*/, const Operands& op) { backward<true>(op); }
  static void average_forward(Queue<Cuda> /*queue*/, const Operands& op) { forward<false>(op); }
  static void average_backward(Queue<Cuda> /*queue*/, const Operands& op) { backward<false>(op); }

 private:
  template <bool Max>
  static void forward(const Operands& op) {
    cuda::for_each_index(op.batch * op.geometry.out_size(), cuda::PoolForward<T, Max>{op});
  }
  template <bool Max>
  static void backward(const Operands& op) {
    if (op.dx == nullptr) return;
    cuda::for_each_index(op.batch * op.geometry.in_size(), cuda::PoolBackward<T, Max>{op});
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail
