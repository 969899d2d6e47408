// Implements small GEMMs C = A B in which M, N or K is 1. The first and last layers of a network
// with one input or one output have these shapes, and a register tile would be mostly idle in them.
#pragma once

#include <algorithm>
#include <array>

#include "lamina/backend/cpu/simd/packet.hpp"
#include "lamina/backend/operations.hpp"

namespace lamina::inline LAMINA_ISA::detail::cpu {

// Returns a SIMD vector whose lane i is the sum of row i, for at most a vector's worth of rows. If
// `weights` is not null, each column is multiplied by its weight. One transposition takes the place
// of a sum across the lanes for each row.
template <concepts::Scalar T>
LAMINA_ONE_COPY Packet<T> sum_each_row(const Matrix<const T>& m, const T* weights) {
  using P = Packet<T>;
  std::array<P, to_size(P::size)> sums;
  LAMINA_UNROLL
  for (P& sum : sums) sum = T(0);
  for_each_packet<T>(m.columns, [&](Index column, auto lanes) {
    const P weight = load_or(1, weights, column, lanes);
    LAMINA_UNROLL
    for (Index i = 0; i < P::size; ++i) {
      const T* row = m.data + (std::min)(i, m.rows - 1) * m.row_stride;
      sums[to_size(i)] = multiply_add(P::load(row + column, lanes), weight, sums[to_size(i)]);
    }
  });
  P::transpose(sums);
  LAMINA_UNROLL
  for (std::size_t i = 1; i < sums.size(); ++i) sums[0] += sums[i];
  return sums[0];
}

template <concepts::Scalar T>
class ThinGemm {
  using P = Packet<T>;

 public:
  explicit ThinGemm(bool accumulate) : accumulate_(accumulate) {}

  // Computes the GEMM and returns true if it is small and thin, and its vectors are contiguous.
  bool try_run(const Matrix<const T>& a, const Matrix<const T>& b, const Matrix<T>& c) const {
    constexpr Index most_terms = Index{1} << 15;
    if (a.columns == 0 || c.rows * c.columns * a.columns > most_terms) return false;
    if (c.columns == 1 && c.row_stride == 1) {
      return try_matrix_by_vector(a, b.data, b.row_stride, c.data);
    }
    if (c.rows == 1) return try_matrix_by_vector(b.transposed(), a.data, a.column_stride, c.data);
    if (a.columns > 1 || b.column_stride != 1) return false;
    outer_product(a, b.data, c);
    return true;
  }

 private:
  static constexpr Index group = 4;

  LAMINA_INLINE void write(P value, T* to, auto lanes) const {
    (accumulate_ ? value + P::load(to, lanes) : value).store(to, lanes);
  }

  // Computes y = m x, where the elements of x are `step` apart.
  LAMINA_ONE_COPY bool try_matrix_by_vector(const Matrix<const T>& m, const T* x, Index step,
                                            T* y) const {
    if (m.row_stride == 1 && m.rows > 1) {
      add_columns(m, x, step, y);
      return true;
    }
    if (m.column_stride != 1 || step != 1) return false;
    for_each_packet<T>(m.rows, [&](Index row, auto lanes) {
      const Index rows = (std::min)(P::size, m.rows - row);
      write(sum_each_row<T>({m.data + row * m.row_stride, rows, m.columns, m.row_stride}, x),
            y + row, lanes);
    });
    return true;
  }

  // Computes y = m x for a matrix whose columns are contiguous.
  void add_columns(const Matrix<const T>& m, const T* x, Index step, T* y) const {
    Index done = 0;
    for (; done + group * P::size <= m.rows; done += group * P::size) {
      P sums[group];  // NOLINT(modernize-avoid-c-arrays): these are registers
      LAMINA_UNROLL
      for (P& sum : sums) sum = T(0);
      for (Index k = 0; k < m.columns; ++k) {
        const T* column = m.data + k * m.column_stride + done;
        LAMINA_UNROLL
        for (Index n = 0; n < group; ++n) {
          sums[n] = multiply_add(P::load(column + n * P::size), x[k * step], sums[n]);
        }
      }
      LAMINA_UNROLL
      for (Index n = 0; n < group; ++n) write(sums[n], y + done + n * P::size, AllLanes{});
    }
    for_each_packet<T>(m.rows - done, [&](Index i, auto lanes) {
      P sum = T(0);
      for (Index k = 0; k < m.columns; ++k) {
        const P column = P::load(m.data + k * m.column_stride + done + i, lanes);
        sum = multiply_add(column, x[k * step], sum);
      }
      write(sum, y + done + i, lanes);
    });
  }

  // Multiplies the column `a` by the contiguous row `b`.
  LAMINA_ONE_COPY void outer_product(const Matrix<const T> a, const T* b, const Matrix<T> c) const {
    const ThinGemm self = *this;
    Index done = 0;
    for (; done + group * P::size <= c.columns; done += group * P::size) {
      P factors[group];  // NOLINT(modernize-avoid-c-arrays): these are registers
      LAMINA_UNROLL
      for (Index n = 0; n < group; ++n) factors[n] = P::load(b + done + n * P::size);
      for (Index row = 0; row < c.rows; ++row) {
        const P x = a.data[row * a.row_stride];
        T* to = c.data + row * c.row_stride + done;
        LAMINA_UNROLL
        for (Index n = 0; n < group; ++n) self.write(x * factors[n], to + n * P::size, AllLanes{});
      }
    }
    for_each_packet<T>(c.columns - done, [&](Index i, auto lanes) {
      const P factor = P::load(b + done + i, lanes);
      for (Index row = 0; row < c.rows; ++row) {
        T* to = c.data + row * c.row_stride + done + i;
        self.write(factor * a.data[row * a.row_stride], to, lanes);
      }
    });
  }

  bool accumulate_;
};

}  // namespace lamina::inline LAMINA_ISA::detail::cpu
