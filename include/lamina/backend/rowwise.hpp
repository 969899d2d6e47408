// Declares the backend interface for loops that compute their own addresses but should still use
// SIMD on the CPU, such as those of `Concat` and `Upsample`. rowwise_kernels.hpp includes the
// implementations.
#pragma once

#include <concepts>

#include "lamina/backend/queue.hpp"
#include "lamina/core/element.hpp"
#include "lamina/core/platform/compiler.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// The extent of such a loop. All the columns of a row do the same work on consecutive elements,
// which is what lets the CPU vectorise it.
struct RowGrid {
  Index rows = 0;
  Index columns = 1;
  // `reads` is roughly how many elements each cell reads, and decides how many threads the CPU
  // uses.
  Index reads = 1;
};

// The accessor through which a functor loads and stores one column. The pointers that it is given
// point to column 0 of a row. The CPU may instead pass a type with the same functions that covers
// several adjacent columns, and whose `Value` is a SIMD vector.
template <concepts::Scalar T>
struct OneColumn {
  using Value = T;

  Index column;

  LAMINA_HOST_DEVICE T load(const T* row) const { return row[column]; }
  LAMINA_HOST_DEVICE void store(T* row, T value) const { row[column] = value; }

  // Returns the element `shift` columns further on, or zero if that is outside a row of `width`.
  LAMINA_HOST_DEVICE T load_beside(const T* row, Index shift, Index width) const {
    const Index at = column + shift;
    return at >= 0 && at < width ? row[at] : T(0);
  }
};

// Each device specialises this with apply(queue, grid, functor), which calls functor(row, accessor)
// until every cell of the grid has been covered, in any order. The functor holds its own pointers.
template <concepts::Device D, concepts::Scalar T>
struct Rowwise;

template <concepts::Scalar T, concepts::Device D, std::invocable<Index, OneColumn<T>> Functor>
void for_each_cell(Queue<D> queue, const RowGrid& grid, const Functor& functor) {
  Rowwise<D, T>::apply(queue, grid, functor);
}

}  // namespace lamina::inline LAMINA_ISA::detail
