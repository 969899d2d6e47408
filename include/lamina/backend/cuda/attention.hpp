// Implements attention on the GPU, as batched GEMMs with a softmax between them. It computes the
// formula y = softmax(scale q k^T) v, with dropout on the softmax's weights. The backward pass
// computes those weights again. The softmax and its gradient are jobs for `reduce_slices`, which
// reduces over the keys of each query and then calls the job's `write` for each key.
//
// A batched GEMM in cuBLAS has only one stride from one matrix to the next, so the heads are first
// copied into separate matrices. The attention weights are [sample][head][key][query], like the
// dropout mask.
#pragma once

#include <algorithm>
#include <cstddef>

#include "lamina/backend/attention.hpp"
#include "lamina/backend/cuda/matrix_kernels.hpp"
#include "lamina/backend/cuda/softmax.hpp"

namespace lamina::inline LAMINA_ISA::detail {
namespace cuda {

// If `split` is set, this copies [sample][position][part][head][depth] to
// [part][sample][head][position][depth], and otherwise it copies the other way. The parts are q, k
// and v, or there is only one.
template <concepts::Scalar T>
struct MoveHeads {
  AttentionOperands<T> op;
  Index parts;
  bool split;
  const T* from;
  T* to;

  LAMINA_DEVICE void operator()(Index i) const {
    const Index vector = i / op.depth;
    const Index row = vector / (op.heads * parts);
    const Index part = vector / op.heads % parts;
    const Index matrix = (part * op.batch + row / op.length) * op.heads + vector % op.heads;
    const Index j = (matrix * op.length + row % op.length) * op.depth + i % op.depth;
    to[split ? j : i] = from[split ? i : j];
  }
};

template <concepts::Scalar T>
LAMINA_DEVICE T after_dropout(const Mask<T>& mask, Index i, T value) {
  return mask.kept != nullptr ? value * (mask.scale * static_cast<T>(mask.kept[i])) : value;
}

// A reduction job that replaces the scores with their softmax over the keys, and applies `dropout`.
// A slice is one query, and a position in it is one key. Masked keys get a weight of zero.
template <concepts::Scalar T>
struct AttentionSoftmax : OnlineSoftmax<T> {
  using typename OnlineSoftmax<T>::State;
  AttentionOperands<T> op;
  Mask<T> dropout;
  T* scores;

  LAMINA_DEVICE bool is_masked(ElementIndex element) const {
    if (op.causal && element.position > element.slice % op.length) return true;
    const Index sample = element.slice / (op.heads * op.length);
    return op.padding != nullptr && op.padding[sample * op.length + element.position] != 0;
  }

  LAMINA_DEVICE State take(ElementIndex element) const {
    return is_masked(element) ? this->start() : this->of(scores[element.offset], element.position);
  }
  LAMINA_DEVICE void finish(Index /*query*/, State /*state*/) const {}
  LAMINA_DEVICE void write(ElementIndex element, State state) const {
    T& score = scores[element.offset];
    score = is_masked(element)
                ? T(0)
                : after_dropout(dropout, element.offset, this->probability(score, state));
  }
};

// A reduction job for the softmax's backward pass. It turns `gradients` from dy v^T into the
// gradient of the scaled scores. It also applies the dropout to `weights`, ready for computing dv.
template <concepts::Scalar T>
struct AttentionSoftmaxBackward : Summing<double> {
  Mask<T> dropout;
  T* weights;
  T* gradients;

  LAMINA_DEVICE T dp(Index i) const { return after_dropout(dropout, i, gradients[i]); }

  LAMINA_DEVICE double take(ElementIndex element) const {
    return double{weights[element.offset]} * dp(element.offset);
  }
  LAMINA_DEVICE void finish(Index /*query*/, double /*sum*/) const {}
  LAMINA_DEVICE void write(ElementIndex element, double sum) const {
    const T weight = weights[element.offset];
    gradients[element.offset] = weight * (dp(element.offset) - static_cast<T>(sum));
    weights[element.offset] = after_dropout(dropout, element.offset, weight);
  }
};

// Runs attention on as many samples at a time as have their attention weights fit in `Budget`
// bytes, and on at least one. An instance holds the scratch arrays of one such chunk.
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
      Queue<Cuda> chunk_queue = queue;
      BatchedAttention{chunk_queue, samples_from(op, first), false}.forward_chunk();
    }
  }

  static void backward(Queue<Cuda> queue, const Operands& op) {
    for (Index first = 0; first < op.batch; first += samples_at_once(op)) {
      Queue<Cuda> chunk_queue = queue;
      BatchedAttention{chunk_queue, samples_from(op, first), true}.backward_chunk();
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
    const auto skip = [first](auto*& data, Index per_sample) {
      if (data != nullptr) data += first * per_sample;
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

  void forward_chunk() const {
    compute_weights(op_.dropout);
    gemm_heads(square(weights_).transposed(), head(qkv_ + 2 * size_), y_);
    move_heads(1, false, y_, op_.y);
  }

  void backward_chunk() const {
    compute_weights({});
    move_heads(1, true, op_.dy, y_);
    gemm_heads(head(qkv_ + 2 * size_), head(y_).transposed(), gradients_);
    reduce_slices(queries(), AttentionSoftmaxBackward<T>{{}, op_.dropout, weights_, gradients_});
    gemm_heads(square(gradients_).transposed(), head(qkv_ + size_), dqkv_, op_.scale());
    gemm_heads(square(gradients_), head(qkv_), dqkv_ + size_, op_.scale());
    gemm_heads(square(weights_), head(y_), dqkv_ + 2 * size_);
    move_heads(3, false, dqkv_, op_.dqkv);
  }

  // Splits q, k and v into heads, and computes the attention weights.
  void compute_weights(const Mask<T>& dropout) const {
    move_heads(3, true, op_.qkv, qkv_);
    gemm_heads(head(qkv_ + size_), head(qkv_).transposed(), weights_, op_.scale());
    reduce_slices(queries(), AttentionSoftmax<T>{{}, op_, dropout, weights_});
  }

  void move_heads(Index parts, bool split, const T* from, T* to) const {
    for_each_index(parts * size_, MoveHeads<T>{op_, parts, split, from, to});
  }

  // Computes c = factor a b for every head of every sample.
  void gemm_heads(const Matrix<const T>& a, const Matrix<const T>& b, T* c, T factor = 1) const {
    batched_gemm(precision_, op_.batch * op_.heads, factor, a, b, c);
  }

  Matrix<const T> head(const T* data) const { return {data, op_.length, op_.depth}; }
  Matrix<const T> square(const T* data) const { return {data, op_.length, op_.length}; }
  AxisSlices queries() const {
    return {.outer = op_.batch * op_.heads, .length = op_.length, .inner = op_.length};
  }

  Operands op_;
  Precision precision_;
  // `size_` is the number of elements in each of q, k, v and y.
  Index size_;
  T* qkv_;
  // The backward pass keeps dy here.
  T* y_;
  T* weights_;
  T* dqkv_;
  T* gradients_;
};

}  // namespace cuda

template <concepts::Scalar T>
struct Attention<Cuda, T> : cuda::BatchedAttention<T> {};

}  // namespace lamina::inline LAMINA_ISA::detail
