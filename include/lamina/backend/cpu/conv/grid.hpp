// Implements the loops around the direct convolution's micro-kernel (tile.hpp). They cover a
// two-dimensional grid of positions, such as output pixels, with register tiles, and apply the
// epilogue (the bias, accumulation and activation) as each tile is stored.
//
// A panel is a strip of the columns of B that is as wide as one tile.
#pragma once

#include <algorithm>
#include <array>
#include <concepts>

#include "lamina/backend/cpu/conv/tile.hpp"
#include "lamina/backend/cpu/gemm/epilogue.hpp"

namespace lamina::inline LAMINA_ISA::detail::cpu {

// Describes the following computation, for `height` rows of `width` positions:
//   c[row][position][column] = epilogue(sum(a[row][position] * b[column]))
// The sum is over `loops`, which advance a and b. The tile supplies the strides of a's rows and
// positions, and `c_row` and `c_step` are those of c. The grid must be at least as high and wide as
// the tile, and B must be readable in whole panels of tile.columns columns.
template <concepts::Scalar T>
struct Grid {
  Index height;
  Index width;
  Index columns;
  const T* a;
  const T* b;
  // This is the distance from one panel of B to the next.
  Index b_panel;
  SumLoops loops;
  T* c;
  Index c_row;
  Index c_step;
  Epilogue<T> epilogue{};
};

// The part of a tile's buffered sums that no earlier tile has stored, and its destination.
template <concepts::Scalar T>
struct Patch {
  Index rows;
  Index run;
  Index columns;
  const T* sums;
  const T* bias;
  T* c;
};

// Applies the epilogue to a patch, and stores it in C.
template <concepts::Scalar T, std::convertible_to<Activation> Kind>
LAMINA_INLINE void store_patch(const Tile<T>& tile, const Grid<T>& grid, const Patch<T> patch,
                               Kind kind) {
  using P = Packet<T>;
  // The compiler must assume that a SIMD store can alias anything, so the values that the loops
  // read are copied first.
  const Index sums_row = tile.run * tile.columns;
  const Index sums_step = tile.columns;
  const Index c_row = grid.c_row;
  const Index c_step = grid.c_step;
  const bool accumulate = grid.epilogue.accumulate;

  for_each_packet<T>(patch.columns, [&](Index column, auto lanes) {
    const P bias = load_or(0, patch.bias, column, lanes);
    for (Index row = 0; row < patch.rows; ++row) {
      const T* from = patch.sums + row * sums_row + column;
      T* to = patch.c + row * c_row + column;
      for (Index i = 0; i < patch.run; ++i, from += sums_step, to += c_step) {
        store_with_epilogue(P::load(from) + bias, kind, accumulate, to, lanes);
      }
    }
  });
}

// Computes a whole grid. The micro-kernel stores straight to C if all its columns exist and the
// epilogue is only a bias and a ReLU. Otherwise it stores to a buffer, for `store_patch`.
template <concepts::Scalar T>
LAMINA_NOINLINE void compute_grid(const Tile<T>& tile, const Grid<T>& grid) {
  if (tile.compute_any_grid != nullptr) {
    tile.compute_any_grid(tile, grid);
    return;
  }
  alignas(alignment) std::array<T, to_size(vector_registers * Packet<T>::size)> sums;
  const Epilogue<T>& epilogue = grid.epilogue;
  const T* b = grid.b;
  const bool relu = epilogue.activation == Activation::relu;
  const bool simple = !epilogue.accumulate && (relu || epilogue.activation == Activation::none);
  const TileOutput<T> to_buffer{sums.data(), tile.run * tile.columns, tile.columns};
  TileOutput<T> to_c{grid.c, grid.c_row, grid.c_step};
  if (relu) to_c.lower_bound = 0;
  for (Index column = 0; column < grid.columns; column += tile.columns, b += grid.b_panel) {
    const bool stores_directly = simple && column + tile.columns <= grid.columns;
    to_c.bias = epilogue.bias != nullptr ? epilogue.bias + column : nullptr;
    for (Index row = 0; row < grid.height; row += tile.rows) {
      for (Index position = 0; position < grid.width; position += tile.run) {
        // A tile that would extend beyond the grid is moved back to overlap its neighbour, so that
        // edges need no kernel of their own.
        const Index top = (std::min)(row, grid.height - tile.rows);
        const Index left = (std::min)(position, grid.width - tile.run);
        to_c.c = grid.c + top * grid.c_row + left * grid.c_step + column;
        tile.multiply(grid.a + top * tile.row_step + left * tile.step, b, grid.loops,
                      stores_directly ? to_c : to_buffer);
        if (stores_directly) continue;
        const Patch<T> patch{
            .rows = top + tile.rows - row,
            .run = left + tile.run - position,
            .columns = (std::min)(tile.columns, grid.columns - column),
            .sums = sums.data() + ((row - top) * tile.run + position - left) * tile.columns,
            .bias = to_c.bias,
            .c = grid.c + row * grid.c_row + position * grid.c_step + column};
        if (epilogue.activation == Activation::none) {
          store_patch(tile, grid, patch, known_activation<Activation::none>);
        } else if (epilogue.activation == Activation::relu) {
          store_patch(tile, grid, patch, known_activation<Activation::relu>);
        } else {
          store_patch(tile, grid, patch, epilogue.activation);
        }
      }
    }
  }
}

// Computes one grid for each group of a grouped convolution. `first` is the first group's grid, and
// `groups` gives the distances between groups in A and B. In C, their columns are adjacent.
template <concepts::Scalar T>
LAMINA_NOINLINE void compute_groups(const Tile<T>& tile, const Grid<T>& first, StridedLoop groups) {
  // Narrow groups share cache lines, so all the groups compute a few rows before any moves on.
  const bool narrow = groups.count > 1 && first.columns < Packet<T>::size;
  // A dynamic image's tiles cross from row to row, so a band needs enough rows to fill them.
  constexpr Index fewest_positions = 128;
  const Index rows = narrow && tile.compute_any_grid != nullptr
                         ? divide_up(fewest_positions, first.width)
                         : tile.rows;
  const Index bands = narrow ? (std::max)(Index{1}, first.height / rows) : 1;
  Grid<T> grid = first;
  for (Index band = 0; band < bands; ++band) {
    const Index top = band * rows;
    grid.height = band + 1 < bands ? rows : first.height - top;
    for (Index group = 0; group < groups.count; ++group) {
      const Index column = group * first.columns;
      grid.a = first.a + top * tile.row_step + group * groups.a_step;
      grid.b = first.b + group * groups.b_step;
      grid.c = first.c + top * first.c_row + column;
      if (first.epilogue.bias != nullptr) grid.epilogue.bias = first.epilogue.bias + column;
      compute_grid(tile, grid);
    }
  }
}

}  // namespace lamina::inline LAMINA_ISA::detail::cpu
