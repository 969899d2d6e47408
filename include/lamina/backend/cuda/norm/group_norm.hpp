// Implements group norm on the GPU, for data laid out as [sample][pixel][channel]. Each pass
// reduces every group with `reduce_slices`, and then runs one elementwise kernel. A thread takes N
// channels of one group at a time. Below, z is the normalised input and g is dy * weight.
#pragma once

#include "lamina/backend/cuda/reduce/column_sums.hpp"
#include "lamina/backend/cuda/reduce_slices.hpp"
#include "lamina/backend/group_norm.hpp"

namespace lamina::inline LAMINA_ISA::detail {
namespace cuda {

// Locates N channels of one pixel. Groups are numbered through the whole batch.
struct GroupPack {
  Index group;
  Index channel;
  Index offset;
};

template <concepts::Scalar T, int N>
struct GroupLayout {
  GroupNormOperands<T> op;
  Divisor<dynamic> pixels;
  Divisor<dynamic> channels;
  Divisor<dynamic> groups;
  Divisor<dynamic> group_channels;

  explicit GroupLayout(const GroupNormOperands<T>& operands)
      : op(operands),
        pixels(divisor_of(op.pixels)),
        channels(divisor_of(op.channels)),
        groups(divisor_of(op.groups)),
        group_channels(divisor_of(op.group_channels())) {}

  AxisSlices slices() const {
    return {.outer = op.samples * op.groups, .length = op.group_size() / N};
  }
  Index packs() const { return op.samples * op.pixels * op.channels / N; }

  LAMINA_DEVICE GroupPack in_group(Index group, Index pack) const {
    const Index row = groups.quotient(group) * op.pixels + group_channels.quotient(pack * N);
    const Index channel =
        groups.remainder(group) * group_channels.value() + group_channels.remainder(pack * N);
    return {group, channel, row * op.channels + channel};
  }
  LAMINA_DEVICE Index group_of(Index row, Index channel) const {
    return pixels.quotient(row) * op.groups + group_channels.quotient(channel);
  }
  LAMINA_DEVICE GroupPack in_batch(Index pack) const {
    const Index channel = channels.remainder(pack * N);
    return {group_of(channels.quotient(pack * N), channel), channel, pack * N};
  }

  LAMINA_DEVICE GroupStatistics<T> statistics(Index group) const {
    return GroupStatistics<T>::read(op.statistics, group);
  }
  LAMINA_DEVICE Pack<T, N> z(const GroupPack& at) const {
    auto values = Pack<T, N>::load(op.x + at.offset);
    const GroupStatistics<T> own = statistics(at.group);
    LAMINA_DEVICE_UNROLL
    for (int n = 0; n < N; ++n) values[n] = own.normalise(values[n]);
    return values;
  }
  LAMINA_DEVICE Pack<T, N> g(const GroupPack& at) const {
    auto values = Pack<T, N>::load(op.dy + at.offset);
    LAMINA_DEVICE_UNROLL
    for (int n = 0; n < N; ++n) values[n] *= op.weight_of(at.channel + n);
    return values;
  }
};

// A reduction job that computes each group's statistics. Its sums are in double and relative to the
// group's first element, so that a large mean cannot swamp the variance.
template <concepts::Scalar T, int N>
struct MeasureGroups : Summing<TwoSums> {
  static constexpr bool only_loads = true;

  GroupLayout<T, N> layout;

  LAMINA_DEVICE T origin(Index group) const {
    return layout.op.centred ? layout.op.x[layout.in_group(group, 0).offset] : T(0);
  }

  LAMINA_DEVICE TwoSums take(ElementIndex element) const {
    const Index offset = layout.in_group(element.slice, element.position).offset;
    const auto x = Pack<T, N>::load(layout.op.x + offset);
    TwoSums sums;
    LAMINA_DEVICE_UNROLL
    for (int n = 0; n < N; ++n) {
      const double shifted = double{x[n]} - double{origin(element.slice)};
      sums = sums + TwoSums{shifted, shifted * shifted};
    }
    return sums;
  }
  LAMINA_DEVICE void finish(Index group, TwoSums sums) const {
    const Index count = layout.op.pixels * layout.group_channels.value();
    GroupStatistics<T>::of(origin(group), layout.op.centred ? sums.first : 0, sums.second, count,
                           layout.op.eps)
        .write(layout.op.statistics, group);
  }
};

template <concepts::Scalar T, int N>
struct NormaliseGroups {
  GroupLayout<T, N> layout;

  LAMINA_DEVICE void operator()(Index pack) const {
    const GroupPack at = layout.in_batch(pack);
    Pack<T, N> y = layout.z(at);
    LAMINA_DEVICE_UNROLL
    for (int n = 0; n < N; ++n) {
      y[n] = y[n] * layout.op.weight_of(at.channel + n) + layout.op.bias_of(at.channel + n);
    }
    y.store(layout.op.y + at.offset);
  }
};

// A reduction job that writes each group's mean(g) and mean(g z) to `means`.
template <concepts::Scalar T, int N>
struct AverageGroupGradients : Summing<TwoSums> {
  static constexpr bool only_loads = true;

