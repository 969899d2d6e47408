// A convolution as matrix products, with a copy of each window as a row. It is only for comparison.
#pragma once

#include <algorithm>
#include <cstddef>

#include "kernels.hpp"

namespace benchmarks {

template <Geometry G>
class Im2col {
 public:
  static std::size_t workspace(Queue queue, Index /*batch*/, bool /*training*/) {
    take_windows(queue);
    return lamina::detail::MatrixKernels<Cpu, float>::workspace(queue);
  }

  static void forward(Queue queue, const Operands& op) {
    float* windows = take_windows(queue);
    for_each_piece(op.batch, [&](const Piece& piece) {
      unfold(queue, piece, op.x, windows);
      gemm(queue, piece.rows_of(windows), piece.filters(op.weight), piece.outputs(op.y),
           {.bias = op.bias + piece.group * G.group_outputs()});
    });
  }

  static void backward(Queue queue, const Operands& op) {
    float* windows = take_windows(queue);
    for_each_piece(op.batch, [&](const Piece& piece) {
      const Matrix<const float> dy = piece.outputs(op.dy);
      unfold(queue, piece, op.x, windows);
      gemm(queue, piece.rows_of(windows).transposed(), dy, piece.filters(op.dweight),
           {.accumulate = true});
      add_rows(queue, dy, op.dbias + piece.group * G.group_outputs());
      gemm(queue, dy, piece.filters(op.weight).transposed(), {windows, dy.rows, G.depth()});
      fold(queue, piece, windows, op.dx);
    });
  }

 private:
  template <class T>
  using Matrix = lamina::detail::Matrix<T>;

  static constexpr Index pixels = G.y.out() * G.x.out();
  static constexpr Index channels = G.group_inputs();
  // Enough rows for a quick product, and otherwise few enough to stay in the cache.
  static constexpr Index samples_at_once =
      (std::max)(Index{1 << 18} / G.depth(), Index{512}) / pixels + 1;

  // One group of some samples.
  struct Piece {
    Index first;
    Index samples;
    Index group;

    Matrix<const float> rows_of(const float* windows) const {
      return {windows, samples * pixels, G.depth()};
    }
    template <class T>
    Matrix<T> filters(T* weight) const {
      return {weight + group * G.group_outputs(), G.depth(), G.group_outputs(), G.out_channels};
    }
    template <class T>
    Matrix<T> outputs(T* y) const {
      return {y + first * G.out_size() + group * G.group_outputs(), samples * pixels,
              G.group_outputs(), G.out_channels};
    }
    // Where the group's channels of an input pixel start.
    Index input(Index sample, Index y, Index x) const {
      return (first + sample) * G.in_size() + (y * G.x.in + x) * G.in_channels + group * channels;
    }
  };

  static float* take_windows(Queue& queue) {
    return queue.workspace.take<float>(samples_at_once * pixels * G.depth());
  }

  static void for_each_piece(Index batch, const auto& visit) {
    for (Index first = 0; first < batch; first += samples_at_once) {
      for (Index group = 0; group < G.groups; ++group) {
        visit(Piece{first, (std::min)(samples_at_once, batch - first), group});
      }
    }
  }

  // Calls visit(sample, item) for `each` items of every sample, which move `floats` apiece.
  static void in_parallel(Queue queue, const Piece& piece, Index each, Index floats,
                          const auto& visit) {
    namespace cpu = lamina::detail::cpu;
    cpu::parallel_for(queue, piece.samples * each, floats * cpu::streaming_cost,
                      [&](auto mine, Index /*part*/) {
                        for (Index i = mine.begin; i < mine.end; ++i) visit(i / each, i % each);
                      });
  }

  static void unfold(Queue queue, const Piece& piece, const float* input, float* windows) {
    in_parallel(queue, piece, pixels, G.depth(), [&](Index sample, Index pixel) {
      float* to = windows + (sample * pixels + pixel) * G.depth();
      for (Index tap = 0; tap < G.y.kernel * G.x.kernel; ++tap, to += channels) {
        const Index y = G.y.start(pixel / G.x.out()) + tap / G.x.kernel * G.y.dilation;
        const Index x = G.x.start(pixel % G.x.out()) + tap % G.x.kernel * G.x.dilation;
        if (y >= 0 && y < G.y.in && x >= 0 && x < G.x.in) {
          std::copy_n(input + piece.input(sample, y, x), channels, to);
        } else {
          std::fill_n(to, channels, 0.0F);
        }
      }
    });
  }

  // The window whose `tap` is over an input, or -1.
  static Index window_over(const lamina::detail::WindowAxis& slide, Index input, Index tap) {
    const Index start = input + slide.padding - tap * slide.dilation;
    const bool exists =
        start >= 0 && start % slide.stride == 0 && start / slide.stride < slide.out();
    return exists ? start / slide.stride : -1;
  }

  // Each input gathers its gradient, so that no two threads write to the same place.
  static void fold(Queue queue, const Piece& piece, const float* windows, float* gradient) {
    in_parallel(queue, piece, G.y.in * G.x.in, G.depth(), [&](Index sample, Index pixel) {
      const Index y = pixel / G.x.in;
      const Index x = pixel % G.x.in;
      float* to = gradient + piece.input(sample, y, x);
      std::fill_n(to, channels, 0.0F);
      for (Index tap = 0; tap < G.y.kernel * G.x.kernel; ++tap) {
        const Index row = window_over(G.y, y, tap / G.x.kernel);
        const Index column = window_over(G.x, x, tap % G.x.kernel);
        if (row < 0 || column < 0) continue;
        const float* from =
            windows + (sample * pixels + row * G.x.out() + column) * G.depth() + tap * channels;
        for (Index channel = 0; channel < channels; ++channel) to[channel] += from[channel];
      }
    });
  }
};

}  // namespace benchmarks
