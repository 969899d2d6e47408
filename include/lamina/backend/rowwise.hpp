// The part of the device seam for loops that work out their own addresses and still want packets.
#pragma once

#include <concepts>

#include "lamina/backend/queue.hpp"
#include "lamina/core/element.hpp"
#include "lamina/core/platform/compiler.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Work on a grid, in which every column of a row does the same to consecutive elements.
struct RowGrid {
  Index rows = 0;
  Index columns = 1;
  Index reads = 1;  // about how many elements each cell reads, which decides the number of threads
};

// One column of a row. A back end may give a functor several neighbouring columns instead, through
// a type with these members whose Value is a packet. Pointers are to column 0.
template <concepts::Scalar T>
struct OneColumn {
  using Value = T;

  Index column;

  LAMINA_HOST_DEVICE T load(const T* row) const { return row[column]; }
  LAMINA_HOST_DEVICE void store(T* row, T value) const { row[column] = value; }

  // What is `shift` columns further on in a row of `width`, or zero beyond its ends.
  LAMINA_HOST_DEVICE T load_beside(const T* row, Index shift, Index width) const {
    const Index at = column + shift;
    return at >= 0 && at < width ? row[at] : T(0);
  }
};

// apply(queue, grid, functor) calls functor(row, columns) until it has covered the grid, in any
// order. The functor holds its own pointers.
template <concepts::Device D, concepts::Scalar T>
struct Rowwise;

template <concepts::Scalar T, concepts::Device D, std::invocable<Index, OneColumn<T>> Functor>
void for_each_cell(Queue<D> queue, const RowGrid& grid, const Functor& functor) {
  Rowwise<D, T>::apply(queue, grid, functor);
}

}  // namespace lamina::inline LAMINA_ISA::detail
