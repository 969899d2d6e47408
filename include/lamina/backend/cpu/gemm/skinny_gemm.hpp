// Products with very few rows or columns, in which a packet holds several steps of the depth.
#pragma once

#include <algorithm>
#include <array>

#include "lamina/backend/cpu/gemm/gemm_blocks.hpp"
#include "lamina/backend/cpu/parallel.hpp"

namespace lamina::inline LAMINA_ISA::detail::cpu {

inline constexpr Index most_dotted = 8;

// Writes the dot product of row i of `few` and row j of `many` to sums[i * few_stride + j *
// many_stride]. The rows of both are contiguous.
template <concepts::Scalar T>
LAMINA_NOINLINE void dot_rows(const Matrix<const T>& few, const Matrix<const T>& many, T* sums,
                              Index few_stride, Index many_stride) {
  using P = Packet<T>;
  constexpr Index group = 4;
  for (Index j = 0; j < many.rows; j += group) {
    for (Index i = 0; i < few.rows; i += 2) {
      // A group that overhangs repeats its last row.
      const auto few_row = [&](Index n) { return (std::min)(i + n / group, few.rows - 1); };
      const auto many_row = [&](Index n) { return (std::min)(j + n % group, many.rows - 1); };
      P totals[2 * group];  // NOLINT(modernize-avoid-c-arrays): these are registers
      LAMINA_UNROLL
      for (P& total : totals) total = T(0);
      for_each_packet<T>(few.columns, [&](Index k, auto lanes) {
        LAMINA_UNROLL
        for (Index n = 0; n < 2 * group; ++n) {
          totals[n] = multiply_add(P::load(few.data + few_row(n) * few.row_stride + k, lanes),
                                   P::load(many.data + many_row(n) * many.row_stride + k, lanes),
                                   totals[n]);
        }
      });
      LAMINA_UNROLL
      for (Index n = 0; n < 2 * group; ++n) {
        sums[few_row(n) * few_stride + many_row(n) * many_stride] = totals[n].sum();
      }
    }
  }
}

// Tiles would have to transpose all of B for these few rows. A sum across lanes costs as much as
// transposing a packet or two.
template <concepts::Scalar T>
bool suits_dotted_rows(const Product<T>& p) {
  return p.c.rows <= most_dotted && p.a.column_stride == 1 && p.b.column_stride != 1 &&
         p.a.columns >= p.c.rows * Packet<T>::size;
}

// Tiles would leave most of their lanes idle on these few columns.
template <concepts::Scalar T>
bool suits_dotted_columns(const Product<T>& p) {
  constexpr Index sum_across_lanes = 12;  // in multiply-adds
  const Index depth = p.a.columns;
  return p.c.columns <= most_dotted && p.a.column_stride == 1 &&
         round_up(p.c.columns, 2) * (depth / Packet<T>::size + sum_across_lanes) < depth &&
         (p.b.row_stride == 1 || p.c.columns * depth <= block_size<T>);
}

template <concepts::Scalar T>
LAMINA_NOINLINE void multiply_dotted(const Queue<Cpu>& queue, const Product<T>& p,
                                     bool few_rows_of_a, const PerPart<T>& scratch) {
  constexpr Index piece = 16;
  const Index depth = p.a.columns;
  const Index length = few_rows_of_a ? p.c.columns : p.c.rows;
  const Index cost = piece * depth * streaming_cost;
  parallel_for(queue, divide_up(length, piece), cost, [&](Range mine, Index part) {
    Matrix<const T> columns_of_b = p.b.transposed();
    if (columns_of_b.column_stride != 1) {
      transpose_into(p.b, scratch[part], depth);
      columns_of_b = {scratch[part], p.b.columns, depth};
    }
    std::array<T, piece * piece> sums{};
    for (Index i = mine.begin; i < mine.end; ++i) {
      const Range some = piece_of(length, i, piece);
      const Range rows = few_rows_of_a ? Range{0, p.c.rows} : some;
      const Range columns = few_rows_of_a ? some : Range{0, p.c.columns};
      const Matrix<const T> left = block_of(p.a, rows, {0, depth});
      const Matrix<const T> right = block_of(columns_of_b, columns, {0, depth});
      if (few_rows_of_a) {
        dot_rows(left, right, sums.data(), piece, 1);
      } else {
        dot_rows(right, left, sums.data(), 1, piece);
      }
      finish_sums(sums.data(), piece, block_of(p.c, rows, columns),
                  from_column(p.epilogue, columns.begin));
    }
  });
}

}  // namespace lamina::inline LAMINA_ISA::detail::cpu
