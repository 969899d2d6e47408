// Pooling with channels last, so each lane of a packet is one channel.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>

#include "lamina/backend/cpu/callable.hpp"
#include "lamina/backend/cpu/parallel.hpp"
#include "lamina/backend/cpu/simd/bit_masks.hpp"
#include "lamina/backend/operations.hpp"
#include "lamina/core/platform/memory_hints.hpp"

namespace lamina::inline LAMINA_ISA::detail {
namespace cpu {

// Neighbouring windows of one size, in one row of the output.
struct PoolRun {
  Index first;  // offsets in the whole batch
  Index output;
  Index winner;
  Index count;
  Index step;  // between the windows' inputs
  Index height;
  Index width;
  Index row_stride;
  Index channels;
  Index divisor;  // of an average

  // Calls body(offset of the first input, offset among the run's outputs, lanes), in that order.
  template <concepts::Scalar T>
  LAMINA_INLINE void for_each_window(const auto& body) const {
    for (Index i = 0; i < count; ++i) {
      for_each_packet<T>(channels, [&](Index c, auto lanes) {
        body(first + i * step + c, i * channels + c, lanes);
      });
    }
  }

  // Calls visit(offset) for each pixel, row by row. A `Side` above 0 is the height and the width.
  template <Index Side = 0>
  LAMINA_INLINE void for_each_pixel(Index corner, const Callable<Index> auto& visit) const {
    if constexpr (Side > 0) {
      LAMINA_UNROLL
      for (Index i = 0; i < Side * Side; ++i)
        visit(corner + i / Side * row_stride + i % Side * channels);
    } else {
      for (Index y = 0; y < height; ++y) {
        for (Index x = 0; x < width; ++x) visit(corner + y * row_stride + x * channels);
      }
    }
  }

  bool has_side(Index side) const { return height == side && width == side; }
};

// Whether no input is under two windows.
constexpr bool apart(const WindowAxis& slide) {
  if (slide.adaptive > 0) return slide.in % slide.adaptive == 0;
  return slide.stride >= slide.kernel || slide.out() == 1;
}

// Walks over a pool's runs. A backward pass finds dx zeroed wherever its windows do not overwrite
// it, a few rows at a time so that they are still in the cache when it adds to them.
template <concepts::Scalar T>
class PoolWalk {
 public:
  using Kernel = void (*)(const PoolingOperands<T>&, const PoolRun&);

  LAMINA_NOINLINE static void run(Queue<Cpu> queue, const PoolingOperands<T>& op, Kernel kernel,
                                  T* dx = nullptr) {
    const PoolWalk walk{op, kernel, dx};
    parallel_for(queue, op.batch, op.geometry.in_size() * streaming_cost, [&](Range mine, Index) {
      for (Index sample = mine.begin; sample < mine.end; ++sample) walk.visit_sample(sample);
    });
  }

 private:
  PoolWalk(const PoolingOperands<T>& op, Kernel kernel, T* dx)
      : op_(op), g_(op.geometry), kernel_(kernel), dx_(dx) {}

  void visit_sample(Index sample) const {
    PoolRun run{};
    run.output = sample * height_ * width_ * g_.in_channels;
    run.winner = sample * winners_;
    run.step = g_.x.stride * g_.in_channels;
    run.row_stride = g_.x.in * g_.in_channels;
    run.channels = g_.in_channels;
    const Index top = sample * g_.y.in;
    Index ready = 0;  // rows of dx
    for (Index y = 0; y < height_; ++y) {
      const Range rows = g_.y.window(y);
      clear({.begin = top + ready, .end = top + (fills_rows_ ? rows.begin : rows.end)});
      ready = rows.end;
      run.height = rows.size();
      for (Index x = 0; x < width_; x += run.count) {
        const Range columns = g_.x.window(x);
        run.first = (top + rows.begin) * run.row_stride + columns.begin * run.channels;
        run.count = x < whole_ && g_.x.start(x) >= 0 ? whole_ - x : 1;
        run.width = columns.size();
        run.divisor = g_.y.divisor(y) * g_.x.divisor(x);
        kernel_(op_, run);
        run.output += run.count * run.channels;
        run.winner += run.count * run.channels;
      }
    }
    clear({.begin = top + ready, .end = top + g_.y.in});
  }

