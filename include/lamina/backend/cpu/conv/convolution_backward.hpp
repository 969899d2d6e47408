// The gradients of a direct convolution. A thread takes a band or a few small samples at a time,
// and computes every gradient from them while they are in its cache. `dz` is the gradient before
// the fused activation.
#pragma once

#include <algorithm>

#include "lamina/backend/cpu/conv/convolution_forward.hpp"
#include "lamina/backend/cpu/conv/input_gradient.hpp"
#include "lamina/backend/cpu/conv/partial_gradients.hpp"

namespace lamina::inline LAMINA_ISA::detail::cpu {

template <concepts::Scalar T>
class ConvolutionBackward {
 public:
  // Takes its scratch memory from the queue. The input tile's steps are those of dz.
  LAMINA_ONE_COPY ConvolutionBackward(Queue<Cpu>& queue, const Geometry& geometry,
                                      const Tile<T>& weight_tile, const Tile<T>& input_tile,
                                      Index batch)
      : g_(geometry),
        weight_tile_(weight_tile),
        dz_pixel_(input_tile.step),
        bands_(g_, (std::max)(Index{1}, g_.y.in / g_.y.stride), input_tile.rows),
        padded_{geometry, divide_up(g_.y.out(), bands_.count())},
        together_(bands_.count() > 1 ? 1
                                     : (std::min)(divide_up(fewest_pixels, g_.y.out() * g_.x.out()),
                                                  most_samples)),
        parts_(parts_for(queue, batch * bands_.count(), cost())),
        input_(queue.workspace, g_, input_tile, parts_),
        dz_row_(input_tile.row_step),
        dz_size_(tallest_dz() * dz_row_),
        images_(queue.workspace, parts_, together_ * padded_.size),
        dz_(queue.workspace, parts_, together_ * dz_size_),
        partials_(queue.workspace, g_, parts_) {}

  LAMINA_NOINLINE void run(Queue<Cpu> queue, const ConvolutionOperands<T>& op) const {
    if (op.dx != nullptr) input_.pack(queue, op.weight);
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
    const bool in_place =
        op.dx == nullptr && op.activation == Activation::none && dz_pixel_ == g_.out_channels;
    if (!in_place) std::fill_n(dz_[part], together * dz_size_, T(0));
    if (learns) std::fill_n(images_[part], together * padded_.size, T(0));

    const Index dy_row = g_.x.out() * g_.out_channels;
    T* dz = dz_[part] + border_before(g_.x) * dz_pixel_;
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
        if (op.dx != nullptr)
          input_.run(dz + i * dz_size_, rows, bands_, band, op.dx_bias, op.dx + at, part);
        if (learns && own.size() > 0)
          x = padded_.of(op.x + at, own, images_[part] + i * padded_.size);
      }
      if (x == nullptr) continue;
      const Index x_size = padded_.needed ? padded_.size : g_.in_size();
      const T* own_dz = in_place ? op.dy + first * g_.out_size() + own.begin * dy_row
                                 : dz + (own.begin - rows.begin) * dz_row_;
      weight_gradient(x, own_dz, {count, x_size, in_place ? g_.out_size() : dz_size_}, own.size(),
                      in_place ? dy_row : dz_row_, op.dweight);
    }
  }

  // Writes a row of dz, and adds its pixels to the bias's gradient. Either may be null.
  void undo_activation(const ConvolutionOperands<T>& op, Index sample, Index row, T* dz,
                       T* dbias) const {
    using P = Packet<T>;
    const Activation kind = op.activation;
    const Index width = g_.x.out();
    const Index channels = g_.out_channels;
    const Index pixel = dz_pixel_;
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

  // dweight[tap] += the sum over windows of x[the window's pixel at that tap]^T dz[window].
  // Here the grid is the kernel, and the walk goes over the samples and their pixels.
  void weight_gradient(const T* x, const T* dz, Loop samples, Index height, Index dz_row,
                       T* dweight) const {
    const auto [runs, run, run_step] = KernelRow{g_};
    const Index width = g_.x.out();
    const Index x_row = g_.y.stride * padded_.row;
    const Index x_pixel = g_.x.stride * input_pixel(g_);
    const Index blocks = (std::min)(height, divide_up(height * width, most_pixels));
    const Index cuts = divide_up(width, most_pixels);  // of a long row, such as a sequence
    for (Index block = 0; block < blocks * cuts; ++block) {
      const Range rows = share_of(height, block / cuts, blocks);
      const Range columns = share_of(width, block % cuts, cuts);
      const Walk walk{.outer = samples,
                      .middle = {rows.size(), x_row, dz_row},
                      .inner = {columns.size(), x_pixel, dz_pixel_}};
      for (Index i = 0; i < runs; ++i) {
        const Grid<T> grid{.height = g_.y.kernel,
                           .width = run,
                           .columns = g_.group_outputs(),
                           .a = x + rows.begin * x_row + columns.begin * x_pixel + i * run_step,

                           .b = dz + rows.begin * dz_row + columns.begin * dz_pixel_,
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
  Index dz_pixel_;
  Bands bands_;
  PaddedBand padded_;
  Index together_;  // samples
  Index parts_;
  InputGradient<T> input_;
  Index dz_row_;
  Index dz_size_;
  PerPart<T> images_;
  PerPart<T> dz_;
  PartialGradients<T> partials_;
};

}  // namespace lamina::inline LAMINA_ISA::detail::cpu
