// Copies of matrices into the order that a tile reads.
#pragma once

#include <algorithm>
#include <array>

#include "lamina/backend/cpu/packet.hpp"
#include "lamina/backend/operations.hpp"

namespace lamina::detail::cpu::inline LAMINA_ISA {

// to[column][row] = from[row][column], where the rows of `from` are contiguous.
template <concepts::Scalar T>
LAMINA_NOINLINE void transpose_into(const Matrix<const T> from, T* to, Index to_stride) {
  using P = Packet<T>;
  for (Index row = 0; row < from.rows; row += P::size) {
    const Index rows = (std::min)(P::size, from.rows - row);
    for (Index column = 0; column < from.columns; column += P::size) {
      const Index columns = (std::min)(P::size, from.columns - column);
      const T* source = from.data + row * from.row_stride + column;
      T* target = to + column * to_stride + row;
      const bool whole = rows == P::size && columns == P::size;

      std::array<P, to_size(P::size)> block;
      if (whole) {
        for (Index i = 0; i < P::size; ++i)
          block[to_size(i)] = P::load(source + i * from.row_stride);
      } else {
        block.fill(T(0));
        for (Index i = 0; i < rows; ++i) {
          block[to_size(i)] = P::load(source + i * from.row_stride, columns);
        }
      }
      P::transpose(block);
      if (whole) {
        for (Index i = 0; i < P::size; ++i) block[to_size(i)].store(target + i * to_stride);
      } else {
        for (Index i = 0; i < columns; ++i) block[to_size(i)].store(target + i * to_stride, rows);
      }
    }
  }
}

// Copies a matrix of at most `width` columns into a panel whose rows are `width` apart, and zeroes
// the columns beyond it.
template <concepts::Scalar T>
LAMINA_NOINLINE void pack_panel(const Matrix<const T> from, T* panel, Index width) {
  using P = Packet<T>;
  // A short load zeroes the rest of its packet.
  const Index written = from.column_stride == 1 ? round_up(from.columns, P::size) : from.columns;
  if (written < width) std::fill_n(panel, from.rows * width, T(0));
  if (from.column_stride != 1) {
    transpose_into(from.transposed(), panel, width);
    return;
  }
  for (Index row = 0; row < from.rows; ++row) {
    for_each_packet<T>(from.columns, [&](Index column, auto lanes) {
      P::load(from.data + row * from.row_stride + column, lanes)
          .store(panel + row * width + column);
    });
  }
}

// Sets each pixel to the bias or, if that is null, to zero.
template <concepts::Scalar T>
LAMINA_NOINLINE void fill_pixels(T* to, Index pixels, Index channels, const T* bias) {
  if (bias == nullptr) std::fill_n(to, pixels * channels, T(0));
  for (Index i = 0; bias != nullptr && i < pixels; ++i)
    std::copy_n(bias, channels, to + i * channels);
}

// The part of a matrix in the given rows and columns.
template <concepts::ViewElement T>
Matrix<T> block_of(const Matrix<T>& matrix, Range rows, Range columns) {
  return {matrix.data + rows.begin * matrix.row_stride + columns.begin * matrix.column_stride,
          rows.size(), columns.size(), matrix.row_stride, matrix.column_stride};
}

// The range that holds piece `index` when [0, count) is cut into pieces of `size`.
constexpr Range piece_of(Index count, Index index, Index size) {
  return {.begin = index * size, .end = (std::min)(count, (index + 1) * size)};
}

}  // namespace lamina::detail::cpu::inline LAMINA_ISA
