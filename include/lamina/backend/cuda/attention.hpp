// Implements attention on the GPU, as batched GEMMs with a softmax (attention_weights.hpp) between
// them. The work is done in chunks of samples, or of one sample's queries, so that the weights stay
// within a fixed budget of memory. The backward pass computes the weights again.
//
// A batched GEMM in cuBLAS has only one stride from one matrix to the next, so the heads are first
// copied into separate matrices. The queries of all the heads that share their keys form one
// matrix. The keys and values of a single sample need no copy, which is what decoding relies on.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "lamina/backend/cuda/attention_weights.hpp"
#include "lamina/backend/cuda/matrix_kernels.hpp"

namespace lamina::inline LAMINA_ISA::detail {
namespace cuda {

// Locates part of an array of [sample][position][head][depth], whose positions are `stride` apart.
struct HeadWindow {
  Index samples;
  Index positions;
  Index heads;
  Index depth;
  Index stride;
  Index sample_stride;
  // This is the offset of the part's first element.
  Index start;

  Index size() const { return samples * positions * heads * depth; }
};

// If `split` is set, this copies a window to a contiguous [sample][head][position][depth], and
// otherwise it copies the other way.
template <concepts::Scalar T>
struct MoveHeads {
  HeadWindow window;
  bool split;
  const T* from;
  T* to;

  LAMINA_DEVICE void operator()(Index i) const {
    const Index vector = i / window.depth;
    const Index matrix = vector / window.positions;
    const Index j = window.start + matrix / window.heads * window.sample_stride +
                    vector % window.positions * window.stride +
                    matrix % window.heads * window.depth + i % window.depth;
    to[split ? i : j] = from[split ? j : i];
  }
};

// An instance holds the scratch arrays for the largest chunk whose weights fit in `Budget` bytes. A
// chunk has at least one query.
template <concepts::Scalar T, std::size_t Budget = std::size_t{128} << 20U>
class BatchedAttention {
 public:
  using Operands = AttentionOperands<T>;

  static std::size_t workspace(Queue<Cuda> queue, const Operands& op, bool training) {
    const BatchedAttention measured{queue, op, training};
    return queue.workspace.used();
  }

  static void forward(Queue<Cuda> queue, const Operands& op) {
    BatchedAttention{queue, op, false}.run(false);
  }

  static void backward(Queue<Cuda> queue, const Operands& op) {
    if (op.mask.dbias != nullptr) fill_with_zeros(queue, op.mask.size(), op.mask.dbias);
    BatchedAttention{queue, op, true}.run(true);
  }

 private:
  // A Stack is one matrix for each key head of each sample of the chunk, `step` elements apart.
  struct Stack {
    Matrix<const T> first;
    Index step = first.rows * first.columns;

    Stack transposed() const { return {first.transposed(), step}; }
  };

  BatchedAttention(Queue<Cuda>& queue, const Operands& op, bool backward)
      : op_(op), precision_(queue.precision), chunk_{op, 0, most_samples_, 0, most_queries_} {
    const Index weights = chunk_.samples * op.heads * chunk_.queries * op.keys;
    const Index keys = key_window(op.k.stride, op.depth).size();
    const Index values = key_window(op.v.stride, op.value_depth).size();
    Workspace& memory = queue.workspace;
    q_ = memory.take<T>(query_window(op.q.stride, op.depth).size());
    y_ = memory.take<T>(output_window().size());
    k_ = memory.take<T>(chunk_.samples > 1 ? keys : 0);
    v_ = memory.take<T>(chunk_.samples > 1 ? values : 0);
    weights_ = memory.take<T>(weights);
    kept_ = memory.take<std::uint8_t>(backward || op.drops() ? weights : 0);
    gradients_ = memory.take<T>(backward ? weights : 0);
    dk_ = memory.take<T>(backward ? keys : 0);
    dv_ = memory.take<T>(backward ? values : 0);
  }

  void run(bool backward) {
    for (Index sample = 0; sample < op_.batch; sample += most_samples_) {
      chunk_.first_sample = sample;
      chunk_.samples = (std::min)(most_samples_, op_.batch - sample);
      const HeadWindow keys = key_window(op_.k.stride, op_.depth);
      const HeadWindow values = key_window(op_.v.stride, op_.value_depth);
      const Stack k = stack_of_heads(keys, op_.k.data, k_);
      const Stack v = stack_of_heads(values, op_.v.data, v_);
      for (Index query = 0; query < op_.queries; query += most_queries_) {
        chunk_.first_query = query;
        chunk_.queries = (std::min)(most_queries_, op_.queries - query);
        backward ? backward_chunk(k, v) : forward_chunk(k, v);
      }
      if (backward && op_.k.gradient != nullptr) move_heads(keys, false, dk_, op_.k.gradient);
      if (backward && op_.v.gradient != nullptr) move_heads(values, false, dv_, op_.v.gradient);
    }
  }

  void forward_chunk(const Stack& k, const Stack& v) const {
    compute_weights(k, draw_dropout());
    multiply(by_key(weights_).transposed(), v, y_);
    move_heads(output_window(), false, y_, op_.y);
  }

