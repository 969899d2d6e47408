// Products of matrices that are stored as [packet of columns][row][lane]. In that order every
// address inside a register tile is a constant, whatever the sizes, so the tiles are compiled once.
#pragma once

#include <algorithm>
#include <bit>

#include "lamina/backend/cpu/simd/packet.hpp"

namespace lamina::inline LAMINA_ISA::detail::cpu {

template <concepts::Scalar T>
struct Slab {
  T* data;
  Index rows;
  Index columns;
  Index pitch;  // from one packet of columns to the next. It has room for whole tiles of rows.

  T* at(Index row, Index column) const {
    return data + column / Packet<T>::size * pitch + row * Packet<T>::size;
  }
};

// The rows of a tile that is so many packets wide. It divides a packet.
template <concepts::Scalar T>
constexpr Index slab_tile_rows(Index packets) {
  const auto room = to_size((vector_registers - 1) / packets - 1);
  return (std::min)(Packet<T>::size, static_cast<Index>(std::bit_floor(room)));
}

// c = a b or, if `Transposed`, a^T b, for `Packets` packets of columns from `column` on.
template <concepts::Scalar T, bool Transposed, Index Packets>
LAMINA_NOINLINE void multiply_slab_strip(const Slab<T> a, const Slab<T> b, const Slab<T> c,
                                         Index column, bool accumulate) {
  using P = Packet<T>;
  constexpr Index rows = slab_tile_rows<T>(Packets);
  constexpr Index row_step = Transposed ? 1 : P::size;
  constexpr Index depth_step = Transposed ? P::size : 1;
  const Index stretch = Transposed ? b.rows : P::size;  // of the depth, with even steps

  for (Index row = 0; row < c.rows; row += rows) {
    // NOLINTBEGIN(modernize-avoid-c-arrays): these are registers
    P totals[to_size(rows * Packets)];
    P factors[to_size(Packets)];
    // NOLINTEND(modernize-avoid-c-arrays)
    LAMINA_UNROLL
    for (P& total : totals) total = T(0);

    const T* first = Transposed ? a.at(0, row) + row % P::size : a.at(row, 0);
    const T* y = b.at(0, column);
    for (Index left = b.rows; left > 0; left -= stretch, first += a.pitch) {
      const T* x = first;
      for (Index k = (std::min)(left, stretch); k > 0; --k, x += depth_step, y += P::size) {
        LAMINA_UNROLL
        for (Index p = 0; p < Packets; ++p) factors[p] = P::load(y + p * b.pitch);
        LAMINA_UNROLL
        for (Index n = 0; n < rows * Packets; ++n) {
          totals[n] = multiply_add(P(x[n / Packets * row_step]), factors[n % Packets], totals[n]);
        }
      }
    }

    T* to = c.at(row, column);
    const auto place = [&](Index n) { return to + n % Packets * c.pitch + n / Packets * P::size; };
    if (accumulate) {
      LAMINA_UNROLL
      for (Index n = 0; n < rows * Packets; ++n) totals[n] += P::load(place(n));
    }
    LAMINA_UNROLL
    for (Index n = 0; n < rows * Packets; ++n) totals[n].store(place(n));
  }
}

// c = a b, or a^T b. Rows and lanes beyond the end of c get values of no meaning.
template <bool Transposed, concepts::Scalar T>
LAMINA_INLINE void multiply_slabs(const Slab<T>& a, const Slab<T>& b, const Slab<T>& c,
                                  bool accumulate = false) {
  constexpr Index size = Packet<T>::size;
  for (Index column = 0; column < c.columns;) {
    const Index left = divide_up(c.columns - column, size);
    const Index packets = left == 4 ? 2 : (std::min)(left, Index{3});
    if (packets == 3) multiply_slab_strip<T, Transposed, 3>(a, b, c, column, accumulate);
    if (packets == 2) multiply_slab_strip<T, Transposed, 2>(a, b, c, column, accumulate);
    if (packets == 1) multiply_slab_strip<T, Transposed, 1>(a, b, c, column, accumulate);
    column += packets * size;
  }
}

}  // namespace lamina::inline LAMINA_ISA::detail::cpu
