// Implements fixed-point inference on the CPU, in plain integer loops. The loops are templates only
// on the number type, and take the layer's shape at run time. One convolution loop also serves
// `Linear` and `matmul`, as a 1x1 convolution.
//
// A `Fixed` number is not a `concepts::Scalar`, so the floating-point kernels never see one.
// Instead, layers/fixed_point.hpp replaces each layer with a forward-only version that calls these
// kernels. That version keeps the layer's parameters, so these loops must follow any change to the
// order in which weights are stored.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstdint>
#include <limits>

#include "lamina/backend/cpu/parallel.hpp"
#include "lamina/backend/fixed_point.hpp"

namespace lamina::inline LAMINA_ISA::detail {
namespace cpu {

// A convolution computes this many output channels at once.
inline constexpr Index fixed_lanes = 16;

// Accumulates `fixed_lanes` sums of products exactly, with twice as many fraction bits as T has.
// For words of up to 16 bits, one 64-bit integer can hold the sum of 2^32 products. Wider words
// need two accumulators, for the upper and the lower 32 bits of each product.
template <FixedPoint T>
class ExactSums {
 public:
  LAMINA_INLINE void add(Index lane, T a, T b) {
    if constexpr (split) {
      add(lane, std::int64_t{a.raw()} * b.raw());
    } else {
      add(lane, std::int32_t{a.raw()} * b.raw());
    }
  }

  LAMINA_INLINE void add(Index lane, T term) {
    add(lane, term.raw() * (std::int64_t{1} << T::fraction_bits));
  }

  T rounded(Index lane) const {
    std::int64_t total = low_[to_size(lane)];
    if constexpr (split) {
      // Every format saturates at or before this limit. Clamping to it therefore changes no result,
      // and makes the total fit in 64 bits.
      constexpr std::int64_t limit = (std::int64_t{1} << 30) + 2;
      const std::int64_t high = std::clamp(high_[to_size(lane)] + (total >> 32), -limit, limit);
      total = high * (low_bits + 1) + (total & low_bits);
    }
    return T::from_raw(rounded_shift(total, T::fraction_bits));
  }

 private:
  static constexpr bool split = T::word_bits > 16;
  static constexpr std::int64_t low_bits = 0xFFFFFFFF;

  LAMINA_INLINE void add(Index lane, std::int64_t term) {
    low_[to_size(lane)] += split ? term & low_bits : term;
    if constexpr (split) high_[to_size(lane)] += term >> 32;
  }

  std::array<std::int64_t, to_size(fixed_lanes)> low_{};
  std::array<std::int64_t, split ? to_size(fixed_lanes) : 0> high_{};
};

// Calls body(x, y, row, column) in parallel for each output pixel, where x points to the sample's
// input and y to the output pixel. Overflows are counted for each thread, so those that happen on
// worker threads are moved to the caller's count.
template <FixedPoint T>
void for_each_fixed_pixel(Queue<Cpu> queue, const FixedOperands<T>& operands, Index cost,
                          const auto& body) {
  const Geometry& g = operands.geometry;
  const Index width = g.x.out();
  const Index pixels = g.y.out() * width;
  std::atomic<std::int64_t> overflows{0};
  parallel_for(queue, operands.batch * pixels, cost, [&](Range mine, Index /*part*/) {
    const std::int64_t before = overflows_of_thread();
    for (Index i = mine.begin; i < mine.end; ++i) {
      body(operands.x + i / pixels * g.in_size(), operands.y + i * g.out_channels,
           i % pixels / width, i % width);
    }
    overflows += overflows_of_thread() - before;
    overflows_of_thread() = before;
  });
  overflows_of_thread() += overflows;
}

// Computes `count` output channels of one pixel, starting at `first`. They must all be in one
// group. If `count` is a compile-time constant, the compiler can keep the sums in registers.
template <FixedPoint T>
void convolve_fixed_pixel(const FixedOperands<T>& operands, const T* x, T* y, Index row,
                          Index column, Index first, auto count) {
  const Geometry& g = operands.geometry;
  const Index inputs = g.group_inputs();
  x += first / g.group_outputs() * inputs;
  ExactSums<T> sums;
  for (Index filter_y = 0; filter_y < g.y.kernel; ++filter_y) {
    const Index in_y = g.y.start(row) + filter_y * g.y.dilation;
    if (in_y < 0 || in_y >= g.y.in) continue;
    for (Index filter_x = 0; filter_x < g.x.kernel; ++filter_x) {
      const Index in_x = g.x.start(column) + filter_x * g.x.dilation;
      if (in_x < 0 || in_x >= g.x.in) continue;
      const T* pixel = x + (in_y * g.x.in + in_x) * g.in_channels;
      const T* filters =
          operands.weight + (filter_y * g.x.kernel + filter_x) * inputs * g.out_channels;
      for (Index input = 0; input < inputs; ++input) {
        const T* weights = filters + input * g.out_channels + first;
        for (Index lane = 0; lane < count; ++lane) sums.add(lane, pixel[input], weights[lane]);
      }
    }
  }
  for (Index lane = 0; lane < count; ++lane) {
    if (operands.bias != nullptr) sums.add(lane, operands.bias[first + lane]);
    y[first + lane] = sums.rounded(lane);
  }
}

// Calls visit(pixel) for each input pixel in one pooling window.
template <FixedPoint T>
void for_each_in_fixed_window(const Geometry& g, const T* x, Index row, Index column,
                              const auto& visit) {
  const Range rows = g.y.window(row);
  const Range columns = g.x.window(column);
  for (Index in_y = rows.begin; in_y < rows.end; ++in_y) {
    for (Index in_x = columns.begin; in_x < columns.end; ++in_x) {
      visit(x + (in_y * g.x.in + in_x) * g.in_channels);
    }
  }
}

}  // namespace cpu

template <FixedPoint T>
struct FixedKernels<Cpu, T> {
  LAMINA_NOINLINE static void convolve(Queue<Cpu> queue, const FixedOperands<T>& operands) {
    const Geometry& g = operands.geometry;
    const Index outputs = g.group_outputs();
    const auto pixel = [&](const T* x, T* y, Index row, Index column) {
      for (Index first = 0; first < g.out_channels;) {
        const Index count = (std::min)(cpu::fixed_lanes, outputs - first % outputs);
        if (count == cpu::fixed_lanes) {
          cpu::convolve_fixed_pixel(operands, x, y, row, column, first,
                                    std::integral_constant<Index, cpu::fixed_lanes>{});
        } else {
          cpu::convolve_fixed_pixel(operands, x, y, row, column, first, count);
        }
        first += count;
      }
    };
    cpu::for_each_fixed_pixel(queue, operands, g.out_channels * g.depth() * multiply_add_cost,
                              pixel);
  }

