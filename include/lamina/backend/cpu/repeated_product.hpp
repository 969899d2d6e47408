// Products of a few rows with the same matrix, over and over, as a recurrent layer's steps are.
#pragma once

#include <concepts>

#include "lamina/backend/cpu/matrices.hpp"

namespace lamina::detail::cpu::inline LAMINA_ISA {

// Calls body(columns) for each strip of a matrix that `rows` rows are multiplied by. Odd turns go
// backwards, and so start with what the turn before left in the cache.
template <concepts::Scalar T, std::invocable<Range> Body>
void for_each_strip(const Queue<Cpu>& queue, const Matrix<const T>& b, Index width, Index rows,
                    Index turn, const Body& body) {
  constexpr Index least_rows = 4;  // with fewer, the time goes to reading b
  const Index cost = b.rows * width * (std::max)(rows, least_rows);
  parallel_for(queue, divide_up(b.columns, width), cost, [&](Range mine, Index /*part*/) {
    for (Index i = 0; i < mine.size(); ++i) {
      body(piece_of(b.columns, turn % 2 == 0 ? mine.begin + i : mine.end - 1 - i, width));
    }
  });
}

// The right-hand factor, packed once for all the turns.
template <concepts::Scalar T>
class PackedFactor {
 public:
  static Index scalars(Index rows, Index columns) {
    return rows * round_up(columns, Packet<T>::size);
  }

  PackedFactor(const Matrix<const T>& b, T* panels) : b_(b), panels_(panels) {}

  LAMINA_NOINLINE void pack(const Queue<Cpu>& queue) const {
    for_each_strip(queue, b_, panel_width<T>, streaming_cost, 0, [&](Range columns) {
      pack_panel(block_of(b_, {0, b_.rows}, columns), panel_of(columns), width_of(columns));
    });
  }

  // c = a b. The rows of c have room for whole packets.
  LAMINA_NOINLINE void multiply(const Queue<Cpu>& queue, const Matrix<const T>& a,
                                const Matrix<T>& c, Index turn) const {
    // Few rows cannot hide the wait for the second-level cache, so a panel fits in the first.
    constexpr Index depth = (Index{32} << 10) / (panel_width<T> * Index{sizeof(T)});
    for_each_strip(queue, b_, panel_width<T>, a.rows, turn, [&](Range columns) {
      const Index width = width_of(columns);
      for (Index piece = 0; piece * depth < b_.rows; ++piece) {
        const Range inner = piece_of(b_.rows, piece, depth);
        T* panel = panel_of(columns) + inner.begin * width;
        multiply_panel<T>(block_of(a, {0, a.rows}, inner), {panel, inner.size(), width},
                          {c.data + columns.begin, c.rows, width, c.row_stride},
                          {.accumulate = piece > 0}, panel);
      }
    });
  }

 private:
  static Index width_of(Range columns) { return round_up(columns.size(), Packet<T>::size); }
  T* panel_of(Range columns) const { return panels_ + columns.begin * b_.rows; }

  Matrix<const T> b_;
  T* panels_;
};

// Computes the first `Packets` packets of these columns of c = a b, if there are so many, and
// returns the columns that are left.
template <Index Packets, concepts::Scalar T>
Range multiply_leading(const T* a, const Matrix<const T>& b, T* c, Range columns) {
  constexpr Index width = Packets * Packet<T>::size;
  if (columns.size() < width) return columns;
  tile_of<T, TileShape{1, 1, Packets}>.multiply(
      a, 0, b.data + columns.begin, {.inner = {b.rows, 1, b.row_stride}}, {c + columns.begin, 0, 0});
  return {columns.begin + width, columns.end};
}

// c = a b for one row, which cannot repay packing. The rows of b are contiguous. It takes eight
// sums at once to keep the arithmetic units busy, which is wider than a panel.
template <concepts::Scalar T>
LAMINA_NOINLINE void multiply_one_row(const Queue<Cpu>& queue, const T* a, const Matrix<const T>& b,
                                      T* c, Index turn) {
  using P = Packet<T>;
  for_each_strip(queue, b, 8 * P::size, 1, turn, [&](Range columns) {
    columns = multiply_leading<8>(a, b, c, columns);
    columns = multiply_leading<4>(a, b, c, columns);
    columns = multiply_leading<2>(a, b, c, columns);
    for_each_packet<T>(columns.size(), [&](Index i, auto lanes) {
      const T* column = b.data + columns.begin + i;
      P sum = T(0);
      for (Index k = 0; k < b.rows; ++k) {
        sum = multiply_add(P(a[k]), P::load(column + k * b.row_stride, lanes), sum);
      }
      sum.store(c + columns.begin + i, lanes);
    });
  });
}

}  // namespace lamina::detail::cpu::inline LAMINA_ISA
