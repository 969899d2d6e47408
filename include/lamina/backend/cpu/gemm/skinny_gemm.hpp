// Implements GEMMs C = A B in which C has very few rows or very few columns. Each element of C is
// computed as a dot product, so a SIMD vector holds consecutive elements along K, and not along a
// row of C as it does in the usual register tile.
#pragma once

#include <algorithm>
#include <array>

#include "lamina/backend/cpu/gemm/gemm_blocks.hpp"
#include "lamina/backend/cpu/parallel.hpp"

namespace lamina::inline LAMINA_ISA::detail::cpu {

// Dot products are considered if C has at most this many rows or columns.
inline constexpr Index max_skinny_extent = 8;

// Writes the dot product of row i of `few` and row j of `many` to sums[i * few_stride + j *
// many_stride], for all i and j. The rows of both matrices must be contiguous. It computes 2 x 4
// dot products at a time.
template <concepts::Scalar T>
LAMINA_NOINLINE void dot_rows(const Matrix<const T>& few, const Matrix<const T>& many, T* sums,
                              Index few_stride, Index many_stride) {
  using P = Packet<T>;
  constexpr Index group = 4;
  for (Index j = 0; j < many.rows; j += group) {
    for (Index i = 0; i < few.rows; i += 2) {
      // A group that extends beyond the matrix repeats the last row.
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

// Returns whether dot products are faster because C has few rows and B is transposed. Register
// tiles would have to transpose all of B, whereas a sum across lanes costs only as much as
// transposing one or two SIMD vectors.
template <concepts::Scalar T>
bool suits_dots_for_few_rows(const GemmProblem<T>& p) {
  return p.c.rows <= max_skinny_extent && p.a.column_stride == 1 && p.b.column_stride != 1 &&
         p.a.columns >= p.c.rows * Packet<T>::size;
}

// Returns whether dot products are faster because C has few columns, which would leave most of a
// register tile's lanes idle.
template <concepts::Scalar T>
bool suits_dots_for_few_columns(const GemmProblem<T>& p) {
  // A sum across lanes costs about this many multiply-adds.
  constexpr Index sum_across_lanes = 12;
  const Index k_size = p.a.columns;
  return p.c.columns <= max_skinny_extent && p.a.column_stride == 1 &&
         round_up(p.c.columns, 2) * (k_size / Packet<T>::size + sum_across_lanes) < k_size &&
         (p.b.row_stride == 1 || p.c.columns * k_size <= rhs_block_size<T>);
}

// Computes a GEMM by dot products. Threads divide the long side of C among them, and each first
// transposes B if its columns are not contiguous.
template <concepts::Scalar T>
LAMINA_NOINLINE void gemm_by_dots(const Queue<Cpu>& queue, const GemmProblem<T>& p,
                                  bool few_rows_of_a, const PerPart<T>& scratch) {
  constexpr Index piece = 16;
  const Index k_size = p.a.columns;
  const Index length = few_rows_of_a ? p.c.columns : p.c.rows;
  const Index cost = piece * k_size * streaming_cost;
  parallel_for(queue, divide_up(length, piece), cost, [&](Range mine, Index part) {
    Matrix<const T> columns_of_b = p.b.transposed();
    if (columns_of_b.column_stride != 1) {
      transpose_into(p.b, scratch[part], k_size);
      columns_of_b = {scratch[part], p.b.columns, k_size};
    }
    std::array<T, piece * piece> sums{};
    for (Index i = mine.begin; i < mine.end; ++i) {
      const Range some = piece_of(length, i, piece);
      const Range rows = few_rows_of_a ? Range{0, p.c.rows} : some;
      const Range columns = few_rows_of_a ? some : Range{0, p.c.columns};
      const Matrix<const T> left = submatrix(p.a, rows, {0, k_size});
      const Matrix<const T> right = submatrix(columns_of_b, columns, {0, k_size});
      if (few_rows_of_a) {
        dot_rows(left, right, sums.data(), piece, 1);
      } else {
        dot_rows(right, left, sums.data(), 1, piece);
      }
      apply_epilogue(sums.data(), piece, submatrix(p.c, rows, columns),
                     epilogue_from_column(p.epilogue, columns.begin));
    }
  });
}

}  // namespace lamina::inline LAMINA_ISA::detail::cpu
