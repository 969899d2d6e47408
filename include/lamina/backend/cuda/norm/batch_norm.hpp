// Implements batch normalisation on the GPU, by launching the kernels of its two passes. In
// a synchronised batch norm, the sums go to the host between a pass's two launches, and are
// all-reduced with those of the other ranks.
#pragma once

#include <cstddef>
#include <vector>

#include "lamina/backend/cuda/norm/batch_norm_backward.hpp"
#include "lamina/backend/cuda/norm/batch_norm_forward.hpp"

namespace lamina::inline LAMINA_ISA::detail {

template <concepts::Scalar T>
struct BatchNormalisation<Cuda, T> {
  using Operands = BatchNormOperands<T>;

  static std::size_t workspace(Queue<Cuda> queue, Index channels) {
    take_partials(queue, channels);
    queue.workspace.take<T>(channels);
    return queue.workspace.used();
  }

  // A batch of fewer than two rows has no variance, so it uses the running statistics and does not
  // update them.
  static void forward(Queue<Cuda> queue, const Operands& op) {
    double* partials = take_partials(queue, op.channels);
    T* saved_origins = queue.workspace.take<T>(op.channels);
    const bool wide = cuda::fits_wide_kernel(op.rows * op.channels) &&
                      cuda::has_wide_rows(op.channels, op.x, op.residual, op.y);
    cuda::with_pack_width<T>(wide, [&](auto width) {
      constexpr int n = decltype(width)::value;
      const cuda::ColumnGrid grid{1, op.rows, op.channels, n};
      // Synchronised ranks need an origin that they all share.
      const T* origins = is_synchronised(op) ? op.running_mean : op.x;
      cuda::BatchNormForward<T, n> kernel{grid, for_device(op), {}, origins, saved_origins};
      auto rows = static_cast<double>(op.use_batch ? op.rows : 0);
      if (is_synchronised(op) || (rows > 1 && grid.splits.value() > 1)) {
        launch(kernel, {.sums = true, .partials = partials});
        kernel.origins = saved_origins;
        const int parts = is_synchronised(op) ? 1 : grid.splits.value();
        if (is_synchronised(op)) rows = exchange(op, grid, partials);
        launch(kernel, applying(rows, false, rows > 1 ? parts : 0, partials));
      } else {
        launch(kernel, applying(rows, rows > 1));
      }
    });
  }

  static void backward(Queue<Cuda> queue, const Operands& op) {
    double* partials = take_partials(queue, op.channels);
    Operands own = for_device(op);
    if (op.activation == Activation::none || op.signs != nullptr) own.y = nullptr;
    // Storing the gradient before the activation is no dearer than reading two arrays again.
    T* kept = op.dresidual;
    if (kept == nullptr && (own.y != nullptr || op.other_dy != nullptr)) kept = op.dx;
    const bool wide =
        cuda::fits_wide_kernel(op.rows * op.channels) &&
        cuda::has_wide_rows(op.channels, op.x, own.y, op.dy, op.other_dy, op.dx, kept);
    cuda::with_pack_width<T>(wide, [&](auto width) {
      constexpr int n = decltype(width)::value;
      const cuda::ColumnGrid grid{1, op.rows, op.channels, n};
      cuda::BatchNormBackward<T, n> kernel{grid, own, {}, kept};
      auto rows = static_cast<double>(op.use_batch ? op.rows : 0);
      int parts = grid.splits.value();
      if (parts == 1 && !is_synchronised(op)) {
        launch(kernel, applying(rows, true));
        return;
      }
      launch(kernel, {.sums = true, .partials = partials});
      if (is_synchronised(op)) {
        // The parameters' gradients cover only this rank's rows, so they are taken first.
        kernel.op.dx = nullptr;
        launch(kernel, applying(rows, false, parts, partials));
        kernel.op.dx = op.dx;
        kernel.op.dweight = nullptr;
        kernel.op.dbias = nullptr;
        rows = exchange(op, grid, partials);
        parts = 1;
      }
      launch(kernel, applying(rows, false, parts, partials));
    });
  }

 private:
  static double* take_partials(Queue<Cuda>& queue, Index channels) {
    return queue.workspace.take<double>(2 * cuda::ColumnGrid::most_partials(channels));
  }

  static bool is_synchronised(const Operands& op) {
    return op.use_batch && op.all_reduce != nullptr;
  }

  // The all-reduce is a host pointer, which no kernel should receive.
  static Operands for_device(Operands op) {
    op.all_reduce = nullptr;
    return op;
  }

  // Returns the stage that ends a pass, whose statistics are of `rows` rows.
  static cuda::BatchNormStage applying(double rows, bool sums, int parts = 0,
                                       double* partials = nullptr) {
    return {sums, true, parts, partials, rows > 1 ? 1 / rows : 0, rows > 1 ? 1 / (rows - 1) : 0};
  }

  template <class Kernel>
  static void launch(Kernel kernel, const cuda::BatchNormStage& stage) {
    kernel.stage = stage;
    cuda::for_each_block(kernel.grid.blocks(), Kernel::Block::shared_bytes, kernel);
  }

  // Replaces the first part of `partials` with the sum of all the parts of all ranks, and returns
  // the total number of rows on all ranks.
  static double exchange(const Operands& op, const cuda::ColumnGrid& grid, double* partials) {
    const std::size_t count = to_size(2 * op.channels);
    std::vector<double> parts(count * to_size(grid.splits.value()));
    transfer<Cpu, Cuda>(parts.data(), partials, sizeof(double) * parts.size());
    std::vector<double> sums(to_size(batch_norm_all_reduce_count(op.channels)));
    for (std::size_t i = 0; i < parts.size(); ++i) sums[i % count] += parts[i];
    sums.back() = static_cast<double>(op.rows);
    op.all_reduce->sum(sums);
    transfer<Cuda, Cpu>(partials, sums.data(), sizeof(double) * count);
    return sums.back();
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail
