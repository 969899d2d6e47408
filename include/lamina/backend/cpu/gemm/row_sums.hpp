// Sums of a matrix's rows, which are the gradients of biases.
#pragma once

#include <algorithm>
#include <array>
#include <bit>

#include "lamina/backend/cpu/gemm/packing.hpp"
#include "lamina/backend/cpu/parallel.hpp"

namespace lamina::inline LAMINA_ISA::detail::cpu {

// The rows of dy, or with an activation, those of the gradient dz before it, which are written on
// the way. The three matrices have the same strides.
template <concepts::Scalar T>
struct RowSums {
  using P = Packet<T>;

  Matrix<const T> dy;
  Activation activation = Activation::none;
  const T* y = nullptr;
  T* dz = nullptr;

  // Tall matrices are cut into pieces by their size alone, so the sums are the same on any number
  // of threads. `sums` may be null.
  LAMINA_NOINLINE void add_to(const Queue<Cpu>& queue, T* sums) const {
    constexpr Index room = 8192;
    constexpr Index least_for_a_piece = Index{1} << 14;
    alignas(alignment) std::array<T, room> partials;
    const Index size = dy.rows * dy.columns;
    if (size == 0) return;
    if (size < 2 * least_for_a_piece && dy.columns <= strip) {
      sum({0, dy.rows}, {0, dy.columns}, partials.data());
      add({partials.data(), 1, dy.columns}, sums);
      return;
    }

    const Index strips = divide_up(dy.columns, strip);
    const Index stride = round_up(dy.columns, alignment / sizeof(T));
    const Index most = (std::min)({room / stride, dy.rows, size / least_for_a_piece});
    const auto pieces = static_cast<Index>(std::bit_floor(to_size(most) | 1U));
    const Index tasks = pieces * strips;
    parallel_for(queue, tasks, size / tasks * streaming_cost, [&](Range mine, Index /*part*/) {
      alignas(alignment) std::array<T, strip> own;
      for (Index task = mine.begin; task < mine.end; ++task) {
        const Index piece = task / strips;
        const Range columns = piece_of(dy.columns, task % strips, strip);
        T* to = pieces > 1 ? partials.data() + piece * stride + columns.begin : own.data();
        sum(share_of(dy.rows, piece, pieces), columns, to);
        if (pieces == 1 && sums != nullptr) add({to, 1, columns.size()}, sums + columns.begin);
      }
    });
    if (pieces > 1) add({partials.data(), pieces, dy.columns, stride}, sums);
  }

 private:
  static constexpr Index strip = 512;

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

  // Writes whole packets.
  LAMINA_NOINLINE void sum(Range rows, Range columns, T* to) const {
    if (activation == Activation::none) {
      sum_with(known_activation<Activation::none>, rows, columns, to);
    } else if (activation == Activation::relu) {
      sum_with(known_activation<Activation::relu>, rows, columns, to);
    } else {
      sum_with(activation, rows, columns, to);
    }
  }

  // It goes along a few rows at once, so that memory is read in order.
  LAMINA_INLINE void sum_with(auto kind, Range rows, Range columns, T* to) const {
    const Index group = dy.row_stride <= 256 ? 32 : 8;
    const RowSums own = *this;  // which no store can change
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
