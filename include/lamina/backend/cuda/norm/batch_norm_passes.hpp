// Defines the two kernels of batch norm on the GPU, one for each pass.
//
// A pass first sums over the rows of every channel, and then applies the totals to every element.
// If one block has all the rows of its channels, one launch does both. Otherwise the kernel is
// launched twice. The first launch saves each block's sums, and in the second every block adds up
// those of its own channels, which is quicker than waiting for one block to do so for all.
#pragma once

#include <cstdint>
#include <type_traits>

#include "lamina/backend/batch_norm.hpp"
#include "lamina/backend/cuda/column_sums.hpp"

namespace lamina::inline LAMINA_ISA::detail::cuda {

// Says what one launch of a pass does.
struct BatchNormStage {
  bool sums = false;
  bool applies = false;
  // A launch that does not sum adds up this many parts of `partials` instead.
  int parts = 0;
  double* partials = nullptr;
  // These are 1 / rows and 1 / (rows - 1), or zero if the running statistics are used.
  double inverse_rows = 0;
  double inverse_degrees = 0;
};

// The bits that say where a ReLU passed its input, for N channels of a quad of rows. In memory they
// are [quad][channel], with a byte for each.
template <int N>
struct ReluSigns {
  using Word = std::conditional_t<N == 1, std::uint8_t, std::uint32_t>;
  unsigned bits = 0;

  LAMINA_DEVICE static IndexFor<N> place(const RowQuad<N>& quad, Index channels) {
    return (quad.number() * static_cast<IndexFor<N>>(channels) + quad.column) >> (N == 1 ? 0 : 2);
  }
  // Without an array, every input passes.
  LAMINA_DEVICE static ReluSigns load(const void* all, const RowQuad<N>& quad, Index channels) {
    return ReluSigns{load_if<1>(all != nullptr && quad.has(0), static_cast<const Word*>(all),
                                place(quad, channels), static_cast<Word>(~Word{0}))[0]};
  }
  LAMINA_DEVICE void store(void* all, const RowQuad<N>& quad, Index channels) const {
    Pack<Word, 1>{{static_cast<Word>(bits)}}.store(static_cast<Word*>(all) + place(quad, channels));
  }

  LAMINA_DEVICE static unsigned bit(int j, int n) { return 1U << (8 * n + j); }
  LAMINA_DEVICE bool passes(int j, int n) const { return (bits & bit(j, n)) != 0; }
};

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
    LAMINA_DEVICE_NO_UNROLL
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
    LAMINA_DEVICE_NO_UNROLL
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
      // Having `more` serve both of these arrays saves registers, and they seldom come together.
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