  // Writes the chunk's dq, and adds its terms to `dk_`, `dv_` and the mask's gradient.
  void backward_chunk(const Stack& k, const Stack& v) const {
    compute_weights(k, {});
    move_heads(output_window(), true, op_.dy, y_);
    const Stack dy = by_query(y_, op_.value_depth);
    multiply(v, dy.transposed(), gradients_);
    reduce_slices(chunk_.slices(),
                  AttentionSoftmaxBackward<T>{{}, draw_dropout(), weights_, gradients_});
    if (op_.mask.dbias != nullptr) {
      const AddMaskGradient<T> job{{}, chunk_, gradients_};
      reduce_slices(job.slices(), job);
    }
    const bool accumulate = chunk_.first_query > 0;
    if (op_.v.gradient != nullptr) multiply(by_key(weights_), dy, dv_, 1, accumulate);
    if (op_.k.gradient != nullptr) {
      multiply(by_key(gradients_), by_query(q_, op_.depth), dk_, op_.scale, accumulate);
    }
    if (op_.q.gradient == nullptr) return;
    multiply(by_key(gradients_).transposed(), k, q_, op_.scale);
    move_heads(query_window(op_.q.stride, op_.depth), false, q_, op_.q.gradient);
  }

  void compute_weights(const Stack& k, const Mask<T>& dropout) const {
    move_heads(query_window(op_.q.stride, op_.depth), true, op_.q.data, q_);
    multiply(k, by_query(q_, op_.depth).transposed(), weights_, op_.scale);
    reduce_slices(chunk_.slices(), AttentionSoftmax<T>{{}, chunk_, dropout, weights_});
  }

  Mask<T> draw_dropout() const {
    if (!op_.drops()) return {};
    const DrawAttentionDropout<T> draw{chunk_, kept_};
    for_each_index(chunk_.samples * op_.heads * op_.keys * draw.blocks_of_a_key(), draw);
    return Mask<T>{.scale = op_.dropout.scale, .kept = kept_};
  }

  HeadWindow query_window(Index stride, Index depth) const {
    const Index start = (chunk_.first_sample * op_.queries + chunk_.first_query) * stride;
    return {chunk_.samples, chunk_.queries, op_.heads, depth, stride, op_.queries * stride, start};
  }
  HeadWindow output_window() const {
    return query_window(op_.heads * op_.value_depth, op_.value_depth);
  }
  HeadWindow key_window(Index stride, Index depth) const {
    const Index start = chunk_.first_sample * op_.keys * stride;
    return {chunk_.samples, op_.keys, op_.key_heads, depth, stride, op_.keys * stride, start};
  }

  static void move_heads(const HeadWindow& window, bool split, const T* from, T* to) {
    for_each_index(window.size(), MoveHeads<T>{window, split, from, to});
  }

  // Returns the keys or the values as a stack, which is in `copy` if there are several samples.
  static Stack stack_of_heads(const HeadWindow& window, const T* data, T* copy) {
    if (window.samples == 1) {
      return {{data + window.start, window.positions, window.depth, window.stride}, window.depth};
    }
    move_heads(window, true, data, copy);
    return Stack{{copy, window.positions, window.depth}};
  }

  Stack by_key(const T* weights) const { return Stack{{weights, op_.keys, chunk_.columns()}}; }
  Stack by_query(const T* data, Index depth) const {
    return Stack{{data, chunk_.columns(), depth}};
  }

  // Computes c = factor a b, or adds that to c, for every matrix of the stacks.
  void multiply(const Stack& a, const Stack& b, T* c, T factor = 1, bool accumulate = false) const {
    const Matrix<T> result{c, a.first.rows, b.first.columns};
    const GemmBatch batch{chunk_.samples * op_.key_heads, a.step, b.step,
                          result.rows * result.columns};
    batched_gemm(precision_, batch, factor, a.first, b.first, result, accumulate);
  }

  const Operands& op_;
  Precision precision_;
  // The weights of this many queries fit in the budget.
  Index fitting_ =
      (std::max)(Index{1}, static_cast<Index>(Budget / sizeof(T)) / (op_.heads * op_.keys));
  Index most_queries_ = (std::min)(op_.queries, fitting_);
  Index most_samples_ = (std::min)(op_.batch, fitting_ / most_queries_);
  AttentionChunk<T> chunk_;
  // The backward pass also keeps dq in `q_`, and dy in `y_`.
  T* q_ = nullptr;
  T* y_ = nullptr;
  T* k_ = nullptr;
  T* v_ = nullptr;
  T* weights_ = nullptr;
  std::uint8_t* kept_ = nullptr;
  T* gradients_ = nullptr;
  T* dk_ = nullptr;
  T* dv_ = nullptr;
};

}  // namespace cuda

template <concepts::Scalar T>
struct Attention<Cuda, T> : cuda::BatchedAttention<T> {};

}  // namespace lamina::inline LAMINA_ISA::detail
