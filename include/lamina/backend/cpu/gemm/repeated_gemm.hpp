// Products of a few rows with the same matrix, over and over, as a recurrent layer's steps are.
#pragma once

#include <algorithm>

#include "lamina/backend/cpu/callable.hpp"
#include "lamina/backend/cpu/gemm/gemm_blocks.hpp"
#include "lamina/backend/cpu/parallel.hpp"

namespace lamina::inline LAMINA_ISA::detail::cpu {

// The right-hand factor is packed once for all the turns.
template <concepts::Scalar T>
class RepeatedGemm {
 public:
  // No product will have more than `most_rows`. How sums are cut follows from that alone.
  RepeatedGemm(const Matrix<const T>& b, Index most_rows)
      : b_(b),
        strip_(most_rows == 1 ? 8 * Packet<T>::size : panel_width<T>),
        layers_(most_rows > height ? divide_up(b.rows, cached_depth) : 1) {}

  LAMINA_NOINLINE void pack(const Queue<Cpu>& queue, T* packed) const {
    for_each_strip(queue, streaming_cost, 0, [&](Range columns) {
      pack_factor(block_of(b_, {0, b_.rows}, columns), packed + columns.begin * b_.rows);
    });
  }

  // c = a b, where the rows of c have room for whole packets.
  LAMINA_NOINLINE void multiply(const Queue<Cpu>& queue, const Matrix<const T>& a, const T* packed,
                                const Matrix<T>& c, Index turn) const {
    for_each_strip(queue, a.rows, turn, [&](Range columns) {
      columns.end = round_up(columns.end, Packet<T>::size);
      for (Index layer = 0; layer < layers_; ++layer) {
        const Range inner = share_of(b_.rows, layer, layers_);
        multiply_piece(block_of(a, {0, a.rows}, inner),
                       Factor<T>::packed(packed, b_.rows, inner.begin, columns),
                       block_of(c, {0, c.rows}, columns), {.accumulate = layer > 0});
      }
    });
  }

 private:
  static constexpr Index height = tallest_tile(panel_packets);
  // Few rows cannot hide the wait for the second-level cache, so a piece fits in the first.
  static constexpr Index cached_depth = (Index{32} << 10) / (panel_width<T> * Index{sizeof(T)});

  // The rows that tall tiles leave are a large share of so few, so four of them get a tile too.
  static void multiply_piece(const Matrix<const T>& a, const Factor<T>& b, Matrix<T> c,
                             const Epilogue<T>& epilogue) {
    constexpr Index medium = 4;
    if (c.rows % height >= medium && c.columns == panel_width<T>) {
      GemmTile<T, medium, panel_packets>::cover(a, b.panels, c, epilogue, c.rows - medium);
      c.rows -= medium;
    }
    multiply_factor(a, b, c, epilogue);
  }

  // Odd turns go backwards, and so start with what the turn before left in the cache.
  template <Callable<Range> Body>
  void for_each_strip(const Queue<Cpu>& queue, Index rows, Index turn, const Body& body) const {
    constexpr Index least_rows = 4;  // with fewer, the time goes to reading b
    const Index cost = b_.rows * strip_ * (std::max)(rows, least_rows);
    parallel_for(queue, divide_up(b_.columns, strip_), cost, [&](Range mine, Index /*part*/) {
      for (Index i = 0; i < mine.size(); ++i) {
        body(piece_of(b_.columns, turn % 2 == 0 ? mine.begin + i : mine.end - 1 - i, strip_));
      }
    });
  }

  Matrix<const T> b_;
  Index strip_;
  Index layers_;
};

}  // namespace lamina::inline LAMINA_ISA::detail::cpu
