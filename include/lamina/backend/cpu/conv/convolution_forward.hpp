// Implements the forward pass of the direct convolution, which is an implicit GEMM.
//
// Images are channels-last, so the inputs under one row of the kernel are usually contiguous. A
// register tile of output pixels by filters (tile.hpp) can therefore read them straight from the
// padded image, and no im2col copy is needed. The weights are packed first, into panels that each
// hold the filters of one tile. Threads divide the rows of the whole batch, or the panels, or both
// (part_grid.hpp), and each computes its rows in blocks (blocks.hpp).
#pragma once

#include <algorithm>

#include "lamina/backend/cpu/conv/part_grid.hpp"
#include "lamina/backend/cpu/conv/windows.hpp"
#include "lamina/backend/cpu/gemm/packing.hpp"

namespace lamina::inline LAMINA_ISA::detail::cpu {

// Computes the output of a direct convolution, with the register tile that it is given.
template <concepts::Scalar T>
class ConvolutionForward {
 public:
  // Takes scratch memory from the queue. `prepared` says that the weights will come from `prepare`.
  LAMINA_ONE_COPY ConvolutionForward(Queue<Cpu>& queue, const Geometry& geometry,
                                     const DirectTiles<T>& tiles, Index batch, bool prepared)
      : g_(geometry),
        tile_(tiles.output),
        bundle_size_(tiles.bundle_size),
        layout_(input_layout(g_, bundle_size_)),
        panels_(divide_up(bundle_size_ * g_.group_outputs(), tile_.columns)),
        parts_(parts_for(queue,
                         (batch * g_.out_size() + streaming_cost / 2 * g_.out_channels) *
                             (g_.depth() + streaming_cost),
                         1)),
        buffer_size_((std::min)(batch * g_.y.padded() * layout_.row_step(),
                                (std::max)(block_size(), g_.y.span() * layout_.row_step()))),
        packed_(queue.workspace.take<T>(prepared ? 0 : prepared_size())),
        buffers_(queue.workspace, parts_, needs_input_copy(g_, bundle_size_) ? buffer_size_ : 0) {}

  Index prepared_size() const { return all_panels() * panel_size(); }

  LAMINA_NOINLINE void prepare(Queue<Cpu> queue, const T* weight, T* to) const {
    const Index cost = panel_size() * streaming_cost;
    parallel_for(queue, all_panels(), cost, [&](Range mine, Index /*part*/) {
      for (Index panel = mine.begin; panel < mine.end; ++panel) {
        const Bundle bundle = filters_of(panel / panels_);
        const Range columns = piece_of(bundle.width(), panel % panels_, tile_.columns);
        T* packed = to + panel * panel_size();
        if (columns.size() < tile_.columns) std::fill_n(packed, panel_size(), T(0));
        copy_bundle(bundle, columns, g_.depth(), weight + bundle.first, g_.out_channels, packed,
                    tile_.columns);
      }
    });
  }

  LAMINA_NOINLINE void run(Queue<Cpu> queue, const ConvolutionOperands<T>& op) const {
    if (op.prepared == nullptr) prepare(queue, op.weight, packed_);
    // Threads that divide the groups do not read the same inputs.
    const Index inputs = g_.groups > 1 ? 0 : g_.y.stride * g_.x.in * g_.in_channels;
    const WorkMatrix work{
        .rows = op.batch * g_.y.out(),
        .columns = all_panels(),
        .row_cost = (inputs + g_.x.out() * tile_.columns) * streaming_cost / 2,
        .column_cost = panel_size() * streaming_cost / 2,
        .element_cost = g_.x.out() * (panel_size() + tile_.columns * streaming_cost)};
    PartGrid{work, parts_}.run(
        queue, [&](Range rows, Range panels, Index part) { run_part(op, rows, panels, part); });
  }

 private:
  // Each block reads all the filters, so large filters need larger blocks.
  Index block_size() const {
    return std::clamp(g_.depth() * g_.group_outputs() / 8, block_scalars, 4 * block_scalars);
  }
  Index all_panels() const { return divide_up(g_.groups, bundle_size_) * panels_; }
  Index panel_size() const { return g_.depth() * tile_.columns; }
  Bundle filters_of(Index bundle) const {
    return Bundle::of(g_.out_channels, g_.groups, bundle_size_, bundle);
  }

