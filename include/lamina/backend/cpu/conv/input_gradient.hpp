// Implements the input gradient of the direct convolution, for one band of rows. It is computed
// from dz, the gradient with respect to the output before the fused activation, which the caller
// has put inside a border of zeros. There are two methods:
// - Usually the inputs are split into phases, by their index modulo the stride. The gradient of
//   each phase is a convolution of stride 1 over dz, so no work is wasted on the gaps of a stride.
// - With few input channels, a GEMM computes the gradient of each whole window, and the overlapping
//   windows are then added into dx. This is called folding, or col2im.
//
// Both methods run on register tiles (tile.hpp) whose columns are input channels. The weights are
// packed into panels, each of which holds the columns of one tile.
#pragma once

#include <algorithm>

#include "lamina/backend/cpu/conv/bands.hpp"
#include "lamina/backend/cpu/conv/grid.hpp"
#include "lamina/backend/cpu/gemm/packing.hpp"
#include "lamina/backend/cpu/parallel.hpp"

namespace lamina::inline LAMINA_ISA::detail::cpu {

// The `count` inputs along one axis whose index is `first` plus a multiple of the stride. The same
// filter positions fall on all of them. There are `filter_positions` of those, which start at
// `first_filter_position` and are `filter_position_step` apart.
struct Phase {
  Index count;
  Index first_filter_position;
  Index filter_position_step;
  Index filter_positions;
  // The first input contributes to this output through the first filter position.
  Index first_output;
  // Each later filter position contributes to an output that is this much earlier.
  Index output_step;

  constexpr Phase(const WindowAxis& axis, Index first)
      : count(divide_up(axis.in - first, axis.stride)),
        first_filter_position(axis.first_filter_position(first)),
        filter_position_step(axis.filter_position_step()),
        filter_positions(first_filter_position < axis.kernel
                             ? divide_up(axis.kernel - first_filter_position, filter_position_step)
                             : 0),
        first_output(filter_positions > 0
                         ? (first + axis.padding - first_filter_position * axis.dilation) /
                               axis.stride
                         : 0),
        output_step(filter_position_step * axis.dilation / axis.stride) {}
};

// Returns how many zeros must precede dz along an axis, to stand for windows before the first.
constexpr Index border_before(const WindowAxis& axis) {
  return (std::max)(Index{0}, (axis.span() - 1 - axis.padding) / axis.stride);
}
// Returns the extent of dz along an axis, including the zeros at both ends.
constexpr Index with_border(const WindowAxis& axis) {
  const Index reach = (axis.in - 1 + axis.padding) / axis.stride + 1;
  return border_before(axis) + (std::max)(axis.out(), reach);
}

// Returns the distance between adjacent pixels in the dz buffer. It leaves room to read the last
// group in whole panels, and avoids multiples of a kilobyte, at which the pixels would map to only
// a few cache sets.
template <concepts::Scalar T>
constexpr Index dz_pixel_stride(const Geometry& g, Index panel) {
  const Index overhang = round_up(g.group_outputs(), panel) - g.group_outputs();
  const Index padded = round_up(g.out_channels + overhang, Packet<T>::size);
  return to_size(padded) * sizeof(T) % 1024 == 0 ? padded + Packet<T>::size : padded;
}

// Returns whether folding is cheaper than phases. A few input channels would leave most SIMD lanes
// idle, whereas a whole window's gradient fills them.
template <concepts::Scalar T>
constexpr bool folds_windows(const Geometry& g) {
  const auto packets = [](Index count) { return divide_up(count, Packet<T>::size); };
  const Index by_phases = g.y.kernel * g.x.kernel * packets(g.in_channels);
  const Index folding_cost = 16 * (g.y.kernel * packets(g.x.kernel * g.in_channels) + 2);
  return g.groups == 1 && g.x.dilation == 1 && 2 * packets(g.depth()) <= by_phases &&
         g.out_channels * (by_phases - packets(g.depth())) > folding_cost;
}

// Chooses the register tile for whichever method this shape uses.
template <concepts::Scalar T>
constexpr TileShape input_gradient_tile(const Geometry& g) {
  if (folds_windows<T>(g)) return best_tile<T>(1, g.x.out(), g.depth());
  // The tile must fit inside the smallest phase.
  return best_tile<T>((std::max)(Index{1}, g.y.in / g.y.stride),
                      (std::max)(Index{1}, g.x.in / g.x.stride), g.group_inputs());
}

// Computes dx. Call `pack` once, and then `run` for each band of each sample.
template <concepts::Scalar T>
class InputGradient {
 public:
  // Takes scratch memory from the workspace. The tile's strides must be those of the dz buffer.
  InputGradient(Workspace& workspace, const Geometry& geometry, const Tile<T>& tile, Index parts)
      : g_(geometry),
        tile_(tile),
        folds_(folds_windows<T>(g_)),
        filter_positions_(folds_ ? 1 : g_.y.kernel * g_.x.kernel),
        panels_(divide_up(g_.depth() / filter_positions_, tile.columns)),
        position_size_(g_.group_outputs() * tile.columns),
        dz_row_(tile.row_step),
        packed_weights_(
            workspace.take<T>(g_.groups * panels_ * filter_positions_ * position_size_)),
        windows_(workspace, parts, folds_ ? g_.x.out() * panels_ * tile.columns : 0) {}

