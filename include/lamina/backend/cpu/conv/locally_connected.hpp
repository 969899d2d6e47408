// Implements the locally connected layer on the CPU, which is like a convolution but has separate
// weights for each output pixel.
//
// Each output pixel is therefore a GEMM of its own. Its left operand is the pixel's patches: a
// matrix with a row for each sample, which holds the inputs in the pixel's window. These GEMMs are
// small, so the threads divide the pixels among them, and each GEMM runs on one thread.
#pragma once

#include <algorithm>
#include <cstddef>

#include "lamina/backend/cpu/callable.hpp"
#include "lamina/backend/cpu/gemm/matrix_kernels.hpp"
#include "lamina/backend/locally_connected.hpp"

namespace lamina::inline LAMINA_ISA::detail {

template <concepts::Scalar T>
struct LocallyConnectedKernels<Cpu, T> {
  static std::size_t workspace(Queue<Cpu> queue, const Geometry& g, Index batch) {
    take_scratch(queue, g, batch);
    return queue.workspace.used();
  }

  // Computes y = patches w + bias for each output pixel.
  LAMINA_ONE_COPY static void forward(Queue<Cpu> queue, const LocallyConnectedOperands<T>& op);

  // Computes dw += patches^T dy for each output pixel.
  LAMINA_ONE_COPY static void weight_gradient(Queue<Cpu> queue,
                                              const LocallyConnectedOperands<T>& op);

  // Computes dx. Windows overlap, so threads cannot divide the output pixels. Instead, a task is
  // one row of the input image, for some of the samples.
  LAMINA_ONE_COPY static void input_gradient(Queue<Cpu> queue,
                                             const LocallyConnectedOperands<T>& op);

 private:
  // A GEMM covers at most this many samples, so that its patches stay in the cache.
  static constexpr Index most_samples = 128;

  struct Scratch {
    cpu::PerPart<T> patches;
    cpu::PerPart<std::byte> gemm_scratch;

    Queue<Cpu> serial_queue(Index part) const {
      return {.workspace = Workspace{gemm_scratch[part]}};
    }
  };

  // The inputs in one output pixel's window, with a row for each sample from `first` on.
  struct Patches {
    Index pixel;
    Index first;
    Matrix<const T> rows;
  };

  static Scratch take_scratch(Queue<Cpu>& queue, const Geometry& g, Index batch) {
    const Index samples = minimum(batch, most_samples);
    const auto bytes = static_cast<Index>(MatrixKernels<Cpu, T>::workspace(Queue<Cpu>::serial()));
    return {.patches = {queue.workspace, queue.threads, samples * g.depth()},
            .gemm_scratch = {queue.workspace, queue.threads, bytes}};
  }

  // Estimates the cost of one output pixel of one sample.
  static Index pixel_cost(const Geometry& g) {
    return g.depth() * (round_up(g.out_channels, cpu::Packet<T>::size) + cpu::streaming_cost);
  }

  template <cpu::Callable<Queue<Cpu>, Patches> Body>
  static void for_each_patch(Queue<Cpu> queue, const LocallyConnectedOperands<T>& op,
                             const Body& body) {
    const Geometry& g = op.geometry;
    const Scratch scratch = take_scratch(queue, g, op.batch);
    const Index pixels = g.y.out() * g.x.out();
    cpu::parallel_for(queue, pixels, op.batch * pixel_cost(g), [&](Range mine, Index part) {
      T* patches = scratch.patches[part];
      for (Index pixel = mine.begin; pixel < mine.end; ++pixel) {
        for (Index first = 0; first < op.batch; first += most_samples) {
          const Index count = minimum(op.batch - first, most_samples);
          gather(g, pixel, {op.x + first * g.in_size(), count, g.in_size()}, patches);
          body(scratch.serial_queue(part), Patches{pixel, first, {patches, count, g.depth()}});
        }
      }
    });
  }

  // Copies one output pixel's window from each image to `patches`, with zeros for the padding.
  static void gather(const Geometry& g, Index pixel, const Matrix<const T> images, T* patches) {
    const KernelSpan down = KernelSpan::at(g.y, pixel / g.x.out());
    const KernelSpan across = KernelSpan::at(g.x, pixel % g.x.out());
    const Index depth = g.depth();
    const Index run = across.filter_positions.size() * g.in_channels;
    if (down.filter_positions.size() * run < depth) std::fill_n(patches, images.rows * depth, T(0));
    for (Index kernel_row = down.filter_positions.begin; kernel_row < down.filter_positions.end;
         ++kernel_row) {
      const Index from =
          ((down.origin + kernel_row) * g.x.in + across.origin + across.filter_positions.begin) *
          g.in_channels;
      const Index to = (kernel_row * g.x.kernel + across.filter_positions.begin) * g.in_channels;
      for (Index sample = 0; sample < images.rows; ++sample) {
        cpu::for_each_packet<T>(run, [&](Index i, auto lanes) {
          cpu::Packet<T>::load(images.data + sample * images.row_stride + from + i, lanes)
              .store(patches + sample * depth + to + i, lanes);
        });
      }
    }
  }

  // Computes one image row of dx, as the sum of dy w^T over every kernel row that falls on it.
  static void input_gradient_row(Queue<Cpu> serial, const LocallyConnectedOperands<T>& op,
                                 Index image_row, Range samples) {
    const Geometry& g = op.geometry;
    const Index n = g.out_channels;
    const Index length = g.x.in * g.in_channels;
    T* dx = op.dx + samples.begin * g.in_size() + image_row * length;
    const T* dy = op.dy + samples.begin * g.out_size();
    for (Index i = 0; i < samples.size(); ++i) std::fill_n(dx + i * g.in_size(), length, T(0));

    for (Index y = 0; y < g.y.out(); ++y) {
      const Index kernel_row = image_row - KernelSpan::at(g.y, y).origin;
      if (kernel_row < 0 || kernel_row >= g.y.kernel) continue;
      for (Index x = 0; x < g.x.out(); ++x) {
        const KernelSpan across = KernelSpan::at(g.x, x);
        const Index run = across.filter_positions.size() * g.in_channels;
        if (run == 0) continue;
        const Index pixel = y * g.x.out() + x;
        const Index first =
            (pixel * g.y.kernel + kernel_row) * g.x.kernel + across.filter_positions.begin;
        const Matrix<const T> w{op.weight + first * g.in_channels * n, run, n};
        T* dx_window = dx + (across.origin + across.filter_positions.begin) * g.in_channels;
        gemm<Cpu, T>(serial, {dy + pixel * n, samples.size(), n, g.out_size()}, w.transposed(),
                     {dx_window, samples.size(), run, g.in_size()}, {.accumulate = true});
      }
    }
  }
};

// These entry points are defined outside their class, so that lamina::precompiled can supply them.

template <concepts::Scalar T>
void LocallyConnectedKernels<Cpu, T>::forward(Queue<Cpu> queue,
                                              const LocallyConnectedOperands<T>& op) {
  const Geometry& g = op.geometry;
  const Index n = g.out_channels;
  for_each_patch(queue, op, [&](Queue<Cpu> serial, const Patches& patches) {
    const T* w = op.weight + patches.pixel * g.depth() * n;
    T* y = op.y + patches.first * g.out_size() + patches.pixel * n;
    gemm<Cpu, T>(serial, patches.rows, {w, g.depth(), n}, {y, patches.rows.rows, n, g.out_size()},
                 {.bias = op.bias != nullptr ? op.bias + patches.pixel * n : nullptr});
  });
}

template <concepts::Scalar T>
void LocallyConnectedKernels<Cpu, T>::weight_gradient(Queue<Cpu> queue,
                                                      const LocallyConnectedOperands<T>& op) {
  const Geometry& g = op.geometry;
  const Index n = g.out_channels;
  for_each_patch(queue, op, [&](Queue<Cpu> serial, const Patches& patches) {
    const T* dy = op.dy + patches.first * g.out_size() + patches.pixel * n;
    T* dw = op.dweight + patches.pixel * g.depth() * n;
    gemm<Cpu, T>(serial, patches.rows.transposed(), {dy, patches.rows.rows, n, g.out_size()},
                 {dw, g.depth(), n}, {.accumulate = true});
  });
}

template <concepts::Scalar T>
void LocallyConnectedKernels<Cpu, T>::input_gradient(Queue<Cpu> queue,
                                                     const LocallyConnectedOperands<T>& op) {
  const Geometry& g = op.geometry;
  const Scratch scratch = take_scratch(queue, g, op.batch);
  const Index batch_pieces = (std::min)(
      op.batch, (std::max)(divide_up(op.batch, most_samples), divide_up(queue.threads, g.y.in)));
  const Index tasks = batch_pieces * g.y.in;
  if (tasks == 0) return;
  const Index cost = op.batch * pixel_cost(g) * g.y.out() * g.x.out() / tasks;
  cpu::parallel_for(queue, tasks, cost, [&](Range mine, Index part) {
    for (Index task = mine.begin; task < mine.end; ++task) {
      input_gradient_row(scratch.serial_queue(part), op, task / batch_pieces,
                         share_of(op.batch, task % batch_pieces, batch_pieces));
    }
  });
}

}  // namespace lamina::inline LAMINA_ISA::detail
