// The gradients of a direct convolution. A thread takes a band or a few small samples at a time,
// and computes every gradient from them while they are in its cache. `dz` is the gradient before
// the fused activation.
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
  Index tap_step;
  Index taps;
  Index first_output;  // that the first input reaches through the first tap
  Index output_step;   // by which each later tap reaches an earlier output

  constexpr Phase(const Slide& slide, Index first)
      : count(divide_up(slide.in - first, slide.stride)),
        first_tap(slide.first_tap(first)),
        tap_step(slide.tap_step()),
        taps(first_tap < slide.kernel ? divide_up(slide.kernel - first_tap, tap_step) : 0),
        first_output(taps > 0 ? (first + slide.padding - first_tap * slide.dilation) / slide.stride
                              : 0),
        output_step(tap_step * slide.dilation / slide.stride) {}
};

// The zeros around dz that stand for windows beyond the edge.
constexpr Index border_before(const Slide& slide) {
  return (std::max)(Index{0}, (slide.span() - 1 - slide.padding) / slide.stride);
}
constexpr Index with_border(const Slide& slide) {
  const Index reach = (slide.in - 1 + slide.padding) / slide.stride + 1;
  return border_before(slide) + (std::max)(slide.out(), reach);
}

// The distance between pixels of dz: room for the last group's panels, and no multiple of a
// kilobyte, at which they would crowd into a few sets of the cache.
template <concepts::Scalar T>
constexpr Index dz_pixel(const Geometry& g, Index panel) {
  const Index overhang = round_up(g.group_outputs(), panel) - g.group_outputs();
  const Index padded = round_up(g.out_channels + overhang, Packet<T>::size);
  return to_size(padded) * sizeof(T) % 1024 == 0 ? padded + Packet<T>::size : padded;
}

// The gradients of a convolution's parameters, as the parts of a parallel loop add to them. The
// first part adds straight to the gradients, and each of the others to sums of its own.
template <concepts::Scalar T>
class PartialGradients {
 public:
  PartialGradients(Workspace& workspace, const Geometry& g, Index parts)
      : weights_(g.depth() * g.out_channels),
        biases_(g.out_channels),
        parts_(parts),
        sums_(workspace, parts - 1, weights_ + biases_) {}

  // The operands as one part sees them.
  ConvolutionOperands<T> start(ConvolutionOperands<T> op, Index part) const {
    if (part == 0) return op;
    if (op.dweight != nullptr) std::fill_n(op.dweight = sums_[part - 1], weights_, T(0));
    if (op.dbias != nullptr) std::fill_n(op.dbias = sums_[part - 1] + weights_, biases_, T(0));
    return op;
  }

  void finish(Queue<Cpu> queue, const ConvolutionOperands<T>& op) const {
    for (Index part = 1; part < parts_; ++part) {
      const T* sums = sums_[part - 1];
      if (op.dweight != nullptr) for_each(queue, weights_, AddTo{}, op.dweight, sums);
      if (op.dbias != nullptr) for_each(queue, biases_, AddTo{}, op.dbias, sums + weights_);
    }
  }

 private:
  Index weights_;
  Index biases_;
  Index parts_;
  PerPart<T> sums_;
};

template <concepts::Scalar T>
class ConvolutionBackward {
 public:
  // Takes its scratch memory from the queue. The input tile's step is the dz_pixel.
  ConvolutionBackward(Queue<Cpu>& queue, const Geometry& geometry, const Tile<T>& weight_tile,
                      const Tile<T>& input_tile, Index batch)
      : g_(geometry),
        weight_tile_(weight_tile),
        input_tile_(input_tile),
        bands_(g_, (std::max)(Index{1}, g_.y.in / g_.y.stride), input_tile.rows),
        padded_{geometry, divide_up(g_.y.out(), bands_.count())},
        dz_row_(with_border(g_.x) * input_tile.step),
        dz_size_(tallest_dz() * dz_row_),
        together_(bands_.count() > 1 ? 1
                                     : (std::min)(divide_up(fewest_pixels, g_.y.out() * g_.x.out()),
                                                  most_samples)),
        parts_(parts_for(queue, batch * bands_.count(), cost())),
        input_panels_(divide_up(g_.group_inputs(), input_tile.columns)),
        tap_size_(g_.group_outputs() * input_tile.columns),
        flipped_(queue.workspace.take<T>(g_.groups * input_panels_ * taps() * tap_size_)),
        images_(queue.workspace, parts_, together_ * padded_.size),
        dz_(queue.workspace, parts_, together_ * dz_size_),
        partials_(queue.workspace, g_, parts_) {}

  LAMINA_NOINLINE void run(Queue<Cpu> queue, const ConvolutionOperands<T>& op) const {
    if (op.dx != nullptr) pack(queue, op.weight);
    parallel_for(queue, op.batch * bands_.count(), cost(),
                 [&](Range mine, Index part) { run_part(partials_.start(op, part), mine, part); });
    partials_.finish(queue, op);
  }

 private:
  // A tile of the weight gradient sums over enough pixels to repay storing it, and over few enough
  // that the next tile finds them in the cache.
  static constexpr Index fewest_pixels = 256;
  static constexpr Index most_pixels = 1024;
  static constexpr Index most_samples = 16;

  Index cost() const { return 2 * g_.out_size() * (g_.depth() + streaming_cost) / bands_.count(); }
  Index taps() const { return g_.y.kernel * g_.x.kernel; }

  // The weights as [group][panel of input channels][tap][output channel][input channel].
  void pack(Queue<Cpu> queue, const T* weight) const {
    const Index count = g_.groups * input_panels_ * taps();
    parallel_for(queue, count, tap_size_ * streaming_cost, [&](Range mine, Index /*part*/) {
      const Index inputs = g_.group_inputs();
      const Index outputs = g_.group_outputs();
      for (Index i = mine.begin; i < mine.end; ++i) {
        const Index panel = i / taps();
        const Matrix<const T> tap{
            weight + i % taps() * inputs * g_.out_channels + panel / input_panels_ * outputs,
            inputs, outputs, g_.out_channels};
        const Range channels = piece_of(inputs, panel % input_panels_, input_tile_.columns);
        pack_panel(block_of(tap, channels, {0, outputs}).transposed(), flipped_ + i * tap_size_,
                   input_tile_.columns);
      }
    });
  }

  // The rows of dz whose share of the parameters' gradients a band adds.
  Range own_rows(Index band) const { return share_of(g_.y.out(), band, bands_.count()); }

  // Those, and the ones that reach the band's inputs.
  Range needed_rows(Index band) const {
    const Range own = own_rows(band);
    const Range inputs = bands_.rows(band, divide_up(g_.y.in, g_.y.stride));
    return {(std::min)(own.begin, inputs.begin - border_before(g_.y)),
            (std::max)(own.end, inputs.end + divide_up(g_.y.padding, g_.y.stride))};
  }

  Index tallest_dz() const {
    Index most = 0;
    for (Index i = 0; i < bands_.count(); ++i) most = (std::max)(most, needed_rows(i).size());
    return most;
  }

  void run_part(const ConvolutionOperands<T>& op, Range items, Index part) const {
    const bool learns = op.dweight != nullptr;
    const Index together = learns ? (std::min)(together_, items.size()) : 1;
    // A first layer often needs nothing of dz but what dy is already.
    const bool in_place = op.dx == nullptr && op.activation == Activation::none &&
                          input_tile_.step == g_.out_channels;
    if (!in_place) std::fill_n(dz_[part], together * dz_size_, T(0));
    if (learns) std::fill_n(images_[part], together * padded_.size, T(0));

    const Index dy_row = g_.x.out() * g_.out_channels;
    T* dz = dz_[part] + border_before(g_.x) * input_tile_.step;
    for (Index item = items.begin; item < items.end; item += together) {
      const Index count = (std::min)(together, items.end - item);
      const Index first = item / bands_.count();
      const Index band = item % bands_.count();
      const Range own = own_rows(band);
      const Range rows = op.dx != nullptr ? needed_rows(band) : own;
      const T* x = nullptr;
      for (Index i = count - 1; i >= 0; --i) {
        const Index at = (first + i) * g_.in_size();
        for (Index row = rows.begin; row < rows.end; ++row) {
          T* to = in_place ? nullptr : dz + i * dz_size_ + (row - rows.begin) * dz_row_;
          undo_activation(op, first + i, row, to,
                          row >= own.begin && row < own.end ? op.dbias : nullptr);
        }
        if (op.dx != nullptr) input_gradient(dz + i * dz_size_, band, op.dx_bias, op.dx + at);
        if (learns && own.size() > 0)
          x = padded_.of(op.x + at, own, images_[part] + i * padded_.size);
      }
      if (x == nullptr) continue;
      const Index x_size = padded_.needed ? padded_.size : g_.in_size();
      if (in_place) {
        weight_gradient(x, op.dy + first * g_.out_size() + own.begin * dy_row,
                        {count, x_size, g_.out_size()}, own.size(), dy_row, op.dweight);
      } else {
        weight_gradient(x, dz + (own.begin - rows.begin) * dz_row_, {count, x_size, dz_size_},
                        own.size(), dz_row_, op.dweight);
      }
    }
  }

