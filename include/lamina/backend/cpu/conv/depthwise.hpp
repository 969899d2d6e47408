// Implements depthwise convolution, in which each filter reads a single input channel. Each SIMD
// lane computes one channel (depthwise_tile.hpp).
//
// There is too little arithmetic to pay for a padded copy, so images and weights are read in place.
// Instead, each row is split into runs of windows that have the same filter positions inside the
// image, and the positions over the padding are skipped. The same loop, `convolve_rows`, computes
// the input gradient, and the output unless depthwise_row.hpp has a kernel for it. Here dz is the
// gradient with respect to the output before the fused activation.
#pragma once

#include <algorithm>
#include <limits>

#include "lamina/backend/cpu/conv/activation_pass.hpp"
#include "lamina/backend/cpu/conv/blocks.hpp"
#include "lamina/backend/cpu/conv/depthwise_row.hpp"
#include "lamina/backend/cpu/conv/depthwise_tile.hpp"
#include "lamina/backend/cpu/conv/partial_gradients.hpp"
#include "lamina/backend/cpu/conv/window_axes.hpp"

namespace lamina::inline LAMINA_ISA::detail::cpu {

// Returns whether to use the depthwise kernels. If each channel has more filters than this, they
// fill enough of a SIMD vector for the direct convolution's tile.
template <concepts::Scalar T>
constexpr bool suits_depthwise(const Geometry& g) {
  return g.depthwise() && g.group_outputs() <= (std::max)(Index{1}, Packet<T>::size / 4);
}

// The arrays of one sample. Both the source and the result have a channel for each filter.
template <concepts::Scalar T>
struct DepthwiseImage {
  const T* source;
  const T* weight;
  const T* bias;
  T* result;
  Index result_width;
  // Results are clamped to at least this value, so zero applies a ReLU.
  T lower_bound = -std::numeric_limits<T>::infinity();
};

// Computes the given rows of windows for one sample.
template <concepts::Scalar T>
LAMINA_NOINLINE void convolve_rows(const Geometry& g, const AxisMapping& y, const AxisMapping& x,
                                   Range rows, const DepthwiseImage<T>& image) {
  const Index channels = g.out_channels;
  const Index source_row = x.axis.in * channels;
  const Index width = x.axis.out();
  for (Index row = rows.begin; row < rows.end; ++row) {
    const WindowRun down{y.axis, row};
    const Index kernel_row =
        y.first_filter_position + down.first_filter_position * y.filter_position_step;
    const Index first_pixel = (y.first_result + row * y.result_step) * image.result_width;
    for (Index column = 0; column < width;) {
      const WindowRun across{x.axis, column};
      const Index filter_position = kernel_row * g.x.kernel + x.first_filter_position +
                                    across.first_filter_position * x.filter_position_step;
      T* result = image.result + (first_pixel + x.first_result + column * x.result_step) * channels;
      depthwise_sums<T>(
          {.positions = across.windows,
           .channels = channels,
           .a = image.source + down.first_input * source_row + across.first_input * channels,
           .a_step = x.axis.stride * channels,
           .b = image.weight + (down.filter_positions * across.filter_positions > 0
                                    ? filter_position * channels
                                    : 0),
           .rows = {down.filter_positions, y.axis.dilation * source_row,
                    y.filter_position_step * g.x.kernel * channels},
           .columns = {across.filter_positions, x.axis.dilation * channels,
                       x.filter_position_step * channels},
           .c = result,
           .c_step = x.result_step * channels,
           .addend = image.bias,
           .addend_step = 0,
           .lower_bound = image.lower_bound});
      column += across.windows;
    }
  }
}

// If each input channel has several filters, this holds a copy of the image for each thread, with
// each channel repeated once for each filter. The kernels can then treat every lane alike.
template <concepts::Scalar T>
class RepeatedChannels {
 public:
  RepeatedChannels(Workspace& workspace, const Geometry& g, Index parts)
      : copies_(g.group_outputs()),
        size_(g.in_size()),
        pieces_(g.y.in == 1 && g.x.skips_inputs() ? g.x.kernel : 1),
        piece_step_(g.x.dilation * g.in_channels),
        piece_size_(pieces_ > 1 ? (g.x.start(g.x.out() - 1) + 1) * g.in_channels : size_),
        images_(workspace, parts, needed() ? copies_ * size_ + Packet<T>::size : 0) {}

  bool needed() const { return copies_ > 1; }
  T* operator[](Index part) const { return images_[part]; }

  // Returns the image with its channels repeated. Each store writes a whole SIMD vector, and the
  // next store overwrites the excess.
  const T* repeat(const T* image, Index part) const {
    if (!needed()) return image;
    const Index copies = copies_;
    T* repeated = images_[part];
    for (Index piece = 0; piece < pieces_; ++piece) {
      for (Index i = piece * piece_step_, end = i + piece_size_; i < end; ++i) {
        Packet<T>(image[i]).store(repeated + i * copies);
      }
    }
    return repeated;
  }

