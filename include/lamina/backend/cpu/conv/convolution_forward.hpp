// Implements the forward pass of the direct convolution, which is an implicit GEMM.
//
// Images are channels-last, so the inputs under one row of the kernel are usually contiguous. A
// register tile of output pixels by filters (tile.hpp) can therefore read them straight from the
// padded image, and no im2col copy is needed. Threads divide the bands of rows (bands.hpp) of all
// the samples among them. The weights are usually packed first, into panels that each hold the
// filters of one tile.
#pragma once

#include <algorithm>

#include "lamina/backend/cpu/conv/bands.hpp"
#include "lamina/backend/cpu/conv/grid.hpp"
#include "lamina/backend/cpu/gemm/packing.hpp"
#include "lamina/backend/cpu/parallel.hpp"

namespace lamina::inline LAMINA_ISA::detail::cpu {

// Describes the inputs under one row of the kernel, as `count` contiguous runs of `run` elements
// that start `step` apart. There is a single run unless dilation, groups or spaced-out pixels leave
// gaps, in which case each filter position is a run.
struct KernelRow {
  Index count;
  Index run;
  Index step;

  constexpr explicit KernelRow(const Geometry& g)
      : count(g.x.dilation == 1 && input_pixel_stride(g) == g.group_inputs() ? 1 : g.x.kernel),
        run(g.x.kernel / count * g.group_inputs()),
        step(g.x.dilation * input_pixel_stride(g)) {}
};

// Computes the output of a direct convolution, with the register tile that it is given.
template <concepts::Scalar T>
class ConvolutionForward {
 public:
  // Takes scratch memory from the queue. `prepared` says that the weights will come from `prepare`.
  LAMINA_ONE_COPY ConvolutionForward(Queue<Cpu>& queue, const Geometry& geometry,
                                     const Tile<T>& tile, Index batch, bool prepared)
      : g_(geometry),
        tile_(tile),
        bands_(g_, g_.y.out(), tile.rows),
        padded_{geometry,
                (std::min)(g_.y.out(), divide_up(g_.y.out(), bands_.count()) + 2 * tile.rows)},
        kernel_row_(geometry),
        panels_(divide_up(g_.group_outputs(), tile.columns)),
        // Packing is necessary if the last panel would extend beyond the weights. Otherwise it pays
        // only if there are several panels and the packed copy serves more than one image.
        packs_(g_.group_outputs() % tile.columns != 0 ||
               (g_.groups * panels_ > 1 && (batch > 1 || prepared))),
        packed_(queue.workspace.take<T>(prepared ? 0 : prepared_size())),
        images_(queue.workspace, parts_for(queue, batch * bands_.count(), cost()), padded_.size) {}

  Index prepared_size() const { return packs_ ? g_.groups * panels_ * panel_size() : 0; }
  void prepare(Queue<Cpu> queue, const T* weight, T* to) const {
    if (packs_) pack(queue, weight, to);
  }

  LAMINA_NOINLINE void run(Queue<Cpu> queue, const ConvolutionOperands<T>& op) const {
    if (op.prepared == nullptr) prepare(queue, op.weight, packed_);
    const T* packed = op.prepared != nullptr ? op.prepared : packed_;
    const Index bands = bands_.count();
    parallel_for(queue, op.batch * bands, cost(), [&](Range mine, Index part) {
      std::fill_n(images_[part], padded_.size, T(0));
      for (Index i = mine.begin; i < mine.end; ++i) {
        const Index sample = i / bands;
        const Range rows = bands_.rows(i % bands, g_.y.out());
        convolve(op, packs_ ? packed : op.weight,
                 padded_.pad(op.x + sample * g_.in_size(), rows, images_[part]), rows.size(),
                 op.y + sample * g_.out_size() + rows.begin * g_.x.out() * g_.out_channels);
      }
    });
  }

 private:
  Index cost() const { return g_.out_size() * (g_.depth() + streaming_cost) / bands_.count(); }
  Index panel_size() const { return g_.depth() * tile_.columns; }

  void pack(Queue<Cpu> queue, const T* weight, T* to) const {
    const Index cost = panel_size() * streaming_cost;
    parallel_for(queue, g_.groups * panels_, cost, [&](Range mine, Index /*part*/) {
      for (Index panel = mine.begin; panel < mine.end; ++panel) {
        const Matrix<const T> weights{weight + panel / panels_ * g_.group_outputs(), g_.depth(),
                                      g_.group_outputs(), g_.out_channels};
        const Range filters = piece_of(weights.columns, panel % panels_, tile_.columns);
        pack_panel(submatrix(weights, {0, weights.rows}, filters), to + panel * panel_size(),
                   tile_.columns);
      }
    });
  }

  // Computes `height` rows of the output from a padded band of the input.
  void convolve(const ConvolutionOperands<T>& op, const T* weight, const T* image, Index height,
                T* y) const {
    const auto [runs, run, run_step] = kernel_row_;
    const Index weight_row = packs_ ? tile_.columns : g_.out_channels;
    const SumLoops loops{
        .outer = {runs, run_step, run * weight_row},
        .middle = {g_.y.kernel, g_.y.dilation * padded_.row_stride, runs * run * weight_row},
        .inner = {run, 1, weight_row}};
    const Index b_panel = packs_ ? panel_size() : tile_.columns;
    const Grid<T> grid{.height = height,
                       .width = g_.x.out(),
                       .columns = g_.group_outputs(),
                       .a = image,
                       .b = weight,
                       .b_panel = b_panel,
                       .loops = loops,
                       .c = y,
                       .c_row = g_.x.out() * g_.out_channels,
                       .c_step = g_.out_channels,
                       .epilogue = {.bias = op.bias, .activation = op.activation}};
    compute_groups(tile_, grid, {g_.groups, g_.group_inputs(), panels_ * b_panel});
  }

  Geometry g_;
  Tile<T> tile_;
  Bands bands_;
  PaddedBand padded_;
  KernelRow kernel_row_;
  // This is the number of panels in each group.
  Index panels_;
  bool packs_;
  T* packed_;
  PerPart<T> images_;
};

}  // namespace lamina::inline LAMINA_ISA::detail::cpu
