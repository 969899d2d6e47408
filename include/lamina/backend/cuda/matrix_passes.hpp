// Implements the GPU's matrix operations that make one pass over memory: sums of rows, the backward
// pass of a fused activation, and transposition.
#pragma once

#include "lamina/backend/cuda/reduction.hpp"

namespace lamina::inline LAMINA_ISA::detail::cuda {

// A job for `reduce_slices` that adds the sum of each column of `a` to `sums`. A slice is one
// column.
template <concepts::Scalar T>
struct AddRows : Summing<double> {
  Matrix<const T> a;
  T* sums;

  LAMINA_DEVICE double take(ElementIndex element) const {
    return a.data[element.position * a.row_stride + element.slice];
  }
  LAMINA_DEVICE void finish(Index column, double sum) const { sums[column] += static_cast<T>(sum); }
};

template <concepts::Scalar T>
struct Transpose {
  const T* in;
  T* out;
  Index rows;
  Index columns;

  LAMINA_DEVICE void operator()(Index i) const {
    const Index within = i % (rows * columns);
    out[i] = in[i - within + within % rows * columns + within / rows];
  }
};

// `MatrixKernels<Cuda, T>` inherits these functions.
template <concepts::Scalar T>
struct MatrixPasses {
  static void add_rows(Queue<Cuda> /*queue*/, const Matrix<const T>& a, T* sums) {
    reduce_slices({.length = a.rows, .inner = a.columns}, AddRows<T>{{}, a, sums});
  }

  static void undo_activation(Queue<Cuda> queue, Activation activation, const T* y,
                              const Matrix<const T>& dy, T* dz, T* sums) {
    for_each(queue, dy.rows * dy.columns, ActivationGradient{activation}, dz, y, dy.data);
    if (sums != nullptr) add_rows(queue, {dz, dy.rows, dy.columns}, sums);
  }

  static void transpose(Queue<Cuda> /*queue*/, const T* in, T* out, Index count, Index rows,
                        Index columns) {
    for_each_index(count * rows * columns, Transpose<T>{in, out, rows, columns});
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail::cuda
