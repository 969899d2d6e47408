// Batch norm's four sweeps over one thread's rows. Their time is that of the memory they touch.
//
// A sweep that sums goes from the last rows to the first, and one that writes goes forwards as
// other layers do. So each starts with what the one before it left in the cache.
#pragma once

#include <algorithm>
#include <array>

#include "lamina/backend/batch_norm.hpp"
#include "lamina/backend/cpu/simd/bit_masks.hpp"
#include "lamina/core/platform/memory_hints.hpp"

namespace lamina::inline LAMINA_ISA::detail::cpu {

// Chan's rule: adds a group to the mean and the sum of squared deviations of other rows.
class MomentMerger {
 public:
  MomentMerger(Index before, Index added)
      : share_(static_cast<double>(added) / static_cast<double>(before + added)),
        weight_(share_ * static_cast<double>(before)) {}

  void operator()(double& mean, double& squares, double group_mean, double group_squares) const {
    const double gap = group_mean - mean;
    mean += gap * share_;
    squares += group_squares + gap * (gap * weight_);
  }

 private:
  double share_;
  double weight_;
};

// Operands are taken by value, so that the compiler knows that no store changes them. `rows` starts
// at a multiple of rows_of_signs. `block` and `totals` have two numbers for each channel.
template <concepts::Scalar T>
class BatchNormRows {
  using Operands = BatchNormOperands<T>;
  using P = Packet<T>;

 public:
  // The means, then the sums of squared deviations.
  //
  // A block is summed relative to its first row, so that a large mean cannot swamp the variance.
  // Its squares are summed about its own mean, so that an outlier in that row cannot either.
  static void measure(const Operands op, Range rows, T* block, double* totals) {
    const Index n = op.channels;
    const std::size_t ahead = lead(block_rows * n);
    std::fill_n(totals, 2 * n, 0.0);
    Index done = 0;
    for_each_block(n, rows, [&](Range some) {
      const Index count = some.size();
      const T* x = op.x + some.begin * n;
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

  static void normalise(const Operands op, Range rows) {
    const std::size_t ahead = lead(rows_of_signs * op.channels);
    for_each_column(op.channels, rows, [&](Index c, auto lanes, Range column, Index signs) {
      const P mean = P::load(op.statistics + c, lanes);
      const P scale = gain(op, c, lanes);
      const P bias = P::load(op.bias + c, lanes);
      P zeros = Flags<T>::none;
      P flag = Flags<T>::first;
      for (Index at = column.begin; at < column.end; at += op.channels, flag += flag) {
        P value = multiply_add(stream(op.x + at, lanes, ahead) - mean, scale, bias);
        if (op.residual != nullptr) value += stream(op.residual + at, lanes, ahead);
        zeros += where(value <= T(0), flag, T(0));
        prefetch_ahead(op.y + at, ahead);
        activate(op.activation, value).store(op.y + at, lanes);
      }
      if (op.signs != nullptr) zeros.store(op.signs + signs, lanes);
    });
  }

  // With g the gradient before the activation, the sums of g and then of g (x - mean).
  static void sum_gradients(const Operands op, Range rows, T* block, double* totals) {
    const Index n = op.channels;
    const std::size_t ahead = lead(rows_of_signs * n);
    T* home = home_of_g(op);
    std::fill_n(totals, 2 * n, 0.0);
    for_each_block(n, rows, [&](Range some) {
      for_each_column(n, some, [&](Index c, auto lanes, Range column, Index signs) {
        const P mean = P::load(op.statistics + c, lanes);
        const P zeros = op.signs != nullptr ? P::load(op.signs + signs, lanes) : Flags<T>::none;
        P flag = Flags<T>::first;
        P sum = T(0);
        P product = T(0);
        for (Index at = column.begin; at < column.end; at += n, flag += flag) {
          P g = stream(op.dy + at, lanes, ahead);
          if (op.other_dy != nullptr) g += stream(op.other_dy + at, lanes, ahead);
          if (op.signs != nullptr) {
            g = where(Flags<T>::has(zeros, flag), T(0), g);
          } else if (op.activation != Activation::none) {
            g = activation_gradient(op.activation, stream(op.y + at, lanes, ahead), g);
          }
          if (home != nullptr) g.store(home + at, lanes);
          sum += g;
          product = multiply_add(g, stream(op.x + at, lanes, ahead) - mean, product);
        }
        if (column.begin >= (some.begin + 1) * n) {
          sum += P::load(block + c, lanes);
          product += P::load(block + n + c, lanes);
        }
        sum.store(block + c, lanes);
        product.store(block + n + c, lanes);
      });
      for (Index i = 0; i < 2 * n; ++i) totals[i] += static_cast<double>(block[i]);
    });
  }

  // `means` has mean(g), then the slope of g against x.
  static void input_gradient(const Operands op, Range rows, const T* means) {
    const std::size_t ahead = lead(rows_of_signs * op.channels);
    const T* home = home_of_g(op);
    for_each_column(op.channels, rows, [&](Index c, auto lanes, Range column, Index /*signs*/) {
      const P mean = P::load(op.statistics + c, lanes);
      const P scale = gain(op, c, lanes);
      const P offset = P::load(means + c, lanes);
      const P slope = P::load(means + op.channels + c, lanes);
      for (Index at = column.begin; at < column.end; at += op.channels) {
        const P trend = multiply_add(stream(op.x + at, lanes, ahead) - mean, slope, offset);
        ((stream(home + at, lanes, ahead) - trend) * scale).store(op.dx + at, lanes);
      }
    });
  }

 private:
  static_assert(rows_of_signs <= Flags<T>::count);

  // Sums over this many rows stay in T. Totals over blocks are doubles, so that a long batch loses
  // no accuracy.
  static constexpr Index block_rows = 4 * rows_of_signs;

  // Where the first sweep leaves g for the second: it is the residual's gradient as it stands.
  static T* home_of_g(const Operands& op) { return op.dresidual != nullptr ? op.dresidual : op.dx; }

  LAMINA_INLINE static P gain(const Operands& op, Index c, auto lanes) {
    return P::load(op.statistics + op.channels + c, lanes) * P::load(op.weight + c, lanes);
  }

  // The processor does not foresee a walk down columns, so each load asks for a later one. These
  // are the bytes to the same place in the next piece of this many elements, or in a later one.
  static std::size_t lead(Index piece) {
    constexpr Index least = 4096;
    return to_size(round_up(least, piece * Index{sizeof(T)}));
  }

  LAMINA_INLINE static P stream(const T* from, auto lanes, std::size_t ahead) {
    prefetch_ahead(from, ahead);
    return P::load(from, lanes);
  }

  // The sum that add(element, sum so far) makes, in chains that do not wait for each other.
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

  // Calls body(rows) for each block, taking long stretches last first and their blocks in order.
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

  // Calls body(channel, lanes, offsets of that channel, offset of their signs) for a few rows at a
  // time, so that what belongs to the channel is loaded once for them.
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
