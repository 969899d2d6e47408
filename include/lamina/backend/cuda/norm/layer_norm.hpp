// Implements layer norm and RMS norm on the GPU, with one launch for each pass. A team of threads
// holds a row in its registers. If the row is too long for that, the team reads it in chunks, and
// reads them again for each sum. Below, z is the normalised input and g is dy * weight.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>

#include "lamina/backend/cuda/norm/group_norm.hpp"

namespace lamina::inline LAMINA_ISA::detail {
namespace cuda {

// One thread's view of a row, of which it holds `packs` packs of N elements at a time.
template <concepts::Scalar T, int N>
struct RowChunks {
  static constexpr int packs = 4;
  using Int = IndexFor<N>;
  using Chunk = Pack<T, N>[packs];

  SliceTeam team;
  Int channels;

  LAMINA_DEVICE RowChunks(const SliceGrid& rows, Index block, int thread, void* shared)
      : team(rows, block, thread, shared), channels(static_cast<Int>(rows.length)) {}

  // Returns a grid whose teams have at least `least_team` threads if the rows are that long.
  static SliceGrid grid(const GroupNormOperands<T>& op, int threads, Index least_team) {
    SliceGrid rows{{.outer = op.samples, .length = op.channels}};
    const Index all = op.channels / N;
    const Index team = (std::max)(divide_up(all, packs), (std::min)(all, least_team));
    rows.block_bits = bits_for(threads);
    rows.team_bits = (std::min)(bits_for(team), rows.block_bits);
    return rows;
  }

  // A chunk is named by its first column, and has this many columns.
  LAMINA_DEVICE int size() const { return team.size() * packs * N; }
  LAMINA_DEVICE bool is_whole() const { return channels <= size(); }
  LAMINA_DEVICE Int column(Int chunk, int p) const {
    return chunk + (p * team.size() + team.member()) * N;
  }
  LAMINA_DEVICE bool has(Int chunk, int p) const {
    return column(chunk, p) < (team.exists() ? channels : 0);
  }
  LAMINA_DEVICE Int offset(Int chunk, int p) const {
    return static_cast<Int>(team.slice()) * channels + column(chunk, p);
  }

  // Elements beyond the end of the row are zero.
  LAMINA_DEVICE void load(const T* matrix, Int chunk, Chunk& to) const {
    LAMINA_DEVICE_UNROLL
    for (int p = 0; p < packs; ++p) {
      to[p] = load_if<N>(has(chunk, p), matrix, offset(chunk, p));
    }
  }
  LAMINA_DEVICE void load_parameter(const T* parameter, T otherwise, Int chunk, Chunk& to) const {
    LAMINA_DEVICE_UNROLL
    for (int p = 0; p < packs; ++p) {
      to[p] =
          load_if<N>(has(chunk, p) && parameter != nullptr, parameter, column(chunk, p), otherwise);
    }
  }
  LAMINA_DEVICE void store(const Chunk& from, Int chunk, T* matrix) const {
    LAMINA_DEVICE_UNROLL
    for (int p = 0; p < packs; ++p) {
      if (has(chunk, p)) from[p].store(matrix + offset(chunk, p));
    }
  }

  // Returns the row's sums of the K terms in the array terms_of(p, n), for element n of pack p.
  // Before that it calls fetch(chunk) for each chunk.
  template <std::size_t K, std::invocable<Int> Fetch, std::invocable<int, int> Terms>
  LAMINA_DEVICE std::array<T, K> sum(const Fetch& fetch, const Terms& terms_of) const {
    std::array<T, K> sums{};
    std::array<double, K> of_chunks{};
    LAMINA_DEVICE_LOOP
    for (Int chunk = 0; chunk < channels; chunk += size()) {
      fetch(chunk);
      sums = std::array<T, K>{};
      LAMINA_DEVICE_UNROLL
      for (int i = 0; i < packs * N; ++i) {
        const std::array<T, K> terms = terms_of(i / N, i % N);
        LAMINA_DEVICE_UNROLL
        for (std::size_t k = 0; k < K; ++k) sums[k] += has(chunk, i / N) ? terms[k] : T(0);
      }
      if (is_whole()) break;
      LAMINA_DEVICE_UNROLL
      for (std::size_t k = 0; k < K; ++k) {
        of_chunks[k] += double{sums[k]};
        sums[k] = static_cast<T>(of_chunks[k]);
      }
    }
    return team.add_up(sums);
  }
};

// The first sum estimates the mean. The second is relative to that, so it gives both the variance
// and the estimate's error, however large the mean is.
template <concepts::Scalar T, int N>
struct LayerNormForward {
  using Row = RowChunks<T, N>;
  static constexpr int resident_blocks = 2;

  SliceGrid grid;
  GroupNormOperands<T> op;
  T inverse_count;

  LAMINA_DEVICE void operator()(Index block, int thread, void* shared) const {
    const Row row{grid, block, thread, shared};
    typename Row::Chunk x;
    typename Row::Chunk weight;
    typename Row::Chunk bias;
    const auto load_all = [&](IndexFor<N> chunk) {
      row.load(op.x, chunk, x);
      row.load_parameter(op.weight, 1, chunk, weight);
      row.load_parameter(op.bias, 0, chunk, bias);
    };
    const auto fetch = [&](IndexFor<N> chunk) {
      if (!row.is_whole()) row.load(op.x, chunk, x);
    };
    load_all(0);

    const auto element = [&](int p, int n) { return std::array<T, 1>{x[p][n]}; };
    const T mean = op.centred ? row.template sum<1>(fetch, element)[0] * inverse_count : T(0);
    const std::array<T, 2> sums = row.template sum<2>(fetch, [&](int p, int n) {
      const T shifted = x[p][n] - mean;
      return std::array<T, 2>{shifted, shifted * shifted};
    });
    const T remainder = op.centred ? sums[0] * inverse_count : T(0);
    const T variance = maximum(sums[1] * inverse_count - remainder * remainder, T(0));
    const GroupStatistics<T> statistics{mean, remainder,
                                        1 / sqrt(variance + static_cast<T>(op.eps))};
    if (row.team.leads()) statistics.write(op.statistics, row.team.slice());

    LAMINA_DEVICE_LOOP
    for (IndexFor<N> chunk = 0; chunk < row.channels; chunk += row.size()) {
      if (!row.is_whole()) load_all(chunk);
      LAMINA_DEVICE_UNROLL
      for (int i = 0; i < Row::packs * N; ++i) {
        T& value = x[i / N][i % N];
        value = statistics.normalise(value) * weight[i / N][i % N] + bias[i / N][i % N];
      }
      row.store(x, chunk, op.y);
    }
  }
};

// The first blocks add to the gradients of the parameters. The others meanwhile compute
// dx = (g - mean(g) - z mean(g z)) / deviation, so dx must not be the same array as dy.
template <concepts::Scalar T, int N>
struct LayerNormBackward {
  using Row = RowChunks<T, N>;
  using Parameters = SumColumns<T, N, 2, AffineGradientTerms<T, N>>;
  static constexpr int threads = Parameters::threads;
  static constexpr int resident_blocks = 1;

  Parameters parameters;
  Index parameter_blocks;
  SliceGrid grid;
  T inverse_count;

  LAMINA_DEVICE void operator()(Index block, int thread, void* shared) const {
    if (block < parameter_blocks) {
      parameters(block, thread, shared);
      return;
    }
    const GroupNormOperands<T>& op = parameters.source.layout.op;
    const Row row{grid, block - parameter_blocks, thread, shared};
    GroupStatistics<T> statistics{};
    if (row.team.exists()) statistics = GroupStatistics<T>::read(op.statistics, row.team.slice());
    typename Row::Chunk z;
    typename Row::Chunk g;
    const auto fetch = [&](IndexFor<N> chunk) {
      typename Row::Chunk weight;
      row.load(op.x, chunk, z);
      row.load(op.dy, chunk, g);
      row.load_parameter(op.weight, 1, chunk, weight);
      LAMINA_DEVICE_UNROLL
      for (int i = 0; i < Row::packs * N; ++i) {
        z[i / N][i % N] = statistics.normalise(z[i / N][i % N]);
        g[i / N][i % N] *= weight[i / N][i % N];
      }
    };

    const std::array<T, 2> sums = row.template sum<2>(
        fetch, [&](int p, int n) { return std::array<T, 2>{g[p][n], g[p][n] * z[p][n]}; });
    const T offset = op.centred ? sums[0] * inverse_count : T(0);
    const T slope = sums[1] * inverse_count;
    LAMINA_DEVICE_LOOP
    for (IndexFor<N> chunk = 0; chunk < row.channels; chunk += row.size()) {
      if (!row.is_whole()) fetch(chunk);
      LAMINA_DEVICE_UNROLL
      for (int i = 0; i < Row::packs * N; ++i) {
        T& value = g[i / N][i % N];
        value = (value - (z[i / N][i % N] * slope + offset)) * statistics.reciprocal;
      }
      row.store(g, chunk, op.dx);
    }
  }
};

}  // namespace cuda

template <concepts::Scalar T>
struct LayerNormalisation<Cuda, T> {
  using Operands = GroupNormOperands<T>;

  static std::size_t workspace(Queue<Cuda> queue, const Operands& /*op*/) {
    return queue.workspace.used();
  }

  static void forward(Queue<Cuda> /*queue*/, const Operands& op) {
    const bool wide = cuda::fits_wide_kernel(op.samples * op.channels) &&
                      cuda::has_wide_rows(op.channels, op.x, op.weight, op.bias, op.y);
    cuda::with_pack_width<T>(wide, [&](auto width) {
      using Kernel = cuda::LayerNormForward<T, decltype(width)::value>;
      const cuda::SliceGrid grid = Kernel::Row::grid(op, cuda::block_threads, 16);
      cuda::for_each_block(grid.blocks(), cuda::block_threads * 2 * sizeof(T),
                           Kernel{grid, op, inverse_count(op)});
    });
  }

  static void backward(Queue<Cuda> /*queue*/, const Operands& op) {
    const bool wide = cuda::fits_wide_kernel(op.samples * op.channels) &&
                      cuda::has_wide_rows(op.channels, op.x, op.weight, op.dy, op.dx);
    cuda::with_pack_width<T>(wide, [&](auto width) {
      constexpr int n = decltype(width)::value;
      using Kernel = cuda::LayerNormBackward<T, n>;
      auto parameters = cuda::AffineGradientTerms<T, n>::kernel(op);
      const Index parameter_blocks = op.learns() ? parameters.grid.blocks() : 0;
      const cuda::SliceGrid grid = Kernel::Row::grid(op, Kernel::threads, 8);
      const cuda::RuntimeLock runtime;
      parameters.use_scratch_of(runtime);
      cuda::for_each_block(parameter_blocks + (op.dx != nullptr ? grid.blocks() : 0),
                           Kernel::Parameters::Block::shared_bytes,
                           Kernel{parameters, parameter_blocks, grid, inverse_count(op)});
    });
  }

 private:
  static T inverse_count(const Operands& op) { return 1 / static_cast<T>(op.channels); }
};

}  // namespace lamina::inline LAMINA_ISA::detail
