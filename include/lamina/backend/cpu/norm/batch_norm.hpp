// Implements batch normalisation on the CPU. The data is a matrix with a column for each channel,
// and a row for each pixel of each sample.
//
// The forward and the backward pass each make two passes over the data: one computes sums for each
// channel, and one writes the result. This file divides the rows among the threads and combines
// their sums, also across MPI ranks if `op.all_reduce` is set. batch_norm_rows.hpp has the loops. A
// channel's "moments" are its mean and its sum of squared deviations from that mean.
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

  // With g as the gradient before the fused activation and z as the normalised input, this computes
  // dx = weight / std * (g - mean(g) - z mean(g z)).
  LAMINA_ONE_COPY static void backward(Queue<Cpu> queue, const Operands& op);

 private:
  using Rows = cpu::BatchNormRows<T>;

  // Each thread has two sums for each channel, in T for the current block of rows and in doubles
  // for the totals. The totals have one more element, for the row count in an all-reduce.
  struct Scratch {
    Scratch(Queue<Cpu>& queue, Index channels)
        : block(queue.workspace, queue.threads, 2 * channels),
          totals(queue.workspace, queue.threads, batch_norm_all_reduce_count(channels)) {}

    cpu::PerPart<T> block;
    cpu::PerPart<double> totals;
  };

  // Sums the two values of each channel over all ranks, and returns the total number of rows.
  static double all_reduce_sums(const Operands& op, double* sums) {
    sums[2 * op.channels] = static_cast<double>(op.rows);
    op.all_reduce->sum({sums, to_size(batch_norm_all_reduce_count(op.channels))});
    return sums[2 * op.channels];
  }

  // Replaces this rank's moments with those of all ranks, and returns the total number of rows.
  // Moments can be added only if they are about the same point, so they are first shifted to the
  // running mean, which all ranks share.
  static double all_reduce_moments(const Operands& op, double* moments) {
    const Index n = op.channels;
    for (Index c = 0; c < n; ++c) {
      const double offset = moments[c] - static_cast<double>(op.running_mean[c]);
      moments[c] = offset * static_cast<double>(op.rows);
      moments[n + c] += offset * moments[c];
    }
    const double rows = all_reduce_sums(op, moments);
    for (Index c = 0; c < n; ++c) {
      const double offset = moments[c] / rows;
      moments[n + c] = maximum(moments[n + c] - offset * moments[c], 0.0);
      moments[c] = offset + static_cast<double>(op.running_mean[c]);
    }
    return rows;
  }

  // Threads divide the rows in strips of `rows_of_signs`, because the signs that a fused ReLU saves
  // for one strip are packed together.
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

  static void update_running(T& running, double batch, double momentum) {
    running = static_cast<T>((1 - momentum) * static_cast<double>(running) + momentum * batch);
  }

  // Computes the batch's moments. It leaves the means, followed by the sums of squared deviations,
  // in scratch.totals[0].
  static void compute_moments(Queue<Cpu> queue, const Operands& op, const Scratch& scratch) {
    const Index parts = parallel_for_rows(queue, op, [&](Range mine, Index part) {
      Rows::compute_moments(op, mine, scratch.block[part], scratch.totals[part]);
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
  T* inverse_std = op.statistics + op.channels;
  double* moments = scratch.totals[0];
  double rows = 0;
  if (op.use_batch) {
    compute_moments(queue, op, scratch);
    rows =
        op.all_reduce != nullptr ? all_reduce_moments(op, moments) : static_cast<double>(op.rows);
  }
  // Fewer than two rows have no variance. They are normalised with the running statistics, which
  // are not updated.
  const bool measured = rows > 1;
  for (Index c = 0; c < op.channels; ++c) {
    auto variance = static_cast<double>(op.running_var[c]);
    mean[c] = op.running_mean[c];
    if (measured) {
      const double squares = moments[op.channels + c];
      variance = squares / rows;
      mean[c] = static_cast<T>(moments[c]);
      update_running(op.running_mean[c], moments[c], op.momentum);
      update_running(op.running_var[c], squares / (rows - 1), op.momentum);
    }
    inverse_std[c] = static_cast<T>(1 / std::sqrt(variance + op.eps));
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
  const T* inverse_std = op.statistics + n;
  double* sums = scratch.totals[0];
  for (Index c = 0; c < n; ++c) {
    for (Index part = 1; part < parts; ++part) {
      sums[c] += scratch.totals[part][c];
      sums[n + c] += scratch.totals[part][n + c];
    }
    sums[n + c] *= static_cast<double>(inverse_std[c]);
    if (op.dbias != nullptr) op.dbias[c] += static_cast<T>(sums[c]);
    if (op.dweight != nullptr) op.dweight[c] += static_cast<T>(sums[n + c]);
  }
  const bool synchronised = op.use_batch && op.all_reduce != nullptr;
  const double rows = synchronised ? all_reduce_sums(op, sums) : static_cast<double>(op.rows);
  // The running statistics do not depend on the input, so if they were used, dx has no terms for
  // the mean and the variance.
  const double share = op.use_batch && rows > 1 ? 1 / rows : 0;
  T* means = scratch.block[0];
  for (Index c = 0; c < n; ++c) {
    means[c] = static_cast<T>(sums[c] * share);
    means[n + c] = static_cast<T>(sums[n + c] * share * static_cast<double>(inverse_std[c]));
  }
  if (op.dx == nullptr) return;
  parallel_for_rows(queue, op, [&](Range mine, Index) { Rows::input_gradient(op, mine, means); });
}

}  // namespace lamina::inline LAMINA_ISA::detail
