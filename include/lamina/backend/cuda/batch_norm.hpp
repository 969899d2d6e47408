// Implements batch normalisation on the GPU, for data laid out as [row][channel]. The forward and
// the backward pass are each one reduction over the rows of every channel, with sums in double,
// followed by one elementwise kernel. In a synchronised batch norm, the sums go to the host between
// the two, and are all-reduced with those of the other ranks.
//
// A reduction is a job for `reduce_slices`, in which a slice is one channel. The job's `take`
// returns one element's terms, and its `finish` receives a channel's sums. `op.statistics` holds
// each channel's mean, followed by each channel's 1 / deviation.
#pragma once

#include <cmath>
#include <utility>
#include <vector>

#include "lamina/backend/batch_norm.hpp"
#include "lamina/backend/cuda/reduce_slices.hpp"

namespace lamina::inline LAMINA_ISA::detail {
namespace cuda {

template <concepts::Scalar T>
LAMINA_DEVICE void set_statistics(const BatchNormOperands<T>& op, Index c, double mean,
                                  double variance) {
  op.statistics[c] = static_cast<T>(mean);
  op.statistics[op.channels + c] = static_cast<T>(1 / std::sqrt(variance + op.eps));
}

template <concepts::Scalar T>
struct UseRunningStatistics {
  BatchNormOperands<T> op;

  LAMINA_DEVICE void operator()(Index c) const {
    set_statistics(op, c, op.running_mean[c], op.running_var[c]);
  }
};

// Device memory that holds two sums for each channel while they are all-reduced. `sums` is null if
// the batch norm is not synchronised.
struct SumsBuffer {
  double* sums = nullptr;
  Index channels = 0;

  LAMINA_DEVICE void put(Index c, TwoSums both) const {
    sums[c] = both.first;
    sums[channels + c] = both.second;
  }
  LAMINA_DEVICE TwoSums get(Index c) const { return {sums[c], sums[channels + c]}; }
};

// A reduction job that computes each channel's mean and variance, and updates the running
// statistics. After an all-reduce, its call operator does the same from the combined sums.
//
// The sums are taken relative to the first row, so that a large mean cannot swamp the variance.
// Synchronised ranks need an origin that they all share, so they use the running mean instead.
template <concepts::Scalar T>
struct BatchStatistics : Summing<TwoSums> {
  BatchNormOperands<T> op;
  SumsBuffer buffer;
  double rows;

  LAMINA_DEVICE double origin(Index c) const {
    return buffer.sums != nullptr ? op.running_mean[c] : op.x[c];
  }

  LAMINA_DEVICE TwoSums take(ElementIndex element) const {
    const double shifted = double{op.x[element.offset]} - origin(element.slice);
    return {shifted, shifted * shifted};
  }

  LAMINA_DEVICE void finish(Index c, TwoSums sums) const {
    buffer.sums != nullptr ? buffer.put(c, sums) : apply_sums(c, sums);
  }
  LAMINA_DEVICE void operator()(Index c) const { apply_sums(c, buffer.get(c)); }

  LAMINA_DEVICE void apply_sums(Index c, TwoSums sums) const {
    const double mean = origin(c) + sums.first / rows;
    const double squares = maximum(sums.second - sums.first * (sums.first / rows), 0.0);
    set_statistics(op, c, mean, squares / rows);
    update_running(op.running_mean[c], mean);
    update_running(op.running_var[c], squares / (rows - 1));
    if (c == 0) ++*op.batches;
  }

  LAMINA_DEVICE void update_running(T& running, double batch) const {
    running = static_cast<T>((1 - op.momentum) * double{running} + op.momentum * batch);
  }
};

template <concepts::Scalar T>
struct Normalise {
  BatchNormOperands<T> op;

  LAMINA_DEVICE void operator()(Index i) const {
    const Index c = i % op.channels;
    const T scale = op.statistics[op.channels + c] * op.weight[c];
    T value = (op.x[i] - op.statistics[c]) * scale + op.bias[c];
    if (op.residual != nullptr) value += op.residual[i];
    op.y[i] = activate(op.activation, value);
  }
};

// Returns the gradient with respect to the activation's input. If there is no activation, y is not
// read, because the forward pass has not kept it.
template <concepts::Scalar T>
LAMINA_DEVICE T preactivation_gradient(const BatchNormOperands<T>& op, Index i) {
  const T dy = op.other_dy != nullptr ? op.dy[i] + op.other_dy[i] : op.dy[i];
  if (op.activation == Activation::none) return dy;
  return activation_gradient(op.activation, op.y[i], dy);
}

// A reduction job that accumulates the gradients of the weight and the bias. With g the gradient
// before the activation and z the normalised input, it also writes each channel's mean(g) to
// `means`, followed by each channel's mean(g z) / deviation. After an all-reduce, its call operator
// writes `means` from the combined sums.
template <concepts::Scalar T>
struct SumGradients : Summing<TwoSums> {
  BatchNormOperands<T> op;
  SumsBuffer buffer;
  double rows;
  T* means;

  LAMINA_DEVICE TwoSums take(ElementIndex element) const {
    const double g = preactivation_gradient(op, element.offset);
    return {g, g * double{op.x[element.offset] - op.statistics[element.slice]}};
  }

