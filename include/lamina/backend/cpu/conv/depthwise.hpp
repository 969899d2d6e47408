// Depthwise convolution. It does too little arithmetic to repay a padded copy, so it reads images
// and weights where they lie, and leaves out the taps that are over the padding.
#pragma once

#include <algorithm>

#include "lamina/backend/cpu/conv/depthwise_tile.hpp"
#include "lamina/backend/cpu/conv/input_gradient.hpp"
#include "lamina/backend/cpu/conv/partial_gradients.hpp"

namespace lamina::inline LAMINA_ISA::detail::cpu {

// Whether a convolution belongs here. With more filters for each channel, they fill enough of a
// packet for the usual tile.
template <concepts::Scalar T>
constexpr bool by_lanes(const Geometry& g) {
  return g.depthwise() && g.group_outputs() <= (std::max)(Index{1}, Packet<T>::size / 4);
}

// Consecutive windows along one axis that have the same taps over the input.
struct WindowRun {
  // Few enough that they stay in the cache from one row of the kernel to the next.
  static constexpr Index most_windows = 128;

  Index windows = 1;
  Index first_filter_position = 0;
  Index taps = 0;
  Index first_input = 0;  // under the first tap of the first window

  // The one that starts at this window.
  constexpr WindowRun(const WindowAxis& slide, Index window) {
    const Index start = slide.start(window);
    const Index first = start < 0 ? divide_up(-start, slide.dilation) : 0;
    const Index end = (std::min)(slide.kernel, divide_up(slide.in - start, slide.dilation));
    if (end <= first) return;
    first_filter_position = first;
    taps = end - first;
    first_input = start + first * slide.dilation;
    if (taps < slide.kernel) return;
    const Index inside = (slide.in - slide.span() - start) / slide.stride + 1;
    windows = (std::min)({most_windows, inside, slide.out() - window});
  }
};

// Along one axis, windows whose taps are evenly spaced in the kernel, as are their results in an
// image. That describes the output, and also each phase of the input's gradient.
struct TapPath {
  WindowAxis slide;
  Index first_result = 0;
  Index result_step = 1;
  Index first_filter_position = 0;
  Index filter_position_step = 1;

  // It slides over dz, with the kernel reversed.
  static constexpr TapPath of_phase(const WindowAxis& forward, Index first) {
    const Phase phase{forward, first};
    return {.slide = {.in = forward.out(),
                      .kernel = phase.taps,
                      .padding = (phase.taps - 1) * phase.output_step - phase.first_output,
                      .dilation = phase.output_step,
                      .windows = phase.count},
            .first_result = first,
            .result_step = forward.stride,
            .first_filter_position =
                phase.first_filter_position + (phase.taps - 1) * phase.filter_position_step,
            .filter_position_step = -phase.filter_position_step};
  }
};

// One sample, in which the source and the result both have a channel for each filter.
template <concepts::Scalar T>
struct SweptImage {
  const T* source;
  const T* weight;
  const T* bias;
  T* result;
  Index result_width;
  Activation activation = Activation::none;  // only for results that are side by side
};

template <concepts::Scalar T>
LAMINA_NOINLINE void sweep_rows(const Geometry& g, const TapPath& y, const TapPath& x, Range rows,
                                const SweptImage<T>& image) {
  const Index channels = g.out_channels;
  const Index source_row = x.slide.in * channels;
  const Index width = x.slide.out();
  for (Index row = rows.begin; row < rows.end; ++row) {
    const WindowRun down{y.slide, row};
    const Index kernel_row =
        y.first_filter_position + down.first_filter_position * y.filter_position_step;
    const Index first_pixel = (y.first_result + row * y.result_step) * image.result_width;
    for (Index column = 0; column < width;) {
      const WindowRun across{x.slide, column};
      const Index tap = kernel_row * g.x.kernel + x.first_filter_position +
                        across.first_filter_position * x.filter_position_step;
      T* result = image.result + (first_pixel + x.first_result + column * x.result_step) * channels;
      multiply_lanes<T>(
          {.positions = across.windows,
           .channels = channels,
           .a = image.source + down.first_input * source_row + across.first_input * channels,
           .a_step = x.slide.stride * channels,
           .b = image.weight + (down.taps * across.taps > 0 ? tap * channels : 0),
           .rows = {down.taps, y.slide.dilation * source_row,
                    y.filter_position_step * g.x.kernel * channels},
           .columns = {across.taps, x.slide.dilation * channels, x.filter_position_step * channels},
           .c = result,
           .c_step = x.result_step * channels,
           .addend = image.bias,
           .addend_step = 0});
      if (image.activation != Activation::none) {
        apply_serially(across.windows * channels, Activate{image.activation}, result,
                       static_cast<const T*>(result));
      }
      column += across.windows;
    }
  }
}

// If channels have several filters each, room for an input image with a channel for each filter.
template <concepts::Scalar T>
class WideImages {
 public:
  WideImages(Workspace& workspace, const Geometry& g, Index parts)
      : copies_(g.group_outputs()),
        size_(g.in_size()),
        images_(workspace, parts, needed() ? copies_ * size_ + Packet<T>::size : 0) {}

