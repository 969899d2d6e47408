// Computes the forward pass of attention for too few queries to fill a SIMD vector, as in decoding
// one token. Here the lanes of a vector hold keys or features.
//
// Reading the keys and values takes most of the time. They are therefore cut into chunks, and each
// chunk serves all the queries of its group of heads while it is in the L1 cache. Each chunk has a
// softmax of its own, and a second pass merges them. So the threads can share the keys of one head,
// and the result does not depend on how many there are.
#pragma once

#include <algorithm>
#include <array>
#include <limits>

#include "lamina/backend/cpu/attention/operands.hpp"
#include "lamina/backend/cpu/gemm/gemm_blocks.hpp"
#include "lamina/backend/cpu/parallel.hpp"

namespace lamina::inline LAMINA_ISA::detail::cpu {

template <concepts::Scalar T>
class FewQueries {
  using P = Packet<T>;

 public:
  static constexpr Index most_queries = (P::size + 1) / 2;

  static bool suits(const AttentionOperands<T>& op) {
    return op.queries <= most_queries && op.queries < op.keys && !op.drops();
  }

  // Takes the scratch memory from the queue.
  FewQueries(Queue<Cpu>& queue, const AttentionOperands<T>& op)
      : op_(op),
        edges_(queue.workspace, queue.threads, chunk_keys * round_up(op.value_depth, P::size)),
        partials_(queue.workspace.take<T>(op.batch * chunks_ * op.heads * op.queries * record_)) {}

  void run(const Queue<Cpu>& queue) const {
    const Index features = op_.depth + op_.value_depth;
    const Index cost = (std::min)(chunk_keys, op_.keys) * features *
                       (streaming_cost + 2 * op_.group() * op_.queries);
    parallel_for(queue, op_.batch * chunks_ * op_.key_heads, cost, [&](Range mine, Index part) {
      for (Index task = mine.begin; task < mine.end; ++task) attend_to_chunk(task, edges_[part]);
    });
    const Index heads = op_.batch * op_.heads;
    parallel_for(queue, heads, chunks_ * op_.queries * record_ * 4, [&](Range mine, Index) {
      for (Index i = mine.begin; i < mine.end; ++i) {
        for (Index query = 0; query < op_.queries; ++query) {
          merge({op_, i / op_.heads, i % op_.heads}, query);
        }
      }
    });
  }

 private:
  static constexpr Index chunk_keys = 64;
  using Scores = std::array<T, to_size(chunk_keys)>;

  // Returns what one chunk gives one query. That is the values' weighted sum, then the highest
  // score, and then the sum of the weights, which are exp(score - highest).
  T* partial(const AttentionHead<T>& head, Index query, Index chunk) const {
    const Index row = (head.sample * chunks_ + chunk) * op_.heads + head.head;
    return partials_ + (row * op_.queries + query) * record_;
  }

  // Tasks are numbered as [sample][chunk][key head], which is the order of the keys in memory.
  LAMINA_NOINLINE void attend_to_chunk(Index task, T* edge) const {
    const Index chunk = task / op_.key_heads % chunks_;
    const Range keys = piece_of(op_.keys, chunk, chunk_keys);
    AttentionHead<T> head{op_, task / op_.key_heads / chunks_, task % op_.key_heads * op_.group()};
    const GemmRhs<T> values = make_rhs(head.v(op_.v.data, keys), /*copy=*/false, edge);
    for (const Index end = head.head + op_.group(); head.head < end; ++head.head) {
      for (Index query = 0; query < op_.queries; ++query) {
        const Index last = std::clamp(op_.keys_seen_by(query), keys.begin, keys.end);
        const Range seen = head.without_hidden_end(query, {keys.begin, last});
        T* result = partial(head, query, chunk);
        Scores weights;
        compute_scores(head, query, seen, weights.data());
        exponentiate(weights.data(), seen.size(), result + op_.value_depth);
        gemm_unblocked<T>({weights.data(), 1, seen.size()}, values, {result, 1, op_.value_depth},
                          {});
      }
    }
  }

  // Writes the scaled and masked scores, and fills the last SIMD vector with hidden ones.
  void compute_scores(const AttentionHead<T>& head, Index query, Range keys, T* scores) const {
    const T* q = head.q(op_.q.data, {query, query + 1}).data;
    const Matrix<const T> k = head.k(op_.k.data, keys);
    const Matrix<const T> v = head.v(op_.v.data, keys);
    const bool first_use = query == 0 && head.head % op_.group() == 0;
    for (Index first = 0; first < k.rows; first += P::size) {
      const Range some{first, (std::min)(first + P::size, k.rows)};
      if (first_use) prefetch(submatrix(v, some, {0, v.columns}));
      const P added = op_.mask.exists() ? head.mask_of(query, keys.begin + first, some.size()) : 0;
      head.masked(dot_products(q, submatrix(k, some, {0, k.columns})), op_.scale, added)
          .store(scores + first);
    }
    std::fill(scores + k.rows, scores + round_up(k.rows, P::size), hidden_score<T>);
  }

  static void prefetch(const Matrix<const T>& matrix) {
    const std::size_t bytes = sizeof(T) * to_size(matrix.columns);
    for (Index row = 0; row < matrix.rows; ++row) {
      for (std::size_t byte = 0; byte < bytes; byte += alignment) {
        prefetch_ahead(matrix.data + row * matrix.row_stride, byte);
      }
    }
  }

  // Returns the product of q with row i of k in lane i. Any lanes beyond the rows repeat the last.
  LAMINA_INLINE static P dot_products(const T* q, const Matrix<const T>& k) {
    std::array<P, to_size(P::size)> sums;
    std::array<const T*, to_size(P::size)> rows;
    LAMINA_UNROLL
    for (Index i = 0; i < P::size; ++i) {
      sums[to_size(i)] = T(0);
      rows[to_size(i)] = k.data + (std::min)(i, k.rows - 1) * k.row_stride;
    }
    const Index whole = k.columns / P::size * P::size;
    for (Index at = 0; at < whole; at += P::size) {
      const P features = P::load(q + at);
      LAMINA_UNROLL
      for (std::size_t i = 0; i < sums.size(); ++i) {
        sums[i] = multiply_add(P::load(rows[i] + at), features, sums[i]);
      }
    }
    if (const Index rest = k.columns - whole; rest > 0) {
      const P features = P::load(q + whole, rest);
      LAMINA_UNROLL
      for (std::size_t i = 0; i < sums.size(); ++i) {
        sums[i] = multiply_add(P::load(rows[i] + whole, rest), features, sums[i]);
      }
    }
    P::transpose(sums);
    LAMINA_UNROLL
    for (std::size_t i = 1; i < sums.size(); ++i) sums[0] += sums[i];
    return sums[0];
  }

  // Replaces the scores with weights, and writes the highest score and the weights' sum.
  static void exponentiate(T* scores, Index count, T* statistics) {
    // The maximum starts finite, so that a query that sees no key gets zeros and not NaN.
    P largest = std::numeric_limits<T>::lowest();
    for (Index i = 0; i < count; i += P::size) largest = maximum(largest, P::load(scores + i));
    const T highest = largest.largest();
    P total = T(0);
    for (Index i = 0; i < count; i += P::size) {
      const P weight = exp(P::load(scores + i) - highest);
      weight.store(scores + i);
      total += weight;
    }
    statistics[0] = highest;
    statistics[1] = total.sum();
  }

  // Rescales each chunk's sums to the highest score of all, adds them up, and divides.
  void merge(const AttentionHead<T>& head, Index query) const {
    const Index depth = op_.value_depth;
    const Index step = op_.heads * op_.queries * record_;
    T* const first = partial(head, query, 0);
    T highest = first[depth];
    for (Index i = 0; i < chunks_; ++i) highest = (std::max)(highest, first[i * step + depth]);
    T total = 0;
    for (Index i = 0; i < chunks_; ++i) {
      T* statistics = first + i * step + depth;
      statistics[0] = detail::exp(statistics[0] - highest);
      total += statistics[0] * statistics[1];
    }
    // The highest score contributes exp(0) = 1, so this lower bound affects only a total of zero.
    const P reciprocal = 1 / (std::max)(total, T(0.5));
    T* y = head.y(op_.y, {query, query + 1}).data;
    for_each_packet<T>(depth, [&](Index at, auto lanes) {
      P sum = T(0);
      for (Index i = 0; i < chunks_; ++i) {
        sum = multiply_add(P::load(first + i * step + at, lanes), P(first[i * step + depth]), sum);
      }
      (sum * reciprocal).store(y + at, lanes);
    });
  }

  const AttentionOperands<T>& op_;
  Index chunks_ = divide_up(op_.keys, chunk_keys);
  // This is the size of one `partial`.
  Index record_ = round_up(op_.value_depth + 2, P::size);
  // The values' last features are copied here if they do not fill a SIMD vector.
  PerPart<T> edges_;
  T* partials_;
};

}  // namespace lamina::inline LAMINA_ISA::detail::cpu
