// One thread's share of a matrix product, cut into blocks that stay in its caches.
#pragma once

#include <algorithm>

#include "lamina/backend/cpu/gemm/gemm_tile.hpp"
#include "lamina/backend/cpu/gemm/packing.hpp"

namespace lamina::inline LAMINA_ISA::detail::cpu {

// A block of B is at most this deep, and stays in the second-level cache while A passes by.
inline constexpr Index panel_depth = 384;
template <concepts::Scalar T>
inline constexpr Index block_size = panel_depth * (vector_registers == 32 ? 3 : 6) * panel_width<T>;

// A passes in bands of rows, which are whole tiles of every height. A band is still in the cache
// when the edge of B has its turn.
inline constexpr Index band_height = 48;

// If A is transposed, a tile reads a cache line of it at each step. Narrow tiles have too little
// work to hide that, unless so few lines stay in the first-level cache from panel to panel.
inline constexpr bool narrow_tiles = panel_packets < 4;
inline constexpr Index transposed_depth = narrow_tiles ? 128 : panel_depth;

// What a thread needs for a block and a band.
template <concepts::Scalar T>
inline constexpr Index block_scratch =
    block_size<T> + (narrow_tiles ? transposed_depth * band_height : 0);

// With so few rows, no element of B is used often enough to repay a copy.
inline constexpr Index few_rows = 12;

// B as tiles read it: whole panels, and then the other columns padded to whole packets.
template <concepts::Scalar T>
struct Factor {
  Panels<T> panels;
  const T* edge;
  Index edge_stride;

  static Index whole(Index columns) { return columns / panel_width<T> * panel_width<T>; }
  static Index scalars(Index rows, Index columns) {
    return rows * round_up(columns, Packet<T>::size);
  }

  // Some rows and columns of what pack_factor wrote for a matrix that is `depth` deep. The columns
  // start with a panel, and end with one or with the matrix.
  static Factor packed(const T* data, Index depth, Index first_row, Range columns) {
    const Index edge_begin = whole(columns.end);
    const Index edge_width = round_up(columns.end - edge_begin, Packet<T>::size);
    return {.panels = {data + columns.begin * depth + first_row * panel_width<T>, panel_width<T>,
                       depth * panel_width<T>},
            .edge = data + edge_begin * depth + first_row * edge_width,
            .edge_stride = edge_width};
  }
};

// Copies b into consecutive panels.
template <concepts::Scalar T>
LAMINA_NOINLINE void pack_factor(const Matrix<const T>& b, T* to) {
  using P = Packet<T>;
  constexpr Index width = panel_width<T>;
  const Index rows = b.rows;
  // Contiguous rows are read from end to end.
  const Index by_rows = b.column_stride == 1 ? Factor<T>::whole(b.columns) : 0;
  for (Index row = 0; row < rows && by_rows > 0; ++row) {
    const T* from = b.data + row * b.row_stride;
    for (Index column = 0; column < by_rows; column += width) {
      LAMINA_UNROLL
      for (Index i = 0; i < width; i += P::size) {
        P::load(from + column + i).store(to + column * rows + row * width + i);
      }
    }
  }
  for (Index column = by_rows; column < b.columns; column += width) {
    const Range columns{column, (std::min)(column + width, b.columns)};
    pack_panel(block_of(b, {0, rows}, columns), to + column * rows,
               round_up(columns.size(), P::size));
  }
}

// Leaves in place as much of b as tiles can read there, unless `copied`.
template <concepts::Scalar T>
LAMINA_INLINE Factor<T> factor_of(const Matrix<const T>& b, bool copied, T* scratch) {
  if (copied || b.column_stride != 1) {
    pack_factor(b, scratch);
    return Factor<T>::packed(scratch, b.rows, 0, {0, b.columns});
  }
  const Index whole = Factor<T>::whole(b.columns);
  const Panels<T> panels{b.data, b.row_stride, panel_width<T>};
  if (b.columns % Packet<T>::size == 0) return {panels, b.data + whole, b.row_stride};
  pack_factor(block_of(b, {0, b.rows}, {whole, b.columns}), scratch);
  return {panels, scratch, round_up(b.columns - whole, Packet<T>::size)};
}

// c = epilogue(a b), with no regard for the caches.
template <concepts::Scalar T>
LAMINA_INLINE void multiply_factor(const Matrix<const T>& a, const Factor<T>& b, const Matrix<T>& c,
                                   const Epilogue<T>& epilogue) {
  const Index whole = Factor<T>::whole(c.columns);
  if (whole > 0) multiply_panels<T>(a, b.panels, {c.data, c.rows, whole, c.row_stride}, epilogue);
  if (whole == c.columns) return;
  multiply_panels<T>(a, {b.edge, b.edge_stride, 0},
                     {c.data + whole, c.rows, c.columns - whole, c.row_stride},
                     from_column(epilogue, whole));
}

// c = epilogue(a b). If `packed` is not null, it is what pack_factor made of b.
template <concepts::Scalar T>
struct Product {
  const Matrix<const T>& a;
  const Matrix<const T>& b;
  const Matrix<T>& c;
  const Epilogue<T>& epilogue;
  const T* packed = nullptr;

