// Implements scaled dot-product attention on the CPU. backend/attention.hpp gives the equations and
// the layouts of the arrays.
//
// The work is done for a block of 64 queries of one head at a time, so that the attention weights
// never leave the cache. A block takes a GEMM for the scores, a softmax, and a GEMM with the
// values. The backward pass recomputes the weights, so only the dropout mask grows with the square
// of the sequence length.
//
// A block's weights are stored as [key][query], the transpose of the usual order. A SIMD vector
// then holds several queries, so the softmax needs no sums across lanes, and a padding key is a
// whole row. The queries and outputs are transposed to match, which lets the GEMMs read the keys
// and values in place.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <numeric>

#include "lamina/backend/attention.hpp"
#include "lamina/backend/cpu/callable.hpp"
#include "lamina/backend/cpu/gemm/gemm_blocks.hpp"
#include "lamina/backend/cpu/parallel.hpp"

namespace lamina::inline LAMINA_ISA::detail {
namespace cpu {

// This is the number of queries in a block.
inline constexpr Index query_block = 64;

// The scratch memory of an attention, with one buffer of each kind for each thread.
template <concepts::Scalar T>
struct AttentionScratch {
  AttentionScratch(Queue<Cpu>& queue, const AttentionOperands<T>& op, bool training)
      : padded_depth(round_up(op.depth, Packet<T>::size)),
        block(queue.workspace, queue.threads, padded_depth * query_block),
        weights(queue.workspace, queue.threads, op.length * query_block),
        factors(queue.workspace, queue.threads, training ? op.length * query_block : 0),
        gradients(queue.workspace, queue.threads, training ? op.length * query_block : 0),
        sums(queue.workspace, queue.threads, training ? 2 * op.length * padded_depth : 0) {}

  // This is the number of features in a head, rounded up to whole SIMD vectors.
  Index padded_depth;
  // `block` holds a block's q, y, dy or dq, in the layout that the current GEMM needs.
  PerPart<T> block;
  // The next three are [key][query]. `weights` holds the scores and then the attention weights,
  // `factors` the scaled dropout mask, and `gradients` the gradient of the weights and then that of
  // the scores.
  PerPart<T> weights;
  PerPart<T> factors;
  PerPart<T> gradients;
  // `sums` accumulates a head's dk, followed by its dv, over all its blocks of queries.
  PerPart<T> sums;
};

// Computes the forward or backward pass for one block of queries of one head. Keys after the last
// one that any of these queries can see are skipped.
template <concepts::Scalar T>
class QueryBlock {
 public:
  // `head` counts through the whole batch, and `part` selects the thread's scratch memory.
  QueryBlock(const AttentionOperands<T>& op, Index head, Index block,
             const AttentionScratch<T>& scratch, Index part)
      : op_(op),
        first_row_(head / op.heads * op.length),
        first_column_(head % op.heads * op.depth),
        head_(head),
        queries_(piece_of(op.length, block, query_block)),
        keys_{.begin = 0, .end = op.causal ? queries_.end : op.length},
        padded_depth_(scratch.padded_depth),
        block_(scratch.block[part]),
        weights_(scratch.weights[part]),
        factors_(op.dropout.kept != nullptr ? scratch.factors[part] : nullptr),
        gradients_(scratch.gradients[part]),
        sums_(scratch.sums[part]) {
    while (keys_.end > 0 && is_padding(keys_.end - 1)) --keys_.end;
  }

  // Computes the block's outputs. The softmax's division is applied to the outputs, since there are
  // usually fewer of those than of the weights.
  LAMINA_NOINLINE void forward() const {
    compute_scores();
    T* weights = weights_;
    const T* factors = factors_;
    std::array<P, to_size(query_block / P::size)> reciprocals;
    for (Index first = 0; first < queries_.size(); first += P::size) {
      reciprocals[to_size(first / P::size)] = exponentiate(first, [=](Index i, P exponential) {
        dropped(exponential, factors, i).store(weights + i);
      });
    }
    sum_over_keys(2, weights_);
    for (Index first = 0; first < queries_.size(); first += P::size) {
      const P reciprocal = reciprocals[to_size(first / P::size)];
      T* y = block_ + first;
      for (Index i = 0, end = op_.depth * query_block; i < end; i += query_block) {
        (P::load(y + i) * reciprocal).store(y + i);
      }
    }
    store_block(query_rows(op_.y));
  }

  // Writes the block's dq, and adds its terms to dk and dv. A head's blocks must be run from the
  // last, which sees the most keys, to the first.
  LAMINA_NOINLINE void backward() const {
    compute_scores();
    sum_over_features(2, query_rows(op_.dy), gradients_);
    for (Index first = 0; first < queries_.size(); first += P::size) differentiate_softmax(first);
    sum_over_keys(1, gradients_);
    store_block(qkv_rows(op_.dqkv, 0, queries_));
    sum_over_queries(1, gradients_, qkv_rows(op_.qkv, 0, queries_));
    sum_over_queries(2, weights_, query_rows(op_.dy));
  }

 private:
  using P = Packet<T>;
  using Limits = std::numeric_limits<T>;

  bool is_padding(Index key) const {
    return op_.padding != nullptr && op_.padding[first_row_ + key] != 0;
  }

  // Returns a view of this head's features at some sequence positions, which are `stride` apart.
  template <concepts::ViewElement E>
  Matrix<E> head_of(E* data, Range positions, Index stride) const {
    return {data + (first_row_ + positions.begin) * stride + first_column_, positions.size(),
            op_.depth, stride};
  }
  // Returns a view of some of this head's queries (if `which` is 0), keys (1) or values (2).
  template <concepts::ViewElement E>
  Matrix<E> qkv_rows(E* qkv, Index which, Range positions) const {
    return head_of(qkv + which * op_.width(), positions, 3 * op_.width());
  }
  // Returns a view of this block's rows in y or dy.
  template <concepts::ViewElement E>
  Matrix<E> query_rows(E* y) const {
    return head_of(y, queries_, op_.width());
  }
  // Views scratch memory as a matrix with a column for each query.
  template <concepts::ViewElement E>
  Matrix<E> query_columns(E* data, Index rows) const {
    return {data, rows, queries_.size(), query_block};
  }

  // Computes c = a b, or c += a b. Both b and c must be scratch memory whose rows have room for
  // whole SIMD vectors.
  LAMINA_NOINLINE static void scratch_gemm(const Matrix<const T>& a, const Matrix<const T>& b,
                                           const Matrix<T>& c, bool accumulate = false) {
    const Index columns = round_up(c.columns, P::size);
    const GemmRhs<T> rhs{{b.data, b.row_stride, panel_width<T>},
                         b.data + GemmRhs<T>::panel_columns(columns),
                         b.row_stride};
    gemm_unblocked<T>(a, rhs, {c.data, c.rows, columns, c.row_stride}, {.accumulate = accumulate});
  }

  // Computes result = k x^T if `which` is 1, or v x^T if it is 2.
  void sum_over_features(Index which, const Matrix<const T>& x, T* result) const {
    pack_panel(x.transposed(), block_, query_block);
    scratch_gemm(qkv_rows(op_.qkv, which, keys_), query_columns<const T>(block_, op_.depth),
                 query_columns(result, keys_.end));
  }

  // Computes block_ = k^T weights if `which` is 1, or v^T weights if it is 2.
  void sum_over_keys(Index which, const T* weights) const {
    scratch_gemm(qkv_rows(op_.qkv, which, keys_).transposed(), query_columns(weights, keys_.end),
                 query_columns(block_, op_.depth));
  }

  void store_block(const Matrix<T>& to) const {
    transpose_into(query_columns<const T>(block_, op_.depth), to.data, to.row_stride);
  }

  // Adds the GEMM of `weights` and x to the running sum for dk (if `which` is 1) or dv (2). The
  // head's first block, which runs last, then copies the finished sum to dqkv.
  void sum_over_queries(Index which, const T* weights, const Matrix<const T>& x) const {
    T* sums = sums_ + (which - 1) * op_.length * padded_depth_;
    const bool last = queries_.end == op_.length;
    if (last) std::fill(sums + keys_.end * padded_depth_, sums + op_.length * padded_depth_, T(0));
    pack_panel(x, block_, padded_depth_);
    scratch_gemm(query_columns(weights, keys_.end), {block_, x.rows, padded_depth_},
                 {sums, keys_.end, padded_depth_}, !last);
    if (queries_.begin > 0) return;
    const Matrix<T> to = qkv_rows(op_.dqkv, which, {0, op_.length});
    for (Index key = 0; key < to.rows; ++key, sums += padded_depth_) {
      for_each_packet<T>(to.columns, [&](Index i, auto lanes) {
        P::load(sums + i).store(to.data + key * to.row_stride + i, lanes);
      });
    }
  }

  // Fills `weights_` with the unscaled scores k q^T, with minus infinity for masked keys, and fills
  // `factors_` if there is dropout.
  LAMINA_NOINLINE void compute_scores() const {
    sum_over_features(1, qkv_rows(op_.qkv, 0, queries_), weights_);
    for (Index key = 0; key < keys_.end; ++key) {
      if (is_padding(key)) {
        std::fill_n(weights_ + key * query_block, query_block, -Limits::infinity());
      }
      if (factors_ != nullptr) expand_dropout(key);
    }
    if (op_.causal) apply_causal_mask();
  }

  // Hides each key from the queries before it. Only the SIMD vectors that the diagonal crosses are
  // changed, because `exponentiate` skips those that are wholly masked.
  void apply_causal_mask() const {
    std::array<T, to_size(P::size)> lane_indices;
    std::iota(lane_indices.begin(), lane_indices.end(), T(0));
    const P lanes = P::load(lane_indices.data());
    for (Index key = queries_.begin; key < keys_.end; ++key) {
      const Index query = key - queries_.begin;
      T* scores = weights_ + key * query_block + query / P::size * P::size;
      const P lane = static_cast<T>(query % P::size);
      where(lanes < lane, P(-Limits::infinity()), P::load(scores)).store(scores);
    }
  }

  // Converts one key's bytes of the dropout mask to factors. The loop has a fixed length and reads
  // a local array, so that it is vectorised even at -O2. The copy includes bytes beyond the block's
  // queries if the head's mask has them, since a copy of variable length is slow.
  void expand_dropout(Index key) const {
    const Index first = (head_ * op_.length + key) * op_.length + queries_.begin;
    std::array<std::uint8_t, query_block> kept{};
    if (first + query_block <= (head_ + 1) * op_.length * op_.length) {
      std::memcpy(kept.data(), op_.dropout.kept + first, kept.size());
    } else {
      std::copy_n(op_.dropout.kept + first, queries_.size(), kept.data());
    }
    const T scale = op_.dropout.scale;
    T* factors = factors_ + key * query_block;
    for (std::size_t i = 0; i < kept.size(); ++i) factors[i] = scale * static_cast<T>(kept[i]);
  }

  LAMINA_INLINE static P dropped(P value, const T* factors, Index i) {
    return factors != nullptr ? value * P::load(factors + i) : value;
  }

  // Computes the softmax's numerators for the SIMD vector of queries that starts at `first`. It
  // calls use(offset, exponential) for each key, where the offset is into a [key][query] buffer,
  // and returns the reciprocal of the sum of the exponentials.
  template <Callable<Index, P> Use>
  LAMINA_INLINE P exponentiate(Index first, const Use& use) const {
    const T* scores = weights_;
    const Index end = keys_.end * query_block;
    const Index visible_end =
        op_.causal ? (std::min)(end, (queries_.begin + first + P::size) * query_block) : end;
    // The maximum starts finite, so that a query that sees no key gets zeros and not NaN.
    P highest = Limits::lowest();
    for (Index i = first; i < visible_end; i += query_block) {
      highest = maximum(highest, P::load(scores + i));
    }
    const P scale = op_.scale();
    P total = T(0);
    for (Index i = first; i < visible_end; i += query_block) {
      const P exponential = exp((P::load(scores + i) - highest) * scale);
      total += exponential;
      use(i, exponential);
    }
    for (Index i = first + visible_end; i < end; i += query_block) use(i, P(0));
    // The highest score contributes exp(0) = 1, so this lower bound affects only a total of zero.
    return P(1) / maximum(total, P(T(0.5)));
  }

  // Computes the softmax's backward pass for one SIMD vector of queries. In `gradients_` it
  // replaces v dy^T with the gradient of the scores, and in `weights_` it replaces the scores with
  // the weights after dropout.
  void differentiate_softmax(Index first) const {
    T* p = weights_;
    T* d = gradients_;
    const T* factors = factors_;
    P sum = T(0);
    const P reciprocal = exponentiate(first, [=, &sum](Index i, P exponential) {
      exponential.store(p + i);
      sum = multiply_add(exponential, dropped(P::load(d + i), factors, i), sum);
    });
    const P mean = sum * reciprocal;
    const P scale = op_.scale();
    for (Index i = first, end = keys_.end * query_block; i < end; i += query_block) {
      const P weight = P::load(p + i) * reciprocal;
      (weight * (dropped(P::load(d + i), factors, i) - mean) * scale).store(d + i);
      dropped(weight, factors, i).store(p + i);
    }
  }

  AttentionOperands<T> op_;
  Index first_row_;
  Index first_column_;
  Index head_;
  Range queries_;
  Range keys_;
  Index padded_depth_;
  T* block_;
  T* weights_;
  T* factors_;
  T* gradients_;
  T* sums_;
};

}  // namespace cpu

// Divides the blocks among the threads. No sum is split between threads, so the results do not
// depend on the thread count.
template <concepts::Scalar T>
struct Attention<Cpu, T> {
  using Operands = AttentionOperands<T>;

  static std::size_t workspace(Queue<Cpu> queue, const Operands& op, bool training) {
    const cpu::AttentionScratch<T> scratch{queue, op, training};
    return queue.workspace.used();
  }

  LAMINA_ONE_COPY static void forward(Queue<Cpu> queue, const Operands& op);

  // All the blocks of a head add to the same dk and dv, so one thread runs them all.
  LAMINA_ONE_COPY static void backward(Queue<Cpu> queue, const Operands& op);

 private:
  // Estimates the cost of one head, for a pass that has this many GEMMs.
  static Index cost(const Operands& op, Index gemms) {
    return op.length * op.length * (gemms * op.depth + 2 * cpu::streaming_cost);
  }
};

// These entry points are defined outside their class, so that lamina::precompiled can supply them.

template <concepts::Scalar T>
void Attention<Cpu, T>::forward(Queue<Cpu> queue, const Operands& op) {
  const cpu::AttentionScratch<T> scratch{queue, op, op.dropout.kept != nullptr};
  const Index blocks = divide_up(op.length, cpu::query_block);
  const Index tasks = op.batch * op.heads * blocks;
  cpu::parallel_for(queue, tasks, cost(op, 2) / blocks, [&](Range mine, Index part) {
    for (Index task = mine.begin; task < mine.end; ++task) {
      cpu::QueryBlock<T>{op, task / blocks, task % blocks, scratch, part}.forward();
    }
  });
}

template <concepts::Scalar T>
void Attention<Cpu, T>::backward(Queue<Cpu> queue, const Operands& op) {
  const cpu::AttentionScratch<T> scratch{queue, op, true};
  const Index blocks = divide_up(op.length, cpu::query_block);
  cpu::parallel_for(queue, op.batch * op.heads, cost(op, 5), [&](Range mine, Index part) {
    for (Index head = mine.begin; head < mine.end; ++head) {
      for (Index block = blocks; block-- > 0;) {
        cpu::QueryBlock<T>{op, head, block, scratch, part}.backward();
      }
    }
  });
}

}  // namespace lamina::inline LAMINA_ISA::detail
