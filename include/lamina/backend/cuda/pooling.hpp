// Implements max and average pooling on the GPU. In the forward pass a thread takes N channels of
// one output pixel. In the backward pass it takes those of an input pixel, and gathers from the
// windows that cover it, so it needs no atomics. A global average pool is a sum of rows instead.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>

#include "lamina/backend/cuda/conv/windows.hpp"
#include "lamina/backend/cuda/reduce/column_sums.hpp"
#include "lamina/backend/operations.hpp"

namespace lamina::inline LAMINA_ISA::detail {
namespace cuda {

// What both passes know about a pool. The wide kernels have 32-bit indices and argmax indices that
// are bytes. The others take any pool.
template <concepts::Scalar T, int N>
struct PoolShape {
  using Int = IndexFor<N>;

  Windows<Int> down;
  Windows<Int> across;
  Extent<Int> packs;
  Int channels;
  void* argmax_indices;
  bool byte_argmax;

  PoolShape(const PoolingOperands<T>& op, const Geometry& g)
      : down(g.y),
        across(g.x),
        packs(g.in_channels / N),
        channels(static_cast<Int>(g.in_channels)),
        argmax_indices(op.argmax_indices),
        byte_argmax(has_byte_argmax(op.geometry)) {}

  LAMINA_DEVICE T divisor(Int y, Int x) const {
    return static_cast<T>(down.divisor(y) * across.divisor(x));
  }

  // `output` is the offset of a sample's output in the whole batch.
  LAMINA_DEVICE void save_argmax(Int sample, Int output, const Pack<Int, N>& positions) const {
    const Index at = output + sample * argmax_padding;
    if (N == 1 && !byte_argmax) {
      static_cast<T*>(argmax_indices)[at] = static_cast<T>(positions[0]);
      return;
    }
    Pack<std::uint8_t, N> bytes;
    LAMINA_DEVICE_UNROLL
    for (int n = 0; n < N; ++n) bytes[n] = static_cast<std::uint8_t>(positions[n]);
    bytes.store(static_cast<std::uint8_t*>(argmax_indices) + at);
  }

  // Sets to zero the gradients of the outputs whose maximum is not at `position` of the window.
  LAMINA_DEVICE void keep_argmax(Int sample, Int output, Int position, Pack<T, N>& dy) const {
    const Index at = output + sample * argmax_padding;
    if (N == 1 && !byte_argmax) {
      if (static_cast<const T*>(argmax_indices)[at] != static_cast<T>(position)) dy[0] = 0;
      return;
    }
    const auto bytes = Pack<std::uint8_t, N>::load(static_cast<std::uint8_t*>(argmax_indices) + at);
    LAMINA_DEVICE_UNROLL
    for (int n = 0; n < N; ++n) dy[n] = bytes[n] == position ? dy[n] : T(0);
  }
};

template <concepts::Scalar T, int N, bool Max>
struct PoolForward {
  using Int = typename PoolShape<T, N>::Int;

  PoolShape<T, N> pool;
  const T* in;
  T* out;
  bool rectified;

  // As in PyTorch, the first of several equal maxima is chosen, and a NaN replaces any earlier
  // choice.
  LAMINA_DEVICE void operator()(Index i) const {
    auto sample = static_cast<Int>(i);
    const Int channel = pool.packs.take_from(sample) * N;
    const Int x = pool.across.out.take_from(sample);
    const Int y = pool.down.out.take_from(sample);
    const Interval<Int> rows = pool.down.window(y);
    const Interval<Int> columns = pool.across.window(x);
    const Int width = pool.across.in.value();
    const Int size = maximum(rows.size(), Int{0}) * maximum(columns.size(), Int{0});

    Pack<T, N> result;
    Pack<Int, N> argmax{};
    LAMINA_DEVICE_UNROLL
    for (int n = 0; n < N; ++n) result[n] = Max ? -std::numeric_limits<T>::infinity() : T(0);
    Int row = sample * pool.down.in.value() + rows.begin;
    Int column = columns.begin;
    for (Int first = 0; first < size; first += loads_in_flight) {
      Pack<T, N> values[loads_in_flight];
      LAMINA_DEVICE_UNROLL
      for (int j = 0; j < loads_in_flight; ++j) {
        values[j] =
            load_if<N>(first + j < size, in, (row * width + column) * pool.channels + channel,
                       Max ? -std::numeric_limits<T>::infinity() : T(0));
        const bool wraps = ++column == columns.end;
        row += wraps ? 1 : 0;
        column = wraps ? columns.begin : column;
      }
      LAMINA_DEVICE_UNROLL
      for (int k = 0; k < loads_in_flight * N; ++k) {
        const T value = values[k / N][k % N];
        if constexpr (!Max) {
          result[k % N] += value;
        } else if (value > result[k % N] || std::isnan(value)) {
          result[k % N] = value;
          argmax[k % N] = first + k / N;
        }
      }
    }

    LAMINA_DEVICE_UNROLL
    for (int n = 0; n < N; ++n) {
      if (!Max) result[n] /= pool.divisor(y, x);
      // If a fused ReLU passes back no gradient, the index is the window's size, which matches no
      // input.
      if (rectified && result[n] <= 0) argmax[n] = size;
    }
    result.store(out + i * N);
    if (Max && pool.argmax_indices != nullptr) {
      pool.save_argmax(sample, static_cast<Int>(i) * N, argmax);
    }
  }
};

template <concepts::Scalar T, int N, bool Max>
struct PoolBackward {
  using Int = typename PoolShape<T, N>::Int;