  // Each block's sums are rounded, so this follows from the whole product and not from a share.
  Index block_depth() const {
    if (packed != nullptr) return c.rows == 1 ? 16 * panel_depth : panel_depth;
    // When B is read in place, the prefetcher can follow only so many of its rows.
    const bool streamed = c.rows <= few_rows && b.column_stride == 1;
    if (streamed && b.row_stride > 2 * panel_width<T>) return 16;
    return a.column_stride == 1 ? panel_depth : transposed_depth;
  }
};

template <concepts::Scalar T>
LAMINA_INLINE void multiply_bands(const Matrix<const T>& a, const Factor<T>& b, const Matrix<T>& c,
                                  const Epilogue<T>& epilogue, T* scratch) {
  // Lines that are a multiple of a kilobyte apart fall in too few sets of the cache.
  const bool copied = narrow_tiles && a.column_stride % (Index{1024} / Index{sizeof(T)}) == 0 &&
                      a.columns <= transposed_depth && c.columns >= 8 * panel_width<T>;
  for (Index row = 0; row < c.rows; row += band_height) {
    const Range rows{row, (std::min)(row + band_height, c.rows)};
    Matrix<const T> band = block_of(a, rows, {0, a.columns});
    if (copied) {
      pack_panel(band.transposed(), scratch, band_height);
      band = {scratch, band.rows, band.columns, 1, band_height};
    }
    multiply_factor(band, b, block_of(c, rows, {0, c.columns}), epilogue);
  }
}

// Computes these rows and columns of c. The columns start with a panel.
template <concepts::Scalar T>
LAMINA_NOINLINE void multiply_blocks(const Product<T>& p, Range rows, Range columns, T* scratch) {
  const Index depth = p.a.columns;
  const Index blocks = divide_up(depth, p.block_depth());
  const Index step = divide_up(depth, blocks);
  const bool copied = rows.size() > few_rows && p.b.row_stride > panel_width<T>;
  const Index width = (std::max)(8 * Packet<T>::size, Factor<T>::whole(block_size<T> / step));

  for (Index column = columns.begin; column < columns.end; column += width) {
    const Range strip{column, (std::min)(column + width, columns.end)};
    Epilogue<T> partial{.accumulate = p.epilogue.accumulate};
    for (Index k = 0; k < depth; k += step) {
      const Range inner{k, (std::min)(k + step, depth)};
      if (inner.end == depth) {
        partial =
            from_column<T>({p.epilogue.bias, p.epilogue.activation, partial.accumulate}, column);
      }
      const Factor<T> b = p.packed != nullptr
                              ? Factor<T>::packed(p.packed, depth, k, strip)
                              : factor_of(block_of(p.b, inner, strip), copied, scratch);
      multiply_bands(block_of(p.a, rows, inner), b, block_of(p.c, rows, strip), partial,
                     scratch + block_size<T>);
      partial.accumulate = true;
    }
  }
}

}  // namespace lamina::inline LAMINA_ISA::detail::cpu
