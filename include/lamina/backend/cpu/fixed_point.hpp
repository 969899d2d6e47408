// Plain integer loops for fixed-point numbers. They are templates on the number alone.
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

inline constexpr Index fixed_lanes = 16;

// Neighbouring sums of products, with twice T's fraction bits. One 64-bit integer holds 2^32
// products of words of up to 16 bits. Wider ones need two: for the upper and the lower 32 bits of
// each product.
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
      // From here on every format saturates, so the rest need not fit in 64 bits.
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

// Calls body(x, y, row, column) for each output pixel, with its sample's x and its own y. The
// overflows of other threads become the caller's.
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

// Some output channels of one pixel, which are in one group. A `count` that is a constant lets the
// compiler keep the sums in registers.
template <FixedPoint T>
void convolve_fixed_pixel(const FixedOperands<T>& operands, const T* x, T* y, Index row,
                          Index column, Index first, auto count) {
  const Geometry& g = operands.geometry;
  const Index inputs = g.group_inputs();
  x += first / g.group_outputs() * inputs;
  ExactSums<T> sums;
  for (Index tap_y = 0; tap_y < g.y.kernel; ++tap_y) {
    const Index in_y = g.y.start(row) + tap_y * g.y.dilation;
    if (in_y < 0 || in_y >= g.y.in) continue;
    for (Index tap_x = 0; tap_x < g.x.kernel; ++tap_x) {
      const Index in_x = g.x.start(column) + tap_x * g.x.dilation;
      if (in_x < 0 || in_x >= g.x.in) continue;
      const T* pixel = x + (in_y * g.x.in + in_x) * g.in_channels;
      const T* filters = operands.weight + (tap_y * g.x.kernel + tap_x) * inputs * g.out_channels;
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

// Calls visit(pixel) for each input pixel under one window of a pool.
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
    cpu::for_each_fixed_pixel(queue, operands, g.out_channels * g.depth() * product_cost, pixel);
  }

  LAMINA_NOINLINE static void max_pool(Queue<Cpu> queue, const FixedOperands<T>& operands) {
    const Geometry& g = operands.geometry;
    const auto pixel = [&, channels = g.out_channels](const T* x, T* y, Index row, Index column) {
      std::fill_n(y, channels, std::numeric_limits<T>::lowest());
      cpu::for_each_in_fixed_window(g, x, row, column, [=](const T* under) {
        for (Index c = 0; c < channels; ++c) y[c] = larger(y[c], under[c]);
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
        cpu::for_each_in_fixed_window(g, x, row, column,
                                      [&](const T* under) { sum += under[c].raw(); });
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
  static constexpr Index product_cost = 4;

  static Index pool_cost(const Geometry& g) {
    return g.out_channels * g.y.window(0).size() * g.x.window(0).size() * cpu::streaming_cost;
  }

  // On the words, so that it needs no branch.
  static T larger(T a, T b) { return std::bit_cast<T>((std::max)(a.raw(), b.raw())); }
};

}  // namespace lamina::inline LAMINA_ISA::detail
