// The register tile, which does the arithmetic of all three passes of a direct convolution.
//
// A tile is `rows` x `run` positions by `packets` packets of columns. For each step of a walk it
// loads those packets of B, broadcasts one element of A for each position, and accumulates. The
// elements of A are compile-time distances apart, so all the broadcasts share one address register.
#pragma once

#include <limits>

#include "lamina/backend/cpu/simd/packet.hpp"

namespace lamina::inline LAMINA_ISA::detail::cpu {

// One of the nested loops that a tile sums over, and how far each step moves in A and in B.
struct Loop {
  Index count = 1;
  Index a_step = 0;
  Index b_step = 0;
};

struct Walk {
  Loop outer{};
  Loop middle{};
  Loop inner{};
};

struct TileShape {
  Index rows = 1;
  Index run = 1;
  Index packets = 1;
};

// Where a tile's results go, as c[row * c_row + position * c_step + column].
template <concepts::Scalar T>
struct TileOutput {
  T* c;
  Index c_row;
  Index c_step;
  const T* bias = nullptr;
  T least = -std::numeric_limits<T>::infinity();  // zero makes a ReLU
};

// Writes the bias plus the sum over the walk of a[row * Row + position * Step] * b[column].
template <concepts::Scalar T, TileShape Shape, Index Row, Index Step>
void multiply_tile(const T* a, const T* b, const Walk& walk, const TileOutput<T>& to) {
  using P = Packet<T>;
  constexpr Index positions = Shape.rows * Shape.run;
  // NOLINTBEGIN(modernize-avoid-c-arrays): these are registers, at every level of optimisation
  P totals[to_size(positions * Shape.packets)];
  P columns[to_size(Shape.packets)];
  // NOLINTEND(modernize-avoid-c-arrays)
  LAMINA_UNROLL
  for (Index p = 0; p < Shape.packets; ++p) {
    columns[p] = to.bias != nullptr ? P::load(to.bias + p * P::size) : P(0);
  }
  LAMINA_UNROLL
  for (Index n = 0; n < positions * Shape.packets; ++n) totals[n] = columns[n % Shape.packets];

  const Loop inner = walk.inner;
  for (Index i = 0; i < walk.outer.count; ++i) {
    for (Index j = 0; j < walk.middle.count; ++j) {
      const T* x = a + (i * walk.outer.a_step + j * walk.middle.a_step);
      const T* y = b + (i * walk.outer.b_step + j * walk.middle.b_step);
      for (Index k = 0; k < inner.count; ++k, x += inner.a_step, y += inner.b_step) {
        LAMINA_UNROLL
        for (Index p = 0; p < Shape.packets; ++p) columns[p] = P::load(y + p * P::size);
        LAMINA_UNROLL
        for (Index m = 0; m < positions; ++m) {
          const P factor = x[m / Shape.run * Row + m % Shape.run * Step];
          LAMINA_UNROLL
          for (Index p = 0; p < Shape.packets; ++p) {
            P& total = totals[m * Shape.packets + p];
            total = multiply_add(factor, columns[p], total);
          }
        }
      }
    }
  }

  const TileOutput<T> out = to;  // which no store can change
  LAMINA_UNROLL
  for (Index m = 0; m < positions; ++m) {
    T* c = out.c + m / Shape.run * out.c_row + m % Shape.run * out.c_step;
    LAMINA_UNROLL
    for (Index p = 0; p < Shape.packets; ++p) {
      maximum(totals[m * Shape.packets + p], P(out.least)).store(c + p * P::size);
    }
  }
}

// A compiled tile as a value. Only tiles are instantiated for a layer's shape; the loops around
// them are compiled once.
template <concepts::Scalar T>
struct Tile {
  Index rows;
  Index run;
  Index columns;
  Index row_step;  // in A
  Index step;
  void (*multiply)(const T* a, const T* b, const Walk& walk, const TileOutput<T>& to);
};

template <concepts::Scalar T, TileShape Shape, Index Row, Index Step>
inline constexpr Tile<T> tile_of{
    .rows = Shape.rows,
    .run = Shape.run,
    .columns = Shape.packets * Packet<T>::size,
    .row_step = Row,
    .step = Step,
    .multiply = multiply_tile<T, Shape, (Shape.rows > 1 ? Row : 0), (Shape.run > 1 ? Step : 0)>};

inline constexpr Index most_tile_packets = 4;
inline constexpr Index most_tile_rows = 8;  // more would make bands too tall

// The most positions that fit beside the packets of B and one broadcast.
constexpr Index most_tile_positions(Index packets) {
  return (vector_registers - packets - 2) / packets;
}

// The tile that covers a grid of positions by `columns` in the fewest cycles.
template <concepts::Scalar T>
constexpr TileShape best_tile(Index height, Index width, Index columns) {
  // Two multiply-adds start in a cycle and each takes four, so fewer than eight leave the unit
  // idle.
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
        const Index loads = rows * run + 2 * packets;  // B comes from further away
        const Index products = rows * run * packets;
        const Index busiest = products > loads ? products : loads;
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