  GroupLayout<T, N> layout;
  double inverse_count;
  T* means;

  LAMINA_DEVICE TwoSums take(ElementIndex element) const {
    const GroupPack at = layout.in_group(element.slice, element.position);
    const Pack<T, N> g = layout.g(at);
    const Pack<T, N> z = layout.z(at);
    T sum = 0;
    T correlation = 0;
    LAMINA_DEVICE_UNROLL
    for (int n = 0; n < N; ++n) {
      sum += g[n];
      correlation += g[n] * z[n];
    }
    return {double{sum}, double{correlation}};
  }
  LAMINA_DEVICE void finish(Index group, TwoSums sums) const {
    means[2 * group] = layout.op.centred ? static_cast<T>(sums.first * inverse_count) : T(0);
    means[2 * group + 1] = static_cast<T>(sums.second * inverse_count);
  }
};

// Computes dx = (g - mean(g) - z mean(g z)) / deviation.
template <concepts::Scalar T, int N>
struct GroupInputGradient {
  GroupLayout<T, N> layout;
  const T* means;

  LAMINA_DEVICE void operator()(Index pack) const {
    const GroupPack at = layout.in_batch(pack);
    const Pack<T, N> z = layout.z(at);
    Pack<T, N> dx = layout.g(at);
    LAMINA_DEVICE_UNROLL
    for (int n = 0; n < N; ++n) {
      const T correction = z[n] * means[2 * at.group + 1] + means[2 * at.group];
      dx[n] = (dx[n] - correction) * layout.statistics(at.group).reciprocal;
    }
    dx.store(layout.op.dx + at.offset);
  }
};

// A source for `SumColumns` whose terms are those of the gradients of the weight and the bias.
template <concepts::Scalar T, int N>
struct AffineGradientTerms {
  GroupLayout<T, N> layout;

  // Returns the kernel that adds to those gradients.
  static SumColumns<T, N, 2, AffineGradientTerms> kernel(const GroupNormOperands<T>& op) {
    return {ColumnGrid{1, op.samples * op.pixels, op.channels, N},
            AffineGradientTerms{GroupLayout<T, N>{op}},
            {op.dweight, op.dbias}};
  }

  LAMINA_DEVICE void add(const RowQuad<N>& quad, Pack<T, N> (&terms)[2]) const {
    const GroupNormOperands<T>& op = layout.op;
    Pack<T, N> x[quad_rows];
    Pack<T, N> dy[quad_rows];
    GroupStatistics<T> statistics[quad_rows] = {};
    LAMINA_DEVICE_UNROLL
    for (int j = 0; j < quad_rows; ++j) {
      x[j] = load_if<N>(quad.has(j), op.x, quad.offset(j, op.channels));
      dy[j] = load_if<N>(quad.has(j), op.dy, quad.offset(j, op.channels));
      const Index group = layout.group_of(quad.row(j), quad.column);
      if (quad.has(j)) statistics[j] = layout.statistics(group);
    }
    LAMINA_DEVICE_UNROLL
    for (int i = 0; i < quad_rows * N; ++i) {
      terms[0][i % N] += dy[i / N][i % N] * statistics[i / N].normalise(x[i / N][i % N]);
      terms[1][i % N] += dy[i / N][i % N];
    }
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
    cuda::with_pack_width<T>(cuda::has_wide_rows(op.group_channels(), op.x, op.y), [&](auto width) {
      constexpr int n = decltype(width)::value;
      const cuda::GroupLayout<T, n> layout{op};
      cuda::reduce_slices(layout.slices(), cuda::MeasureGroups<T, n>{{}, layout});
      cuda::for_each_index(layout.packs(), cuda::NormaliseGroups<T, n>{layout});
    });
  }

  static void backward(Queue<Cuda> queue, const Operands& op) {
    T* means = take_means(queue, op);
    const bool wide = cuda::fits_wide_kernel(op.samples * op.pixels * op.channels) &&
                      cuda::has_wide_rows(op.group_channels(), op.x, op.dy, op.dx);
    cuda::with_pack_width<T>(wide, [&](auto width) {
      constexpr int n = decltype(width)::value;
      if (op.learns()) cuda::AffineGradientTerms<T, n>::kernel(op).launch();
      if (op.dx == nullptr) return;
      const cuda::GroupLayout<T, n> layout{op};
      const double inverse_count = 1 / static_cast<double>(op.group_size());
      cuda::reduce_slices(layout.slices(),
                          cuda::AverageGroupGradients<T, n>{{}, layout, inverse_count, means});
      cuda::for_each_index(layout.packs(), cuda::GroupInputGradient<T, n>{layout, means});
    });
  }

 private:
  static T* take_means(Queue<Cuda>& queue, const Operands& op) {
    return queue.workspace.take<T>(2 * op.samples * op.groups);
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail
