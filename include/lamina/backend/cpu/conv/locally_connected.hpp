// Each output pixel is a matrix product of its own, whose rows are the samples. Those products are
// small, so the threads share out the pixels and each multiplies alone.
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

  // y = patches w + bias
  LAMINA_ONE_COPY static void forward(Queue<Cpu> queue, const LocallyConnectedOperands<T>& op);

  // dw += patches^T dy
  LAMINA_ONE_COPY static void weight_gradient(Queue<Cpu> queue,
                                              const LocallyConnectedOperands<T>& op);

  // Windows overlap, so here a task is one line of the image, in some of the samples.
  LAMINA_ONE_COPY static void input_gradient(Queue<Cpu> queue,
                                             const LocallyConnectedOperands<T>& op);

 private:
  // In one product, so that its patches stay in the cache.
  static constexpr Index most_samples = 128;

  struct Scratch {
    cpu::PerPart<T> patches;
    cpu::PerPart<std::byte> products;

    Queue<Cpu> alone(Index part) const { return {.workspace = Workspace{products[part]}}; }
  };

  // The inputs under one output pixel, with a row for each sample from `first` on.
  struct Patches {
    Index pixel;
    Index first;
    Matrix<const T> rows;
  };

  static Scratch take_scratch(Queue<Cpu>& queue, const Geometry& g, Index batch) {
    const Index samples = minimum(batch, most_samples);
    const auto bytes = static_cast<Index>(MatrixKernels<Cpu, T>::workspace(Queue<Cpu>::serial()));
    return {.patches = {queue.workspace, queue.threads, samples * g.depth()},
            .products = {queue.workspace, queue.threads, bytes}};
  }

  // For one sample.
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
          body(scratch.alone(part), Patches{pixel, first, {patches, count, g.depth()}});
        }
      }
    });
  }

  static void gather(const Geometry& g, Index pixel, const Matrix<const T> images, T* patches) {
    const KernelSpan down = KernelSpan::at(g.y, pixel / g.x.out());
    const KernelSpan across = KernelSpan::at(g.x, pixel % g.x.out());
    const Index depth = g.depth();
    const Index run = across.filter_positions.size() * g.in_channels;
    if (down.filter_positions.size() * run < depth) std::fill_n(patches, images.rows * depth, T(0));
    for (Index tap = down.filter_positions.begin; tap < down.filter_positions.end; ++tap) {
      const Index from =
          ((down.origin + tap) * g.x.in + across.origin + across.filter_positions.begin) *
          g.in_channels;
      const Index to = (tap * g.x.kernel + across.filter_positions.begin) * g.in_channels;
      for (Index sample = 0; sample < images.rows; ++sample) {
        cpu::for_each_packet<T>(run, [&](Index i, auto lanes) {
          cpu::Packet<T>::load(images.data + sample * images.row_stride + from + i, lanes)
              .store(patches + sample * depth + to + i, lanes);
        });
      }
    }
  }

  // dx = the sum of dy w^T over every row of a kernel that lies on this line.
  static void collect_line(Queue<Cpu> alone, const LocallyConnectedOperands<T>& op, Index line,
                           Range samples) {
    const Geometry& g = op.geometry;
    const Index n = g.out_channels;
    const Index length = g.x.in * g.in_channels;
    T* dx = op.dx + samples.begin * g.in_size() + line * length;
    const T* dy = op.dy + samples.begin * g.out_size();
    for (Index i = 0; i < samples.size(); ++i) std::fill_n(dx + i * g.in_size(), length, T(0));

    for (Index y = 0; y < g.y.out(); ++y) {
      const Index tap = line - KernelSpan::at(g.y, y).origin;
      if (tap < 0 || tap >= g.y.kernel) continue;
      for (Index x = 0; x < g.x.out(); ++x) {
        const KernelSpan across = KernelSpan::at(g.x, x);
        const Index run = across.filter_positions.size() * g.in_channels;
        if (run == 0) continue;
        const Index pixel = y * g.x.out() + x;
        const Index first = (pixel * g.y.kernel + tap) * g.x.kernel + across.filter_positions.begin;
        const Matrix<const T> w{op.weight + first * g.in_channels * n, run, n};
        T* under = dx + (across.origin + across.filter_positions.begin) * g.in_channels;
        gemm<Cpu, T>(alone, {dy + pixel * n, samples.size(), n, g.out_size()}, w.transposed(),
                     {under, samples.size(), run, g.in_size()}, {.accumulate = true});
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
  for_each_patch(queue, op, [&](Queue<Cpu> alone, const Patches& some) {
    const T* w = op.weight + some.pixel * g.depth() * n;
    T* y = op.y + some.first * g.out_size() + some.pixel * n;
    gemm<Cpu, T>(alone, some.rows, {w, g.depth(), n}, {y, some.rows.rows, n, g.out_size()},
                 {.bias = op.bias != nullptr ? op.bias + some.pixel * n : nullptr});
  });
}

template <concepts::Scalar T>
void LocallyConnectedKernels<Cpu, T>::weight_gradient(Queue<Cpu> queue,
                                                      const LocallyConnectedOperands<T>& op) {
  const Geometry& g = op.geometry;
  const Index n = g.out_channels;
  for_each_patch(queue, op, [&](Queue<Cpu> alone, const Patches& some) {
    const T* dy = op.dy + some.first * g.out_size() + some.pixel * n;
    T* dw = op.dweight + some.pixel * g.depth() * n;
    gemm<Cpu, T>(alone, some.rows.transposed(), {dy, some.rows.rows, n, g.out_size()},
                 {dw, g.depth(), n}, {.accumulate = true});
  });
}

template <concepts::Scalar T>
void LocallyConnectedKernels<Cpu, T>::input_gradient(Queue<Cpu> queue,
                                                     const LocallyConnectedOperands<T>& op) {
  const Geometry& g = op.geometry;
  const Scratch scratch = take_scratch(queue, g, op.batch);
  const Index bands = (std::min)(
      op.batch, (std::max)(divide_up(op.batch, most_samples), divide_up(queue.threads, g.y.in)));
  const Index tasks = bands * g.y.in;
  if (tasks == 0) return;
  const Index cost = op.batch * pixel_cost(g) * g.y.out() * g.x.out() / tasks;
  cpu::parallel_for(queue, tasks, cost, [&](Range mine, Index part) {
    for (Index task = mine.begin; task < mine.end; ++task) {
      collect_line(scratch.alone(part), op, task / bands, share_of(op.batch, task % bands, bands));
    }
  });
}

}  // namespace lamina::inline LAMINA_ISA::detail
