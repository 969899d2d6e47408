// Covers a grid of positions with tiles, and finishes each one on its way to memory.
#pragma once

#include <algorithm>
#include <array>
#include <concepts>

#include "lamina/backend/cpu/conv/tile.hpp"
#include "lamina/backend/cpu/gemm/epilogue.hpp"

namespace lamina::inline LAMINA_ISA::detail::cpu {

// c[row][position][column] = epilogue(the sum over the walk of a[row][position] * b[column]).
// The grid is at least as large as the tile, and B can be read in whole panels of tile.columns.
template <concepts::Scalar T>
struct Grid {
  Index height;
  Index width;
  Index columns;
  const T* a;

  const T* b;
  Index b_panel;  // from one panel of columns to the next
  Walk walk;
  T* c;
  Index c_row;
  Index c_step;
  Epilogue<T> epilogue{};
};

// The part of a tile's sums that is new, and where it goes.
template <concepts::Scalar T>
struct Patch {
  Index rows;
  Index run;
  Index columns;
  const T* sums;
  const T* bias;
  T* c;
};

template <concepts::Scalar T, std::convertible_to<Activation> Kind>
LAMINA_INLINE void store_patch(const Tile<T>& tile, const Grid<T>& grid, const Patch<T> patch,
                               Kind kind) {
  using P = Packet<T>;
  // A packet store may alias anything, so whatever the loops read is copied first.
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
        finish_packet(P::load(from) + bias, kind, accumulate, to, lanes);
      }
    }
  });
}

template <concepts::Scalar T>
LAMINA_NOINLINE void multiply_grid(const Tile<T>& tile, const Grid<T>& grid) {
  alignas(alignment) std::array<T, to_size(vector_registers * Packet<T>::size)> sums;
  const Epilogue<T>& epilogue = grid.epilogue;
  const T* b = grid.b;
  const bool relu = epilogue.activation == Activation::relu;
  const bool simple = !epilogue.accumulate && (relu || epilogue.activation == Activation::none);
  const TileOutput<T> aside{sums.data(), tile.run * tile.columns, tile.columns};
  TileOutput<T> direct{grid.c, grid.c_row, grid.c_step};
  if (relu) direct.least = 0;
  for (Index column = 0; column < grid.columns; column += tile.columns, b += grid.b_panel) {
    const bool straight = simple && column + tile.columns <= grid.columns;
    direct.bias = epilogue.bias != nullptr ? epilogue.bias + column : nullptr;
    for (Index row = 0; row < grid.height; row += tile.rows) {
      for (Index position = 0; position < grid.width; position += tile.run) {
        // A tile that would overhang the grid steps back, so no edge needs a kernel of its own.
        const Index top = (std::min)(row, grid.height - tile.rows);
        const Index left = (std::min)(position, grid.width - tile.run);
        direct.c = grid.c + top * grid.c_row + left * grid.c_step + column;
        tile.multiply(grid.a + top * tile.row_step + left * tile.step, b, grid.walk,
                      straight ? direct : aside);
        if (straight) continue;
        const Patch<T> patch{
            .rows = top + tile.rows - row,
            .run = left + tile.run - position,
            .columns = (std::min)(tile.columns, grid.columns - column),
            .sums = sums.data() + ((row - top) * tile.run + position - left) * tile.columns,
            .bias = direct.bias,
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

// One grid for each group of a convolution's channels. Their columns lie side by side in C.
template <concepts::Scalar T>
LAMINA_NOINLINE void multiply_groups(const Tile<T>& tile, const Grid<T>& first, Loop groups) {
  // Narrow groups share cache lines, so they all take their turn at a few rows before the next.
  const bool narrow = groups.count > 1 && first.columns < Packet<T>::size;
  const Index bands = narrow ? first.height / tile.rows : 1;
  Grid<T> grid = first;
  for (Index band = 0; band < bands; ++band) {
    const Index top = band * tile.rows;
    grid.height = band + 1 < bands ? tile.rows : first.height - top;
    for (Index group = 0; group < groups.count; ++group) {
      const Index column = group * first.columns;
      grid.a = first.a + top * tile.row_step + group * groups.a_step;
      grid.b = first.b + group * groups.b_step;
      grid.c = first.c + top * first.c_row + column;
      if (first.epilogue.bias != nullptr) grid.epilogue.bias = first.epilogue.bias + column;
      multiply_grid(tile, grid);
    }
  }
}

}  // namespace lamina::inline LAMINA_ISA::detail::cpu
