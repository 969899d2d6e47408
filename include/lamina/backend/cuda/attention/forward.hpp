// Defines the fused forward pass of attention. A block owns a tile of one head's queries and goes
// through the keys with an online softmax, so the weights never leave shared memory.
//
// Heads that are deeper than a tile's width are read in several chunks, and each slice of the
// output's features has a block of its own.
#pragma once

#include <algorithm>
#include <cstddef>

#include "lamina/backend/cuda/attention/job.hpp"

namespace lamina::inline LAMINA_ISA::detail::cuda {

template <AttentionTiling S, concepts::Scalar T = typename S::Scalar>
struct AttentionForward {
  static constexpr int threads = S::team;
  static constexpr int resident_blocks = S::width <= 64 ? 3 : 2;
  static constexpr std::size_t shared_bytes =
      sizeof(T) * (S::row_tile + 2 * S::column_tile + S::score_tile);

  AttentionJob<T> job;
  IntDivisor tiles{divide_up(job.op.queries, S::rows)};
  IntDivisor slices{divide_up(job.op.value_depth, S::width)};

  Index blocks() const { return job.op.batch * job.op.heads * tiles.value() * slices.value(); }

  LAMINA_DEVICE void operator()(Index block, int thread, void* shared) const {
    const Division slice = slices.divide(static_cast<int>(block));
    const Division tile = tiles.divide(slice.quotient);
    const QueryHead head = job.head_at(tile.quotient);
    // The last queries come first, since they have the most work if the attention is causal.
    const int first_query = (tiles.value() - 1 - tile.remainder) * S::rows;
    const int first_feature = slice.remainder * S::width;
    const int end = job.keys_seen_before((std::min)(first_query + S::rows, +job.queries));

    const int warp_row = thread / warp_threads * warp_rows;
    const int warp_query = first_query + warp_row;
    const bool active = warp_query < job.queries;
    const ProductLane lane{thread % warp_threads, job.tensor_cores};
    T* const q = static_cast<T*>(shared);
    T* const k = q + S::row_tile;
    T* const v = k + S::column_tile;
    T* const weights = v + S::column_tile + warp_row * S::score_stride;

    Softmax softmax{job, job.dropout_stream(), head, warp_query, lane.lane, weights};
    FeatureProduct<S> output{lane};
    // Each turn uses the values of the turn before while its own keys arrive, and computes its
    // weights while its own values arrive. So there is one more turn than there are tiles of keys.
    for (int key = 0; key < end + S::columns; key += S::columns) {
      for (int feature = 0; feature < job.depth; feature += S::width) {
        finish_copies();
        __syncthreads();
        if (key < end) {
          if (key == 0 || job.depth > S::width) {
            job.template start_tile<S, S::rows>(q, of_queries, head, first_query, feature, thread);
          }
          job.template start_tile<S, S::columns>(k, of_keys, head, key, feature, thread);
        }
        if (active && key > 0 && feature == 0) {
          output.scale_rows(&softmax.factor(0));
          output.add(weights, v, (std::min)(end - key, 0) + S::columns);
        }
        if (key >= end) break;
        finish_copies();
        __syncthreads();
        if (feature == 0) {
          job.template start_tile<S, S::columns>(v, of_values, head, key, first_feature, thread);
        }
        if (!active) continue;
        ScoreProduct<S>::compute(lane, q + warp_row * S::stride, k,
                                 (std::min)(job.depth - feature, +S::width), weights, feature > 0);
      }
      if (active && key < end) softmax.take(key);
    }
    if (!active) return;

    sync_warp();
    softmax.finish(first_feature == 0 && job.op.statistics != nullptr);
    sync_warp();
    output.scale_rows(&softmax.factor(0));
    output.store(q + warp_row * S::stride);
    sync_warp();
    job.template store_rows<S>(q + warp_row * S::stride, nullptr, 1, of_outputs, head, warp_query,
                               first_feature, lane.lane);
  }

 private:
  // The online softmax of a warp's queries. Each eight lanes share four rows.
  struct Softmax {
    static constexpr int patches = S::columns / 32;

    const AttentionJob<T>& job;
    RandomStream stream;
    QueryHead head;
    int warp_query;
    int lane;
    T* weights;
    Quad<T> maxima{{hidden_score<T>, hidden_score<T>, hidden_score<T>, hidden_score<T>}};
    // These cover only this lane's columns.
    Quad<T> sums{};

    // The factor by which a row of the output must be multiplied next is in the tile's padding.
    LAMINA_DEVICE T& factor(int row) const { return weights[row * S::score_stride + S::columns]; }

    // Replaces a tile of scores with weights that are not yet normalised.
    LAMINA_DEVICE void take(int first_key) {
      sync_warp();
      const int row = lane / 8 * 4;
      const int key = first_key + lane % 8 * 4;
      T* const place = weights + row * S::score_stride + lane % 8 * 4;
      Patch<T> scores[std::size_t{patches}];
      LAMINA_DEVICE_UNROLL
      for (int p = 0; p < patches; ++p) {
        scores[p] = job.template load_masked<S>(place + 32 * p, head, warp_query + row,
                                                key + 32 * p, false);
      }
      Quad<T> highest = maxima;
      LAMINA_DEVICE_UNROLL
      for (int i = 0; i < 16 * patches; ++i) {
        highest[i % 4] = std::fmax(highest[i % 4], scores[i / 16][i % 4][i / 4 % 4]);
      }
      LAMINA_DEVICE_UNROLL
      for (int distance = 1; distance < 8; distance *= 2) {
        const Quad<T> other = shuffle_xor(highest, distance);
        LAMINA_DEVICE_UNROLL
        for (int i = 0; i < 4; ++i) highest[i] = std::fmax(highest[i], other[i]);
      }
      LAMINA_DEVICE_UNROLL
      for (int i = 0; i < 4; ++i) {
        const T shift = softmax_shift(highest[i]);
        const T decay = softmax_exp(maxima[i] - shift);
        if (lane % 8 == 0) factor(row + i) = decay;
        sums[i] *= decay;
        LAMINA_DEVICE_UNROLL
        for (int j = 0; j < 4 * patches; ++j) {
          T& score = scores[j / 4][i][j % 4];
          score = softmax_exp(score - shift);
          sums[i] += score;
        }
      }
      maxima = highest;
      LAMINA_DEVICE_UNROLL
      for (int p = 0; p < patches; ++p) {
        if (job.op.drops()) {
          const unsigned kept = job.draw_kept(stream, head, warp_query + row, key + 32 * p);
          LAMINA_DEVICE_UNROLL
          for (int i = 0; i < 16; ++i) {
            scores[p][i / 4][i % 4] *= job.dropout_factor(kept, i / 4, i % 4);
          }
        }
        LAMINA_DEVICE_UNROLL
        for (int i = 0; i < 4; ++i) scores[p][i].store(place + 32 * p + i * S::score_stride);
      }
    }

    // Sets the factors that normalise the output.
    LAMINA_DEVICE void finish(bool saves) const {
      LAMINA_DEVICE_UNROLL
      for (int i = 0; i < 4; ++i) {
        const int row = lane / 8 * 4 + i;
        const T inverse = inverse_or_zero(sum_in_warp<8>(sums[i]));
        if (lane % 8 != 0) continue;
        factor(row) = inverse;
        if (!saves || warp_query + row >= job.queries) continue;
        T* const statistics = job.statistics_of(head, warp_query + row);
        statistics[0] = softmax_shift(maxima[i]);
        statistics[1] = inverse;
      }
    }
  };
};

}  // namespace lamina::inline LAMINA_ISA::detail::cuda
