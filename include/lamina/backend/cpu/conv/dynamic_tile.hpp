// Implements the direct convolution's micro-kernel for images whose size is dynamic, with the loops
// around it. It computes the same `Grid` as the static tiles of tile.hpp and grid.hpp do.
//
// A static tile is a rectangle that was chosen to suit the image. Here the grid's positions are
// numbered row by row, and a tile takes the next few of them, even if they are in several rows. So
// one tile suits every size, and only the last tile of a grid is partly idle. The offset of each
// position in A takes an integer register, as in an indirect convolution.
#pragma once

#include <algorithm>
#include <array>
#include <concepts>

#include "lamina/backend/cpu/conv/grid.hpp"

namespace lamina::inline LAMINA_ISA::detail::cpu {

// With more positions than this, too many offsets would spill from the integer registers of x86-64.
inline constexpr Index most_listed_positions = 12;

// The offsets of a tile's positions from its first.
using TileOffsets = std::array<Index, to_size(most_listed_positions)>;

// Computes one tile. Each result is the bias plus the sum, over `loops`, of a[in_a[position]] *
// b[column], and goes to to.c[in_c[position] + column].
template <concepts::Scalar T, Index Positions, Index Packets>
LAMINA_NOINLINE void indirect_micro_kernel(const T* a, const TileOffsets& in_a, const T* b,
                                           const SumLoops& loops, const TileOutput<T>& to,
                                           const TileOffsets& in_c) {
  using P = Packet<T>;
  // NOLINTBEGIN(modernize-avoid-c-arrays): these are registers, at every level of optimisation
  P accumulators[to_size(Positions * Packets)];
  P columns[to_size(Packets)];
  Index offsets[to_size(Positions)];
  // NOLINTEND(modernize-avoid-c-arrays)
  LAMINA_UNROLL
  for (Index m = 0; m < Positions; ++m) offsets[m] = m == 0 ? 0 : in_a[to_size(m)];
  LAMINA_UNROLL
  for (Index n = 0; n < Positions * Packets; ++n) {
    accumulators[n] = to.bias != nullptr ? P::load(to.bias + n % Packets * P::size) : P(0);
  }

  const StridedLoop inner = loops.inner;
  for (Index i = 0; i < loops.outer.count; ++i) {
    for (Index j = 0; j < loops.middle.count; ++j) {
      const T* x = a + (i * loops.outer.a_step + j * loops.middle.a_step);
      const T* y = b + (i * loops.outer.b_step + j * loops.middle.b_step);
      for (Index k = inner.count; k > 0; --k, x += inner.a_step, y += inner.b_step) {
        LAMINA_UNROLL
        for (Index p = 0; p < Packets; ++p) columns[p] = P::load(y + p * P::size);
        LAMINA_UNROLL
        for (Index n = 0; n < Positions * Packets; ++n) {
          accumulators[n] =
              multiply_add(P(x[offsets[n / Packets]]), columns[n % Packets], accumulators[n]);
        }
      }
    }
  }

  const P lower_bound = to.lower_bound;
  T* const first = to.c;
  LAMINA_UNROLL
  for (Index m = 0; m < Positions; ++m) {
    T* c = first + in_c[to_size(m)];
    LAMINA_UNROLL
    for (Index p = 0; p < Packets; ++p) {
      maximum(accumulators[m * Packets + p], lower_bound).store(c + p * P::size);
    }
  }
}

// Covers a grid with tiles that are `Packets` SIMD vectors wide.
template <concepts::Scalar T, Index Packets>
class DynamicTiles {
 public:
  // Returns the tile for a grid whose rows and positions are these distances apart in A.
  static constexpr Tile<T> with_steps(Index row_step, Index step) {
    return {1, 1, columns, row_step, step, nullptr, compute};
  }

 private:
  using P = Packet<T>;
  static constexpr Index columns = Packets * P::size;
  static constexpr Index most = (std::min)(most_listed_positions, most_tile_positions(Packets));
  // The end of a grid may take a shorter tile, which has just enough accumulators to keep a core
  // busy.
  static constexpr Index fewest = (std::min)(most, divide_up(8, Packets));

  struct Offsets {
    TileOffsets a;
    TileOffsets c;
  };