  PoolShape<T, N> pool;
  const T* dy;
  T* dx;

  LAMINA_DEVICE void operator()(Index i) const {
    auto sample = static_cast<Int>(i);
    const Int channel = pool.packs.take_from(sample) * N;
    const Int column = pool.across.in.take_from(sample);
    const Int row = pool.down.in.take_from(sample);
    const Interval<Int> down = pool.down.windows_over(row);
    const Interval<Int> across = pool.across.windows_over(column);
    Pack<T, N> sum{};
    for (Int y = down.begin; y < down.end; ++y) {
      LAMINA_DEVICE_LOOP
      for (Int x = across.begin; x < across.end; ++x) {
        const Int pixel = (sample * pool.down.out.value() + y) * pool.across.out.value() + x;
        const Int output = pixel * pool.channels + channel;
        auto terms = Pack<T, N>::load(dy + output);
        if constexpr (Max) {
          const Interval<Int> columns = pool.across.window(x);
          const Int above = row - pool.down.window(y).begin;
          pool.keep_argmax(sample, output, above * columns.size() + column - columns.begin, terms);
        }
        const T share = Max ? T(1) : 1 / pool.divisor(y, x);
        LAMINA_DEVICE_UNROLL
        for (int n = 0; n < N; ++n) sum[n] += terms[n] * share;
      }
    }
    sum.store(dx + i * N);
  }
};

}  // namespace cuda

template <concepts::Scalar T>
struct Pooling<Cuda, T> {
  using Operands = PoolingOperands<T>;

  static void max_forward(Queue<Cuda> /*queue*/, const Operands& op) { forward<true>(op); }
  static void max_backward(Queue<Cuda> /*queue*/, const Operands& op) { backward<true>(op); }
  static void average_backward(Queue<Cuda> /*queue*/, const Operands& op) { backward<false>(op); }

  static void average_forward(Queue<Cuda> /*queue*/, const Operands& op) {
    const Geometry& g = op.geometry;
    // A thread by itself is quicker for a window that takes it only a few rounds of loads.
    constexpr Index small_window = Index{4} * cuda::loads_in_flight;
    const Index pixels = g.y.in * g.x.in;
    if (g.y.out() * g.x.out() == 1 && g.y.window(0).size() * g.x.window(0).size() == pixels &&
        pixels > small_window) {
      const auto divisor = static_cast<double>(g.y.divisor(0) * g.x.divisor(0));
      cuda::sum_rows(cuda::MatrixRows<T>{op.x, g.in_channels}, op.batch, pixels, g.in_channels,
                     op.y, false, 1 / divisor);
    } else {
      forward<false>(op);
    }
  }

 private:
  // Replaces adaptive windows that all have the same size with ordinary ones.
  static WindowAxis simplified(const WindowAxis& axis) {
    if (axis.adaptive == 0 || axis.in % axis.adaptive != 0) return axis;
    const Index size = axis.in / axis.adaptive;
    return WindowAxis{.in = axis.in, .kernel = size, .stride = size};
  }

  // Calls launch(pool, width) with the widest `PoolShape` that suits the arrays `from` and `to`.
  template <bool Max, class Launch>
  static void with_shape(const Operands& op, const T* from, const T* to, const Launch& launch) {
    Geometry g = op.geometry;
    g.y = simplified(g.y);
    g.x = simplified(g.x);
    // The indices of a few rows past the last are computed too, so this leaves ample room.
    const Index padded = (op.batch * g.y.padded() + cuda::loads_in_flight) * g.x.padded();
    const bool fits = padded * g.in_channels < cuda::max_int &&
                      (std::max)(g.y.stride, g.x.stride) < cuda::max_int;
    const bool wide = fits && g.y.adaptive == 0 && g.x.adaptive == 0 &&
                      (!Max || has_byte_argmax(op.geometry)) &&
                      cuda::has_wide_rows(g.in_channels, from, to, op.argmax_indices);
    cuda::with_pack_width<T>(wide, [&](auto width) {
      launch(cuda::PoolShape<T, decltype(width)::value>{op, g}, width);
    });
  }

  template <bool Max>
  static void forward(const Operands& op) {
    with_shape<Max>(op, op.x, op.y, [&](const auto& pool, auto width) {
      constexpr int n = decltype(width)::value;
      cuda::for_each_index(op.batch * op.geometry.out_size() / n,
                           cuda::PoolForward<T, n, Max>{pool, op.x, op.y, op.rectified});
    });
  }

  template <bool Max>
  static void backward(const Operands& op) {
    if (op.dx == nullptr) return;
    with_shape<Max>(op, op.dy, op.dx, [&](const auto& pool, auto width) {
      constexpr int n = decltype(width)::value;
      cuda::for_each_index(op.batch * op.geometry.in_size() / n,
                           cuda::PoolBackward<T, n, Max>{pool, op.dy, op.dx});
    });
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail
