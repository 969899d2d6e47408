// Convolution as im2col and a matrix product. Each output pixel's window becomes a row of a matrix,
// some pixels at a time, so that the workspace is bounded whatever the batch and the image are.
#pragma once

#include <algorithm>
#include <cstddef>

#include "lamina/backend/cuda/matrices.hpp"

namespace lamina::detail::cuda {

// The geometry is a template argument, so that the divisions are by constants.
template <concepts::Scalar T, Geometry G>
struct Unfold {
  const T* x;
  T* windows;
  Index first_pixel;

  LAMINA_DEVICE void operator()(Index i) const {
    constexpr Geometry g = G;
    constexpr Index run = g.x.kernel * g.in_channels;
    const Index pixel = first_pixel + i / g.depth();
    const Index tap = i % g.depth();
    const Index sample = pixel / (g.y.out() * g.x.out());
    const Index row = pixel / g.x.out() % g.y.out() * g.y.stride - g.y.padding + tap / run;
    const Index along = (pixel % g.x.out() * g.x.stride - g.x.padding) * g.in_channels + tap % run;
    const bool inside = row >= 0 && row < g.y.in && along >= 0 && along < g.x.in * g.in_channels;
    windows[i] = inside ? x[(sample * g.y.in + row) * g.x.in * g.in_channels + along] : T(0);
  }
};

// The reverse. Each input adds up the windows that it is in, so no two threads write to one place.
template <concepts::Scalar T, Geometry G>
struct FoldBack {
  const T* windows;
  T* dx;
  Range pixels;
  Index first_input;

  LAMINA_DEVICE void operator()(Index offset) const {
    constexpr Geometry g = G;
    const Index i = first_input + offset;
    const Index sample = i / g.in_size();
    const Index row = i / (g.x.in * g.in_channels) % g.y.in;
    const Index column = i / g.in_channels % g.x.in;
    const Range rows = g.y.windows_over(row);
    const Range columns = g.x.windows_over(column);
    T sum = 0;
    for (Index y = rows.begin; y < rows.end; ++y) {
      for (Index x = columns.begin; x < columns.end; ++x) {
        const Index pixel = (sample * g.y.out() + y) * g.x.out() + x;
        if (pixel < pixels.begin || pixel >= pixels.end) continue;
        const Index tap = (row + g.y.padding - y * g.y.stride) * g.x.kernel +
                          (column + g.x.padding - x * g.x.stride);
        sum +=
            windows[(pixel - pixels.begin) * g.depth() + tap * g.in_channels + i % g.in_channels];
      }
    }
    dx[i] += sum;
  }
};

template <concepts::Scalar T, Geometry G, std::size_t Budget = std::size_t{128} << 20U>
class UnfoldedConvolution {
 public:
  static std::size_t workspace(Queue<Cuda> queue, Index batch, bool training) {
    const Scratch scratch{queue, batch, training};
    return queue.workspace.used();
  }

  static void forward(Queue<Cuda> queue, const ConvolutionOperands<T>& op) {
    const Scratch scratch{queue, op.batch, false};
    for_each_chunk(op.batch, [&](Range pixels) {
      multiply<Cuda, T>(queue, unfold(op.x, pixels, scratch.windows), weights(op.weight),
                        outputs(op.y, pixels), {.bias = op.bias, .activation = op.activation});
    });
  }

  // With dz the gradient before the activation: dweight += windows^T dz, and dwindows = dz
  // weight^T.
  static void backward(Queue<Cuda> queue, const ConvolutionOperands<T>& op) {
    const Scratch scratch{queue, op.batch, true};
    if (op.dx != nullptr && !pointwise) {
      Memory<Cuda>::zero(op.dx, sizeof(T) * to_size(op.batch * G.in_size()));
    }
    for_each_chunk(op.batch, [&](Range pixels) {
      Matrix<const T> dz = outputs(op.dy, pixels);
      if (op.activation != Activation::none) {
        const T* y = outputs(op.y, pixels).data;
        for_each(queue, dz.rows * dz.columns, ActivationGradient{op.activation}, scratch.dz, y,
                 dz.data);
        dz.data = scratch.dz;
      }
      if (op.dbias != nullptr) add_rows(queue, dz, op.dbias);
      if (op.dweight != nullptr) {
        multiply<Cuda, T>(queue, unfold(op.x, pixels, scratch.windows).transposed(), dz,
                          weights(op.dweight), {.accumulate = true});
      }
      if (op.dx == nullptr) return;
      T* dwindows = pointwise ? op.dx + pixels.begin * G.depth() : scratch.windows;
      multiply<Cuda, T>(queue, dz, weights(op.weight).transposed(),
                        {dwindows, pixels.size(), G.depth()});
      if constexpr (!pointwise) fold_back(dwindows, pixels, op.dx);
    });
  }

 private:
  static constexpr Index sample_pixels = G.y.out() * G.x.out();
  // Then the input is its own matrix of windows.
  static constexpr bool pointwise =
      G.depth() == G.in_channels && G.y.stride * G.x.stride == 1 && G.y.padding + G.x.padding == 0;
  static constexpr Index chunk =
      (std::max)(Index{1}, static_cast<Index>(Budget / sizeof(T)) / (G.depth() + G.out_channels));

  struct Scratch {
    Scratch(Queue<Cuda>& queue, Index batch, bool training) {
      const Index pixels = (std::min)(Index{chunk}, batch * sample_pixels);
      windows = queue.workspace.take<T>(pointwise ? 0 : pixels * G.depth());
      dz = queue.workspace.take<T>(training ? pixels * G.out_channels : 0);
    }

    T* windows = nullptr;
    T* dz = nullptr;
  };

  static void for_each_chunk(Index batch, const std::invocable<Range> auto& body) {
    const Index pixels = batch * sample_pixels;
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

  static Matrix<const T> unfold(const T* x, Range pixels, T* windows) {
    if constexpr (pointwise) {
      return {x + pixels.begin * G.depth(), pixels.size(), G.depth()};
    } else {
      for_each_index(pixels.size() * G.depth(), Unfold<T, G>{x, windows, pixels.begin});
      return {windows, pixels.size(), G.depth()};
    }
  }

  // Visits only the rows of the input that these pixels' windows reach.
  static void fold_back(const T* dwindows, Range pixels, T* dx) {
    const auto input_under = [](Index pixel, Index tap) {
      const Index row = pixel / G.x.out() % G.y.out() * G.y.stride - G.y.padding + tap;
      const Index rows_before = pixel / sample_pixels * G.y.in + std::clamp(row, Index{0}, G.y.in);
      return rows_before * G.x.in * G.in_channels;
    };
    const Index first = input_under(pixels.begin, 0);
    const Index end = input_under(pixels.end - 1, G.y.kernel);
    for_each_index(end - first, FoldBack<T, G>{dwindows, dx, pixels, first});
  }
};

}  // namespace lamina::detail::cuda
