// Implements the GPU's sums of the columns of a matrix, in one launch. If the rows are split among
// blocks, the last block to finish merges their sums.
#pragma once

#include <algorithm>
#include <cstddef>

#include "lamina/backend/cuda/reduce/column_block.hpp"

namespace lamina::inline LAMINA_ISA::detail::cuda {

// The kernel. `source.add(quad, terms)` adds K kinds of terms. Each sum, times
// `factor`, is stored in an array of `results` that is not null, as [matrix][column], or is added
// to it if `accumulates` is set.
template <concepts::Scalar T, int N, int K, class Source>
struct SumColumns {
  using Block = ColumnBlock<T, N, K>;
  static constexpr int threads = column_threads;
  static constexpr int resident_blocks = 1;

  ColumnGrid grid;
  Source source;
  T* results[std::size_t{K}];
  bool accumulates = true;
  double factor = 1;
  double* partials = nullptr;
  unsigned* counters = nullptr;

  void use_scratch_of(const RuntimeLock& runtime) {
    partials = reinterpret_cast<double*>(runtime->partial_sums());
    counters = runtime->counters();
  }

  void launch() {
    const RuntimeLock runtime;
    use_scratch_of(runtime);
    for_each_block(grid.blocks(), Block::shared_bytes, *this);
  }

  LAMINA_DEVICE void operator()(Index index, int thread, void* shared) const {
    const Block block{grid, index, thread, shared};
    const auto at = block.matrix() * static_cast<IndexFor<N>>(grid.columns) + block.own_column();
    // These are read first, so that the kernel does not end by waiting for them.
    T before[std::size_t{K}];
    LAMINA_DEVICE_UNROLL
    for (int k = 0; k < K; ++k) {
      before[k] = accumulates && block.owns() && results[k] != nullptr ? results[k][at] : T(0);
    }
    block.add_up(block.sum(
        [&](const RowQuad<N>& quad, typename Block::Terms& terms) { source.add(quad, terms); }));
    if (grid.splits.value() > 1) {
      block.save(partials);
      if (!block.is_last(counters)) return;
      block.add_up(block.load(partials, grid.splits.value()));
    }
    LAMINA_DEVICE_UNROLL
    for (int k = 0; k < K; ++k) {
      if (block.owns() && results[k] != nullptr) {
        results[k][at] = before[k] + static_cast<T>(block.total(k) * factor);
      }
    }
  }
};

// A source for `SumColumns` whose terms are the elements of `a`. If `dz` is given, `a` is the
// gradient of an activation's output y, and the terms are that of its input, which go to dz too.
template <concepts::Scalar T>
struct MatrixRows {
  const T* a;
  Index stride;
  Activation activation = Activation::none;
  const T* y = nullptr;
  T* dz = nullptr;

  template <int N>
  LAMINA_DEVICE void add(const RowQuad<N>& quad, Pack<T, N> (&terms)[1]) const {
    Pack<T, N> values[quad_rows];
    Pack<T, N> outputs[quad_rows];
    LAMINA_DEVICE_UNROLL
    for (int j = 0; j < quad_rows; ++j) {
      values[j] = load_if<N>(quad.has(j), a, quad.offset(j, stride));
      outputs[j] = load_if<N>(quad.has(j) && y != nullptr, y, quad.offset(j, stride));
    }
    undo_activation_of(activation, outputs, values);
    LAMINA_DEVICE_UNROLL
    for (int j = 0; j < quad_rows; ++j) {
      if (quad.has(j) && dz != nullptr) values[j].store(dz + quad.offset(j, stride));
      LAMINA_DEVICE_UNROLL
      for (int n = 0; n < N; ++n) terms[0][n] += values[j][n];
    }
  }
};

// Sums the rows of each of `matrices` consecutive matrices. `SumColumns` describes the results.
template <concepts::Scalar T>
void sum_rows(const MatrixRows<T>& source, Index matrices, Index rows, Index columns, T* results,
              bool accumulates = true, double factor = 1) {
  const bool wide = fits_wide_kernel(matrices * rows * (std::max)(source.stride, columns)) &&
                    has_wide_rows(columns) &&
                    has_wide_rows(source.stride, source.a, source.y, source.dz);
  with_pack_width<T>(wide, [&](auto width) {
    constexpr int n = decltype(width)::value;
    const ColumnGrid grid{matrices, rows, columns, n};
    SumColumns<T, n, 1, MatrixRows<T>>{grid, source, {results}, accumulates, factor}.launch();
  });
}

}  // namespace lamina::inline LAMINA_ISA::detail::cuda
