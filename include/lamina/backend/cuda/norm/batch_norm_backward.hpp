// Defines the kernel of batch norm's backward pass on the GPU. batch_norm_passes.hpp says how its
// work is divided among launches.
#pragma once

#include "lamina/backend/cuda/norm/batch_norm_passes.hpp"

namespace lamina::inline LAMINA_ISA::detail::cuda {

// With g the gradient before the activation and z the normalised input, this sums g and g z, and
// computes dx = weight / deviation * (g - mean(g) - z mean(g z)).
template <concepts::Scalar T, int N>
struct BatchNormBackward {
  using Block = ColumnBlock<T, N, 2>;
  static constexpr int threads = column_threads;
  static constexpr int resident_blocks = 1;

  ColumnGrid grid;
  // `op.y` is null unless the activation is undone with it.
  BatchNormOperands<T> op;
  BatchNormStage stage;
  // If `kept` is given, g is stored there while it is summed, and is read back for dx.
  T* kept;

  struct Inputs {
    Pack<T, N> x[quad_rows];
    Pack<T, N> g[quad_rows];
    ReluSigns<N> signs;
  };

  LAMINA_DEVICE void operator()(Index index, int thread, void* shared) const {
    const Block block{grid, index, thread, shared};
    const auto c = block.own_column();
    const Pack<T, N> mean = gather_if<N>(block.reads(), op.statistics, block.column());
    const bool records = block.is_first_split();
    T reciprocal = 0;
    T weight = 0;
    T dbias = 0;
    T dweight = 0;
    if (stage.applies && block.owns()) {
      reciprocal = op.statistics[op.channels + c];
      weight = op.weight[c];
      if (records && op.dbias != nullptr) dbias = op.dbias[c];
      if (records && op.dweight != nullptr) dweight = op.dweight[c];
    }

    typename Block::Sums sums{};
    if (stage.sums) sums = sum(block, mean);
    const auto last = stage.applies && op.dx != nullptr ? block.steps() - 1 : -1;
    Inputs inputs{};
    if (last >= 0) inputs = reload(block.quad(last));
    if (stage.parts > 0) sums = block.load(stage.partials, stage.parts);
    block.add_up(sums);
    if (!stage.applies) {
      block.save(stage.partials);
      return;
    }

    if (block.owns()) {
      const double correlation = block.total(1) * double{reciprocal};
      if (records && op.dbias != nullptr) op.dbias[c] = dbias + static_cast<T>(block.total(0));
      if (records && op.dweight != nullptr) op.dweight[c] = dweight + static_cast<T>(correlation);
      block.publish(0, static_cast<T>(block.total(0) * stage.inverse_rows));
      block.publish(1, static_cast<T>(correlation * stage.inverse_rows * double{reciprocal}));
      block.publish(2, reciprocal * weight);
    }
    __syncthreads();
    const Pack<T, N> offset = block.published(0);
    const Pack<T, N> slope = block.published(1);
    const Pack<T, N> scale = block.published(2);
    LAMINA_DEVICE_LOOP
    for (auto step = last; step >= 0; --step) {
      Pack<T, N> dx[quad_rows];
      LAMINA_DEVICE_UNROLL
      for (int i = 0; i < quad_rows * N; ++i) {
        const int j = i / N;
        const int n = i % N;
        const T g = inputs.signs.passes(j, n) ? inputs.g[j][n] : T(0);
        dx[j][n] = (g - ((inputs.x[j][n] - mean[n]) * slope[n] + offset[n])) * scale[n];
      }
      if (step > 0) inputs = reload(block.quad(step - 1));
      const RowQuad<N> quad = block.quad(step);
      LAMINA_DEVICE_UNROLL
      for (int j = 0; j < quad_rows; ++j) {
        if (quad.has(j)) dx[j].store(op.dx + quad.offset(j, op.channels));
      }
    }
  }

  LAMINA_DEVICE Inputs load(const RowQuad<N>& quad, const T* gradient, const T* signs) const {
    Inputs inputs;
    LAMINA_DEVICE_UNROLL
    for (int j = 0; j < quad_rows; ++j) {
      inputs.x[j] = load_if<N>(quad.has(j), op.x, quad.offset(j, op.channels));
      inputs.g[j] = load_if<N>(quad.has(j), gradient, quad.offset(j, op.channels));
    }
    inputs.signs = ReluSigns<N>::load(signs, quad, op.channels);
    return inputs;
  }

  LAMINA_DEVICE Inputs reload(const RowQuad<N>& quad) const {
    return load(quad, kept != nullptr ? kept : op.dy, kept != nullptr ? nullptr : op.signs);
  }

  LAMINA_DEVICE typename Block::Sums sum(const Block& block, const Pack<T, N>& mean) const {
    return block.sum([&](const RowQuad<N>& quad, typename Block::Terms& terms) {
      Inputs inputs = load(quad, op.dy, op.signs);
      // `more` serves both other_dy and y, which saves registers. They seldom come together.
      Pack<T, N> more[quad_rows];
      const auto load_more = [&](const T* array) {
        LAMINA_DEVICE_UNROLL
        for (int j = 0; j < quad_rows; ++j) {
          more[j] = load_if<N>(quad.has(j), array, quad.offset(j, op.channels));
        }
      };
      if (op.other_dy != nullptr) {
        load_more(op.other_dy);
        LAMINA_DEVICE_UNROLL
        for (int i = 0; i < quad_rows * N; ++i) inputs.g[i / N][i % N] += more[i / N][i % N];
      }
      if (op.y != nullptr) {
        load_more(op.y);
        undo_activation_of(op.activation, more, inputs.g);
      }
      LAMINA_DEVICE_UNROLL
      for (int j = 0; j < quad_rows; ++j) {
        LAMINA_DEVICE_UNROLL
        for (int n = 0; n < N; ++n) {
          T& g = inputs.g[j][n];
          g = inputs.signs.passes(j, n) ? g : T(0);
          terms[0][n] += g;
          terms[1][n] += g * (inputs.x[j][n] - mean[n]);
        }
        if (kept != nullptr && quad.has(j)) inputs.g[j].store(kept + quad.offset(j, op.channels));
      }
    });
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail::cuda
