// Implements the GPU's matrix operations that make one pass over memory: sums of rows, the backward
// pass of a fused activation, and transposition.
#pragma once

#include <algorithm>

#include "lamina/backend/cuda/reduce/column_sums.hpp"
#include "lamina/backend/cuda/reduction.hpp"

namespace lamina::inline LAMINA_ISA::detail::cuda {

// Transposes tiles through shared memory, so that adjacent threads both read and write adjacent
// elements. A tile's sides are powers of two that follow the matrix's shape, and one tile holds
// several matrices if they are small.
template <concepts::Scalar T>
struct Transpose {
  static constexpr int tile_bits = 10;
  static constexpr int tile_size = 1 << tile_bits;
  static constexpr int per_thread = tile_size / block_threads;

  const T* in;
  T* out;
  Index count;
  Index rows;
  Index columns;
  int row_bits;
  int column_bits;
  IntDivisor row_tiles;
  IntDivisor column_tiles;

  // A gap after every 32 elements spreads a tile's columns over the banks of shared memory.
  LAMINA_HOST_DEVICE static constexpr int slot(int i) { return i + (i >> 5); }

  LAMINA_DEVICE void operator()(Index block, int thread, void* shared) const {
    const Division across = column_tiles.divide(static_cast<int>(block));
    const Division down = row_tiles.divide(across.quotient);
    const int matrix_bits = row_bits + column_bits;
    const Index first_matrix = Index{down.quotient} << (tile_bits - matrix_bits);
    const Index first_row = Index{down.remainder} << row_bits;
    const Index first_column = Index{across.remainder} << column_bits;
    const auto field = [](int i, int shift, int bits) { return i >> shift & ((1 << bits) - 1); };
    T* tile = static_cast<T*>(shared);

    T values[per_thread];
    LAMINA_DEVICE_UNROLL
    for (int j = 0; j < per_thread; ++j) {
      const int i = j * block_threads + thread;
      const Index matrix = first_matrix + (i >> matrix_bits);
      const Index row = first_row + field(i, column_bits, row_bits);
      const Index column = first_column + field(i, 0, column_bits);
      const bool exists = matrix < count && row < rows && column < columns;
      values[j] = exists ? in[(matrix * rows + row) * columns + column] : T(0);
    }
    LAMINA_DEVICE_UNROLL
    for (int j = 0; j < per_thread; ++j) tile[slot(j * block_threads + thread)] = values[j];
    __syncthreads();
    LAMINA_DEVICE_UNROLL
    for (int j = 0; j < per_thread; ++j) {
      const int i = j * block_threads + thread;
      const int m = i >> matrix_bits;
      const int r = field(i, 0, row_bits);
      const int c = field(i, row_bits, column_bits);
      if (first_matrix + m < count && first_row + r < rows && first_column + c < columns) {
        out[((first_matrix + m) * columns + first_column + c) * rows + first_row + r] =
            tile[slot((m << matrix_bits) + (r << column_bits) + c)];
      }
    }
  }
};

// `MatrixKernels<Cuda, T>` inherits these functions.
template <concepts::Scalar T>
struct MatrixPasses {
  static void add_rows(Queue<Cuda> /*queue*/, const Matrix<const T>& a, T* sums) {
    sum_rows(MatrixRows<T>{a.data, a.row_stride}, 1, a.rows, a.columns, sums);
  }

  static void undo_activation(Queue<Cuda> queue, Activation activation, const T* y,
                              const Matrix<const T>& dy, T* dz, T* sums) {
    if (sums == nullptr) {
      for_each(queue, dy.rows * dy.columns, ActivationGradient{activation}, dz, y, dy.data);
    } else {
      sum_rows(MatrixRows<T>{dy.data, dy.columns, activation, y, dz}, 1, dy.rows, dy.columns, sums);
    }
  }

  static void transpose(Queue<Cuda> /*queue*/, const T* in, T* out, Index count, Index rows,
                        Index columns) {
    using Kernel = Transpose<T>;
    if (count * rows * columns == 0) return;
    const int least_column_bits = (std::min)(bits_for(columns), Kernel::tile_bits / 2);
    const int row_bits = (std::min)(bits_for(rows), Kernel::tile_bits - least_column_bits);
    const int column_bits = (std::min)(bits_for(columns), Kernel::tile_bits - row_bits);
    const Index row_tiles = divide_up(rows, Index{1} << row_bits);
    const Index column_tiles = divide_up(columns, Index{1} << column_bits);
    const Index stacks = divide_up(count, Kernel::tile_size >> (row_bits + column_bits));
    for_each_block(stacks * row_tiles * column_tiles, sizeof(T) * Kernel::slot(Kernel::tile_size),
                   Kernel{in, out, count, rows, columns, row_bits, column_bits,
                          IntDivisor{row_tiles}, IntDivisor{column_tiles}});
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail::cuda
