// Implements group norm and layer norm on the GPU, for data laid out as [sample][pixel][channel].
// Each pass reduces every group with sums in double, and then runs one elementwise kernel. Below, z
// is the normalised input and g is dy * weight.
//
// A reduction is a job for `reduce_slices`, in which a slice is one group or one channel. The job's
// `take` returns one element's terms, and its `finish` receives a slice's sums.
#pragma once

#include "lamina/backend/cuda/reduce_slices.hpp"
#include "lamina/backend/group_norm.hpp"

namespace lamina::inline LAMINA_ISA::detail {
namespace cuda {

// Converts between an element's offset and its group. Groups are numbered through the whole batch.
template <concepts::Scalar T>
struct GroupLayout {
  GroupNormOperands<T> op;
  // `size` is the number of channels in a group.
  Index size;

  LAMINA_DEVICE Index offset_of(Index group, Index position) const {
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

// A reduction job that computes each group's statistics. Its sums are relative to the group's first
// element, so that a large mean cannot swamp the variance.
template <concepts::Scalar T>
struct MeasureGroups : Summing<TwoSums> {
  GroupLayout<T> layout;

  LAMINA_DEVICE T origin(Index group) const {
    return layout.op.centred ? layout.op.x[layout.offset_of(group, 0)] : T(0);
  }

  LAMINA_DEVICE TwoSums take(ElementIndex element) const {
    const double x = layout.op.x[layout.offset_of(element.slice, element.position)];
    const double shifted = x - double{origin(element.slice)};
    return {layout.op.centred ? shifted : 0, shifted * shifted};
  }
  LAMINA_DEVICE void finish(Index group, TwoSums sums) const {
    GroupStatistics<T>::of(origin(group), sums.first, sums.second, layout.op.group_size(),
                           layout.op.eps)
        .write(layout.op.statistics, group);
  }
};

template <concepts::Scalar T>
struct NormaliseGroups {
  GroupLayout<T> layout;

  LAMINA_DEVICE void operator()(Index i) const {
    const Index c = i % layout.op.channels;
    layout.op.y[i] =
        layout.z(layout.group_of(i), i) * layout.op.weight_of(c) + layout.op.bias_of(c);
  }
};

// A reduction job that writes each group's mean(g) and mean(g z) to `means`.
template <concepts::Scalar T>
struct AverageGroupGradients : Summing<TwoSums> {
  GroupLayout<T> layout;
  T* means;

  LAMINA_DEVICE TwoSums take(ElementIndex element) const {
    const Index i = layout.offset_of(element.slice, element.position);
    const double g = layout.g(i);
    return {layout.op.centred ? g : 0, g * double{layout.z(element.slice, i)}};
  }
  LAMINA_DEVICE void finish(Index group, TwoSums sums) const {
    const auto count = static_cast<double>(layout.op.group_size());
    means[2 * group] = static_cast<T>(sums.first / count);
    means[2 * group + 1] = static_cast<T>(sums.second / count);
  }
};

// Computes dx = (g - mean(g) - z mean(g z)) / deviation.
template <concepts::Scalar T>
struct GroupInputGradient {
  GroupLayout<T> layout;
  const T* means;

  LAMINA_DEVICE void operator()(Index i) const {
    const Index group = layout.group_of(i);
    const T correction = layout.z(group, i) * means[2 * group + 1] + means[2 * group];
    layout.op.dx[i] = (layout.g(i) - correction) * layout.statistics(group).reciprocal;
  }
};

// A reduction job that accumulates each channel's gradients of the weight and the bias.
template <concepts::Scalar T>
struct SumAffineGradients : Summing<TwoSums> {
  GroupLayout<T> layout;

  LAMINA_DEVICE TwoSums take(ElementIndex element) const {
    const double dy = layout.op.dy[element.offset];
    return {dy, dy * double{layout.z(layout.group_of(element.offset), element.offset)}};
  }
  LAMINA_DEVICE void finish(Index c, TwoSums sums) const {
    if (layout.op.dbias != nullptr) layout.op.dbias[c] += static_cast<T>(sums.first);
    if (layout.op.dweight != nullptr) layout.op.dweight[c] += static_cast<T>(sums.second);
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
    const cuda::GroupLayout<T> layout{op, op.group_channels()};
    cuda::reduce_slices(groups(op), cuda::MeasureGroups<T>{{}, layout});
    cuda::for_each_index(op.samples * op.pixels * op.channels, cuda::NormaliseGroups<T>{layout});
  }

  static void backward(Queue<Cuda> queue, const Operands& op) {
    const cuda::GroupLayout<T> layout{op, op.group_channels()};
    const Index rows = op.samples * op.pixels;
    if (op.learns()) {
      cuda::reduce_slices({.length = rows, .inner = op.channels},
                          cuda::SumAffineGradients<T>{{}, layout});
    }
    if (op.dx == nullptr) return;
    T* means = take_means(queue, op);
    cuda::reduce_slices(groups(op), cuda::AverageGroupGradients<T>{{}, layout, means});
    cuda::for_each_index(rows * op.channels, cuda::GroupInputGradient<T>{layout, means});
  }

 private:
  static T* take_means(Queue<Cuda>& queue, const Operands& op) {
    return queue.workspace.take<T>(2 * op.samples * op.groups);
  }
  static AxisSlices groups(const Operands& op) {
    return {.outer = op.samples * op.groups, .length = op.group_size()};
  }
};

template <concepts::Scalar T>
struct LayerNormalisation<Cuda, T> : GroupNormalisation<Cuda, T> {};

}  // namespace lamina::inline LAMINA_ISA::detail