  bool needed() const { return copies_ > 1; }
  T* operator[](Index part) const { return images_[part]; }

  // Each store overwrites what the one before it had to spare.
  const T* widen(const T* image, Index part) const {
    if (!needed()) return image;
    const Index copies = copies_;
    T* wide = images_[part];
    for (Index i = 0, size = size_; i < size; ++i) Packet<T>(image[i]).store(wide + i * copies);
    return wide;
  }

  // Adds up the copies of each channel.
  void narrow(Index part, Index channels, const T* bias, T* image) const {
    const T* wide = images_[part];
    for (const T* end = image + size_; image < end; image += channels) {
      for (Index channel = 0; channel < channels; ++channel) {
        T sum = bias != nullptr ? bias[channel] : T(0);
        for (Index copy = 0; copy < copies_; ++copy) sum += *wide++;
        image[channel] = sum;
      }
    }
  }

 private:
  Index copies_;
  Index size_;
  PerPart<T> images_;
};

// Threads share the rows of the whole batch, so one large image occupies them too.
template <concepts::Scalar T>
class DepthwiseForward {
 public:
  // Takes its scratch memory from the queue.
  DepthwiseForward(Queue<Cpu>& queue, const Geometry& geometry, Index batch)
      : g_(geometry), wide_(queue.workspace, g_, parts_for(queue, batch * g_.y.out(), cost())) {}

  // The weights are in the best order already.
  static Index prepared_size() { return 0; }
  static void prepare(Queue<Cpu> /*queue*/, const T* /*weight*/, T* /*to*/) {}

  LAMINA_NOINLINE void run(Queue<Cpu> queue, const ConvolutionOperands<T>& op) const {
    const Index height = g_.y.out();
    parallel_for(queue, op.batch * height, cost(), [&](Range mine, Index part) {
      for (Index sample = mine.begin / height; sample * height < mine.end; ++sample) {
        const Range rows{.begin = (std::max)(Index{0}, mine.begin - sample * height),
                         .end = (std::min)(height, mine.end - sample * height)};
        sweep_rows<T>(g_, {g_.y}, {g_.x}, rows,
                      {.source = wide_.widen(op.x + sample * g_.in_size(), part),
                       .weight = op.weight,
                       .bias = op.bias,
                       .result = op.y + sample * g_.out_size(),
                       .result_width = g_.x.out(),
                       .activation = op.activation});
      }
    });
  }

 private:
  Index cost() const { return 2 * g_.x.out() * g_.out_channels * (g_.depth() + streaming_cost); }

  Geometry g_;
  WideImages<T> wide_;
};

template <concepts::Scalar T>
class DepthwiseBackward {
 public:
  // Takes its scratch memory from the queue.
  DepthwiseBackward(Queue<Cpu>& queue, const Geometry& geometry, Index batch)
      : g_(geometry),
        parts_(parts_for(queue, batch, cost())),
        wide_(queue.workspace, g_, parts_),
        dz_(queue.workspace, parts_, g_.out_size()),
        partials_(queue.workspace, g_, parts_) {}

  LAMINA_NOINLINE void run(Queue<Cpu> queue, const ConvolutionOperands<T>& op) const {
    parallel_for(queue, op.batch, cost(), [&](Range samples, Index part) {
      const ConvolutionOperands<T> mine = partials_.start(op, part);
      for (Index sample = samples.begin; sample < samples.end; ++sample) {
        run_sample(mine, sample, part);
      }
    });
    partials_.finish(queue, op);
  }

