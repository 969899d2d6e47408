// Batch normalisation over rows of channels: one reduction in doubles, then one pass to write.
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

// Where the channels' sums wait, if the peers' must be added before they are used.
struct Pool {
  double* sums = nullptr;
  Index channels = 0;

  LAMINA_DEVICE void put(Index c, TwoSums both) const {
    sums[c] = both.first;
    sums[channels + c] = both.second;
  }
  LAMINA_DEVICE TwoSums get(Index c) const { return {sums[c], sums[channels + c]}; }
};

// Sums relative to the first row, so that a large mean cannot swamp the variance. Peers need a
// point that they all have, which is the running mean.
template <concepts::Scalar T>
struct MeasureBatch : Summing<TwoSums> {
  BatchNormOperands<T> op;
  Pool pool;
  double rows;

  LAMINA_DEVICE double origin(Index c) const {
    return pool.sums != nullptr ? op.running_mean[c] : op.x[c];
  }

  LAMINA_DEVICE TwoSums take(Place place) const {
    const double offset = double{op.x[place.at]} - origin(place.line);
    return {offset, offset * offset};
  }

  LAMINA_DEVICE void finish(Index c, TwoSums sums) const {
    pool.sums != nullptr ? pool.put(c, sums) : use(c, sums);
  }
  LAMINA_DEVICE void operator()(Index c) const { use(c, pool.get(c)); }

  LAMINA_DEVICE void use(Index c, TwoSums sums) const {
    const double mean = origin(c) + sums.first / rows;
    const double squares = maximum(sums.second - sums.first * (sums.first / rows), 0.0);
    set_statistics(op, c, mean, squares / rows);
    blend(op.running_mean[c], mean);
    blend(op.running_var[c], squares / (rows - 1));
    if (c == 0) ++*op.batches;
  }

  LAMINA_DEVICE void blend(T& running, double batch) const {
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

// The gradient before the activation. Without one the output is not kept, and not needed.
template <concepts::Scalar T>
LAMINA_DEVICE T inner_gradient(const BatchNormOperands<T>& op, Index i) {
  const T dy = op.other_dy != nullptr ? op.dy[i] + op.other_dy[i] : op.dy[i];
  if (op.activation == Activation::none) return dy;
  return activation_gradient(op.activation, op.y[i], dy);
}

// With g that gradient and z the normalised input, `means` gets mean(g), then mean(g z) /
// deviation.
template <concepts::Scalar T>
struct SumGradients : Summing<TwoSums> {
  BatchNormOperands<T> op;
  Pool pool;
  double rows;
  T* means;

  LAMINA_DEVICE TwoSums take(Place place) const {
    const double g = inner_gradient(op, place.at);
    return {g, g * double{op.x[place.at] - op.statistics[place.line]}};
  }

  LAMINA_DEVICE void finish(Index c, TwoSums sums) const {
    const double reciprocal = op.statistics[op.channels + c];
    if (op.dbias != nullptr) op.dbias[c] += static_cast<T>(sums.first);
    if (op.dweight != nullptr) op.dweight[c] += static_cast<T>(sums.second * reciprocal);
    pool.sums != nullptr ? pool.put(c, sums) : use(c, sums);
  }
  LAMINA_DEVICE void operator()(Index c) const { use(c, pool.get(c)); }

  // Running statistics do not depend on the input, so they add no terms.
  LAMINA_DEVICE void use(Index c, TwoSums sums) const {
    const double reciprocal = op.statistics[op.channels + c];
    const double share = op.use_batch && rows > 1 ? 1 / rows : 0;
    means[c] = static_cast<T>(sums.first * share);
    means[op.channels + c] = static_cast<T>(sums.second * reciprocal * share * reciprocal);
  }
};

// dx = weight / deviation * (g - mean(g) - z mean(g z))
template <concepts::Scalar T>
struct PassGradients {
  BatchNormOperands<T> op;
  const T* means;

  LAMINA_DEVICE void operator()(Index i) const {
    const Index c = i % op.channels;
    const T g = inner_gradient(op, i);
    if (op.dresidual != nullptr) op.dresidual[i] = g;
    if (op.dx == nullptr) return;
    const T trend = (op.x[i] - op.statistics[c]) * means[op.channels + c] + means[c];
    op.dx[i] = (g - trend) * (op.statistics[op.channels + c] * op.weight[c]);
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

  // Fewer than two rows have no variance, so they use the running statistics and leave them.
  static void forward(Queue<Cuda> queue, const Operands& given) {
    Operands op = given;
    StatsAllReduce* all_reduce = take_peers(op);
    cuda::MeasureBatch<T> measure{
        {}, op, pool_for(queue, op, all_reduce), static_cast<double>(op.rows)};
    const bool pooled = measure.pool.sums != nullptr;
    if (pooled || (op.use_batch && op.rows > 1)) cuda::reduce_lines(columns(op), measure);
    if (pooled) measure.rows = exchange(*all_reduce, op, measure.pool);
    if (!op.use_batch || measure.rows <= 1) {
      cuda::for_each_index(op.channels, cuda::UseRunningStatistics<T>{op});
    } else if (pooled) {
      cuda::for_each_index(op.channels, measure);
    }
    cuda::for_each_index(op.rows * op.channels, cuda::Normalise<T>{op});
  }

  static void backward(Queue<Cuda> queue, const Operands& given) {
    Operands op = given;
    StatsAllReduce* all_reduce = take_peers(op);
    const cuda::Pool pool = pool_for(queue, op, all_reduce);
    T* means = queue.workspace.take<T>(2 * op.channels);
    cuda::SumGradients<T> sum{{}, op, pool, static_cast<double>(op.rows), means};
    cuda::reduce_lines(columns(op), sum);
    if (pool.sums != nullptr) {
      sum.rows = exchange(*all_reduce, op, pool);
      cuda::for_each_index(op.channels, sum);
    }
    if (op.dx == nullptr && op.dresidual == nullptr) return;
    cuda::for_each_index(op.rows * op.channels, cuda::PassGradients<T>{op, means});
  }

 private:
  static Lines columns(const Operands& op) { return {.length = op.rows, .inner = op.channels}; }

  // They are on the host, so no kernel is given them.
  static StatsAllReduce* take_peers(Operands& op) { return std::exchange(op.all_reduce, nullptr); }

  static cuda::Pool pool_for(Queue<Cuda>& queue, const Operands& op,
                             const StatsAllReduce* all_reduce) {
    if (!op.use_batch || all_reduce == nullptr) return {};
    return {.sums = queue.workspace.take<double>(2 * op.channels), .channels = op.channels};
  }

  // Adds the peers' sums to the pool's, and returns the rows of all.
  static double exchange(StatsAllReduce& all_reduce, const Operands& op, cuda::Pool pool) {
    std::vector<double> sums(to_size(exchanged_by_batch_norm(op.channels)));
    const std::size_t bytes = sizeof(double) * to_size(2 * op.channels);
    transfer<Cpu, Cuda>(sums.data(), pool.sums, bytes);
    sums.back() = static_cast<double>(op.rows);
    all_reduce.sum(sums);
    transfer<Cuda, Cpu>(pool.sums, sums.data(), bytes);
    return sums.back();
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail
