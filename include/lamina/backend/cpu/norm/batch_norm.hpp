// Batch normalisation over rows of channels: one pass to sum, and one to write.
#pragma once

#include <algorithm>
#include <cmath>

#include "lamina/backend/batch_norm.hpp"
#include "lamina/backend/cpu/norm/batch_norm_rows.hpp"
#include "lamina/backend/cpu/parallel.hpp"

namespace lamina::inline LAMINA_ISA::detail {

template <concepts::Scalar T>
struct BatchNormalisation<Cpu, T> {
  using Operands = BatchNormOperands<T>;

  static std::size_t workspace(Queue<Cpu> queue, Index channels) {
    const Scratch scratch{queue, channels};
    return queue.workspace.used();
  }

  LAMINA_ONE_COPY static void forward(Queue<Cpu> queue, const Operands& op);

  // With g the gradient before the activation and z the normalised input,
  // dx = weight / deviation * (g - mean(g) - z mean(g z)).
  LAMINA_ONE_COPY static void backward(Queue<Cpu> queue, const Operands& op);

 private:
  using Rows = cpu::BatchNormRows<T>;

  // Two numbers for each channel.
  struct Scratch {
    Scratch(Queue<Cpu>& queue, Index channels)
        : block(queue.workspace, queue.threads, 2 * channels),
          totals(queue.workspace, queue.threads, batch_norm_all_reduce_count(channels)) {}

    cpu::PerPart<T> block;
    cpu::PerPart<double> totals;
  };

  // Adds the peers' numbers to these, and returns the rows of all.
  static double exchange(const Operands& op, double* sums) {
    sums[2 * op.channels] = static_cast<double>(op.rows);
    op.all_reduce->sum({sums, to_size(batch_norm_all_reduce_count(op.channels))});
    return sums[2 * op.channels];
  }

  // Moments add up once they are about one point, and the running mean is one that all peers have.
  static double pool_moments(const Operands& op, double* moments) {
    const Index n = op.channels;
    for (Index c = 0; c < n; ++c) {
      const double gap = moments[c] - static_cast<double>(op.running_mean[c]);
      moments[c] = gap * static_cast<double>(op.rows);
      moments[n + c] += gap * moments[c];
    }
    const double rows = exchange(op, moments);
    for (Index c = 0; c < n; ++c) {
      const double gap = moments[c] / rows;
      moments[n + c] = maximum(moments[n + c] - gap * moments[c], 0.0);
      moments[c] = gap + static_cast<double>(op.running_mean[c]);
    }
    return rows;
  }

  // Threads share out strips of rows, since a strip's signs are stored together.
  static Index strips(const Operands& op) { return divide_up(op.rows, rows_of_signs); }

  static Range rows_in(const Operands& op, Range strips) {
    return {.begin = strips.begin * rows_of_signs,
            .end = (std::min)(strips.end * rows_of_signs, op.rows)};
  }

  static Index parallel_for_rows(Queue<Cpu> queue, const Operands& op, const auto& body) {
    const Index cost = rows_of_signs * op.channels * cpu::streaming_cost;
    return cpu::parallel_for(queue, strips(op), cost,
                             [&](Range mine, Index part) { body(rows_in(op, mine), part); });
  }

  static void blend(T& running, double batch, double momentum) {
    running = static_cast<T>((1 - momentum) * static_cast<double>(running) + momentum * batch);
  }

  // Leaves the channels' means, then their sums of squared deviations, in the first part's totals.
  static void measure(Queue<Cpu> queue, const Operands& op, const Scratch& scratch) {
    const Index parts = parallel_for_rows(queue, op, [&](Range mine, Index part) {
      Rows::measure(op, mine, scratch.block[part], scratch.totals[part]);
    });
    double* all = scratch.totals[0];
    for (Index part = 1; part < parts; ++part) {
      const Range rows = rows_in(op, share_of(strips(op), part, parts));
      const cpu::MomentMerger merge{rows.begin, rows.size()};
      const double* more = scratch.totals[part];
      for (Index c = 0, n = op.channels; c < n; ++c) {
        merge(all[c], all[n + c], more[c], more[n + c]);
      }
    }
  }
};

// These entry points are defined outside their class, so that lamina::precompiled can supply them.

template <concepts::Scalar T>
void BatchNormalisation<Cpu, T>::forward(Queue<Cpu> queue, const Operands& op) {
  const Scratch scratch{queue, op.channels};
  T* mean = op.statistics;
  T* reciprocal = op.statistics + op.channels;
  double* moments = scratch.totals[0];
  double rows = 0;
  if (op.use_batch) {
    measure(queue, op, scratch);
    rows = op.all_reduce != nullptr ? pool_moments(op, moments) : static_cast<double>(op.rows);
  }
  // Fewer than two rows have no variance, so they use the running statistics and leave them.
  const bool measured = rows > 1;
  for (Index c = 0; c < op.channels; ++c) {
    auto variance = static_cast<double>(op.running_var[c]);
    mean[c] = op.running_mean[c];
    if (measured) {
      const double squares = moments[op.channels + c];
      variance = squares / rows;
      mean[c] = static_cast<T>(moments[c]);
      blend(op.running_mean[c], moments[c], op.momentum);
      blend(op.running_var[c], squares / (rows - 1), op.momentum);
    }
    reciprocal[c] = static_cast<T>(1 / std::sqrt(variance + op.eps));
  }
  if (measured) ++*op.batches;
  parallel_for_rows(queue, op, [&](Range mine, Index /*part*/) { Rows::normalise(op, mine); });
}

template <concepts::Scalar T>
void BatchNormalisation<Cpu, T>::backward(Queue<Cpu> queue, const Operands& op) {
  const Scratch scratch{queue, op.channels};
  const Index parts = parallel_for_rows(queue, op, [&](Range mine, Index part) {
    Rows::sum_gradients(op, mine, scratch.block[part], scratch.totals[part]);
  });

  const Index n = op.channels;
  const T* reciprocal = op.statistics + n;
  double* sums = scratch.totals[0];
  for (Index c = 0; c < n; ++c) {
    for (Index part = 1; part < parts; ++part) {
      sums[c] += scratch.totals[part][c];
      sums[n + c] += scratch.totals[part][n + c];
    }
    sums[n + c] *= static_cast<double>(reciprocal[c]);
    if (op.dbias != nullptr) op.dbias[c] += static_cast<T>(sums[c]);
    if (op.dweight != nullptr) op.dweight[c] += static_cast<T>(sums[n + c]);
  }
  const bool pooled = op.use_batch && op.all_reduce != nullptr;
  const double rows = pooled ? exchange(op, sums) : static_cast<double>(op.rows);
  // Running statistics do not depend on the input, so they add no terms.
  const double share = op.use_batch && rows > 1 ? 1 / rows : 0;
  T* means = scratch.block[0];
  for (Index c = 0; c < n; ++c) {
    means[c] = static_cast<T>(sums[c] * share);
    means[n + c] = static_cast<T>(sums[n + c] * share * static_cast<double>(reciprocal[c]));
  }
  if (op.dx == nullptr) return;
  parallel_for_rows(queue, op, [&](Range mine, Index) { Rows::input_gradient(op, mine, means); });
}

}  // namespace lamina::inline LAMINA_ISA::detail
