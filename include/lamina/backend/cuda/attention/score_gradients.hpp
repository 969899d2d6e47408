// Computes one tile of an attention's weights and of its scores' gradient, in shared memory, from
// the statistics that the forward pass saved. The kernels of backward.hpp sum such tiles.
//
// A block has two teams of warps that run the same code on different operands. The first multiplies
// the queries by the keys, and the second multiplies dy by the values.
#pragma once

#include <algorithm>
#include <cstddef>

#include "lamina/backend/cuda/attention/job.hpp"

namespace lamina::inline LAMINA_ISA::detail::cuda {

template <AttentionTiling S, concepts::Scalar T = typename S::Scalar>
class ScoreGradients {
  static constexpr int most_queries = (std::max)(S::rows, S::columns);
  static constexpr int team_elements = S::row_tile + S::column_tile + S::score_tile;

 public:
  static constexpr int threads = 2 * S::team;
  static constexpr std::size_t shared_bytes = sizeof(T) * (2 * team_elements + 3 * most_queries);

  // The tiles' rows are queries and their columns are keys, or the reverse if `transposed` is set.
  LAMINA_DEVICE ScoreGradients(const AttentionJob<T>& job, bool transposed, int thread,
                               void* shared)
      : job_(job),
        stream_(job.dropout_stream()),
        shared_(static_cast<T*>(shared)),
        thread_(thread),
        transposed_(transposed) {}

  LAMINA_DEVICE int team() const { return thread_ / S::team; }
  // Returns the array that this team has in its rows.
  LAMINA_DEVICE int row_array() const { return (transposed_ ? of_keys : of_queries) + team(); }
  LAMINA_DEVICE int warp_row() const { return thread_ % S::team / warp_threads * warp_rows; }
  LAMINA_DEVICE ProductLane lane() const { return {thread_ % warp_threads, job_.tensor_cores}; }
  LAMINA_DEVICE bool has_rows(int first_row) const {
    return first_row + warp_row() < (transposed_ ? job_.keys : job_.queries);
  }

  // These return a team's tiles.
  LAMINA_DEVICE T* row_features(int of) const { return shared_ + of * team_elements; }
  LAMINA_DEVICE T* column_features(int of) const { return row_features(of) + S::row_tile; }
  LAMINA_DEVICE T* scores(int of) const { return column_features(of) + S::column_tile; }

  // Leaves the scores' gradient in scores(0), and the features from `first_feature` on in both
  // `column_features`. If the tiles are transposed, scores(1) has the weights after dropout.
  // `same_rows` says that the previous call had the same features in its rows. This starts and ends
  // with a barrier.
  LAMINA_DEVICE void compute(QueryHead head, int row, int column, int first_feature,
                             bool same_rows) const {
    const int deepest = (std::max)(job_.depth, job_.value_depth);
    const int depth = team() == 0 ? job_.depth : job_.value_depth;
    const int member = thread_ % S::team;
    // A deep head is read in chunks, in an order that ends with the one that has to stay.
    int feature = first_feature;
    for (int done = 0; done < deepest; done += S::width) {
      feature = feature + S::width < deepest ? feature + S::width : 0;
      __syncthreads();
      if (deepest > S::width || !same_rows) {
        job_.template start_tile<S, S::rows>(row_features(team()), row_array(), head, row, feature,
                                             member);
      }
      job_.template start_tile<S, S::columns>(column_features(team()), row_array() ^ of_keys, head,
                                              column, feature, member);
      if (done == 0 && (transposed_ || !same_rows)) {
        load_statistics(head, transposed_ ? column : row);
      }
      finish_copies();
      __syncthreads();
      if (!has_rows(row)) continue;
      ScoreProduct<S>::compute(lane(), row_features(team()) + warp_row() * S::stride,
                               column_features(team()), (std::min)(depth - feature, +S::width),
                               scores(team()) + warp_row() * S::score_stride, done > 0);
    }
    __syncthreads();

    constexpr int across = S::columns / 4;
    for (int patch = thread_; patch < S::rows / 4 * across; patch += threads) {
      differentiate(head, row, column, patch / across * 4, patch % across * 4);
    }
    __syncthreads();
  }

