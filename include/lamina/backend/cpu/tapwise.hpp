// A convolution as one matrix product for each tap of the kernel, over the pixels of many samples.
// The products block their factors, so this suits filters that are too large for the cache.
#pragma once

#include <algorithm>
#include <concepts>

#include "lamina/backend/cpu/matrices.hpp"

namespace lamina::detail::cpu::inline LAMINA_ISA {

template <concepts::Scalar T>
class TapwiseConvolution {
 public:
  // Takes its scratch memory from the queue.
  TapwiseConvolution(Queue<Cpu>& queue, const Geometry& geometry, Index batch, bool backward)
      : g_(geometry),
        pixels_(g_.y.out() * g_.x.out()),
        gathers_(!is_pointwise(g_.y) || !is_pointwise(g_.x)),
        chunk_((std::min)(
            batch * pixels_,
            (std::max)(Index{1024}, (Index{1} << 18) / (g_.in_channels + g_.out_channels)))),
        gathered_(queue.workspace.take<T>(gathers_ ? chunk_ * g_.in_channels : 0)),
        dz_(queue.workspace.take<T>(backward ? chunk_ * g_.out_channels : 0)),
        backward_(backward),
        for_products_(queue.workspace) {
    const Multiplier<T> reserved{queue};
  }

  Index prepared_size() const { return taps() * prepared_tap(); }
  void prepare(Queue<Cpu> /*queue*/, const T* weight, T* to) const {
    for (Index tap = 0; tap < taps(); ++tap) {
      Products::prepare(tap_of(weight, tap), to + tap * prepared_tap());
    }
  }

  LAMINA_NOINLINE void run(Queue<Cpu> queue, const ConvolutionOperands<T>& op) const {
    if (op.batch == 0) return;
    queue.workspace = for_products_;
    if (backward_ && op.dx != nullptr && gathers_) start_dx(queue, op);
    const Index chunks = divide_up(op.batch * pixels_, chunk_);
    for (Index chunk = 0; chunk < chunks; ++chunk) {
      const Range windows = share_of(op.batch * pixels_, chunk, chunks);
      backward_ ? backward(queue, op, windows) : forward(queue, op, windows);
    }
  }

 private:
  using P = Packet<T>;
  using Products = Matrices<Cpu, T>;

  static bool is_pointwise(const Slide& slide) {
    return slide.kernel == 1 && slide.stride == 1 && slide.padding == 0 && slide.out() == slide.in;
  }

  Index taps() const { return g_.y.kernel * g_.x.kernel; }
  Index prepared_tap() const { return Products::prepare(tap_of<const T>(nullptr, 0), nullptr); }

  template <concepts::ViewElement E>
  Matrix<E> tap_of(E* weight, Index tap) const {
    return {weight + tap * g_.in_channels * g_.out_channels, g_.in_channels, g_.out_channels};
  }

  void forward(Queue<Cpu> queue, const ConvolutionOperands<T>& op, Range windows) const {
    const Matrix<T> y{op.y + windows.begin * g_.out_channels, windows.size(), g_.out_channels};
    for (Index tap = 0; tap < taps(); ++tap) {
      Epilogue<T> epilogue{.accumulate = tap > 0};
      if (tap + 1 == taps()) epilogue = Epilogue<T>{op.bias, op.activation, tap > 0};
      const T* prepared = op.prepared != nullptr ? op.prepared + tap * prepared_tap() : nullptr;
      Products::multiply(queue, inputs(queue, op.x, windows, tap),
                         tap_of(prepared != nullptr ? op.prepared : op.weight, tap), y, epilogue,
                         prepared);
    }
  }

  void backward(Queue<Cpu> queue, const ConvolutionOperands<T>& op, Range windows) const {
    const Index first = windows.begin * g_.out_channels;
    Matrix<const T> dz{op.dy + first, windows.size(), g_.out_channels};
    if (op.activation != Activation::none) {
      Products::undo_activation(queue, op.activation, op.y + first, dz, dz_, op.dbias);
      dz.data = dz_;
    } else if (op.dbias != nullptr) {
      Products::add_rows(queue, dz, op.dbias);
    }
    for (Index tap = 0; tap < taps(); ++tap) {
      if (op.dweight != nullptr) {
        Products::multiply(queue, inputs(queue, op.x, windows, tap).transposed(), dz,
                           tap_of(op.dweight, tap), {.accumulate = true});
      }
      if (op.dx == nullptr) continue;
      T* to = gathers_ ? gathered_ : op.dx + windows.begin * g_.in_channels;
      Products::multiply(queue, dz, tap_of(op.weight, tap).transposed(),
                         {to, windows.size(), g_.in_channels},
                         {.bias = gathers_ ? nullptr : op.dx_bias});
      if (gathers_) scatter(queue, op.dx, windows, tap);
    }
  }

  // Calls visit(window's gathered row, offset of the pixel under the tap), where -1 is the padding.
  // No two windows have the same pixel under one tap.
  void for_each_window(Queue<Cpu> queue, Range windows, Index tap,
                       const std::invocable<T*, Index> auto& visit) const {
    const Index cost = 2 * g_.in_channels * streaming_cost;
    parallel_for(queue, windows.size(), cost, [&](Range mine, Index /*part*/) {
      const Geometry g = g_;
      const Index width = g.x.out();
      const Index height = g.y.out();
      for (Index i = mine.begin; i < mine.end;) {
        const Index row = (windows.begin + i) / width;
        const Index y = g.y.start(row % height) + tap / g.x.kernel * g.y.dilation;
        const Index first_pixel = (row / height * g.y.in + y) * g.x.in;
        Index x = g.x.start((windows.begin + i) % width) + tap % g.x.kernel * g.x.dilation;
        const Index end = (std::min)(mine.end, (row + 1) * width - windows.begin);
        for (; i < end; ++i, x += g.x.stride) {
          const bool inside = y >= 0 && y < g.y.in && x >= 0 && x < g.x.in;
          visit(gathered_ + i * g.in_channels, inside ? (first_pixel + x) * g.in_channels : -1);
        }
      }
    });
  }

  LAMINA_NOINLINE Matrix<const T> inputs(Queue<Cpu> queue, const T* x, Range windows,
                                         Index tap) const {
    const Index channels = g_.in_channels;
    if (!gathers_) return {x + windows.begin * channels, windows.size(), channels};
    for_each_window(queue, windows, tap, [=](T* row, Index pixel) {
      for_each_packet<T>(channels, [=](Index i, auto lanes) {
        (pixel < 0 ? P(0) : P::load(x + pixel + i, lanes)).store(row + i, lanes);
      });
    });
    return {gathered_, windows.size(), channels};
  }

  LAMINA_NOINLINE void scatter(Queue<Cpu> queue, T* dx, Range windows, Index tap) const {
    for_each_window(queue, windows, tap, [dx, channels = g_.in_channels](T* row, Index pixel) {
      for_each_packet<T>(pixel < 0 ? 0 : channels, [=](Index i, auto lanes) {
        (P::load(dx + pixel + i, lanes) + P::load(row + i, lanes)).store(dx + pixel + i, lanes);
      });
    });
  }

  void start_dx(Queue<Cpu> queue, const ConvolutionOperands<T>& op) const {
    const Index channels = g_.in_channels;
    parallel_for(queue, op.batch * g_.y.in * g_.x.in, channels * streaming_cost,
                 [&](Range pixels, Index /*part*/) {
                   fill_pixels(op.dx + pixels.begin * channels, pixels.size(), channels,
                               op.dx_bias);
                 });
  }

  Geometry g_;
  Index pixels_;  // of one output
  bool gathers_;
  Index chunk_;  // of windows
  T* gathered_;
  T* dz_;
  bool backward_;
  Workspace for_products_;
};

}  // namespace lamina::detail::cpu::inline LAMINA_ISA