  // Returns the offsets of `count` positions, from this one in its row. A tile that has room for
  // more repeats the last.
  LAMINA_INLINE static void find_offsets(const Tile<T>& tile, const Grid<T>& grid, Index position,
                                         Index count, Offsets& to) {
    Index a = 0;
    Index c = 0;
    LAMINA_UNROLL
    for (Index m = 0; m < most; ++m) {
      to.a[to_size(m)] = a;
      to.c[to_size(m)] = c;
      if (m + 1 >= count) continue;
      const bool wraps = ++position == grid.width;
      a += wraps ? tile.row_step - (grid.width - 1) * tile.step : tile.step;
      c += wraps ? grid.c_row - (grid.width - 1) * grid.c_step : grid.c_step;
      if (wraps) position = 0;
    }
  }

  LAMINA_ONE_COPY static void compute(const Tile<T>& tile, const Grid<T>& grid) {
    const T* b = grid.b;
    for (Index column = 0; column < grid.columns; column += columns, b += grid.b_panel) {
      compute_panel(tile, grid, b, column);
    }
  }

  // The micro-kernel stores straight to C if all its columns exist and the epilogue is only a bias
  // and a ReLU. Otherwise it stores to a buffer.
  static void compute_panel(const Tile<T>& tile, const Grid<T>& grid, const T* b, Index column) {
    alignas(alignment) std::array<T, to_size(most * columns)> sums;
    const Epilogue<T>& epilogue = grid.epilogue;
    const bool relu = epilogue.activation == Activation::relu;
    const bool stores_directly = !epilogue.accumulate && column + columns <= grid.columns &&
                                 (relu || epilogue.activation == Activation::none);
    TileOutput<T> to{sums.data(), 0, 0};
    if (stores_directly && epilogue.bias != nullptr) to.bias = epilogue.bias + column;
    if (stores_directly && relu) to.lower_bound = 0;

    TileOffsets in_buffer{};
    Offsets in_one_row{};
    Offsets across_rows{};
    for (Index m = 0; m < most; ++m) {
      in_buffer[to_size(m)] = m * columns;
      in_one_row.a[to_size(m)] = m * tile.step;
      in_one_row.c[to_size(m)] = m * grid.c_step;
    }

    Index row = 0;
    Index position = 0;
    for (Index left = grid.height * grid.width; left > 0;) {
      // Two short tiles take less time than a full one and a nearly empty one.
      const bool is_short = left <= fewest || (left > most && left <= 2 * fewest);
      const Index count = (std::min)(left, is_short ? fewest : most);
      const bool crosses = count < most || position + most > grid.width;
      if (crosses) find_offsets(tile, grid, position, count, across_rows);
      const Offsets& offsets = crosses ? across_rows : in_one_row;
      T* c = grid.c + row * grid.c_row + position * grid.c_step + column;
      if (stores_directly) to.c = c;
      (is_short ? indirect_micro_kernel<T, fewest, Packets>
                : indirect_micro_kernel<T, most, Packets>)(grid.a + row * tile.row_step +
                                                               position * tile.step,
                                                           offsets.a, b, grid.loops, to,
                                                           stores_directly ? offsets.c : in_buffer);
      if (!stores_directly) {
        if (epilogue.activation == Activation::none) {
          store(grid, column, sums.data(), c, offsets.c, count, known_activation<Activation::none>);
        } else if (relu) {
          store(grid, column, sums.data(), c, offsets.c, count, known_activation<Activation::relu>);
        } else {
          store(grid, column, sums.data(), c, offsets.c, count, epilogue.activation);
        }
      }
      left -= count;
      for (position += count; position >= grid.width; position -= grid.width) ++row;
    }
  }

  // Applies the epilogue to the buffered sums of `count` positions, and stores them in C.
  template <std::convertible_to<Activation> Kind>
  LAMINA_INLINE static void store(const Grid<T>& grid, Index column, const T* sums, T* c,
                                  const TileOffsets& in_c, Index count, Kind kind) {
    const bool accumulate = grid.epilogue.accumulate;
    const T* biases = grid.epilogue.bias;
    for_each_packet<T>((std::min)(columns, grid.columns - column), [&](Index i, auto lanes) {
      const P bias = load_or(0, biases, column + i, lanes);
      for (Index m = 0; m < count; ++m) {
        store_with_epilogue(P::load(sums + m * columns + i) + bias, kind, accumulate,
                            c + in_c[to_size(m)] + i, lanes);
      }
    });
  }
};

// Returns the width in SIMD vectors of the best tile for this many columns, on a grid that is large
// enough for its edges not to matter. Sixty positions are a whole number of most tiles.
template <concepts::Scalar T>
constexpr Index dynamic_tile_packets(Index columns) {
  return best_tile<T>(1, 60, columns).packets;
}

}  // namespace lamina::inline LAMINA_ISA::detail::cpu
