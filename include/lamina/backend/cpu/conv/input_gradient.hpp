// The gradient of a direct convolution's input, for one band, from dz inside a border of zeros.
#pragma once

#include <algorithm>

#include "lamina/backend/cpu/conv/bands.hpp"
#include "lamina/backend/cpu/conv/grid.hpp"
#include "lamina/backend/cpu/gemm/packing.hpp"
#include "lamina/backend/cpu/parallel.hpp"

namespace lamina::inline LAMINA_ISA::detail::cpu {

// The inputs along one axis that are a whole number of strides from `first`. They all meet the same
// taps of the kernel, so their gradient is a convolution of stride 1 over dz.
struct Phase {
  Index count;
  Index first_filter_position;
  Index filter_position_step;
  Index taps;
  Index first_output;  // that the first input reaches through the first tap
  Index output_step;   // by which each later tap reaches an earlier output

  constexpr Phase(const WindowAxis& slide, Index first)
      : count(divide_up(slide.in - first, slide.stride)),
        first_filter_position(slide.first_filter_position(first)),
        filter_position_step(slide.filter_position_step()),
        taps(first_filter_position < slide.kernel
                 ? divide_up(slide.kernel - first_filter_position, filter_position_step)
                 : 0),
        first_output(taps > 0 ? (first + slide.padding - first_filter_position * slide.dilation) /
                                    slide.stride
                              : 0),
        output_step(filter_position_step * slide.dilation / slide.stride) {}
};

// The zeros around dz that stand for windows beyond the edge.
constexpr Index border_before(const WindowAxis& slide) {
  return (std::max)(Index{0}, (slide.span() - 1 - slide.padding) / slide.stride);
}
constexpr Index with_border(const WindowAxis& slide) {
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

// A few channels would leave most of a packet idle. Then it is filled with a whole window's
// gradient, and the windows are folded into the image afterwards.
template <concepts::Scalar T>
constexpr bool folds_windows(const Geometry& g) {
  const auto packets = [](Index count) { return divide_up(count, Packet<T>::size); };
  const Index by_phases = g.y.kernel * g.x.kernel * packets(g.in_channels);
  const Index folding = 16 * (g.y.kernel * packets(g.x.kernel * g.in_channels) + 2);
  return g.groups == 1 && g.x.dilation == 1 && 2 * packets(g.depth()) <= by_phases &&
         g.out_channels * (by_phases - packets(g.depth())) > folding;
}

template <concepts::Scalar T>
constexpr TileShape input_gradient_tile(const Geometry& g) {
  if (folds_windows<T>(g)) return best_tile<T>(1, g.x.out(), g.depth());
  // It has to fit the smallest phase.
  return best_tile<T>((std::max)(Index{1}, g.y.in / g.y.stride),
                      (std::max)(Index{1}, g.x.in / g.x.stride), g.group_inputs());
}

template <concepts::Scalar T>
class InputGradient {
 public:
  // The tile's steps are those of dz.
  InputGradient(Workspace& workspace, const Geometry& geometry, const Tile<T>& tile, Index parts)
      : g_(geometry),
        tile_(tile),
        folds_(folds_windows<T>(g_)),
        taps_(folds_ ? 1 : g_.y.kernel * g_.x.kernel),
        panels_(divide_up(g_.depth() / taps_, tile.columns)),
        tap_size_(g_.group_outputs() * tile.columns),
        dz_row_(tile.row_step),
        flipped_(workspace.take<T>(g_.groups * panels_ * taps_ * tap_size_)),
        windows_(workspace, parts, folds_ ? g_.x.out() * panels_ * tile.columns : 0) {}

  // The weights as [group][panel of input channels][tap][output channel][input channel].
  void pack(Queue<Cpu> queue, const T* weight) const {
    const Index count = g_.groups * panels_ * taps_;
    parallel_for(queue, count, tap_size_ * streaming_cost, [&](Range mine, Index /*part*/) {
      const Index inputs = g_.depth() / taps_;
      const Index outputs = g_.group_outputs();
      for (Index i = mine.begin; i < mine.end; ++i) {
        const Index panel = i / taps_;
        const Matrix<const T> tap{
            weight + i % taps_ * inputs * g_.out_channels + panel / panels_ * outputs, inputs,
            outputs, g_.out_channels};
        const Range channels = piece_of(inputs, panel % panels_, tile_.columns);
        pack_panel(block_of(tap, channels, {0, outputs}).transposed(), flipped_ + i * tap_size_,
                   tile_.columns);
      }
    });
  }

  // `dz` is the first of these rows, which may start and end in the border.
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
  // dx[pixel] = the sum over taps of dz[the window that meets the pixel there] weight[tap]^T.
  void by_phases(const T* dz, Index first_row, const Bands& bands, Index band, const T* bias,
                 T* dx) const {
    const Index pixel = tile_.step;
    const Index dx_row = g_.x.in * g_.in_channels;
    for (Index top = 0; top < (std::min)(g_.y.stride, g_.y.in); ++top) {
      for (Index left = 0; left < (std::min)(g_.x.stride, g_.x.in); ++left) {
        const Phase y{g_.y, top};
        const Phase x{g_.x, left};
        const Range rows = bands.rows(band, y.count);
        const Index tap = y.taps * x.taps > 0
                              ? y.first_filter_position * g_.x.kernel + x.first_filter_position
                              : 0;
        const Walk walk{
            .outer = {y.taps, -y.output_step * dz_row_,
                      y.filter_position_step * g_.x.kernel * tap_size_},
            .middle = {x.taps, -x.output_step * pixel, x.filter_position_step * tap_size_},
            .inner = {g_.group_outputs(), 1, tile_.columns}};
        const Grid<T> grid{
            .height = rows.size(),
            .width = x.count,
            .columns = g_.group_inputs(),
            .a = dz + (y.first_output + rows.begin - first_row) * dz_row_ + x.first_output * pixel,

            .b = flipped_ + tap * tap_size_,
            .b_panel = taps_ * tap_size_,
            .walk = walk,
            .c = dx + (top + rows.begin * g_.y.stride) * dx_row + left * g_.in_channels,
            .c_row = g_.y.stride * dx_row,
            .c_step = g_.x.stride * g_.in_channels,
            .epilogue = {.bias = bias}};
        multiply_groups(tile_, grid, {g_.groups, g_.group_outputs(), panels_ * grid.b_panel});
      }
    }
  }

  void by_folding(const T* dz, Range rows, Range own, const T* bias, T* dx, T* windows) const {
    const Index window = panels_ * tile_.columns;
    fill_pixels(dx + own.begin * g_.x.in * g_.in_channels, own.size() * g_.x.in, g_.in_channels,
                bias);
    for (Index row = (std::max)(Index{0}, rows.begin); row < (std::min)(rows.end, g_.y.out());
         ++row) {
      const Index top = g_.y.start(row);
      const Range taps{divide_up((std::max)(Index{0}, own.begin - top), g_.y.dilation),
                       (std::min)(g_.y.kernel, divide_up(own.end - top, g_.y.dilation))};
      if (taps.size() <= 0) continue;
      multiply_grid(tile_, {.height = 1,
                            .width = g_.x.out(),
                            .columns = window,
                            .a = dz + (row - rows.begin) * dz_row_,

                            .b = flipped_,
                            .b_panel = tap_size_,
                            .walk = {.inner = {g_.out_channels, 1, tile_.columns}},
                            .c = windows,
                            .c_row = 0,
                            .c_step = window});
      fold_row(g_, windows, window, top, taps, dx);
    }
  }

  // Adds these rows of each window. Neighbours overlap, so the rows, which do not, go innermost.
  static void fold_row(const Geometry g, const T* windows, Index window, Index top, Range taps,
                       T* dx) {
    using P = Packet<T>;
    const Index channels = g.in_channels;
    for (Index x = 0, width = g.x.out(); x < width; ++x, windows += window) {
      const Index left = g.x.start(x);
      const Index first = (std::max)(Index{0}, -left);
      const Index end = (std::min)(g.x.kernel, g.x.in - left);
      for_each_packet<T>((end - first) * channels, [&](Index i, auto lanes) {
        for (Index tap = taps.begin; tap < taps.end; ++tap) {
          const T* from = windows + (tap * g.x.kernel + first) * channels + i;
          T* to = dx + ((top + tap * g.y.dilation) * g.x.in + left + first) * channels + i;
          (P::load(to, lanes) + P::load(from, lanes)).store(to, lanes);
        }
      });
    }
  }

  Geometry g_;
  Tile<T> tile_;
  bool folds_;
  Index taps_;    // a folded window counts as one
  Index panels_;  // of each group
  Index tap_size_;
  Index dz_row_;
  T* flipped_;
  PerPart<T> windows_;
};

}  // namespace lamina::inline LAMINA_ISA::detail::cpu
