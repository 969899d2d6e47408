// Direct convolution. With channels last, a row of the kernel is one contiguous run of the image,
// so a tile of output pixels by filters reads the image where it lies, with no unfolded copy.
#pragma once

#include <algorithm>

#include "lamina/backend/cpu/grid.hpp"
#include "lamina/backend/cpu/packing.hpp"
#include "lamina/backend/cpu/parallel.hpp"

namespace lamina::detail::cpu::inline LAMINA_ISA {

// A row of the kernel reads `count` contiguous runs of the image, which start `step` apart.
// Dilation or groups leave gaps, and then each tap is a run.
struct KernelRow {
  Index count;
  Index run;
  Index step;

  constexpr explicit KernelRow(const Geometry& g)
      : count(g.x.dilation == 1 && g.groups == 1 ? 1 : g.x.kernel),
        run(g.x.kernel / count * g.group_inputs()),
        step(g.x.dilation * g.in_channels) {}
};

// One input image inside a border of zeros.
struct PaddedImage {
  Geometry g;

  Index row = g.x.padded() * g.in_channels;
  Index size = g.y.padded() * row;
  bool needed = size > g.in_size();

  // Writes the inside only, so the border is zeroed once for many images.
  template <concepts::Scalar T>
  void fill(const T* image, T* padded) const {
    const Index length = g.x.in * g.in_channels;
    padded += g.y.padding * row + g.x.padding * g.in_channels;
    for (Index y = 0; y < g.y.in; ++y, image += length, padded += row) {
      for_each_packet<T>(length, [=](Index i, auto lanes) {
        Packet<T>::load(image + i, lanes).store(padded + i, lanes);
      });
    }
  }
};

template <concepts::Scalar T>
class ConvolutionForward {
 public:
  // Takes its scratch memory from the queue.
  ConvolutionForward(Queue<Cpu>& queue, const Geometry& geometry, const Tile<T>& tile, Index batch,
                     bool prepared)
      : g_(geometry),
        tile_(tile),
        padded_{geometry},
        kernel_row_(geometry),
        panels_(divide_up(g_.group_outputs(), tile.columns)),
        // One image does not repay packing, unless the last panel would overhang the weights.
        packs_(g_.group_outputs() % tile.columns != 0 ||
               (g_.groups * panels_ > 1 && (batch > 1 || prepared))),
        packed_(queue.workspace.take<T>(prepared ? 0 : prepared_size())),
        images_(queue.workspace, parts_for(queue, batch, cost()),
                padded_.needed ? padded_.size : 0) {}

  Index prepared_size() const { return packs_ ? g_.groups * panels_ * panel_size() : 0; }
  void prepare(Queue<Cpu> queue, const T* weight, T* to) const {
    if (packs_) pack(queue, weight, to);
  }

  LAMINA_NOINLINE void run(Queue<Cpu> queue, const ConvolutionOperands<T>& op) const {
    if (op.prepared == nullptr) prepare(queue, op.weight, packed_);
    parallel_for(queue, op.batch, cost(), [&](Range samples, Index part) {
      if (padded_.needed) std::fill_n(images_[part], padded_.size, T(0));
      for (Index sample = samples.begin; sample < samples.end; ++sample) {
        const T* image = op.x + sample * g_.in_size();
        if (padded_.needed) {
          padded_.fill(image, images_[part]);
          image = images_[part];
        }
        convolve(op, image, op.y + sample * g_.out_size());
      }
    });
  }

 private:
  Index cost() const { return g_.out_size() * (g_.depth() + streaming_cost); }
  Index panel_size() const { return g_.depth() * tile_.columns; }

  void pack(Queue<Cpu> queue, const T* weight, T* to) const {
    const Index cost = panel_size() * streaming_cost;
    parallel_for(queue, g_.groups * panels_, cost, [&](Range mine, Index /*part*/) {
      for (Index panel = mine.begin; panel < mine.end; ++panel) {
        const Matrix<const T> weights{weight + panel / panels_ * g_.group_outputs(), g_.depth(),
                                      g_.group_outputs(), g_.out_channels};
        const Range filters = piece_of(weights.columns, panel % panels_, tile_.columns);
        pack_panel(block_of(weights, {0, weights.rows}, filters), to + panel * panel_size(),
                   tile_.columns);
      }
    });
  }

  void convolve(const ConvolutionOperands<T>& op, const T* image, T* y) const {
    const auto [runs, run, run_step] = kernel_row_;
    const Index weight_row = packs_ ? tile_.columns : g_.out_channels;
    const Walk walk{.outer = {runs, run_step, run * weight_row},
                    .middle = {g_.y.kernel, g_.y.dilation * padded_.row, runs * run * weight_row},
                    .inner = {run, 1, weight_row}};
    const Index b_panel = packs_ ? panel_size() : tile_.columns;
    const Grid<T> grid{.height = g_.y.out(),
                       .width = g_.x.out(),
                       .columns = g_.group_outputs(),
                       .a = image,
                       .a_row = g_.y.stride * padded_.row,
                       .b = packs_ ? (op.prepared ? op.prepared : packed_) : op.weight,
                       .b_panel = b_panel,
                       .walk = walk,
                       .c = y,
                       .c_row = g_.x.out() * g_.out_channels,
                       .c_step = g_.out_channels,
                       .epilogue = {.bias = op.bias, .activation = op.activation}};
    multiply_groups(tile_, grid, {g_.groups, g_.group_inputs(), panels_ * b_panel});
  }

  Geometry g_;
  Tile<T> tile_;
  PaddedImage padded_;
  KernelRow kernel_row_;
  Index panels_;  // of each group
  bool packs_;
  T* packed_;
  PerPart<T> images_;
};

}  // namespace lamina::detail::cpu::inline LAMINA_ISA
