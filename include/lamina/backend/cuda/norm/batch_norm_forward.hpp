// Defines the kernel of batch norm's forward pass on the GPU. It measures each channel, updates the
// running statistics and normalises. batch_norm_passes.hpp says how that is divided among launches.
#pragma once

#include "lamina/backend/cuda/norm/batch_norm_passes.hpp"

namespace lamina::inline LAMINA_ISA::detail::cuda {

template <concepts::Scalar T, int N>
struct BatchNormForward {
  using Block = ColumnBlock<T, N, 2>;
  static constexpr int threads = column_threads;
  static constexpr int resident_blocks = 1;

  ColumnGrid grid;
  BatchNormOperands<T> op;
  BatchNormStage stage;
  // The sums are of x - origin and its square, so that a large mean cannot swamp the variance.
  const T* origins;
  // The first launch copies the origins here, since the second may overwrite them.
  T* saved_origins;

  struct Inputs {
    Pack<T, N> x[quad_rows];
    Pack<T, N> residual[quad_rows];
  };

  LAMINA_DEVICE void operator()(Index index, int thread, void* shared) const {
    const Block block{grid, index, thread, shared};
    const auto c = block.own_column();
    const bool measures = stage.sums || stage.parts > 0;
    const bool records = block.owns() && block.is_first_split();
    T origin = 0;
    T weight = 0;
    T bias = 0;
    T running_mean = 0;
    T running_var = 0;
    if (block.owns()) {
      if (measures) origin = origins[c];
      weight = op.weight[c];
      bias = op.bias[c];
      if (records || !measures) {
        running_mean = op.running_mean[c];
        running_var = op.running_var[c];
      }
    }

    typename Block::Sums sums{};
    if (stage.sums) sums = sum(block);
    // The rows that were summed last are the likeliest to be in the cache, so they come first.
    Inputs inputs{};
    if (stage.applies && grid.steps > 0) inputs = load(block.quad(block.steps() - 1));
    if (stage.parts > 0) sums = block.load(stage.partials, stage.parts);
    if (measures) block.add_up(sums);
    if (!stage.applies) {
      block.save(stage.partials);
      if (records) saved_origins[c] = origin;
      return;
    }

    double mean = 0;
    double squares = 0;
    T reciprocal = 0;
    if (block.owns()) {
      T variance = running_var;
      mean = running_mean;
      if (measures) {
        const double shift = block.total(0) * stage.inverse_rows;
        mean = double{origin} + shift;
        squares = maximum(block.total(1) - block.total(0) * shift, 0.0);
        variance = static_cast<T>(squares * stage.inverse_rows);
      }
      reciprocal = 1 / sqrt(variance + static_cast<T>(op.eps));
      block.publish(0, static_cast<T>(mean));
      block.publish(1, reciprocal * weight);
      block.publish(2, bias);
    }
    __syncthreads();
    if (records) {
      op.statistics[c] = static_cast<T>(mean);
      op.statistics[op.channels + c] = reciprocal;
    }
    if (records && measures) {
      op.running_mean[c] = blend(running_mean, mean);
      op.running_var[c] = blend(running_var, squares * stage.inverse_degrees);
    }
    normalise(block, inputs);
    if (measures && index == 0 && thread == threads - 1) ++*op.batches;
  }

  LAMINA_DEVICE T blend(T running, double batch) const {
    return static_cast<T>((1 - op.momentum) * double{running} + op.momentum * batch);
  }

  // A thread sums relative to its own first row, and then moves its sums to the common origin in
  // double. An origin that is far from the mean therefore costs no accuracy.
  LAMINA_DEVICE typename Block::Sums sum(const Block& block) const {
    if (!block.quad(0).has(0)) return typename Block::Sums{};
    const Index first = block.quad(0).offset(0, op.channels);
    const auto own = Pack<T, N>::load(op.x + first);
    const Pack<T, N> common = gather_if<N>(true, origins, block.column());
    IndexFor<N> count = 0;
    auto sums = block.sum([&](const RowQuad<N>& quad, typename Block::Terms& terms) {
      // The first row adds nothing, so it stands in for any that do not exist.
      Pack<T, N> x[quad_rows];
      LAMINA_DEVICE_UNROLL
      for (int j = 0; j < quad_rows; ++j) {
        x[j] = Pack<T, N>::load(op.x + (quad.has(j) ? quad.offset(j, op.channels) : first));
        count += quad.has(j) ? 1 : 0;
      }
      LAMINA_DEVICE_UNROLL
      for (int i = 0; i < quad_rows * N; ++i) {
        const T shifted = x[i / N][i % N] - own[i % N];
        terms[0][i % N] += shifted;
        terms[1][i % N] += shifted * shifted;
      }
    });
    LAMINA_DEVICE_UNROLL
    for (int n = 0; n < N; ++n) {
      const double distance = double{own[n]} - double{common[n]};
      const double moved = sums.of[0][n] + static_cast<double>(count) * distance;
      sums.of[1][n] += distance * (sums.of[0][n] + moved);
      sums.of[0][n] = moved;
    }
    return sums;
  }

  LAMINA_DEVICE Inputs load(const RowQuad<N>& quad) const {
    Inputs inputs;
    LAMINA_DEVICE_UNROLL
    for (int j = 0; j < quad_rows; ++j) {
      const Index at = quad.offset(j, op.channels);
      inputs.x[j] = load_if<N>(quad.has(j), op.x, at);
      inputs.residual[j] = load_if<N>(quad.has(j) && op.residual != nullptr, op.residual, at);
    }
    return inputs;
  }

  // `inputs` are those of the last step.
  LAMINA_DEVICE void normalise(const Block& block, Inputs inputs) const {
    const Pack<T, N> mean = block.published(0);
    const Pack<T, N> scale = block.published(1);
    const Pack<T, N> bias = block.published(2);
    LAMINA_DEVICE_LOOP
    for (auto step = block.steps() - 1; step >= 0; --step) {
      Pack<T, N> y[quad_rows];
      ReluSigns<N> signs;
      LAMINA_DEVICE_UNROLL
      for (int i = 0; i < quad_rows * N; ++i) {
        const int j = i / N;
        const int n = i % N;
        y[j][n] = (inputs.x[j][n] - mean[n]) * scale[n] + bias[n] + inputs.residual[j][n];
        signs.bits |= y[j][n] <= 0 ? 0U : signs.bit(j, n);
      }
      activate_all(op.activation, y);
      if (step > 0) inputs = load(block.quad(step - 1));
      const RowQuad<N> quad = block.quad(step);
      LAMINA_DEVICE_UNROLL
      for (int j = 0; j < quad_rows; ++j) {
        if (quad.has(j)) y[j].store(op.y + quad.offset(j, op.channels));
      }
      if (op.signs != nullptr && quad.has(0)) signs.store(op.signs, quad, op.channels);
    }
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail::cuda
