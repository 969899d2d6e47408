// Attention as batched products. cuBLAS takes one stride from matrix to matrix, so the heads are
// first copied apart. Weights are [sample][head][key][query], as the dropout's mask is.
#pragma once

#include <algorithm>
#include <cstddef>

#include "lamina/backend/attention.hpp"
#include "lamina/backend/cuda/matrix_kernels.hpp"
#include "lamina/backend/cuda/softmax.hpp"

namespace lamina::inline LAMINA_ISA::detail {
namespace cuda {

// Copies [sample][position][part][head][depth] to [part][sample][head][position][depth], or back.
template <concepts::Scalar T>
struct MoveHeads {
  AttentionOperands<T> op;
  Index parts;
  bool apart;
  const T* from;
  T* to;

  LAMINA_DEVICE void operator()(Index i) const {
    const Index vector = i / op.depth;
    const Index row = vector / (op.heads * parts);
    const Index part = vector / op.heads % parts;
    const Index matrix = (part * op.batch + row / op.length) * op.heads + vector % op.heads;
    const Index j = (matrix * op.length + row % op.length) * op.depth + i % op.depth;
    to[apart ? j : i] = from[apart ? i : j];
  }
};

template <concepts::Scalar T>
LAMINA_DEVICE T after_dropout(const Mask<T>& mask, Index i, T value) {
  return mask.kept != nullptr ? value * (mask.scale * static_cast<T>(mask.kept[i])) : value;
}

// Turns scores into weights, in place. A line is a query, and a position on it is a key.
template <concepts::Scalar T>
struct WeighKeys : Exponentials<T> {
  using typename Exponentials<T>::State;
  AttentionOperands<T> op;
  Mask<T> applied;
  T* scores;

  LAMINA_DEVICE bool hidden(Place place) const {
    if (op.causal && place.position > place.line % op.length) return true;
    const Index sample = place.line / (op.heads * op.length);
    return op.padding != nullptr && op.padding[sample * op.length + place.position] != 0;
  }

  LAMINA_DEVICE State take(Place place) const {
    return hidden(place) ? this->start() : this->of(scores[place.at], place.position);
  }
  LAMINA_DEVICE void finish(Index /*query*/, State /*state*/) const {}
  LAMINA_DEVICE void spread(Place place, State state) const {
    T& score = scores[place.at];
    score = hidden(place) ? T(0) : after_dropout(applied, place.at, this->share(score, state));
  }
};

// Turns dy v^T into ds / scale, and then applies the dropout to the weights.
template <concepts::Scalar T>
struct DifferentiateWeights : Summing<double> {
  Mask<T> dropout;
  T* weights;
  T* gradients;

  LAMINA_DEVICE T dp(Index i) const { return after_dropout(dropout, i, gradients[i]); }

  LAMINA_DEVICE double take(Place place) const { return double{weights[place.at]} * dp(place.at); }
  LAMINA_DEVICE void finish(Index /*query*/, double /*sum*/) const {}
  LAMINA_DEVICE void spread(Place place, double sum) const {
    const T weight = weights[place.at];
    gradients[place.at] = weight * (dp(place.at) - static_cast<T>(sum));
    weights[place.at] = after_dropout(dropout, place.at, weight);
  }
};

// It takes as many samples at a time as have their weights within the budget, and at least one.
template <concepts::Scalar T, std::size_t Budget = std::size_t{128} << 20U>
class BatchedAttention {
 public:
  using Operands = AttentionOperands<T>;

  static std::size_t workspace(Queue<Cuda> queue, Operands op, bool training) {
    op.batch = (std::min)(op.batch, samples_at_once(op));
    const BatchedAttention measured{queue, op, training};
    return queue.workspace.used();
  }

  static void forward(Queue<Cuda> queue, const Operands& op) {
    for (Index first = 0; first < op.batch; first += samples_at_once(op)) {
      Queue<Cuda> own = queue;
      BatchedAttention{own, samples_from(op, first), false}.attend();
    }
  }

