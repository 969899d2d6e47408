// Implements the four passes over the data that batch norm (batch_norm.hpp) makes, each for one
// thread's rows. A row has an element for each channel, and each SIMD lane is one channel.
//
// Batch norm is limited by memory bandwidth. So a pass that sums goes from the last rows to the
// first, and a pass that writes goes forwards, as other layers do. Each pass then starts with the
// data that the previous one left in the cache.
//
// For a fused ReLU, the forward pass saves "signs": one bit for each element, which is set if the
// ReLU gave zero. The backward pass reads those instead of y. One scalar holds a channel's bits for
// `rows_of_signs` consecutive rows (see `Flags`).
#pragma once

#include <algorithm>
#include <array>

#include "lamina/backend/batch_norm.hpp"
#include "lamina/backend/cpu/simd/bit_masks.hpp"
#include "lamina/core/platform/memory_hints.hpp"

namespace lamina::inline LAMINA_ISA::detail::cpu {

// Merges the mean and the sum of squared deviations of `added` rows into those of `before` other
// rows, by Chan's parallel variance formula.
class MomentMerger {
 public:
  MomentMerger(Index before, Index added)
      : share_(static_cast<double>(added) / static_cast<double>(before + added)),
        weight_(share_ * static_cast<double>(before)) {}

  void operator()(double& mean, double& squares, double group_mean, double group_squares) const {
    const double delta = group_mean - mean;
    mean += delta * share_;
    squares += group_squares + delta * (delta * weight_);
  }

 private:
  double share_;
  double weight_;
};

// In all these functions, `rows` must start at a multiple of `rows_of_signs`, and the buffers
// `block` and `totals` have two elements for each channel. The operands are passed by value, so
// that the compiler knows that no store changes them.
template <concepts::Scalar T>
class BatchNormRows {
  using Operands = BatchNormOperands<T>;
  using P = Packet<T>;

 public:
  // Writes each channel's mean to `totals`, followed by each channel's sum of squared deviations.
  //
  // Each block of rows is summed relative to its first row, so that a large mean does not destroy
  // the precision of the variance. The squares are taken about the block's own mean, so that an
  // outlier in that first row does not destroy it either.
  static void compute_moments(const Operands op, Range rows, T* block, double* totals) {
    const Index n = op.channels;
    const std::size_t ahead = prefetch_distance(block_rows * n);
    std::fill_n(totals, 2 * n, 0.0);
    Index done = 0;
    for_each_block(n, rows, [&](Range current) {
      const Index count = current.size();
      const T* x = op.x + current.begin * n;
      for_each_packet<T>(n, [=](Index c, auto lanes) {
        const P origin = P::load(x + c, lanes);
        const P sum = sum_column(x + c, count, n, [=](const T* at, P before) {
          prefetch_ahead(at, ahead);
          return before + (P::load(at, lanes) - origin);
        });
        const P shift = sum / static_cast<T>(count);
        const P squares = sum_column(x + c, count, n, [=](const T* at, P before) {
          const P deviation = P::load(at, lanes) - origin - shift;
          return multiply_add(deviation, deviation, before);
        });
        shift.store(block + c, lanes);
        squares.store(block + n + c, lanes);
      });
      const MomentMerger merge{done, count};
      for (Index c = 0; c < n; ++c) {
        const double mean = static_cast<double>(x[c]) + static_cast<double>(block[c]);
        merge(totals[c], totals[n + c], mean, block[n + c]);
      }
      done += count;
    });
  }

  // Writes y = activation(normalised x * weight + bias + residual), and saves the signs if wanted.
  static void normalise(const Operands op, Range rows) {
    const std::size_t ahead = prefetch_distance(rows_of_signs * op.channels);
    for_each_column(op.channels, rows, [&](Index c, auto lanes, Range column, Index signs) {
      const P mean = P::load(op.statistics + c, lanes);
      const P scale = scale_of(op, c, lanes);
      const P bias = P::load(op.bias + c, lanes);
      P clamped = Flags<T>::none;
      P flag = Flags<T>::first;
      for (Index at = column.begin; at < column.end; at += op.channels, flag += flag) {
        P value = multiply_add(load_and_prefetch(op.x + at, lanes, ahead) - mean, scale, bias);
        if (op.residual != nullptr) value += load_and_prefetch(op.residual + at, lanes, ahead);
        clamped += where(value <= T(0), flag, T(0));
        prefetch_ahead(op.y + at, ahead);
        activate(op.activation, value).store(op.y + at, lanes);
      }
      if (op.signs != nullptr) clamped.store(op.signs + signs, lanes);
    });
  }