  // Packs the weights as
  //   [group][panel of input channels][filter position][output channel][input channel].
  void pack(Queue<Cpu> queue, const T* weight) const {
    const Index count = g_.groups * panels_ * filter_positions_;
    parallel_for(queue, count, position_size_ * streaming_cost, [&](Range mine, Index /*part*/) {
      const Index inputs = g_.depth() / filter_positions_;
      const Index outputs = g_.group_outputs();
      for (Index i = mine.begin; i < mine.end; ++i) {
        const Index panel = i / filter_positions_;
        const Matrix<const T> weights{
            weight + i % filter_positions_ * inputs * g_.out_channels + panel / panels_ * outputs,
            inputs, outputs, g_.out_channels};
        const Range channels = piece_of(inputs, panel % panels_, tile_.columns);
        pack_panel(submatrix(weights, channels, {0, outputs}).transposed(),
                   packed_weights_ + i * position_size_, tile_.columns);
      }
    });
  }

  // Writes one band of dx. `dz` points to the first of `rows`, which may start and end in the
  // border.
  void run(const T* dz, Range rows, const Bands& bands, Index band, const T* bias, T* dx,
           Index part) const {
    if (folds_) {
      const Range own = bands.rows(band, g_.y.in);
      by_folding(dz, rows, {own.begin * g_.y.stride, (std::min)(own.end * g_.y.stride, g_.y.in)},
                 bias, dx, windows_[part]);
    } else {
      by_phases(dz, rows.begin, bands, band, bias, dx);
    }
  }

 private:
  // Computes each pixel of dx as the sum, over the filter positions, of dz weight^T, where dz is
  // that of the window that has the pixel at that position.
  void by_phases(const T* dz, Index first_row, const Bands& bands, Index band, const T* bias,
                 T* dx) const {
    const Index pixel = tile_.step;
    const Index dx_row = g_.x.in * g_.in_channels;
    for (Index top = 0; top < (std::min)(g_.y.stride, g_.y.in); ++top) {
      for (Index left = 0; left < (std::min)(g_.x.stride, g_.x.in); ++left) {
        const Phase y{g_.y, top};
        const Phase x{g_.x, left};
        const Range rows = bands.rows(band, y.count);
        const Index filter_position =
            y.filter_positions * x.filter_positions > 0
                ? y.first_filter_position * g_.x.kernel + x.first_filter_position
                : 0;
        const SumLoops loops{.outer = {y.filter_positions, -y.output_step * dz_row_,
                                       y.filter_position_step * g_.x.kernel * position_size_},
                             .middle = {x.filter_positions, -x.output_step * pixel,
                                        x.filter_position_step * position_size_},
                             .inner = {g_.group_outputs(), 1, tile_.columns}};
        const Grid<T> grid{
            .height = rows.size(),
            .width = x.count,
            .columns = g_.group_inputs(),
            .a = dz + (y.first_output + rows.begin - first_row) * dz_row_ + x.first_output * pixel,
            .b = packed_weights_ + filter_position * position_size_,
            .b_panel = filter_positions_ * position_size_,
            .loops = loops,
            .c = dx + (top + rows.begin * g_.y.stride) * dx_row + left * g_.in_channels,
            .c_row = g_.y.stride * dx_row,
            .c_step = g_.x.stride * g_.in_channels,
            .epilogue = {.bias = bias}};
        compute_groups(tile_, grid, {g_.groups, g_.group_outputs(), panels_ * grid.b_panel});
      }
    }
  }

  // Computes the rows `own` of dx by folding, from one row of dz at a time.
  void by_folding(const T* dz, Range rows, Range own, const T* bias, T* dx, T* windows) const {
    const Index window = panels_ * tile_.columns;
    fill_pixels(dx + own.begin * g_.x.in * g_.in_channels, own.size() * g_.x.in, g_.in_channels,
                bias);
    for (Index row = (std::max)(Index{0}, rows.begin); row < (std::min)(rows.end, g_.y.out());
         ++row) {
      const Index top = g_.y.start(row);
      const Range filter_positions{
          divide_up((std::max)(Index{0}, own.begin - top), g_.y.dilation),
          (std::min)(g_.y.kernel, divide_up(own.end - top, g_.y.dilation))};
      if (filter_positions.size() <= 0) continue;
      compute_grid(tile_, {.height = 1,
                           .width = g_.x.out(),
                           .columns = window,
                           .a = dz + (row - rows.begin) * dz_row_,
                           .b = packed_weights_,
                           .b_panel = position_size_,
                           .loops = {.inner = {g_.out_channels, 1, tile_.columns}},
                           .c = windows,
                           .c_row = 0,
                           .c_step = window});
      fold_row(g_, windows, window, top, filter_positions, dx);
    }
  }

  // Adds the given kernel rows of each window's gradient to dx. Adjacent windows overlap but a
  // window's rows do not, so the loop over the rows is innermost, where no load waits for a store.
  static void fold_row(const Geometry g, const T* windows, Index window, Index top,
                       Range filter_positions, T* dx) {
    using P = Packet<T>;
    const Index channels = g.in_channels;
    for (Index x = 0, width = g.x.out(); x < width; ++x, windows += window) {
      const Index left = g.x.start(x);
      const Index first = (std::max)(Index{0}, -left);
      const Index end = (std::min)(g.x.kernel, g.x.in - left);
      for_each_packet<T>((end - first) * channels, [&](Index i, auto lanes) {
        for (Index filter_position = filter_positions.begin; filter_position < filter_positions.end;
             ++filter_position) {
          const T* from = windows + (filter_position * g.x.kernel + first) * channels + i;
          T* to =
              dx + ((top + filter_position * g.y.dilation) * g.x.in + left + first) * channels + i;
          (P::load(to, lanes) + P::load(from, lanes)).store(to, lanes);
        }
      });
    }
  }

  Geometry g_;
  Tile<T> tile_;
  bool folds_;
  // When folding, this is 1, and the whole window is treated as the input channels.
  Index filter_positions_;
  // This is the number of panels in each group.
  Index panels_;
  // This is the number of packed weights for one filter position of one panel.
  Index position_size_;
  Index dz_row_;
  T* packed_weights_;
  // When folding, this holds the gradients of one row of windows.
  PerPart<T> windows_;
};

}  // namespace lamina::inline LAMINA_ISA::detail::cpu
