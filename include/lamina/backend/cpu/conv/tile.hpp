// Implements the micro-kernel of the direct convolution, which does the arithmetic for the output,
// the input gradient and the weight gradient. grid.hpp has the loops around it.
//
// It computes a register tile of `rows` x `run` positions by `packets` SIMD vectors of columns. In
// the forward pass, the positions are output pixels, the columns are filters, A is the image and B
// is the weights. At each step along the K dimension, it loads the vectors of B, broadcasts one
// element of A for each position, and accumulates their products. The distances between those
// elements of A are compile-time constants, so all the broadcasts share one address register.
#pragma once

#include <limits>

#include "lamina/backend/cpu/simd/packet.hpp"

namespace lamina::inline LAMINA_ISA::detail::cpu {

// One loop of a tile's sum, with the distances that each iteration moves in A and in B.
struct StridedLoop {
  Index count = 1;
  Index a_step = 0;
  Index b_step = 0;
};

// The three nested loops that make up the K dimension.
struct SumLoops {
  StridedLoop outer{};
  StridedLoop middle{};
  StridedLoop inner{};
};

struct TileShape {
  Index rows = 1;
  Index run = 1;
  Index packets = 1;
};

// The destination of a tile's results, which is c[row * c_row + position * c_step + column].
template <concepts::Scalar T>
struct TileOutput {
  T* c;
  Index c_row;
  Index c_step;
  const T* bias = nullptr;
  // Results are clamped to at least this value, so zero applies a ReLU.
  T lower_bound = -std::numeric_limits<T>::infinity();
};

// Computes one tile. Each result is the bias plus the sum, over `loops`, of a[row * Row + position
// * Step] * b[column].
template <concepts::Scalar T, TileShape Shape, Index Row, Index Step>
void micro_kernel(const T* a, const T* b, const SumLoops& loops, const TileOutput<T>& to) {
  using P = Packet<T>;
  constexpr Index positions = Shape.rows * Shape.run;
  // NOLINTBEGIN(modernize-avoid-c-arrays): these are registers, at every level of optimisation
  P accumulators[to_size(positions * Shape.packets)];
  P columns[to_size(Shape.packets)];
  // NOLINTEND(modernize-avoid-c-arrays)
  LAMINA_UNROLL
  for (Index p = 0; p < Shape.packets; ++p) {
    columns[p] = to.bias != nullptr ? P::load(to.bias + p * P::size) : P(0);
  }
  LAMINA_UNROLL
  for (Index n = 0; n < positions * Shape.packets; ++n)
    accumulators[n] = columns[n % Shape.packets];

  const StridedLoop inner = loops.inner;
  for (Index i = 0; i < loops.outer.count; ++i) {
    for (Index j = 0; j < loops.middle.count; ++j) {
      const T* x = a + (i * loops.outer.a_step + j * loops.middle.a_step);
      const T* y = b + (i * loops.outer.b_step + j * loops.middle.b_step);
      for (Index k = 0; k < inner.count; ++k, x += inner.a_step, y += inner.b_step) {
        LAMINA_UNROLL
        for (Index p = 0; p < Shape.packets; ++p) columns[p] = P::load(y + p * P::size);
        LAMINA_UNROLL
        for (Index m = 0; m < positions; ++m) {
          const P a_element = x[m / Shape.run * Row + m % Shape.run * Step];
          LAMINA_UNROLL
          for (Index p = 0; p < Shape.packets; ++p) {
            P& accumulator = accumulators[m * Shape.packets + p];
            accumulator = multiply_add(a_element, columns[p], accumulator);
          }
        }
      }
    }
  }

  // The compiler knows that no SIMD store can change this local copy.
  const TileOutput<T> out = to;
  LAMINA_UNROLL
  for (Index m = 0; m < positions; ++m) {
    T* c = out.c + m / Shape.run * out.c_row + m % Shape.run * out.c_step;
    LAMINA_UNROLL
    for (Index p = 0; p < Shape.packets; ++p) {
      maximum(accumulators[m * Shape.packets + p], P(out.lower_bound)).store(c + p * P::size);
    }
  }
}

template <concepts::Scalar T>
struct Grid;

// A compiled micro-kernel and its sizes, as a run-time value. This lets the loops around the kernel
// be compiled once, although the kernel is instantiated for each layer's shape.
template <concepts::Scalar T>
struct Tile {
  Index rows;
  Index run;
  Index columns;
  // These are the distances in A between the tile's rows, and between the positions in a row.
  Index row_step;
  Index step;
  void (*multiply)(const T* a, const T* b, const SumLoops& loops, const TileOutput<T>& to);
  // The tile of a dynamic image (dynamic_tile.hpp) has this function in place of `multiply`. It
  // computes a whole grid of any size, and counts as having one row of one position.
  void (*compute_any_grid)(const Tile& tile, const Grid<T>& grid) = nullptr;
};

template <concepts::Scalar T, TileShape Shape, Index Row, Index Step>
inline constexpr Tile<T> tile_of{
    .rows = Shape.rows,
    .run = Shape.run,
    .columns = Shape.packets * Packet<T>::size,
    .row_step = Row,
    .step = Step,
    .multiply = micro_kernel<T, Shape, (Shape.rows > 1 ? Row : 0), (Shape.run > 1 ? Step : 0)>};

inline constexpr Index most_tile_packets = 4;
// Taller tiles would force the bands of rows to be too tall.
inline constexpr Index most_tile_rows = 8;

// Returns the most positions whose accumulators fit in the registers beside the vectors of B and a
// broadcast element of A.
constexpr Index most_tile_positions(Index packets) {
  return (vector_registers - packets - 2) / packets;
}

// Returns the tile shape that covers `height` x `width` positions by `columns` in the fewest
// estimated cycles.
template <concepts::Scalar T>
constexpr TileShape best_tile(Index height, Index width, Index columns) {
  // A core starts two multiply-adds in a cycle, and each takes four cycles. Fewer than eight
  // independent accumulators therefore leave it partly idle.
  constexpr Index in_flight = 8;
  const Index all_packets = divide_up(columns, Packet<T>::size);
  TileShape best;
  Index least = -1;
  // The compiler interprets this search for every layer, and a call would cost it far more than an
  // operator does. So the innermost loop calls nothing.
  for (Index packets = 1; packets <= most_tile_packets && packets <= all_packets; ++packets) {
    const Index room = most_tile_positions(packets);
    for (Index rows = 1; rows <= most_tile_rows && rows <= height && rows <= room; ++rows) {
      const Index strips = divide_up(height, rows) * divide_up(all_packets, packets);
      for (Index run = 1; run <= width && rows * run <= room; ++run) {
        // Loads of B count twice, because they come from a more distant cache.
        const Index loads = rows * run + 2 * packets;
        const Index multiply_adds = rows * run * packets;
        const Index busiest = multiply_adds > loads ? multiply_adds : loads;
        const Index step = 8 * (busiest > in_flight ? busiest : in_flight) + loads + rows;
        const Index cycles = strips * ((width + run - 1) / run) * step;
        if (least < 0 || cycles < least) {
          least = cycles;
          best = {.rows = rows, .run = run, .packets = packets};
        }
      }
    }
  }
  return best;
}

}  // namespace lamina::inline LAMINA_ISA::detail::cpu