  // Writes a row of dz, and adds its pixels to the bias's gradient. Either may be null.
  void undo_activation(const ConvolutionOperands<T>& op, Index sample, Index row, T* dz,
                       T* dbias) const {
    using P = Packet<T>;
    const Activation kind = op.activation;
    const Index width = g_.x.out();
    const Index channels = g_.out_channels;
    const Index pixel = input_tile_.step;
    if (dz == nullptr && dbias == nullptr) return;
    if (row < 0 || row >= g_.y.out()) {
      std::fill_n(dz, width * pixel, T(0));
      return;
    }
    const Index first = sample * g_.out_size() + row * width * channels;
    const T* dy = op.dy + first;
    // Without an activation the output is not kept, and not needed.
    const T* y = kind == Activation::none ? dy : op.y + first;
    for_each_packet<T>(channels, [=](Index channel, auto lanes) {
      P sum = T(0);
      for (Index i = 0; i < width; ++i) {
        const Index at = i * channels + channel;
        const P value = activation_gradient(kind, P::load(y + at, lanes), P::load(dy + at, lanes));
        if (dz != nullptr) value.store(dz + i * pixel + channel);
        sum += value;
      }
      if (dbias != nullptr) (P::load(dbias + channel, lanes) + sum).store(dbias + channel, lanes);
    });
  }

  // dx[pixel] = the sum over taps of dz[the window that meets the pixel there] weight[tap]^T.
  void input_gradient(const T* dz, Index band, const T* bias, T* dx) const {
    const Index first_row = needed_rows(band).begin;
    const Index pixel = input_tile_.step;
    const Index dx_row = g_.x.in * g_.in_channels;
    for (Index top = 0; top < (std::min)(g_.y.stride, g_.y.in); ++top) {
      for (Index left = 0; left < (std::min)(g_.x.stride, g_.x.in); ++left) {
        const Phase y{g_.y, top};
        const Phase x{g_.x, left};
        const Range rows = bands_.rows(band, y.count);
        const Index tap = y.taps * x.taps > 0 ? y.first_tap * g_.x.kernel + x.first_tap : 0;
        const Walk walk{
            .outer = {y.taps, -y.output_step * dz_row_, y.tap_step * g_.x.kernel * tap_size_},
            .middle = {x.taps, -x.output_step * pixel, x.tap_step * tap_size_},
            .inner = {g_.group_outputs(), 1, input_tile_.columns}};
        const Grid<T> grid{
            .height = rows.size(),
            .width = x.count,
            .columns = g_.group_inputs(),
            .a = dz + (y.first_output + rows.begin - first_row) * dz_row_ + x.first_output * pixel,
            .a_row = dz_row_,
            .b = flipped_ + tap * tap_size_,
            .b_panel = taps() * tap_size_,
            .walk = walk,
            .c = dx + (top + rows.begin * g_.y.stride) * dx_row + left * g_.in_channels,
            .c_row = g_.y.stride * dx_row,
            .c_step = g_.x.stride * g_.in_channels,
            .epilogue = {.bias = bias}};
        multiply_groups(input_tile_, grid,
                        {g_.groups, g_.group_outputs(), input_panels_ * grid.b_panel});
      }
    }
  }

  // dweight[tap] += the sum over windows of x[the window's pixel at that tap]^T dz[window].
  // Here the grid is the kernel, and the walk goes over the samples and their pixels.
  void weight_gradient(const T* x, const T* dz, Loop samples, Index height, Index dz_row,
                       T* dweight) const {
    const auto [runs, run, run_step] = KernelRow{g_};
    const Index width = g_.x.out();
    const Index x_row = g_.y.stride * padded_.row;
    const Index x_pixel = g_.x.stride * g_.in_channels;
    const Index blocks = (std::min)(height, divide_up(height * width, most_pixels));
    const Index cuts = divide_up(width, most_pixels);  // of a long row, such as a sequence
    for (Index block = 0; block < blocks * cuts; ++block) {
      const Range rows = share_of(height, block / cuts, blocks);
      const Range columns = share_of(width, block % cuts, cuts);
      const Walk walk{.outer = samples,
                      .middle = {rows.size(), x_row, dz_row},
                      .inner = {columns.size(), x_pixel, input_tile_.step}};
      for (Index i = 0; i < runs; ++i) {
        const Grid<T> grid{.height = g_.y.kernel,
                           .width = run,
                           .columns = g_.group_outputs(),
                           .a = x + rows.begin * x_row + columns.begin * x_pixel + i * run_step,
                           .a_row = g_.y.dilation * padded_.row,
                           .b = dz + rows.begin * dz_row + columns.begin * input_tile_.step,
                           .b_panel = weight_tile_.columns,
                           .walk = walk,
                           .c = dweight + i * run * g_.out_channels,
                           .c_row = runs * run * g_.out_channels,
                           .c_step = g_.out_channels,
                           .epilogue = {.accumulate = true}};
        multiply_groups(weight_tile_, grid, {g_.groups, g_.group_inputs(), grid.columns});
      }
    }
  }

  Geometry g_;
  Tile<T> weight_tile_;
  Tile<T> input_tile_;
  Bands bands_;
  PaddedBand padded_;
  Index dz_row_;
  Index dz_size_;

  Index together_;  // samples
  Index parts_;
  Index input_panels_;  // of each group
  Index tap_size_;
  T* flipped_;
  PerPart<T> images_;
  PerPart<T> dz_;
  PartialGradients<T> partials_;
};

}  // namespace lamina::detail::cpu::inline LAMINA_ISA