 private:
  // For each query of the tile, these are its two statistics and the mean of dp under its weights.
  LAMINA_DEVICE T* statistic(int which) const {
    return shared_ + 2 * team_elements + which * most_queries;
  }

  // The mean of dp equals dy . y, which a few adjacent lanes compute for each query.
  LAMINA_DEVICE void load_statistics(QueryHead head, int first_query) const {
    constexpr int lanes = threads / most_queries;
    const int place = thread_ / lanes;
    const int query = (std::min)(first_query + place, job_.queries - 1);
    const T* const saved = job_.statistics_of(head, query);
    const T shift = saved[0];
    const T inverse = saved[1];
    const T* const y = job_.arrays[of_outputs].to_write(head).at(query, 0);
    const T* const dy = job_.arrays[of_outputs].to_read(head).at(query, 0);
    T mean = 0;
    LAMINA_DEVICE_LOOP
    for (int first = thread_ % lanes * 4; first < job_.value_depth; first += 8 * lanes) {
      Quad<T> quads[4];
      LAMINA_DEVICE_UNROLL
      for (int i = 0; i < 4; ++i) {
        const int feature = first + i / 2 * 4 * lanes;
        quads[i] =
            load_quad((i % 2 == 0 ? y : dy) + feature, job_.value_depth - feature, job_.aligned);
      }
      mean = add_dot(add_dot(mean, quads[0], quads[1]), quads[2], quads[3]);
    }
    mean = sum_in_warp<lanes>(mean);
    if (thread_ % lanes != 0) return;
    statistic(0)[place] = shift;
    statistic(1)[place] = inverse;
    statistic(2)[place] = mean;
  }

  // Handles the patch at (row, column) of the tiles that start at (first_row, first_column).
  LAMINA_DEVICE void differentiate(QueryHead head, int first_row, int first_column, int row,
                                   int column) const {
    const int place = row * S::score_stride + column;
    unsigned kept = 0;
    if (job_.op.drops()) {
      kept = job_.draw_kept(stream_, head, transposed_ ? first_column + column : first_row + row,
                            transposed_ ? first_row + row : first_column + column);
    }
    const Patch<T> masked = job_.template load_masked<S>(scores(0) + place, head, first_row + row,
                                                         first_column + column, transposed_);
    if (transposed_) {
      apply_softmax<true>(masked, place, column, kept);
    } else {
      apply_softmax<false>(masked, place, row, kept);
    }
  }

  template <bool Transposed>
  LAMINA_DEVICE void apply_softmax(const Patch<T>& masked, int place, int first_query,
                                   unsigned kept) const {
    const auto shift = Quad<T>::load(statistic(0) + first_query);
    const auto inverse = Quad<T>::load(statistic(1) + first_query);
    const auto mean = Quad<T>::load(statistic(2) + first_query);
    LAMINA_DEVICE_UNROLL
    for (int i = 0; i < 4; ++i) {
      const auto dp = Quad<T>::load(scores(1) + place + i * S::score_stride);
      Quad<T> gradients;
      Quad<T> weights;
      LAMINA_DEVICE_UNROLL
      for (int j = 0; j < 4; ++j) {
        const int query = Transposed ? j : i;
        const T factor = job_.op.drops() ? job_.dropout_factor(kept, query, i + j - query) : T(1);
        // A deep head's scores are summed in another order than in the forward pass, so they may
        // exceed its maximum.
        const T weight = softmax_exp(std::fmin(masked[i][j] - shift[query], T(0))) * inverse[query];
        const bool hidden = masked[i][j] == hidden_score<T>;
        gradients[j] = hidden ? T(0) : weight * (dp[j] * factor - mean[query]);
        weights[j] = hidden ? T(0) : weight * factor;
      }
      gradients.store(scores(0) + place + i * S::score_stride);
      if constexpr (Transposed) weights.store(scores(1) + place + i * S::score_stride);
    }
  }

  const AttentionJob<T>& job_;
  RandomStream stream_;
  T* shared_;
  int thread_;
  bool transposed_;
};

}  // namespace lamina::inline LAMINA_ISA::detail::cuda
