// The gradients of a direct convolution. A thread takes a few samples at a time, and computes every
// gradient from them while they are in its cache. `dz` is the gradient before the fused activation.
#pragma once

#include <algorithm>

#include "lamina/backend/cpu/convolution_forward.hpp"
#include "lamina/backend/cpu/elementwise.hpp"

namespace lamina::detail::cpu::inline LAMINA_ISA {

// The inputs along one axis that are a whole number of strides from `first`. They all meet the same
// taps of the kernel, so their gradient is a convolution of stride 1 over dz.
struct Phase {
  Index count;
  Index first_tap;
  Index taps;
  Index first_output;  // that the first input reaches through the first tap

  constexpr Phase(const Slide& slide, Index first)
      : count(divide_up(slide.in - first, slide.stride)),
        first_tap((first + slide.padding) % slide.stride),
        taps(first_tap < slide.kernel ? divide_up(slide.kernel - first_tap, slide.stride) : 0),
        first_output((first + slide.padding) / slide.stride) {}
};

// The zeros around dz that stand for windows beyond the edge.
constexpr Index border_before(const Slide& slide) {
  return (std::max)(Index{0}, (slide.kernel - 1 - slide.padding) / slide.stride);
}
constexpr Index with_border(const Slide& slide) {
  const Index reach = (slide.in - 1 + slide.padding) / slide.stride + 1;
  return border_before(slide) + (std::max)(slide.out(), reach);
}

// The distance between pixels of dz: whole panels, and no multiple of a kilobyte, at which they
// would crowd into a few sets of the cache.
template <concepts::Scalar T>
constexpr Index dz_pixel(Index channels, Index panel) {
  const Index padded = round_up(channels, panel);
  return to_size(padded) * sizeof(T) % 1024 == 0 ? padded + Packet<T>::size : padded;
}

template <concepts::Scalar T>
class ConvolutionBackward {
 public:
  // Takes its scratch memory from the queue. The input tile's step is the dz_pixel.
  ConvolutionBackward(Queue<Cpu>& queue, const Geometry& geometry, const Tile<T>& weight_tile,
                      const Tile<T>& input_tile, Index batch)
      : g_(geometry),
        weight_tile_(weight_tile),
        input_tile_(input_tile),
        padded_{geometry},
        dz_row_(with_border(g_.x) * input_tile.step),
        dz_size_(with_border(g_.y) * dz_row_),
        dz_origin_(border_before(g_.y) * dz_row_ + border_before(g_.x) * input_tile.step),
        group_((std::min)(divide_up(fewest_pixels, g_.y.out() * g_.x.out()), largest_group)),
        parts_(parts_for(queue, batch, cost())),
        flipped_(queue.workspace.take<T>(input_panels() * taps() * tap_size())),
        images_(queue.workspace, parts_, padded_.needed() ? group_ * padded_.size() : 0),
        dz_(queue.workspace, parts_, group_ * dz_size_),
        partials_(queue.workspace, parts_ - 1, weight_size() + g_.out_channels) {}

  LAMINA_NOINLINE void run(Queue<Cpu> queue, const ConvolutionOperands<T>& op) const {
    if (op.dx != nullptr) pack(queue, op.weight);
    parallel_for(queue, op.batch, cost(),
                 [&](Range samples, Index part) { run_part(op, samples, part); });
    for (Index part = 1; part < parts_; ++part) {
      const T* partial = partials_[part - 1];
      if (op.dweight != nullptr) for_each(queue, weight_size(), AddTo{}, op.dweight, partial);
      if (op.dbias != nullptr) {
        for_each(queue, g_.out_channels, AddTo{}, op.dbias, partial + weight_size());
      }
    }
  }

 private:
  // A tile of the weight gradient sums over enough pixels to repay storing it, and over few enough
  // that the next tile finds them in the cache.
  static constexpr Index fewest_pixels = 256;
  static constexpr Index most_pixels = 1024;
  static constexpr Index largest_group = 16;

  Index cost() const { return 2 * g_.out_size() * (g_.depth() + streaming_cost); }
  Index weight_size() const { return g_.depth() * g_.out_channels; }
  Index taps() const { return g_.y.kernel * g_.x.kernel; }
  Index tap_size() const { return g_.out_channels * input_tile_.columns; }
  Index input_panels() const { return divide_up(g_.in_channels, input_tile_.columns); }

  // The weights as [panel of input channels][tap][output channel][input channel].
  void pack(Queue<Cpu> queue, const T* weight) const {
    const Index cost = tap_size() * streaming_cost;
    parallel_for(queue, input_panels() * taps(), cost, [&](Range mine, Index /*part*/) {
      for (Index i = mine.begin; i < mine.end; ++i) {
        const Matrix<const T> tap{weight + i % taps() * g_.in_channels * g_.out_channels,
                                  g_.in_channels, g_.out_channels};
        const Range channels = piece_of(g_.in_channels, i / taps(), input_tile_.columns);
        pack_panel(block_of(tap, channels, {0, tap.columns}).transposed(),
                   flipped_ + i * tap_size(), input_tile_.columns);
      }
    });
  }