  // Sums the copies of each channel into `image`, and adds the bias if there is one.
  void sum_repeats(Index part, Index channels, const T* bias, T* image) const {
    const T* repeated = images_[part];
    for (const T* end = image + size_; image < end; image += channels) {
      for (Index channel = 0; channel < channels; ++channel) {
        T sum = bias != nullptr ? bias[channel] : T(0);
        for (Index copy = 0; copy < copies_; ++copy) sum += *repeated++;
        image[channel] = sum;
      }
    }
  }

 private:
  Index copies_;
  Index size_;
  // If the windows skip parts of a sequence, only the piece under each filter position is copied.
  Index pieces_;
  Index piece_step_;
  Index piece_size_;
  PerPart<T> images_;
};

// The forward pass. Threads divide the output rows of the whole batch among them, so that a single
// large image also uses them all.
template <concepts::Scalar T>
class DepthwiseForward {
 public:
  // Takes scratch memory from the queue. `row_kernel` may be null.
  DepthwiseForward(Queue<Cpu>& queue, const Geometry& geometry, DepthwiseRowKernel<T> row_kernel,
                   Index batch)
      : g_(geometry),
        row_kernel_(row_kernel),
        repeated_(queue.workspace, g_, parts_for(queue, batch * g_.y.out(), cost())) {}

  // The weights are already in the best layout, so there is nothing to prepare.
  static Index prepared_size() { return 0; }
  static void prepare(Queue<Cpu> /*queue*/, const T* /*weight*/, T* /*to*/) {}

  LAMINA_NOINLINE void run(Queue<Cpu> queue, const ConvolutionOperands<T>& op) const {
    const Index height = g_.y.out();
    parallel_for(queue, op.batch * height, cost(), [&](Range mine, Index part) {
      for (Index sample = mine.begin / height; sample * height < mine.end; ++sample) {
        const Range rows{.begin = (std::max)(Index{0}, mine.begin - sample * height),
                         .end = (std::min)(height, mine.end - sample * height)};
        DepthwiseImage<T> image{.source = repeated_.repeat(op.x + sample * g_.in_size(), part),
                                .weight = op.weight,
                                .bias = op.bias,
                                .result = op.y + sample * g_.out_size(),
                                .result_width = g_.x.out()};
        if (op.activation == Activation::relu) image.lower_bound = 0;
        for (Index row = rows.begin; row < rows.end; ++row) compute_row(image, row, op.activation);
      }
    });
  }

 private:
  Index cost() const { return 2 * g_.x.out() * g_.out_channels * (g_.depth() + streaming_cost); }

  void compute_row(const DepthwiseImage<T>& image, Index row, Activation activation) const {
    const Index channels = g_.out_channels;
    const Index size = g_.x.out() * channels;
    T* const y = image.result + row * size;
    if (row_kernel_ != nullptr) {
      const WindowRun down{g_.y, row};
      const Index x_row = g_.x.in * channels;
      row_kernel_({g_.x, channels, down.filter_positions, image.source + down.first_input * x_row,
                   g_.y.dilation * x_row,
                   image.weight + down.first_filter_position * g_.x.kernel * channels, image.bias,
                   y, image.lower_bound});
    } else {
      convolve_rows<T>(g_, {g_.y}, {g_.x}, {row, row + 1}, image);
    }
    if (needs_activation_pass(activation)) activate_in_place(activation, y, size);
  }

  Geometry g_;
  DepthwiseRowKernel<T> row_kernel_;
  RepeatedChannels<T> repeated_;
};

// The backward pass. Threads divide the rows of the whole batch among them, or the samples if their
// channels are repeated. Each thread computes all the gradients of one band of rows while that is
// in its cache, and accumulates its own parameter gradients.
template <concepts::Scalar T>
class DepthwiseBackward {
 public:
  // Takes scratch memory from the queue.
  DepthwiseBackward(Queue<Cpu>& queue, const Geometry& geometry, Index batch)
      : g_(geometry),
        parts_(parts_for(queue, batch * cost(), 1)),
        repeated_(queue.workspace, g_, parts_),
        dz_(queue.workspace, parts_, g_.out_size()),
        partials_(queue.workspace, g_, parts_) {}

  LAMINA_NOINLINE void run(Queue<Cpu> queue, const ConvolutionOperands<T>& op) const {
    const Index height = backward_steps(g_.y);
    const Index unit = repeated_.needed() ? height : 1;
    const Index row_size = (g_.y.stride * g_.x.in + g_.x.out()) * g_.out_channels;
    const Index most_rows = (std::max)({unit, Index{8}, block_scalars / row_size});
    parallel_for(queue, parts_, least_for_a_thread, [&](Range /*mine*/, Index part) {
      const ConvolutionOperands<T> mine = partials_.start(op, part);
      const Range units = share_of(op.batch * height / unit, part, parts_);
      for (Blocks blocks{{units.begin * unit, units.end * unit}, height, most_rows, 1};
           !blocks.empty();) {
        const Block block = blocks.take();
        run_band(mine, block.samples.begin, block.rows, part);
      }
    });
    partials_.finish(queue, op);
  }

