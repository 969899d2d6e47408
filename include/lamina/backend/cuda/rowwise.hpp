// Implements `for_each_cell` on the GPU, where it runs one thread for each cell of a grid of rows
// and columns.
#pragma once

#include "lamina/backend/cuda/launch.hpp"
#include "lamina/backend/geometry.hpp"
#include "lamina/backend/rowwise.hpp"

namespace lamina::inline LAMINA_ISA::detail {
namespace cuda {

template <concepts::Scalar T, class Functor>
struct EachCell {
  Functor functor;
  Divisor<dynamic> columns;

  LAMINA_DEVICE void operator()(Index i) const {
    const Index row = columns.quotient(i);
    functor(row, OneColumn<T>{i - row * columns.value()});
  }
};

}  // namespace cuda

template <concepts::Scalar T>
struct Rowwise<Cuda, T> {
  template <class Functor>
  static void apply(Queue<Cuda> /*queue*/, const RowGrid& grid, const Functor& functor) {
    if (grid.columns == 0) return;
    cuda::for_each_index(grid.rows * grid.columns,
                         cuda::EachCell<T, Functor>{functor, Divisor<dynamic>{grid.columns}});
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail
