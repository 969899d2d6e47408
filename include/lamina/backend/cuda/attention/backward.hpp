// Defines the fused backward pass of attention. Each block owns one tile of a gradient and gathers
// all its terms, so there are no atomics, at the price of computing each score more than once.
#pragma once

#include <algorithm>
#include <cstddef>

#include "lamina/backend/cuda/attention/score_gradients.hpp"

namespace lamina::inline LAMINA_ISA::detail::cuda {

// Up to this width, a multiprocessor has enough shared memory for two blocks of the backward pass.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ == 900
inline constexpr int widest_paired_tiling = 64;
#else
inline constexpr int widest_paired_tiling = 32;
#endif

// The first blocks each own a tile of keys, for which one team computes dk and the other dv. The
// rest each own a tile of queries, for which each team sums dq over half of the keys.
template <AttentionTiling S, concepts::Scalar T = typename S::Scalar>
struct AttentionBackward {
  static constexpr int threads = ScoreGradients<S>::threads;
  static constexpr int resident_blocks = S::width <= widest_paired_tiling ? 2 : 1;
  static constexpr std::size_t shared_bytes = ScoreGradients<S>::shared_bytes;

  AttentionJob<T> job;
  IntDivisor key_tiles{divide_up(job.op.keys, S::rows)};
  IntDivisor query_tiles{divide_up(job.op.queries, S::rows)};
  IntDivisor slices{divide_up((std::max)(job.op.depth, job.op.value_depth), S::width)};
  Index key_blocks = job.op.k.gradient == nullptr && job.op.v.gradient == nullptr
                         ? 0
                         : job.op.batch * job.op.key_heads * key_tiles.value() * slices.value();

  Index blocks() const {
    if (job.op.q.gradient == nullptr) return key_blocks;
    return key_blocks + job.op.batch * job.op.heads * query_tiles.value() * slices.value();
  }

  LAMINA_DEVICE void operator()(Index block, int thread, void* shared) const {
    const bool owns_keys = block < key_blocks;
    const Division slice = slices.divide(static_cast<int>(owns_keys ? block : block - key_blocks));
    const Division tile =
        owns_keys ? key_tiles.divide(slice.quotient) : query_tiles.divide(slice.quotient);
    const int heads = owns_keys ? job.group.value() : 1;
    const QueryHead first_head = job.head_at(tile.quotient * heads);
    // The tiles that have the most work in a causal attention come first.
    const int row =
        (owns_keys ? tile.remainder : query_tiles.value() - 1 - tile.remainder) * S::rows;
    const int first_feature = slice.remainder * S::width;
    const int begin = owns_keys ? (std::max)(row - job.lead, 0) / S::columns * S::columns : 0;
    const int end =
        owns_keys ? job.queries : job.keys_seen_before((std::min)(row + S::rows, +job.queries));
    // A mask may make other keys into padding for each head.
    const bool rows_vary = job.op.mask.heads > 1;

    const ScoreGradients<S> tiles{job, owns_keys, thread, shared};
    const int source = owns_keys ? tiles.team() : 0;
    const int length = owns_keys ? S::columns : S::columns / 2;
    const int skipped = owns_keys ? 0 : tiles.team() * length;
    FeatureProduct<S> gradient{tiles.lane()};
    for (int head = 0; head < heads; ++head) {
      for (int column = begin; column < end; column += S::columns) {
        tiles.compute({first_head.sample, first_head.head + head}, row, column, first_feature,
                      column > begin || (head > 0 && !rows_vary));
        if (!tiles.has_rows(row)) continue;
        gradient.add(tiles.scores(source) + tiles.warp_row() * S::score_stride + skipped,
                     tiles.column_features(source) + skipped * S::stride,
                     (std::min)(end - column - skipped, +length));
      }
    }
    const int first = tiles.warp_row() * S::stride;
    gradient.store(tiles.row_features(tiles.team()) + first);
    __syncthreads();
    const int array = tiles.row_array();
    if (array == of_outputs || job.arrays[array].written == nullptr) return;
    job.template store_rows<S>(tiles.row_features(tiles.team()) + first,
                               owns_keys ? nullptr : tiles.row_features(1) + first,
                               array == of_values ? T(1) : job.op.scale, array, first_head,
                               row + tiles.warp_row(), first_feature, tiles.lane().lane);
  }
};

// Computes the gradient of a real mask. A block owns a tile of the mask, and goes through the axes
// along which the mask is broadcast.
template <AttentionTiling S, concepts::Scalar T = typename S::Scalar>
struct AttentionMaskBackward {
  static constexpr int threads = ScoreGradients<S>::threads;
  static constexpr int resident_blocks = 1;
  static constexpr std::size_t shared_bytes = ScoreGradients<S>::shared_bytes;

  AttentionJob<T> job;
  IntDivisor key_tiles{divide_up(job.op.mask.keys, S::columns)};
  IntDivisor query_tiles{divide_up(job.op.mask.queries, S::rows)};
  IntDivisor heads{job.op.mask.heads};

  Index blocks() const {
    return job.op.mask.samples * heads.value() * query_tiles.value() * key_tiles.value();
  }

  LAMINA_DEVICE void operator()(Index block, int thread, void* shared) const {
    const AttentionMask<T>& mask = job.op.mask;
    const Division key_tile = key_tiles.divide(static_cast<int>(block));
    const Division query_tile = query_tiles.divide(key_tile.quotient);
    const Division matrix = heads.divide(query_tile.quotient);
    const int first_query = query_tile.remainder * S::rows;
    const int first_key = key_tile.remainder * S::columns;
    const auto end = [](int first, Index mask_extent, Index extent) {
      return mask_extent > 1 ? first + 1 : static_cast<int>(extent);
    };
    const int samples_end = end(matrix.quotient, mask.samples, job.op.batch);
    const int heads_end = end(matrix.remainder, mask.heads, job.op.heads);
    const int queries_end = end(first_query, mask.queries, job.queries);
    const int keys_end = end(first_key, mask.keys, job.keys);

    const ScoreGradients<S> tiles{job, false, thread, shared};
    double sums[std::size_t{share}] = {};
    for (int sample = matrix.quotient; sample < samples_end; ++sample) {
      for (int head = matrix.remainder; head < heads_end; ++head) {
        for (int query = first_query; query < queries_end; query += S::rows) {
          for (int key = first_key; key < keys_end; key += S::columns) {
            if (key >= job.keys_seen_before(query + S::rows)) break;
            tiles.compute({sample, head}, query, key, 0, false);
            LAMINA_DEVICE_UNROLL
            for (int i = 0; i < share; ++i) sums[i] += tiles.scores(0)[place_of(i, thread)];
          }
        }
      }
    }
    __syncthreads();
    LAMINA_DEVICE_UNROLL
    for (int i = 0; i < share; ++i) tiles.scores(0)[place_of(i, thread)] = static_cast<T>(sums[i]);
    __syncthreads();
    store(tiles.scores(0), {matrix.quotient, matrix.remainder}, first_query, first_key, thread);
  }

 private:
  // Each thread sums this many elements of the tiles.
  static constexpr int share = S::rows * S::columns / threads;

  LAMINA_DEVICE static int place_of(int i, int thread) {
    const int element = i * threads + thread;
    return element / S::columns * S::score_stride + element % S::columns;
  }

  // Stores a tile, after summing its rows or its columns if the mask has only one.
  LAMINA_DEVICE void store(const T* tile, QueryHead head, int first_query, int first_key,
                           int thread) const {
    const AttentionMask<T>& mask = job.op.mask;
    for (int element = thread; element < S::rows * S::columns; element += threads) {
      const int row = element / S::columns;
      const int column = element % S::columns;
      if (first_query + row >= mask.queries || first_key + column >= mask.keys) continue;
      double sum = 0;
      LAMINA_DEVICE_LOOP
      for (int i = 0; i < (mask.queries > 1 ? 1 : S::rows); ++i) {
        LAMINA_DEVICE_LOOP
        for (int j = 0; j < (mask.keys > 1 ? 1 : S::columns); ++j) {
          sum += tile[(row + i) * S::score_stride + column + j];
        }
      }
      mask.dbias[mask.offset_of(head.sample, head.head, first_query + row, first_key + column)] =
          static_cast<T>(sum);
    }
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail::cuda
