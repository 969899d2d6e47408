// Provides a random matrix in any layout, for the tests of the matrix kernels.
#pragma once

#include "backend/harness.hpp"

namespace stored_matrix {

using namespace harness;

// A random matrix, with poison in the gaps between its rows or columns.
template <concepts::Scalar T>
struct Stored {
  Stored(Dice& dice, Index height, Index width, bool by_columns, Index gap)
      : rows(height),
        columns(width),
        row_stride(by_columns ? 1 : width + gap),
        column_stride(by_columns ? height + gap : 1),
        buffer(by_columns ? width * column_stride : height * row_stride) {
    for (Index row = 0; row < rows; ++row) {
      for (Index column = 0; column < columns; ++column) {
        buffer[offset(row, column)] = static_cast<T>(dice.between(-1, 1));
      }
    }
  }

  Index offset(Index row, Index column) const { return row * row_stride + column * column_stride; }
  double operator()(Index row, Index column) const { return buffer(offset(row, column)); }
  Matrix<const T> matrix() const {
    return {buffer.data(), rows, columns, row_stride, column_stride};
  }

  Index rows;
  Index columns;
  Index row_stride;
  Index column_stride;
  Buffer<T> buffer;
};

}  // namespace stored_matrix