  void clear(Range rows) const {
    const Index row = g_.x.in * g_.in_channels;
    if (dx_ != nullptr && rows.size() > 0)
      std::fill_n(dx_ + rows.begin * row, rows.size() * row, T(0));
  }

  // The windows before the first that overhangs the right edge.
  Index count_whole() const {
    const Index room = g_.x.in + g_.x.padding - g_.x.kernel;
    return g_.x.adaptive > 0 || room < 0 ? 0 : (std::min)(width_, room / g_.x.stride + 1);
  }

  bool fills_rows() const {
    const bool touch = g_.x.adaptive > 0 || g_.x.stride == g_.x.kernel || width_ == 1;
    return apart(g_.y) && apart(g_.x) && touch && g_.x.window(width_ - 1).end == g_.x.in;
  }

  const PoolingOperands<T>& op_;
  const Geometry& g_;
  Kernel kernel_;
  T* dx_;
  Index height_ = g_.y.out();
  Index width_ = g_.x.out();
  Index winners_ = argmax_per_sample(g_);
  Index whole_ = count_whole();
  bool fills_rows_ = fills_rows();
};

}  // namespace cpu

// A packet store may alias anything, so the kernels first copy what their loops read.
template <concepts::Scalar T>
struct Pooling<Cpu, T> {
  using Operands = PoolingOperands<T>;

  LAMINA_ONE_COPY static void max_forward(Queue<Cpu> queue, const Operands& op);
  LAMINA_ONE_COPY static void max_backward(Queue<Cpu> queue, const Operands& op);
  LAMINA_ONE_COPY static void average_forward(Queue<Cpu> queue, const Operands& op);
  LAMINA_ONE_COPY static void average_backward(Queue<Cpu> queue, const Operands& op);

 private:
  using P = cpu::Packet<T>;
  using Run = cpu::PoolRun;
  using Walk = cpu::PoolWalk<T>;

  static_assert(P::size <= argmax_padding);

  static constexpr T lowest = -std::numeric_limits<T>::infinity();

  static bool overlaps(const Operands& op) {
    return !cpu::apart(op.geometry.y) || !cpu::apart(op.geometry.x);
  }

  // The bytes to the windows below, which training asks for early, since a batch outgrows the
  // cache.
  static std::size_t to_next_row(const Operands& op, const Run& run) {
    return sizeof(T) * to_size(op.geometry.y.stride * run.row_stride);
  }

  // The commonest windows are unrolled.
  LAMINA_INLINE static void with_side(const Run& run, const auto& body) {
    if (run.has_side(2)) {
      body(std::integral_constant<Index, 2>{});
    } else if (run.has_side(3)) {
      body(std::integral_constant<Index, 3>{});
    } else {
      body(std::integral_constant<Index, 0>{});
    }
  }

  static void maximise(const Operands& op, const Run& given) {
    const Run run = given;
    with_side(run, [&run, x = op.x, y = op.y + run.output](auto side) {
      run.for_each_window<T>([&](Index corner, Index out, auto lanes) {
        P best = lowest;
        run.for_each_pixel<decltype(side)::value>(corner, [&](Index at) {
          const P value = P::load(x + at, lanes);
          best = where(equal(value, value), maximum(best, value), value);
        });
        best.store(y + out, lanes);
      });
    });
  }