  static void backward(Queue<Cuda> queue, const Operands& op) {
    for (Index first = 0; first < op.batch; first += samples_at_once(op)) {
      Queue<Cuda> own = queue;
      BatchedAttention{own, samples_from(op, first), true}.differentiate();
    }
  }

 private:
  BatchedAttention(Queue<Cuda>& queue, const Operands& op, bool training)
      : op_(op),
        precision_(queue.precision),
        size_(op.batch * op.length * op.width()),
        qkv_(queue.workspace.take<T>(3 * size_)),
        y_(queue.workspace.take<T>(size_)),
        weights_(queue.workspace.take<T>(op.batch * weights_of_a_sample(op))),
        dqkv_(queue.workspace.take<T>(training ? 3 * size_ : 0)),
        gradients_(queue.workspace.take<T>(training ? op.batch * weights_of_a_sample(op) : 0)) {}

  static Index weights_of_a_sample(const Operands& op) { return op.heads * op.length * op.length; }

  static Index samples_at_once(const Operands& op) {
    return (std::max)(Index{1}, static_cast<Index>(Budget / sizeof(T)) / weights_of_a_sample(op));
  }

  static Operands samples_from(Operands op, Index first) {
    const auto skip = [first](auto*& data, Index each) {
      if (data != nullptr) data += first * each;
    };
    op.batch = (std::min)(op.batch - first, samples_at_once(op));
    skip(op.padding, op.length);
    skip(op.dropout.kept, weights_of_a_sample(op));
    skip(op.qkv, 3 * op.length * op.width());
    skip(op.dqkv, 3 * op.length * op.width());
    skip(op.y, op.length * op.width());
    skip(op.dy, op.length * op.width());
    return op;
  }

  void attend() const {
    weigh(op_.dropout);
    product(square(weights_).transposed(), head(qkv_ + 2 * size_), y_);
    move_heads(1, false, y_, op_.y);
  }

  void differentiate() const {
    weigh({});
    move_heads(1, true, op_.dy, y_);
    product(head(qkv_ + 2 * size_), head(y_).transposed(), gradients_);
    reduce_lines(queries(), DifferentiateWeights<T>{{}, op_.dropout, weights_, gradients_});
    product(square(gradients_).transposed(), head(qkv_ + size_), dqkv_, op_.scale());
    product(square(gradients_), head(qkv_), dqkv_ + size_, op_.scale());
    product(square(weights_), head(y_), dqkv_ + 2 * size_);
    move_heads(3, false, dqkv_, op_.dqkv);
  }

  void weigh(const Mask<T>& applied) const {
    move_heads(3, true, op_.qkv, qkv_);
    product(head(qkv_ + size_), head(qkv_).transposed(), weights_, op_.scale());
    reduce_lines(queries(), WeighKeys<T>{{}, op_, applied, weights_});
  }

  void move_heads(Index parts, bool apart, const T* from, T* to) const {
    for_each_index(parts * size_, MoveHeads<T>{op_, parts, apart, from, to});
  }

  // For every head of every sample.
  void product(const Matrix<const T>& a, const Matrix<const T>& b, T* c, T factor = 1) const {
    batched_gemm(precision_, op_.batch * op_.heads, factor, a, b, c);
  }

  Matrix<const T> head(const T* data) const { return {data, op_.length, op_.depth}; }
  Matrix<const T> square(const T* data) const { return {data, op_.length, op_.length}; }
  Lines queries() const {
    return {.outer = op_.batch * op_.heads, .length = op_.length, .inner = op_.length};
  }

  Operands op_;
  Precision precision_;
  Index size_;  // of the queries, the keys, the values or the output
  T* qkv_;
  T* y_;  // or its gradient
  T* weights_;
  T* dqkv_;
  T* gradients_;
};

}  // namespace cuda

template <concepts::Scalar T>
struct Attention<Cuda, T> : cuda::BatchedAttention<T> {};

}  // namespace lamina::inline LAMINA_ISA::detail