  // Computes g, the gradient before the fused activation, and saves it for `input_gradient`. It
  // writes each channel's sum of g to `totals`, followed by each channel's sum of g (x - mean).
  static void sum_gradients(const Operands op, Range rows, T* block, double* totals) {
    const Index n = op.channels;
    const std::size_t ahead = prefetch_distance(rows_of_signs * n);
    T* saved_g = storage_for_g(op);
    std::fill_n(totals, 2 * n, 0.0);
    for_each_block(n, rows, [&](Range current) {
      for_each_column(n, current, [&](Index c, auto lanes, Range column, Index signs) {
        const P mean = P::load(op.statistics + c, lanes);
        const P clamped = op.signs != nullptr ? P::load(op.signs + signs, lanes) : Flags<T>::none;
        P flag = Flags<T>::first;
        P sum = T(0);
        P product = T(0);
        for (Index at = column.begin; at < column.end; at += n, flag += flag) {
          P g = load_and_prefetch(op.dy + at, lanes, ahead);
          if (op.other_dy != nullptr) g += load_and_prefetch(op.other_dy + at, lanes, ahead);
          if (op.signs != nullptr) {
            g = where(Flags<T>::has(clamped, flag), T(0), g);
          } else if (op.activation != Activation::none) {
            g = activation_gradient(op.activation, load_and_prefetch(op.y + at, lanes, ahead), g);
          }
          if (saved_g != nullptr) g.store(saved_g + at, lanes);
          sum += g;
          product = multiply_add(g, load_and_prefetch(op.x + at, lanes, ahead) - mean, product);
        }
        if (column.begin >= (current.begin + 1) * n) {
          sum += P::load(block + c, lanes);
          product += P::load(block + n + c, lanes);
        }
        sum.store(block + c, lanes);
        product.store(block + n + c, lanes);
      });
      for (Index i = 0; i < 2 * n; ++i) totals[i] += static_cast<double>(block[i]);
    });
  }

  // Writes dx. `means` holds each channel's mean(g), followed by each channel's coefficient of x -
  // mean, which is mean(g (x - mean)) / (variance + eps).
  static void input_gradient(const Operands op, Range rows, const T* means) {
    const std::size_t ahead = prefetch_distance(rows_of_signs * op.channels);
    const T* saved_g = storage_for_g(op);
    for_each_column(op.channels, rows, [&](Index c, auto lanes, Range column, Index /*signs*/) {
      const P mean = P::load(op.statistics + c, lanes);
      const P scale = scale_of(op, c, lanes);
      const P offset = P::load(means + c, lanes);
      const P slope = P::load(means + op.channels + c, lanes);
      for (Index at = column.begin; at < column.end; at += op.channels) {
        const P trend =
            multiply_add(load_and_prefetch(op.x + at, lanes, ahead) - mean, slope, offset);
        ((load_and_prefetch(saved_g + at, lanes, ahead) - trend) * scale).store(op.dx + at, lanes);
      }
    });
  }

 private:
  static_assert(rows_of_signs <= Flags<T>::count);

  // A block of this many rows is summed in T. The blocks' sums are added in doubles, so that a long
  // batch loses no accuracy.
  static constexpr Index block_rows = 4 * rows_of_signs;

  // Returns the array in which `sum_gradients` saves g. The residual's gradient equals g, so that
  // array is used if it exists. Otherwise dx holds g until it is overwritten.
  static T* storage_for_g(const Operands& op) {
    return op.dresidual != nullptr ? op.dresidual : op.dx;
  }

  LAMINA_INLINE static P scale_of(const Operands& op, Index c, auto lanes) {
    return P::load(op.statistics + op.channels + c, lanes) * P::load(op.weight + c, lanes);
  }

  // Returns how many bytes ahead to prefetch, since the hardware prefetcher does not follow a loop
  // down the columns. The distance is a whole number of pieces of `piece` elements, and at least 4
  // KB.
  static std::size_t prefetch_distance(Index piece) {
    constexpr Index least = 4096;
    return to_size(round_up(least, piece * Index{sizeof(T)}));
  }

  LAMINA_INLINE static P load_and_prefetch(const T* from, auto lanes, std::size_t ahead) {
    prefetch_ahead(from, ahead);
    return P::load(from, lanes);
  }

  // Sums down a column by calling sum = add(pointer to element, sum). It uses four independent
  // accumulators, to hide the latency of addition.
  LAMINA_INLINE static P sum_column(const T* top, Index count, Index stride, const auto& add) {
    std::array<P, 4> sums{T(0), T(0), T(0), T(0)};
    Index row = 0;
    for (; row + 4 <= count; row += 4) {
      LAMINA_UNROLL
      for (Index i = 0; i < 4; ++i) {
        sums[to_size(i)] = add(top + (row + i) * stride, sums[to_size(i)]);
      }
    }
    for (; row < count; ++row) sums[0] = add(top + row * stride, sums[0]);
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
  }

  // Calls body(rows) for each block. It visits long stretches of rows from last to first, but the
  // blocks within a stretch in order.
  LAMINA_INLINE static void for_each_block(Index channels, Range rows, const auto& body) {
    constexpr Index elements = Index{1} << 16;
    const Index stretch = round_up(divide_up(elements, channels), block_rows);
    for (Index i = divide_up(rows.size(), stretch); i-- > 0;) {
      const Index end = (std::min)(rows.begin + (i + 1) * stretch, rows.end);
      for (Index row = rows.begin + i * stretch; row < end; row += block_rows) {
        body(Range{.begin = row, .end = (std::min)(row + block_rows, end)});
      }
    }
  }

  // Calls body(channel, lanes, column, signs) for each SIMD vector of channels in each strip of
  // `rows_of_signs` rows, so that a channel's constants are loaded once for the strip. `column` is
  // the range of element offsets, to be stepped by the channel count, and `signs` is the offset of
  // the strip's signs.
  LAMINA_INLINE static void for_each_column(Index channels, Range rows, const auto& body) {
    for (Index row = rows.begin; row < rows.end; row += rows_of_signs) {
      const Index end = (std::min)(row + rows_of_signs, rows.end);
      for_each_packet<T>(channels, [&](Index c, auto lanes) {
        body(c, lanes, Range{.begin = row * channels + c, .end = end * channels},
             row / rows_of_signs * channels + c);
      });
    }
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail::cpu