 private:
  Index cost() const { return 4 * g_.out_size() * (g_.depth() + streaming_cost); }

  void run_band(const ConvolutionOperands<T>& op, Index sample, Range rows, Index part) const {
    const Index row_size = g_.x.out() * g_.out_channels;
    const Index at = sample * g_.in_size();
    const T* dz = op.dy + sample * g_.out_size();
    if (op.activation != Activation::none) {
      const Range needed = windows_for_steps(g_.y, rows);
      const Index first = std::clamp(needed.begin, Index{0}, g_.y.out()) * row_size;
      const Index end = (std::min)(needed.end, g_.y.out()) * row_size;
      const T* y = op.y + sample * g_.out_size();
      apply_serially(end - first, ActivationGradient{op.activation}, dz_[part] + first, y + first,
                     dz + first);
      dz = dz_[part];
    }
    if (op.dx != nullptr && repeated_.needed()) {
      input_gradient(dz, rows, op.weight, nullptr, repeated_[part]);
      repeated_.sum_repeats(part, g_.in_channels, op.dx_bias, op.dx + at);
    } else if (op.dx != nullptr) {
      input_gradient(dz, rows, op.weight, op.dx_bias, op.dx + at);
    }
    const Range own{rows.begin, (std::min)(rows.end, g_.y.out())};
    if (own.size() <= 0) return;
    if (op.dbias != nullptr)
      bias_gradient(dz + own.begin * row_size, own.size() * row_size, op.dbias);
    if (op.dweight != nullptr)
      weight_gradient(repeated_.repeat(op.x + at, part), dz, own, op.dweight);
  }

  // The phases of a row of dx share its cache lines, so they are computed one after another.
  void input_gradient(const T* dz, Range rows, const T* weight, const T* bias, T* dx) const {
    for (Index top = 0; top < (std::min)(g_.y.stride, g_.y.in); ++top) {
      const AxisMapping y = AxisMapping::of_phase(g_.y, top);
      for (Index row = rows.begin; row < (std::min)(rows.end, y.axis.out()); ++row) {
        for (Index left = 0; left < (std::min)(g_.x.stride, g_.x.in); ++left) {
          convolve_rows<T>(g_, y, AxisMapping::of_phase(g_.x, left), {row, row + 1},
                           {dz, weight, bias, dx, g_.x.in});
        }
      }
    }
  }

  void bias_gradient(const T* dz, Index size, T* dbias) const {
    using P = Packet<T>;
    const Index channels = g_.out_channels;
    for (Index first = 0; first < size; first += WindowRun::most_windows * channels) {
      const Index end = (std::min)(size, first + WindowRun::most_windows * channels);
      for_each_packet<T>(channels, [=](Index channel, auto lanes) {
        P sum = T(0);
        for (Index at = first + channel; at < end; at += channels) sum += P::load(dz + at, lanes);
        (P::load(dbias + channel, lanes) + sum).store(dbias + channel, lanes);
      });
    }
  }

  // Adds the terms of some rows to dweight. Here the register tile's positions are the filter
  // positions in one kernel row, and it sums over a band of rows of dz.
  void weight_gradient(const T* x, const T* dz, Range rows, T* dweight) const {
    const Index channels = g_.out_channels;
    const Index width = g_.x.out();
    const Index x_row = g_.x.in * channels;
    const Index band = divide_up(WindowRun::most_windows, width);
    for (Index top = rows.begin; top < rows.end; top += band) {
      // The roles are swapped: the band of dz slides over the input like a kernel, and gives one
      // window for each row of the weights.
      const WindowAxis swapped{.in = g_.y.in,
                               .kernel = (std::min)(band, rows.end - top),
                               .stride = g_.y.dilation,
                               .padding = -g_.y.start(top),
                               .dilation = g_.y.stride,
                               .windows = g_.y.kernel};
      for (Index column = 0; column < width;) {
        const WindowRun across{g_.x, column};
        for (Index row = 0; row < g_.y.kernel; ++row) {
          const WindowRun down{swapped, row};
          T* sums = dweight + (row * g_.x.kernel + across.first_filter_position) * channels;
          depthwise_sums<T>(
              {.positions = across.filter_positions,
               .channels = channels,
               .a = x + down.first_input * x_row + across.first_input * channels,
               .a_step = g_.x.dilation * channels,
               .b = dz + ((top + down.first_filter_position) * width + column) * channels,
               .rows = {down.filter_positions, g_.y.stride * x_row, width * channels},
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
  RepeatedChannels<T> repeated_;
  PerPart<T> dz_;
  PartialGradients<T> partials_;
};

}  // namespace lamina::inline LAMINA_ISA::detail::cpu