  LAMINA_DEVICE void finish(Index c, TwoSums sums) const {
    const double reciprocal = op.statistics[op.channels + c];
    if (op.dbias != nullptr) op.dbias[c] += static_cast<T>(sums.first);
    if (op.dweight != nullptr) op.dweight[c] += static_cast<T>(sums.second * reciprocal);
    buffer.sums != nullptr ? buffer.put(c, sums) : apply_sums(c, sums);
  }
  LAMINA_DEVICE void operator()(Index c) const { apply_sums(c, buffer.get(c)); }

  // Running statistics do not depend on the input, so the means are zero if those were used.
  LAMINA_DEVICE void apply_sums(Index c, TwoSums sums) const {
    const double reciprocal = op.statistics[op.channels + c];
    const double inverse_rows = op.use_batch && rows > 1 ? 1 / rows : 0;
    means[c] = static_cast<T>(sums.first * inverse_rows);
    means[op.channels + c] = static_cast<T>(sums.second * reciprocal * inverse_rows * reciprocal);
  }
};

// Computes dx = weight / deviation * (g - mean(g) - z mean(g z)) and dresidual = g.
template <concepts::Scalar T>
struct BatchNormInputGradient {
  BatchNormOperands<T> op;
  const T* means;

  LAMINA_DEVICE void operator()(Index i) const {
    const Index c = i % op.channels;
    const T g = preactivation_gradient(op, i);
    if (op.dresidual != nullptr) op.dresidual[i] = g;
    if (op.dx == nullptr) return;
    const T correction = (op.x[i] - op.statistics[c]) * means[op.channels + c] + means[c];
    op.dx[i] = (g - correction) * (op.statistics[op.channels + c] * op.weight[c]);
  }
};

}  // namespace cuda

template <concepts::Scalar T>
struct BatchNormalisation<Cuda, T> {
  using Operands = BatchNormOperands<T>;

  static std::size_t workspace(Queue<Cuda> queue, Index channels) {
    queue.workspace.take<double>(2 * channels);
    queue.workspace.take<T>(2 * channels);
    return queue.workspace.used();
  }

  // A batch of fewer than two rows has no variance, so it uses the running statistics and does not
  // update them.
  static void forward(Queue<Cuda> queue, const Operands& given) {
    Operands op = given;
    StatsAllReduce* all_reduce = take_all_reduce(op);
    cuda::BatchStatistics<T> statistics{
        {}, op, buffer_for(queue, op, all_reduce), static_cast<double>(op.rows)};
    const bool synchronised = statistics.buffer.sums != nullptr;
    if (synchronised || (op.use_batch && op.rows > 1)) cuda::reduce_slices(columns(op), statistics);
    if (synchronised) statistics.rows = exchange(*all_reduce, op, statistics.buffer);
    if (!op.use_batch || statistics.rows <= 1) {
      cuda::for_each_index(op.channels, cuda::UseRunningStatistics<T>{op});
    } else if (synchronised) {
      cuda::for_each_index(op.channels, statistics);
    }
    cuda::for_each_index(op.rows * op.channels, cuda::Normalise<T>{op});
  }

  static void backward(Queue<Cuda> queue, const Operands& given) {
    Operands op = given;
    StatsAllReduce* all_reduce = take_all_reduce(op);
    const cuda::SumsBuffer buffer = buffer_for(queue, op, all_reduce);
    T* means = queue.workspace.take<T>(2 * op.channels);
    cuda::SumGradients<T> sum{{}, op, buffer, static_cast<double>(op.rows), means};
    cuda::reduce_slices(columns(op), sum);
    if (buffer.sums != nullptr) {
      sum.rows = exchange(*all_reduce, op, buffer);
      cuda::for_each_index(op.channels, sum);
    }
    if (op.dx == nullptr && op.dresidual == nullptr) return;
    cuda::for_each_index(op.rows * op.channels, cuda::BatchNormInputGradient<T>{op, means});
  }

 private:
  static AxisSlices columns(const Operands& op) {
    return {.length = op.rows, .inner = op.channels};
  }

  // Removes the all-reduce from the operands and returns it. It is a host pointer, which no kernel
  // should receive.
  static StatsAllReduce* take_all_reduce(Operands& op) {
    return std::exchange(op.all_reduce, nullptr);
  }

  static cuda::SumsBuffer buffer_for(Queue<Cuda>& queue, const Operands& op,
                                     const StatsAllReduce* all_reduce) {
    if (!op.use_batch || all_reduce == nullptr) return {};
    return {.sums = queue.workspace.take<double>(2 * op.channels), .channels = op.channels};
  }

  // All-reduces the sums in `buffer`, and returns the total number of rows on all ranks.
  static double exchange(StatsAllReduce& all_reduce, const Operands& op, cuda::SumsBuffer buffer) {
    std::vector<double> sums(to_size(batch_norm_all_reduce_count(op.channels)));
    const std::size_t bytes = sizeof(double) * to_size(2 * op.channels);
    transfer<Cpu, Cuda>(sums.data(), buffer.sums, bytes);
    sums.back() = static_cast<double>(op.rows);
    all_reduce.sum(sums);
    transfer<Cuda, Cpu>(buffer.sums, sums.data(), bytes);
    return sums.back();
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail
