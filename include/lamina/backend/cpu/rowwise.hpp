// Runs the functors of `for_each_cell` (backend/rowwise.hpp) on the CPU. Threads divide the rows
// among them, and each call of the functor handles a SIMD vector of adjacent columns.
#pragma once

#include <algorithm>
#include <array>

#include "lamina/backend/cpu/parallel.hpp"
#include "lamina/backend/cpu/simd/packet.hpp"
#include "lamina/backend/rowwise.hpp"

namespace lamina::inline LAMINA_ISA::detail {
namespace cpu {

// The SIMD counterpart of `OneColumn`, which loads and stores `count` columns from `column` on.
// `load` and `store` are constexpr because those are the only host functions that nvcc lets a
// __host__ __device__ functor call.
template <concepts::Scalar T, class Count>
struct PacketColumns {
  using Value = Packet<T>;

  Index column;
  Count count;

  LAMINA_INLINE constexpr Value load(const T* row) const {
    return Value::load(row + column, count);
  }
  LAMINA_INLINE constexpr void store(T* row, Value value) const {
    value.store(row + column, count);
  }

  // Loads the elements `shift` columns further on, with zeros for those outside a row of `width`.
  LAMINA_INLINE Value load_beside(const T* row, Index shift, Index width) const {
    const Index first = column + shift;
    if (first >= 0 && first + Value::size <= width) return Value::load(row + first);
    if (first >= width || first <= -Value::size) return T(0);
    if (first >= 0) return Value::load(row + first, width - first);
    // A partial load cannot skip its first lanes, so the start of the row is copied to a buffer
    // that has zeros before it.
    std::array<T, to_size(2 * Value::size)> padded{};
    Value::load(row, (std::min)(width, Value::size)).store(padded.data() + Value::size);
    return Value::load(padded.data() + Value::size + first);
  }
};

// Calls the functor for all the columns of some rows. The functor is passed by value, so that the
// compiler knows that no store changes it, and can hoist the arithmetic on the row index out of the
// loop over the columns.
template <concepts::Scalar T, class Functor>
void visit_rows(Range rows, Index columns, Functor functor) {
  if (columns == 1) {
    for (Index row = rows.begin; row < rows.end; ++row) functor(row, OneColumn<T>{0});
    return;
  }
  // nvcc would also instantiate this code for the GPU, and reject the functor's calls to host
  // functions.
#if !defined(__CUDA_ARCH__)
  const Index whole = columns / Packet<T>::size * Packet<T>::size;
  for (Index row = rows.begin; row < rows.end; ++row) {
    for (Index column = 0; column < whole; column += Packet<T>::size) {
      functor(row, PacketColumns<T, AllLanes>{column, {}});
    }
    if (whole < columns) functor(row, PacketColumns<T, Index>{whole, columns - whole});
  }
#endif
}

}  // namespace cpu

template <concepts::Scalar T>
struct Rowwise<Cpu, T> {
  template <class Functor>
  static void apply(Queue<Cpu> queue, const RowGrid& grid, const Functor& functor) {
    const Index lanes = grid.columns == 1 ? 4 : round_up(grid.columns, cpu::Packet<T>::size);
    const Index cost = lanes * grid.reads * cpu::streaming_cost;
    cpu::parallel_for(queue, grid.rows, cost, [&](Range mine, Index /*part*/) {
      cpu::visit_rows<T>(mine, grid.columns, functor);
    });
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail
