// Implements convolution on the GPU as im2col followed by a GEMM. Each output pixel's window is
// copied to one row of a matrix, as [group][filter position][channel], and each group has its own
// GEMM. The pixels are processed in chunks, so that the workspace stays bounded for any size of
// batch or image.
#pragma once

#include <algorithm>
#include <cstddef>

#include "lamina/backend/cuda/conv/filter_positions.hpp"
#include "lamina/backend/cuda/matrix_kernels.hpp"

namespace lamina::inline LAMINA_ISA::detail::cuda {

// Writes one element of the im2col matrix, whose first row is the window of `first_pixel`.
template <concepts::Scalar T, Geometry G>
struct Im2col {
  const T* x;
  T* windows;
  Index first_pixel;
  PixelMap<G> map;

  LAMINA_DEVICE void operator()(Index i) const {
    constexpr Geometry g = G;
    const Index column = i % (g.groups * g.depth());
    const Index pixel = map.pixel_under(first_pixel + i / (g.groups * g.depth()),
                                        column % g.depth() / g.group_inputs());
    const Index channel = column / g.depth() * g.group_inputs() + column % g.group_inputs();
    windows[i] = pixel < 0 ? T(0) : x[pixel * g.in_channels + channel];
  }
};

// Adds the gradient of a chunk's im2col matrix to dx. Each thread takes one input element and
// gathers from the windows that cover it, so no two threads write to the same place.
template <concepts::Scalar T, Geometry G>
struct Col2im {
  const T* windows;
  T* dx;
  Range pixels;
  Index first_input;
  PixelMap<G> map;

  LAMINA_DEVICE void operator()(Index offset) const {
    constexpr Geometry g = G;
    const Index i = first_input + offset;
    constexpr Index inputs = g.group_inputs();
    constexpr Index window_size = g.groups * g.depth();
    const T* first = windows + i % g.in_channels / inputs * g.depth() + i % inputs;
    T sum = 0;
    map.for_each_window_over(i / g.in_channels, [&](Index pixel, Index filter_position) {
      if (pixel < pixels.begin || pixel >= pixels.end) return;
      sum += first[(pixel - pixels.begin) * window_size + filter_position * inputs];
    });
    dx[i] += sum;
  }
};

// Adds `op.dx_bias`, the bias of a transposed convolution, to a finished dx. It does nothing if
// there is no such bias.
template <concepts::Scalar T>
void finish_input_gradient(const Geometry& g, const ConvolutionOperands<T>& op) {
  if (op.dx == nullptr || op.dx_bias == nullptr) return;
  const Matrix<T> dx{op.dx, op.batch * g.y.in * g.x.in, g.in_channels};
  for_each_index(dx.rows * dx.columns, ApplyEpilogue<T>{dx, {.bias = op.dx_bias}, true});
}

// `Budget` is the number of bytes of workspace that one chunk may use.
template <concepts::Scalar T, Geometry G, std::size_t Budget = std::size_t{128} << 20U>
class Im2colConvolution {
 public:
  static std::size_t workspace(Queue<Cuda> queue, Index batch, bool training, InputSize size = {}) {
    const Scratch scratch{queue, G.at(size), batch, training};
    return queue.workspace.used();
  }

  static void forward(Queue<Cuda> queue, const ConvolutionOperands<T>& op) {
    const Geometry g = G.at(op.size);
    const Scratch scratch{queue, g, op.batch, false};
    for_each_chunk(op.batch * sample_pixels(g), [&](Range pixels) {
      const Matrix<const T> windows = im2col(g, op.x, pixels, scratch.windows);
      for (Index i = 0; i < G.groups; ++i) {
        const T* bias = op.bias == nullptr ? nullptr : op.bias + i * G.group_outputs();
        gemm<Cuda, T>(queue, group(windows, i), group(weights(op.weight), i),
                      group(outputs(op.y, pixels), i), {.bias = bias, .activation = op.activation});
      }
    });
  }

  // With dz the gradient before the activation, this computes dweight += windows^T dz and dwindows
  // = dz weight^T, and then adds dwindows to dx.
  static void backward(Queue<Cuda> queue, const ConvolutionOperands<T>& op) {
    if (!op.wants_gradients()) return;
    const Geometry g = G.at(op.size);
    const Scratch scratch{queue, g, op.batch, true};
    if (op.dx != nullptr && !pointwise) {
      Memory<Cuda>::zero(op.dx, sizeof(T) * to_size(op.batch * g.in_size()));
    }
    for_each_chunk(op.batch * sample_pixels(g), [&](Range pixels) {
      Matrix<const T> dz = outputs(op.dy, pixels);
      if (op.activation != Activation::none) {
        const T* y = outputs(op.y, pixels).data;
        for_each(queue, dz.rows * dz.columns, ActivationGradient{op.activation}, scratch.dz, y,
                 dz.data);
        dz.data = scratch.dz;
      }
      if (op.dbias != nullptr) add_rows(queue, dz, op.dbias);
      if (op.dweight != nullptr) {
        const Matrix<const T> windows = im2col(g, op.x, pixels, scratch.windows);
        for (Index i = 0; i < G.groups; ++i) {
          gemm<Cuda, T>(queue, group(windows, i).transposed(), group(dz, i),
                        group(weights(op.dweight), i), {.accumulate = true});
        }
      }
      if (op.dx == nullptr) return;
      const Matrix<T> dwindows{pointwise ? op.dx + pixels.begin * window_size : scratch.windows,
                               pixels.size(), window_size};
      for (Index i = 0; i < G.groups; ++i) {
        gemm<Cuda, T>(queue, group(dz, i), group(weights(op.weight), i).transposed(),
                      group(dwindows, i));
      }
      if constexpr (!pointwise) col2im(g, dwindows.data, pixels, op.dx);
    });
    finish_input_gradient(g, op);
  }

 private:
  static constexpr Index sample_pixels(const Geometry& g) { return g.y.out() * g.x.out(); }

  static constexpr Index window_size = G.groups * G.depth();
  // If this is true, the input is already the im2col matrix.
  static constexpr bool pointwise = G.y.is_pointwise() && G.x.is_pointwise();
  static constexpr Index chunk =
      (std::max)(Index{1}, static_cast<Index>(Budget / sizeof(T)) / (window_size + G.out_channels));

  struct Scratch {
    Scratch(Queue<Cuda>& queue, const Geometry& g, Index batch, bool training) {
      const Index pixels = (std::min)(Index{chunk}, batch * sample_pixels(g));
      windows = queue.workspace.take<T>(pointwise ? 0 : pixels * window_size);
      dz = queue.workspace.take<T>(training ? pixels * G.out_channels : 0);
    }

    T* windows = nullptr;
    T* dz = nullptr;
  };

  static void for_each_chunk(Index pixels, const std::invocable<Range> auto& body) {
    const Index chunks = divide_up(pixels, chunk);
    for (Index i = 0; i < chunks; ++i) body(share_of(pixels, i, chunks));
  }

  template <concepts::ViewElement E>
  static Matrix<E> weights(E* data) {
    return {data, G.depth(), G.out_channels};
  }
  template <concepts::ViewElement E>
  static Matrix<E> outputs(E* data, Range pixels) {
    return {data + pixels.begin * G.out_channels, pixels.size(), G.out_channels};
  }

  // Returns the columns of a matrix that belong to group i.
  template <concepts::ViewElement E>
  static Matrix<E> group(const Matrix<E>& all, Index i) {
    const Index columns = all.columns / G.groups;
    return {all.data + i * columns, all.rows, columns, all.row_stride};
  }

  static Matrix<const T> im2col([[maybe_unused]] const Geometry& g, const T* x, Range pixels,
                                T* windows) {
    if constexpr (pointwise) {
      return {x + pixels.begin * window_size, pixels.size(), window_size};
    } else {
      for_each_index(pixels.size() * window_size,
                     Im2col<T, G>{x, windows, pixels.begin, PixelMap<G>{g}});
      return {windows, pixels.size(), window_size};
    }
  }

  // Adds a chunk's `dwindows` to dx, visiting only the input rows that the chunk's windows reach.
  static void col2im(const Geometry& g, const T* dwindows, Range pixels, T* dx) {
    const auto input_under = [&g](Index pixel, Index below) {
      const Index row = g.y.start(pixel / g.x.out() % g.y.out()) + below;
      const Index rows_before =
          pixel / sample_pixels(g) * g.y.in + std::clamp(row, Index{0}, g.y.in);
      return rows_before * g.x.in * G.in_channels;
    };
    const Index first = input_under(pixels.begin, 0);
    const Index end = input_under(pixels.end - 1, G.y.span());
    for_each_index(end - first, Col2im<T, G>{dwindows, dx, pixels, first, PixelMap<G>{g}});
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail::cuda