  void run_part(const ConvolutionOperands<T>& op, Range samples, Index part) const {
    // The first part adds straight to the gradients, and each of the others to sums of its own.
    T* dweight = op.dweight;
    T* dbias = op.dbias;
    if (part > 0) {
      dweight = partials_[part - 1];
      dbias = dweight + weight_size();
      std::fill_n(dweight, weight_size() + g_.out_channels, T(0));
    }
    std::fill_n(dz_[part], group_ * dz_size_, T(0));
    if (padded_.needed()) std::fill_n(images_[part], group_ * padded_.size(), T(0));

    T* dz = dz_[part] + dz_origin_;
    for (Index first = samples.begin; first < samples.end; first += group_) {
      const Index count = (std::min)(group_, samples.end - first);
      const T* x = op.x + first * g_.in_size();
      for (Index i = 0; i < count; ++i) {
        undo_activation(op, first + i, dz + i * dz_size_, dbias);
        if (op.dx != nullptr) input_gradient(dz + i * dz_size_, op.dx + (first + i) * g_.in_size());
        if (padded_.needed())
          padded_.fill(x + i * g_.in_size(), images_[part] + i * padded_.size());
      }
      if (op.dweight == nullptr) continue;
      weight_gradient(padded_.needed() ? images_[part] : x, dz, count, dweight);
    }
  }

  // Writes one sample's dz inside its border, and adds its pixels to the bias's gradient.
  void undo_activation(const ConvolutionOperands<T>& op, Index sample, T* dz, T* dbias) const {
    using P = Packet<T>;
    const Activation kind = op.activation;
    const Index width = g_.x.out();
    const Index channels = g_.out_channels;
    const Index pixel = input_tile_.step;
    const T* dy = op.dy + sample * g_.out_size();
    // Without an activation the output is not kept, and not needed.
    const T* y = kind == Activation::none ? dy : op.y + sample * g_.out_size();
    for (Index rows = g_.y.out(); rows > 0; --rows) {
      for_each_packet<T>(channels, [=](Index channel, auto lanes) {
        P sum = T(0);
        for (Index i = 0; i < width; ++i) {
          const Index at = i * channels + channel;
          const P value =
              activation_gradient(kind, P::load(y + at, lanes), P::load(dy + at, lanes));
          value.store(dz + i * pixel + channel);
          sum += value;
        }
        if (dbias != nullptr) (P::load(dbias + channel, lanes) + sum).store(dbias + channel, lanes);
      });
      y += width * channels;
      dy += width * channels;
      dz += dz_row_;
    }
  }

  // dx[pixel] = the sum over taps of dz[the window that meets the pixel there] weight[tap]^T.
  void input_gradient(const T* dz, T* dx) const {
    const Index pixel = input_tile_.step;
    const Index dx_row = g_.x.in * g_.in_channels;
    for (Index top = 0; top < (std::min)(g_.y.stride, g_.y.in); ++top) {
      for (Index left = 0; left < (std::min)(g_.x.stride, g_.x.in); ++left) {
        const Phase y{g_.y, top};
        const Phase x{g_.x, left};
        const Index tap = y.taps * x.taps > 0 ? y.first_tap * g_.x.kernel + x.first_tap : 0;
        const Walk walk{.outer = {y.taps, -dz_row_, g_.y.stride * g_.x.kernel * tap_size()},
                        .middle = {x.taps, -pixel, g_.x.stride * tap_size()},
                        .inner = {g_.out_channels, 1, input_tile_.columns}};
        multiply_grid(input_tile_, {.height = y.count,
                                    .width = x.count,
                                    .columns = g_.in_channels,
                                    .a = dz + y.first_output * dz_row_ + x.first_output * pixel,
                                    .a_row = dz_row_,
                                    .b = flipped_ + tap * tap_size(),
                                    .b_panel = taps() * tap_size(),
                                    .walk = walk,
                                    .c = dx + top * dx_row + left * g_.in_channels,
                                    .c_row = g_.y.stride * dx_row,
                                    .c_step = g_.x.stride * g_.in_channels});
      }
    }
  }

  // dweight[tap] += the sum over windows of x[the window's pixel at that tap]^T dz[window].
  // Here the grid is the kernel, and the walk goes over the samples and their pixels.
  void weight_gradient(const T* x, const T* dz, Index count, T* dweight) const {
    const Index run = g_.x.kernel * g_.in_channels;
    const Index x_row = g_.y.stride * padded_.row();
    const Index bands = (std::min)(g_.y.out(), divide_up(g_.y.out() * g_.x.out(), most_pixels));
    for (Index band = 0; band < bands; ++band) {
      const Range rows = share_of(g_.y.out(), band, bands);
      const Walk walk{.outer = {count, padded_.size(), dz_size_},
                      .middle = {rows.size(), x_row, dz_row_},
                      .inner = {g_.x.out(), g_.x.stride * g_.in_channels, input_tile_.step}};
      multiply_grid(weight_tile_, {.height = g_.y.kernel,
                                   .width = run,
                                   .columns = g_.out_channels,
                                   .a = x + rows.begin * x_row,
                                   .a_row = padded_.row(),
                                   .b = dz + rows.begin * dz_row_,
                                   .b_panel = weight_tile_.columns,
                                   .walk = walk,
                                   .c = dweight,
                                   .c_row = run * g_.out_channels,
                                   .c_step = g_.out_channels,
                                   .epilogue = {.accumulate = true}});
    }
  }

  Geometry g_;
  Tile<T> weight_tile_;
  Tile<T> input_tile_;
  PaddedImage padded_;
  Index dz_row_;
  Index dz_size_;
  Index dz_origin_;
  Index group_;
  Index parts_;
  T* flipped_;
  PerPart<T> images_;
  PerPart<T> dz_;
  PerPart<T> partials_;
};

}  // namespace lamina::detail::cpu::inline LAMINA_ISA