  Blocks blocks_of(Range rows, bool activates_later) const {
    const Index height = g_.y.out();
    const Index room = buffer_size_ / layout_.row_step();
    Index most_rows = (room - g_.y.span()) / g_.y.stride + 1;
    if (g_.groups > 1) {
      // The bundles share cache lines, so all of them must compute a block while it is in the
      // cache. That matters less than filling the tiles of small images.
      const Index row_size = g_.y.stride * g_.x.in * g_.in_channels + g_.x.out() * g_.out_channels;
      most_rows = (std::min)(most_rows, (std::max)(block_scalars / row_size, 4 * g_.y.span()));
    }
    Index most_samples = room / rows_under(g_.y, {0, height}).size();
    if (activates_later) {
      // A block's results should stay in the cache, unless reading the filters again costs more.
      const Index results = (std::max)(block_scalars / 2, 2 * g_.depth() * g_.out_channels);
      most_rows = (std::min)(most_rows, results / (g_.x.out() * g_.out_channels));
      most_samples = (std::min)(most_samples, results / g_.out_size());
    }
    return {rows, height, most_rows, most_samples};
  }

  void run_part(const ConvolutionOperands<T>& op, Range rows, Range panels, Index part) const {
    const T* packed = op.prepared != nullptr ? op.prepared : packed_;
    PaddedBuffer<T> buffer{layout_, buffers_[part]};
    // With groups, a thread's channels need not be adjacent, so each tile is activated by itself.
    const bool activates_later = needs_activation_pass(op.activation) && g_.groups == 1;
    const Activation in_tiles = activates_later ? Activation::none : op.activation;
    for (Blocks blocks = blocks_of(rows, activates_later); !blocks.empty();) {
      const Block block = blocks.take();
      for (Index bundle = panels.begin / panels_; bundle * panels_ < panels.end; ++bundle) {
        const Index first = bundle * panels_;
        const Bundle inputs = Bundle::of(g_.in_channels, g_.groups, bundle_size_, bundle);
        const Bundle filters = filters_of(bundle);
        const Windows<T> windows{
            .y = {g_.y},
            .x = {g_.x},
            .samples = block.samples.size(),
            .rows = block.rows,
            .source = input_of(g_, op.x, block, inputs,
                               needs_input_copy(g_, bundle_size_) ? &buffer : nullptr),
            .depth = inputs.channels,
            .panels = packed + first * panel_size(),
            .kernel = {g_.y.kernel, g_.x.kernel},
            .bundle = filters,
            .columns = {(std::max)(Index{0}, panels.begin - first) * tile_.columns,
                        (std::min)(filters.width(), (panels.end - first) * tile_.columns)},
            .result = op.y + block.samples.begin * g_.out_size(),
            .result_size = {g_.y.out(), g_.x.out()},
            .result_channels = g_.out_channels,
            .epilogue = {.bias = op.bias, .activation = in_tiles}};
        windows.compute(tile_);
        if (activates_later) activate_block(op, block, windows.columns);
      }
    }
  }

  // A block with several samples has all their rows, so its pixels are always consecutive.
  void activate_block(const ConvolutionOperands<T>& op, const Block& block, Range channels) const {
    const Index step = g_.out_channels;
    const Index pixels = block.samples.size() * block.rows.size() * g_.x.out();
    T* y = op.y + block.samples.begin * g_.out_size() + block.rows.begin * g_.x.out() * step;
    const Index together = channels.size() == step ? pixels : 1;
    for (Index pixel = 0; pixel < pixels; pixel += together) {
      activate_in_place(op.activation, y + pixel * step + channels.begin,
                        together * channels.size());
    }
  }

  Geometry g_;
  Tile<T> tile_;
  Index bundle_size_;
  PaddedLayout layout_;
  // This is the number of panels in each bundle.
  Index panels_;
  Index parts_;
  // This also bounds the blocks of an input that is read in place.
  Index buffer_size_;
  T* packed_;
  PerPart<T> buffers_;
};

}  // namespace lamina::inline LAMINA_ISA::detail::cpu