  // As in PyTorch, the first of equal maxima wins, and a NaN beats everything before it.
  static void elect(const Operands& op, const Run& given) {
    const Run run = given;
    const bool narrow = has_byte_argmax(op.geometry);
    const std::size_t ahead = to_next_row(op, run);
    with_side(run, [&run, narrow, ahead, x = op.x, y = op.y + run.output,
                    argmax_indices = op.argmax_indices, rectified = op.rectified](auto side) {
      run.for_each_window<T>([&](Index corner, Index out, auto lanes) {
        P best = lowest;
        P winner = T(0);
        P position = T(0);
        run.for_each_pixel<decltype(side)::value>(corner, [&](Index at) {
          prefetch_ahead(x + at, ahead);
          const P value = P::load(x + at, lanes);
          const auto wins = best < value || is_nan(value);
          best = where(wins, value, best);
          winner = where(wins, position, winner);
          position += T(1);
        });
        best.store(y + out, lanes);
        if (rectified) winner = where(best <= T(0), position, winner);
        if (narrow) {
          cpu::store_bytes(winner, static_cast<std::uint8_t*>(argmax_indices) + run.winner + out);
        } else {
          winner.store(static_cast<T*>(argmax_indices) + run.winner + out, lanes);
        }
      });
    });
  }

  template <bool Adds>
  static void route(const Operands& op, const Run& given) {
    const Run run = given;
    const bool narrow = has_byte_argmax(op.geometry);
    const std::size_t ahead = to_next_row(op, run);
    with_side(run, [&run, narrow, ahead, dx = op.dx, dy = op.dy + run.output,
                    argmax_indices = op.argmax_indices](auto side) {
      run.for_each_window<T>([&](Index corner, Index out, auto lanes) {
        const P gradient = P::load(dy + out, lanes);
        const P winner =
            narrow
                ? cpu::load_bytes<T>(static_cast<std::uint8_t*>(argmax_indices) + run.winner + out)
                : P::load(static_cast<T*>(argmax_indices) + run.winner + out, lanes);
        P position = T(0);
        run.for_each_pixel<decltype(side)::value>(corner, [&](Index at) {
          prefetch_ahead(dx + at, ahead);
          const P share = where(equal(position, winner), gradient, T(0));
          (Adds ? P::load(dx + at, lanes) + share : share).store(dx + at, lanes);
          position += T(1);
        });
      });
    });
  }

  static void average(const Operands& op, const Run& given) {
    const Run run = given;
    run.for_each_window<T>(
        [&run, x = op.x, y = op.y + run.output](Index corner, Index out, auto lanes) {
          P sum = T(0);
          run.for_each_pixel(corner, [&](Index at) { sum += P::load(x + at, lanes); });
          (sum / static_cast<T>(run.divisor)).store(y + out, lanes);
        });
  }

  static void spread(const Operands& op, const Run& given) {
    const Run run = given;
    run.for_each_window<T>([&run, adds = overlaps(op), dx = op.dx, dy = op.dy + run.output](
                               Index corner, Index out, auto lanes) {
      const P share = P::load(dy + out, lanes) / static_cast<T>(run.divisor);
      run.for_each_pixel(corner, [&](Index at) {
        (adds ? P::load(dx + at, lanes) + share : share).store(dx + at, lanes);
      });
    });
  }
};

// These entry points are defined outside their class, so that lamina::precompiled can supply them.

template <concepts::Scalar T>
void Pooling<Cpu, T>::max_forward(Queue<Cpu> queue, const Operands& op) {
  Walk::run(queue, op, op.argmax_indices != nullptr ? elect : maximise);
}

template <concepts::Scalar T>
void Pooling<Cpu, T>::max_backward(Queue<Cpu> queue, const Operands& op) {
  if (op.dx != nullptr) Walk::run(queue, op, overlaps(op) ? route<true> : route<false>, op.dx);
}

template <concepts::Scalar T>
void Pooling<Cpu, T>::average_forward(Queue<Cpu> queue, const Operands& op) {
  Walk::run(queue, op, average);
}

template <concepts::Scalar T>
void Pooling<Cpu, T>::average_backward(Queue<Cpu> queue, const Operands& op) {
  if (op.dx != nullptr) Walk::run(queue, op, spread, op.dx);
}

}  // namespace lamina::inline LAMINA_ISA::detail