  LAMINA_NOINLINE static void max_pool(Queue<Cpu> queue, const FixedOperands<T>& operands) {
    const Geometry& g = operands.geometry;
    const auto pixel = [&, channels = g.out_channels](const T* x, T* y, Index row, Index column) {
      std::fill_n(y, channels, std::numeric_limits<T>::lowest());
      cpu::for_each_in_fixed_window(g, x, row, column, [=](const T* input_pixel_data) {
        for (Index c = 0; c < channels; ++c) y[c] = larger(y[c], input_pixel_data[c]);
      });
    };
    cpu::for_each_fixed_pixel(queue, operands, pool_cost(g), pixel);
  }

  LAMINA_NOINLINE static void average_pool(Queue<Cpu> queue, const FixedOperands<T>& operands) {
    const Geometry& g = operands.geometry;
    const auto pixel = [&](const T* x, T* y, Index row, Index column) {
      const Index divisor = g.y.divisor(row) * g.x.divisor(column);
      for (Index c = 0; c < g.out_channels; ++c) {
        std::int64_t sum = 0;
        cpu::for_each_in_fixed_window(g, x, row, column, [&](const T* input_pixel_data) {
          sum += input_pixel_data[c].raw();
        });
        y[c] = T::from_raw(rounded_quotient(sum, divisor));
      }
    };
    cpu::for_each_fixed_pixel(queue, operands, pool_cost(g), pixel);
  }

  LAMINA_NOINLINE static void rectify(Queue<Cpu> queue, const FixedOperands<T>& operands) {
    const Index size = operands.geometry.out_channels;
    const auto sample = [size](const T* x, T* y, Index /*row*/, Index /*column*/) {
      for (Index i = 0; i < size; ++i) y[i] = larger(x[i], T{});
    };
    cpu::for_each_fixed_pixel(queue, operands, size * cpu::streaming_cost, sample);
  }

  LAMINA_NOINLINE static void transpose(Queue<Cpu> queue, const T* in, T* out, Index count,
                                        Index rows, Index columns) {
    const Index size = rows * columns;
    cpu::parallel_for(queue, count, size * cpu::streaming_cost, [=](Range mine, Index /*part*/) {
      for (Index start = mine.begin * size; start < mine.end * size; start += size) {
        for (Index row = 0; row < rows; ++row) {
          for (Index column = 0; column < columns; ++column) {
            out[start + column * rows + row] = in[start + row * columns + column];
          }
        }
      }
    });
  }

 private:
  static constexpr Index multiply_add_cost = 4;

  static Index pool_cost(const Geometry& g) {
    return g.out_channels * g.y.window(0).size() * g.x.window(0).size() * cpu::streaming_cost;
  }

  // Returns the larger number. It compares the raw words, so that it needs no branch.
  static T larger(T a, T b) { return std::bit_cast<T>((std::max)(a.raw(), b.raw())); }
};

}  // namespace lamina::inline LAMINA_ISA::detail
