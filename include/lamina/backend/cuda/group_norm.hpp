// Group and layer normalisation: one reduction in doubles, then one pass to write.
#pragma once

#include "lamina/backend/cuda/reduce_slices.hpp"
#include "lamina/backend/group_norm.hpp"

namespace lamina::inline LAMINA_ISA::detail {
namespace cuda {

// Where the elements of the groups are. Groups are counted over the batch.
template <concepts::Scalar T>
struct Grouped {
  GroupNormOperands<T> op;
  Index size;  // the channels of a group

  LAMINA_DEVICE Index element(Index group, Index position) const {
    const Index pixel = group / op.groups * op.pixels + position / size;
    return pixel * op.channels + group % op.groups * size + position % size;
  }
  LAMINA_DEVICE Index group_of(Index i) const {
    return i / (op.pixels * op.channels) * op.groups + i % op.channels / size;
  }
  LAMINA_DEVICE GroupStatistics<T> statistics(Index group) const {
    return GroupStatistics<T>::read(op.statistics, group);
  }
  LAMINA_DEVICE T z(Index group, Index i) const { return statistics(group).normalise(op.x[i]); }
  LAMINA_DEVICE T g(Index i) const { return op.dy[i] * op.weight_of(i % op.channels); }
};

// Sums relative to the first element, so that a large mean cannot swamp the variance.
template <concepts::Scalar T>
struct MeasureGroups : Summing<TwoSums> {
  Grouped<T> all;

  LAMINA_DEVICE T origin(Index group) const { return all.op.x[all.element(group, 0)]; }

  LAMINA_DEVICE TwoSums take(Place place) const {
    const double x = all.op.x[all.element(place.line, place.position)];
    const double offset = x - double{origin(place.line)};
    return {offset, offset * offset};
  }
  LAMINA_DEVICE void finish(Index group, TwoSums sums) const {
    GroupStatistics<T>::of(origin(group), sums.first, sums.second, all.op.group_size(), all.op.eps)
        .write(all.op.statistics, group);
  }
};

template <concepts::Scalar T>
struct NormaliseGroups {
  Grouped<T> all;

  LAMINA_DEVICE void operator()(Index i) const {
    const Index c = i % all.op.channels;
    all.op.y[i] = all.z(all.group_of(i), i) * all.op.weight_of(c) + all.op.bias_of(c);
  }
};

// `means` gets each group's mean(g) and mean(g z).
template <concepts::Scalar T>
struct AverageGroupGradients : Summing<TwoSums> {
  Grouped<T> all;
  T* means;

  LAMINA_DEVICE TwoSums take(Place place) const {
    const Index i = all.element(place.line, place.position);
    const double g = all.g(i);
    return {g, g * double{all.z(place.line, i)}};
  }
  LAMINA_DEVICE void finish(Index group, TwoSums sums) const {
    const auto count = static_cast<double>(all.op.group_size());
    means[2 * group] = static_cast<T>(sums.first / count);
    means[2 * group + 1] = static_cast<T>(sums.second / count);
  }
};

template <concepts::Scalar T>
struct PassGroupGradients {
  Grouped<T> all;
  const T* means;

  LAMINA_DEVICE void operator()(Index i) const {
    const Index group = all.group_of(i);
    const T trend = all.z(group, i) * means[2 * group + 1] + means[2 * group];
    all.op.dx[i] = (all.g(i) - trend) * all.statistics(group).reciprocal;
  }
};

template <concepts::Scalar T>
struct SumAffineGradients : Summing<TwoSums> {
  Grouped<T> all;

  LAMINA_DEVICE TwoSums take(Place place) const {
    const double dy = all.op.dy[place.at];
    return {dy, dy * double{all.z(all.group_of(place.at), place.at)}};
  }
  LAMINA_DEVICE void finish(Index c, TwoSums sums) const {
    if (all.op.dbias != nullptr) all.op.dbias[c] += static_cast<T>(sums.first);
    if (all.op.dweight != nullptr) all.op.dweight[c] += static_cast<T>(sums.second);
  }
};

}  // namespace cuda

template <concepts::Scalar T>
struct GroupNormalisation<Cuda, T> {
  using Operands = GroupNormOperands<T>;

  static std::size_t workspace(Queue<Cuda> queue, const Operands& op) {
    take_means(queue, op);
    return queue.workspace.used();
  }

  static void forward(Queue<Cuda> /*queue*/, const Operands& op) {
    const cuda::Grouped<T> all{op, op.group_channels()};
    cuda::reduce_lines(groups(op), cuda::MeasureGroups<T>{{}, all});
    cuda::for_each_index(op.samples * op.pixels * op.channels, cuda::NormaliseGroups<T>{all});
  }

  static void backward(Queue<Cuda> queue, const Operands& op) {
    const cuda::Grouped<T> all{op, op.group_channels()};
    const Index rows = op.samples * op.pixels;
    if (op.learns()) {
      cuda::reduce_lines({.length = rows, .inner = op.channels},
                         cuda::SumAffineGradients<T>{{}, all});
    }
    if (op.dx == nullptr) return;
    T* means = take_means(queue, op);
    cuda::reduce_lines(groups(op), cuda::AverageGroupGradients<T>{{}, all, means});
    cuda::for_each_index(rows * op.channels, cuda::PassGroupGradients<T>{all, means});
  }

 private:
  static T* take_means(Queue<Cuda>& queue, const Operands& op) {
    return queue.workspace.take<T>(2 * op.samples * op.groups);
  }
  static Lines groups(const Operands& op) {
    return {.outer = op.samples * op.groups, .length = op.group_size()};
  }
};

template <concepts::Scalar T>
struct LayerNormalisation<Cuda, T> : GroupNormalisation<Cuda, T> {};

}  // namespace lamina::inline LAMINA_ISA::detail
