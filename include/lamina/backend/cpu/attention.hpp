// Attention, one head of one sample at a time, so that its weights never leave the cache.
//
// Weights have a row for each key and a column for each query. A packet then holds several queries,
// so the softmax needs no sums across lanes, and a key that is padding is a whole row. What belongs
// to the queries is transposed to match, so keys and values are read where they are.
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

// Queries are taken this many at a time.
inline constexpr Index query_block = 64;

// What each thread works in.
template <concepts::Scalar T>
struct AttentionScratch {
  AttentionScratch(Queue<Cpu>& queue, const AttentionOperands<T>& op, bool training)
      : depth(round_up(op.depth, Packet<T>::size)),
        block(queue.workspace, queue.threads, depth * query_block),
        weights(queue.workspace, queue.threads, op.length * query_block),
        factors(queue.workspace, queue.threads, training ? op.length * query_block : 0),
        gradients(queue.workspace, queue.threads, training ? op.length * query_block : 0),
        sums(queue.workspace, queue.threads, training ? 2 * op.length * depth : 0) {}

  Index depth;       // of a head, in whole packets
  PerPart<T> block;  // the queries' side of one product
  PerPart<T> weights;
  PerPart<T> factors;  // of the dropout
  PerPart<T> gradients;
  PerPart<T> sums;  // the gradients of a head's keys, then of its values
};

// One block of queries of one head, with the keys up to the last that any of them sees.
template <concepts::Scalar T>
class QueryBlock {
 public:
  // Heads are counted over the batch.
  QueryBlock(const AttentionOperands<T>& op, Index head, Index block,
             const AttentionScratch<T>& scratch, Index part)
      : op_(op),
        first_row_(head / op.heads * op.length),
        first_column_(head % op.heads * op.depth),
        head_(head),
        queries_(piece_of(op.length, block, query_block)),
        keys_{.begin = 0, .end = op.causal ? queries_.end : op.length},
        depth_(scratch.depth),
        block_(scratch.block[part]),
        weights_(scratch.weights[part]),
        factors_(op.dropout.kept != nullptr ? scratch.factors[part] : nullptr),
        gradients_(scratch.gradients[part]),
        sums_(scratch.sums[part]) {
    while (keys_.end > 0 && is_padding(keys_.end - 1)) --keys_.end;
  }

  // The outputs are fewer than the weights as a rule, so they are what is divided by the totals.
  LAMINA_NOINLINE void forward() const {
    score();
    T* weights = weights_;
    const T* factors = factors_;
    std::array<P, to_size(query_block / P::size)> reciprocals;
    for (Index first = 0; first < queries_.size(); first += P::size) {
      reciprocals[to_size(first / P::size)] = exponentiate(
          first, [=](Index i, P power) { dropped(power, factors, i).store(weights + i); });
    }
    sum_over_keys(2, weights_);
    for (Index first = 0; first < queries_.size(); first += P::size) {
      const P reciprocal = reciprocals[to_size(first / P::size)];
      T* y = block_ + first;
      for (Index i = 0, end = op_.depth * query_block; i < end; i += query_block) {
        (P::load(y + i) * reciprocal).store(y + i);
      }
    }
    put_block(own(op_.y));
  }

  // A head's blocks must go from the last, which sees the most keys, to the first.
  LAMINA_NOINLINE void backward() const {
    score();
    sum_over_depth(2, own(op_.dy), gradients_);
    for (Index first = 0; first < queries_.size(); first += P::size) differentiate_softmax(first);
    sum_over_keys(1, gradients_);
    put_block(third(op_.dqkv, 0, queries_));
    sum_over_queries(1, gradients_, third(op_.qkv, 0, queries_));
    sum_over_queries(2, weights_, own(op_.dy));
  }

 private:
  using P = Packet<T>;
  using Limits = std::numeric_limits<T>;

  bool is_padding(Index key) const {
    return op_.padding != nullptr && op_.padding[first_row_ + key] != 0;
  }

  // The head's columns, in place, of some positions that are `stride` apart.
  template <concepts::ViewElement E>
  Matrix<E> head_of(E* data, Range positions, Index stride) const {
    return {data + (first_row_ + positions.begin) * stride + first_column_, positions.size(),
            op_.depth, stride};
  }
  // Queries, keys or values.
  template <concepts::ViewElement E>
  Matrix<E> third(E* qkv, Index which, Range positions) const {
    return head_of(qkv + which * op_.width(), positions, 3 * op_.width());
  }
  // What belongs to these queries in the output, or in its gradient.
  template <concepts::ViewElement E>
  Matrix<E> own(E* y) const {
    return head_of(y, queries_, op_.width());
  }
  // Scratch with a column for each query.
  template <concepts::ViewElement E>
  Matrix<E> table(E* data, Index rows) const {
    return {data, rows, queries_.size(), query_block};
  }

  // c = a b or c += a b, where the rows of b and c are scratch, with room for whole packets.
  LAMINA_NOINLINE static void product(const Matrix<const T>& a, const Matrix<const T>& b,
                                      const Matrix<T>& c, bool accumulate = false) {
    const Index columns = round_up(c.columns, P::size);
    const Factor<T> factor{
        {b.data, b.row_stride, panel_width<T>}, b.data + Factor<T>::whole(columns), b.row_stride};
    multiply_factor<T>(a, factor, {c.data, c.rows, columns, c.row_stride},
                       {.accumulate = accumulate});
  }

  // result = (keys or values) x^T
  void sum_over_depth(Index which, const Matrix<const T>& x, T* result) const {
    pack_panel(x.transposed(), block_, query_block);
    product(third(op_.qkv, which, keys_), table<const T>(block_, op_.depth),
            table(result, keys_.end));
  }

  // block = (keys or values)^T weights
  void sum_over_keys(Index which, const T* weights) const {
    product(third(op_.qkv, which, keys_).transposed(), table(weights, keys_.end),
            table(block_, op_.depth));
  }

  void put_block(const Matrix<T>& to) const {
    transpose_into(table<const T>(block_, op_.depth), to.data, to.row_stride);
  }

  // The gradient of the keys or values += weights x. The first block moves the sum to its place.
  void sum_over_queries(Index which, const T* weights, const Matrix<const T>& x) const {
    T* sums = sums_ + (which - 1) * op_.length * depth_;
    const bool last = queries_.end == op_.length;
    if (last) std::fill(sums + keys_.end * depth_, sums + op_.length * depth_, T(0));
    pack_panel(x, block_, depth_);
    product(table(weights, keys_.end), {block_, x.rows, depth_}, {sums, keys_.end, depth_}, !last);
    if (queries_.begin > 0) return;
    const Matrix<T> to = third(op_.dqkv, which, {0, op_.length});
    for (Index key = 0; key < to.rows; ++key, sums += depth_) {
      for_each_packet<T>(to.columns, [&](Index i, auto lanes) {
        P::load(sums + i).store(to.data + key * to.row_stride + i, lanes);
      });
    }
  }

  // Fills the weights with the scores, and the dropout's factors.
  LAMINA_NOINLINE void score() const {
    sum_over_depth(1, third(op_.qkv, 0, queries_), weights_);
    for (Index key = 0; key < keys_.end; ++key) {
      if (is_padding(key)) {
        std::fill_n(weights_ + key * query_block, query_block, -Limits::infinity());
      }
      if (factors_ != nullptr) expand_dropout(key);
    }
    if (op_.causal) hide_later_keys();
  }

  // Only in the packets that the diagonal crosses. The softmax passes over those beyond it.
  void hide_later_keys() const {
    std::array<T, to_size(P::size)> numbers;
    std::iota(numbers.begin(), numbers.end(), T(0));
    const P lanes = P::load(numbers.data());
    for (Index key = queries_.begin; key < keys_.end; ++key) {
      const Index query = key - queries_.begin;
      T* scores = weights_ + key * query_block + query / P::size * P::size;
      const P lane = static_cast<T>(query % P::size);
      where(lanes < lane, P(-Limits::infinity()), P::load(scores)).store(scores);
    }
  }

  // A loop of fixed length over local arrays becomes SIMD code, at -O2 too. It reads on past the
  // queries wherever the mask does, since a copy of any other length is slow.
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

  // For the packet of queries from `first`, calls use(i, power) with each weight's place in a table
  // and its exponential. Returns what turns those into weights.
  template <Callable<Index, P> Use>
  LAMINA_INLINE P exponentiate(Index first, const Use& use) const {
    const T* scores = weights_;
    const Index end = keys_.end * query_block;
    const Index seen =
        op_.causal ? (std::min)(end, (queries_.begin + first + P::size) * query_block) : end;
    // It is finite, so that a query that sees no key gets zeros and not NaN.
    P highest = Limits::lowest();
    for (Index i = first; i < seen; i += query_block) {
      highest = maximum(highest, P::load(scores + i));
    }
    const P scale = op_.scale();
    P total = T(0);
    for (Index i = first; i < seen; i += query_block) {
      const P power = exp((P::load(scores + i) - highest) * scale);
      total += power;
      use(i, power);
    }
    for (Index i = first + seen; i < end; i += query_block) use(i, P(0));
    // The highest score adds one, so only a total of zero is raised.
    return P(1) / maximum(total, P(T(0.5)));
  }

  // Turns dy v^T into ds, and the scores into the weights after the dropout.
  void differentiate_softmax(Index first) const {
    T* p = weights_;
    T* d = gradients_;
    const T* factors = factors_;
    P sum = T(0);
    const P reciprocal = exponentiate(first, [=, &sum](Index i, P power) {
      power.store(p + i);
      sum = multiply_add(power, dropped(P::load(d + i), factors, i), sum);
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
  Index depth_;
  T* block_;
  T* weights_;
  T* factors_;
  T* gradients_;
  T* sums_;
};

}  // namespace cpu

// No sum is split between threads, so results do not depend on their number.
template <concepts::Scalar T>
struct Attention<Cpu, T> {
  using Operands = AttentionOperands<T>;

  static std::size_t workspace(Queue<Cpu> queue, const Operands& op, bool training) {
    const cpu::AttentionScratch<T> scratch{queue, op, training};
    return queue.workspace.used();
  }

  LAMINA_ONE_COPY static void forward(Queue<Cpu> queue, const Operands& op);

  // A head's blocks add to the same gradients, so they stay on one thread.
  LAMINA_ONE_COPY static void backward(Queue<Cpu> queue, const Operands& op);

 private:
  // Of one head.
  static Index cost(const Operands& op, Index products) {
    return op.length * op.length * (products * op.depth + 2 * cpu::streaming_cost);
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