 private:
  Index cost() const { return 4 * g_.out_size() * (g_.depth() + streaming_cost); }

  void run_sample(const ConvolutionOperands<T>& op, Index sample, Index part) const {
    const Index size = g_.out_size();
    const Index at = sample * g_.in_size();
    const T* dz = op.dy + sample * size;
    if (op.activation != Activation::none) {
      const T* y = op.y + sample * size;
      apply_serially(size, ActivationGradient{op.activation}, dz_[part], y, dz);
      dz = dz_[part];
    }
    if (op.dx != nullptr && wide_.needed()) {
      input_gradient(dz, op.weight, nullptr, wide_[part]);
      wide_.narrow(part, g_.in_channels, op.dx_bias, op.dx + at);
    } else if (op.dx != nullptr) {
      input_gradient(dz, op.weight, op.dx_bias, op.dx + at);
    }
    if (op.dbias != nullptr) bias_gradient(dz, op.dbias);
    if (op.dweight != nullptr) weight_gradient(wide_.widen(op.x + at, part), dz, op.dweight);
  }

  void input_gradient(const T* dz, const T* weight, const T* bias, T* dx) const {
    for (Index top = 0; top < (std::min)(g_.y.stride, g_.y.in); ++top) {
      const TapPath y = TapPath::of_phase(g_.y, top);
      for (Index left = 0; left < (std::min)(g_.x.stride, g_.x.in); ++left) {
        sweep_rows<T>(g_, y, TapPath::of_phase(g_.x, left), {0, y.slide.out()},
                      {dz, weight, bias, dx, g_.x.in});
      }
    }
  }

  void bias_gradient(const T* dz, T* dbias) const {
    using P = Packet<T>;
    const Index channels = g_.out_channels;
    const Index size = g_.out_size();
    for (Index first = 0; first < size; first += WindowRun::most_windows * channels) {
      const Index end = (std::min)(size, first + WindowRun::most_windows * channels);
      for_each_packet<T>(channels, [=](Index channel, auto lanes) {
        P sum = T(0);
        for (Index at = first + channel; at < end; at += channels) sum += P::load(dz + at, lanes);
        (P::load(dbias + channel, lanes) + sum).store(dbias + channel, lanes);
      });
    }
  }

  // Here a tile's positions are a row of the kernel, and it sums over a band of dz.
  void weight_gradient(const T* x, const T* dz, T* dweight) const {
    const Index channels = g_.out_channels;
    const Index width = g_.x.out();
    const Index x_row = g_.x.in * channels;
    const Index band = divide_up(WindowRun::most_windows, width);
    for (Index top = 0; top < g_.y.out(); top += band) {
      // The band slides over the input as a kernel would, with a window for each row of weights.
      const WindowAxis swapped{.in = g_.y.in,
                               .kernel = (std::min)(band, g_.y.out() - top),
                               .stride = g_.y.dilation,
                               .padding = -g_.y.start(top),
                               .dilation = g_.y.stride,
                               .windows = g_.y.kernel};
      for (Index column = 0; column < width;) {
        const WindowRun across{g_.x, column};
        for (Index row = 0; row < g_.y.kernel; ++row) {
          const WindowRun down{swapped, row};
          T* sums = dweight + (row * g_.x.kernel + across.first_filter_position) * channels;
          multiply_lanes<T>(
              {.positions = across.taps,
               .channels = channels,
               .a = x + down.first_input * x_row + across.first_input * channels,
               .a_step = g_.x.dilation * channels,
               .b = dz + ((top + down.first_filter_position) * width + column) * channels,
               .rows = {down.taps, g_.y.stride * x_row, width * channels},
               .columns = {across.windows, g_.x.stride * channels, channels},
               .c = sums,
               .c_step = channels,
               .addend = sums,
               .addend_step = channels});
        }
        column += across.windows;
      }
    }
  }

  Geometry g_;
  Index parts_;
  WideImages<T> wide_;
  PerPart<T> dz_;
  PartialGradients<T> partials_;
};

}  // namespace lamina::inline LAMINA_ISA::detail::cpu
