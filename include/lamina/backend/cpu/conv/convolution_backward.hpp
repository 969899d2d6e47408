// Implements the backward pass of the direct convolution. Here dz is the gradient with respect to
// the output before the fused activation.
//
// A thread takes one band of rows (bands.hpp), or a few small samples, at a time. It computes dz
// into a buffer with a border of zeros, and then computes dbias, dx (input_gradient.hpp) and
// dweight while that data is in its cache. Each thread accumulates its own parameter gradients, and
// those are added up at the end.
#pragma once

#include <algorithm>

#include "lamina/backend/cpu/conv/convolution_forward.hpp"
#include "lamina/backend/cpu/conv/input_gradient.hpp"
#include "lamina/backend/cpu/conv/partial_gradients.hpp"

namespace lamina::inline LAMINA_ISA::detail::cpu {

// Computes dx, dweight and dbias, or those of them that are wanted.
template <concepts::Scalar T>
class ConvolutionBackward {
 public:
  // A thread takes at most this many small samples at once. If their size is dynamic, their buffers
  // also have at most this many scalars together, which bounds the workspace of all smaller sizes.
  static constexpr Index most_samples = 16;
  static constexpr Index most_scalars = Index{1} << 18;

  // Takes scratch memory from the queue. The strides of `input_tile` define the layout of the dz
  // buffer.
  LAMINA_ONE_COPY ConvolutionBackward(Queue<Cpu>& queue, const Geometry& geometry,
                                      const Tile<T>& weight_tile, const Tile<T>& input_tile,
                                      Index batch)
      : g_(geometry),
        weight_tile_(weight_tile),
        dz_pixel_(input_tile.step),
        bands_(g_, (std::max)(Index{1}, g_.y.in / g_.y.stride), input_tile.rows),
        padded_{geometry, divide_up(g_.y.out(), bands_.count())},
        parts_(parts_for(queue, batch * bands_.count(), cost())),
        input_(queue.workspace, g_, input_tile, parts_),
        dz_row_(input_tile.row_step),
        dz_size_(tallest_dz() * dz_row_),
        samples_at_once_(count_samples_at_once(batch)),
        images_(queue.workspace, parts_, samples_at_once_ * padded_.size),
        dz_(queue.workspace, parts_, samples_at_once_ * dz_size_),
        partials_(queue.workspace, g_, parts_) {}

  LAMINA_NOINLINE void run(Queue<Cpu> queue, const ConvolutionOperands<T>& op) const {
    if (op.dx != nullptr) input_.pack(queue, op.weight);
    parallel_for(queue, op.batch * bands_.count(), cost(),
                 [&](Range mine, Index part) { run_part(partials_.start(op, part), mine, part); });
    partials_.finish(queue, op);
  }

 private:
  // A register tile of dweight should sum over enough pixels to be worth storing, but over few
  // enough that they are still in the cache for the next tile.
  static constexpr Index fewest_pixels = 256;
  static constexpr Index most_pixels = 1024;

  Index count_samples_at_once(Index batch) const {
    if (bands_.count() > 1) return 1;
    Index count = (std::min)(divide_up(fewest_pixels, g_.y.out() * g_.x.out()), most_samples);
    if (weight_tile_.compute_any_grid != nullptr) {
      count = (std::min)({count, batch, most_scalars / (padded_.size + dz_size_)});
    }
    return (std::max)(count, Index{1});
  }

  Index cost() const { return 2 * g_.out_size() * (g_.depth() + streaming_cost) / bands_.count(); }

  // Returns the rows of dz for which this band adds the terms of dweight and dbias.
  Range own_rows(Index band) const { return share_of(g_.y.out(), band, bands_.count()); }

  // Returns all the rows of dz that a band needs: its own, and those that contribute to its rows of
  // dx. The range may extend into the border.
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

  // Computes the gradients for a range of items, where an item is one band of one sample.
  void run_part(const ConvolutionOperands<T>& op, Range items, Index part) const {
    const bool wants_dweight = op.dweight != nullptr;
    const Index samples_at_once = wants_dweight ? (std::min)(samples_at_once_, items.size()) : 1;
    // If dx is not wanted, as in a first layer, dy can often serve as dz without being copied.
    const bool in_place =
        op.dx == nullptr && op.activation == Activation::none && dz_pixel_ == g_.out_channels;
    if (!in_place) std::fill_n(dz_[part], samples_at_once * dz_size_, T(0));
    if (wants_dweight) std::fill_n(images_[part], samples_at_once * padded_.size, T(0));

    const Index dy_row = g_.x.out() * g_.out_channels;
    T* dz = dz_[part] + border_before(g_.x) * dz_pixel_;
    for (Index item = items.begin; item < items.end; item += samples_at_once) {
      const Index count = (std::min)(samples_at_once, items.end - item);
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
        if (wants_dweight && own.size() > 0)
          x = padded_.pad(op.x + at, own, images_[part] + i * padded_.size);
      }
      if (x == nullptr) continue;
      const Index x_size = padded_.needed ? padded_.size : g_.in_size();
      const T* own_dz = in_place ? op.dy + first * g_.out_size() + own.begin * dy_row
                                 : dz + (own.begin - rows.begin) * dz_row_;
      weight_gradient(x, own_dz, {count, x_size, in_place ? g_.out_size() : dz_size_}, own.size(),
                      in_place ? dy_row : dz_row_, op.dweight);
    }
  }

  // Writes one row of dz, and adds its pixels to `dbias`. Either pointer may be null. A row in the
  // border is filled with zeros.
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
    // Without an activation, y is neither saved nor needed, so dy stands in for it.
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

  // For each filter position, adds x^T dz to dweight, summed over `height` output rows of each
  // sample. In this `Grid`, the rows are the kernel's rows, the positions are the weights of a
  // kernel row, and the sum runs over the samples and their output pixels.
  void weight_gradient(const T* x, const T* dz, StridedLoop samples, Index height, Index dz_row,
                       T* dweight) const {
    const auto [runs, run, run_step] = KernelRow{g_};
    const Index width = g_.x.out();
    const Index x_row = g_.y.stride * padded_.row_stride;
    const Index x_pixel = g_.x.stride * input_pixel_stride(g_);
    const Index blocks = (std::min)(height, divide_up(height * width, most_pixels));
    // A very long row, such as a sequence, is also cut into pieces.
    const Index row_pieces = divide_up(width, most_pixels);
    for (Index block = 0; block < blocks * row_pieces; ++block) {
      const Range rows = share_of(height, block / row_pieces, blocks);
      const Range columns = share_of(width, block % row_pieces, row_pieces);
      const SumLoops loops{.outer = samples,
                           .middle = {rows.size(), x_row, dz_row},
                           .inner = {columns.size(), x_pixel, dz_pixel_}};
      for (Index i = 0; i < runs; ++i) {
        const Grid<T> grid{.height = g_.y.kernel,
                           .width = run,
                           .columns = g_.group_outputs(),
                           .a = x + rows.begin * x_row + columns.begin * x_pixel + i * run_step,
                           .b = dz + rows.begin * dz_row + columns.begin * dz_pixel_,
                           .b_panel = weight_tile_.columns,
                           .loops = loops,
                           .c = dweight + i * run * g_.out_channels,
                           .c_row = runs * run * g_.out_channels,
                           .c_step = g_.out_channels,
                           .epilogue = {.accumulate = true}};
        compute_groups(weight_tile_, grid, {g_.groups, g_.group_inputs(), grid.columns});
      }
    }
  }

  Geometry g_;
  Tile<T> weight_tile_;
  Index dz_pixel_;
  Bands bands_;
  PaddedBand padded_;
  Index parts_;
  InputGradient<T> input_;
  Index dz_row_;
  Index dz_size_;
  Index samples_at_once_;
  PerPart<T> images_;
  PerPart<T> dz_;
  PartialGradients<T> partials_;
};

}  // namespace lamina::inline LAMINA_ISA::detail::cpu
