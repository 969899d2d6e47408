// Adds up the rows of a matrix, which gives the gradient of a bias. The backward pass of a fused
// activation can be done in the same pass over the data.
#pragma once

#include <algorithm>
#include <array>
#include <bit>

#include "lamina/backend/cpu/gemm/packing.hpp"
#include "lamina/backend/cpu/parallel.hpp"

namespace lamina::inline LAMINA_ISA::detail::cpu {

// Sums the rows of dy. If there is an activation, it instead computes dz, the gradient with respect
// to the activation's input, stores that, and sums its rows. The matrices dy, y and dz must have
// the same strides.
template <concepts::Scalar T>
struct RowSums {
  using P = Packet<T>;

  Matrix<const T> dy;
  Activation activation = Activation::none;
  const T* y = nullptr;
  T* dz = nullptr;

  // Adds the rows to `sums`, unless that is null. A task is a strip of columns in a piece of the
  // rows. The pieces depend only on the matrix's size, so the sums are the same for any thread
  // count.
  LAMINA_NOINLINE void add_to(const Queue<Cpu>& queue, T* sums) const {
    constexpr Index partials_size = 8192;
    constexpr Index least_for_a_piece = Index{1} << 14;
    alignas(alignment) std::array<T, partials_size> partials;
    const Index size = dy.rows * dy.columns;
    if (size == 0) return;
    if (size < 2 * least_for_a_piece && dy.columns <= strip_width) {
      sum({0, dy.rows}, {0, dy.columns}, partials.data());
      add({partials.data(), 1, dy.columns}, sums);
      return;
    }

    const Index strips = divide_up(dy.columns, strip_width);
    const Index stride = round_up(dy.columns, alignment / sizeof(T));
    const Index most = (std::min)({partials_size / stride, dy.rows, size / least_for_a_piece});
    const auto pieces = static_cast<Index>(std::bit_floor(to_size(most) | 1U));
    const Index tasks = pieces * strips;
    parallel_for(queue, tasks, size / tasks * streaming_cost, [&](Range mine, Index /*part*/) {
      alignas(alignment) std::array<T, strip_width> own;
      for (Index task = mine.begin; task < mine.end; ++task) {
        const Index piece = task / strips;
        const Range columns = piece_of(dy.columns, task % strips, strip_width);
        T* to = pieces > 1 ? partials.data() + piece * stride + columns.begin : own.data();
        sum(share_of(dy.rows, piece, pieces), columns, to);
        if (pieces == 1 && sums != nullptr) add({to, 1, columns.size()}, sums + columns.begin);
      }
    });
    if (pieces > 1) add({partials.data(), pieces, dy.columns, stride}, sums);
  }

 private:
  static constexpr Index strip_width = 512;

  // Adds the rows of `partials` to `sums`, unless that is null.
  LAMINA_NOINLINE static void add(const Matrix<const T>& partials, T* sums) {
    if (sums == nullptr) return;
    for_each_packet<T>(partials.columns, [&](Index column, auto lanes) {
      P total = T(0);
      for (Index row = 0; row < partials.rows; ++row) {
        total += P::load(partials.data + row * partials.row_stride + column);
      }
      (total + P::load(sums + column, lanes)).store(sums + column, lanes);
    });
  }

  // Sums the rows of one block into `to`, which must have room for whole SIMD vectors.
  LAMINA_NOINLINE void sum(Range rows, Range columns, T* to) const {
    if (activation == Activation::none) {
      sum_with(known_activation<Activation::none>, rows, columns, to);
    } else if (activation == Activation::relu) {
      sum_with(known_activation<Activation::relu>, rows, columns, to);
    } else {
      sum_with(activation, rows, columns, to);
    }
  }

  // Implements `sum` for one activation. It crosses the columns for a few rows at a time, so that
  // memory is read almost sequentially.
  LAMINA_INLINE void sum_with(auto kind, Range rows, Range columns, T* to) const {
    const Index group = dy.row_stride <= 256 ? 32 : 8;
    // The compiler knows that no SIMD store can change this local copy.
    const RowSums own = *this;
    for (Index row = rows.begin; row < rows.end; row += group) {
      const Index count = (std::min)(group, rows.end - row);
      for_each_packet<T>(columns.size(), [&](Index column, auto lanes) {
        P total = T(0);
        Index at = row * own.dy.row_stride + columns.begin + column;
        for (Index i = 0; i < count; ++i, at += own.dy.row_stride) {
          P term = P::load(own.dy.data + at, lanes);
          if (kind != Activation::none) {
            term = activation_gradient(kind, P::load(own.y + at, lanes), term);
            term.store(own.dz + at, lanes);
          }
          total += term;
        }
        (row == rows.begin ? total : total + P::load(to + column)).store(to + column);
      });
    }
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail::cpu
