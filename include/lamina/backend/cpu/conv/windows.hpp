// Slides a convolution's windows over one block and bundle, with the register tiles of grid.hpp.
// This computes both the output and each phase of the input gradient.
//
// In a small image, much of a padded window is zeros. The windows are then split into rectangles
// that have the same filter positions inside the image, and each rectangle sums over only those.
// That pays if the block has enough samples to fill the tiles of a corner's single window.
#pragma once

#include <algorithm>

#include "lamina/backend/cpu/conv/blocks.hpp"
#include "lamina/backend/cpu/conv/depthwise_row.hpp"
#include "lamina/backend/cpu/conv/grid.hpp"
#include "lamina/backend/cpu/conv/window_axes.hpp"

namespace lamina::inline LAMINA_ISA::detail::cpu {

// The register tiles of a direct convolution, and the number of groups that they compute together.
template <concepts::Scalar T>
struct DirectTiles {
  Index bundle_size = 1;
  Tile<T> output{};
  Tile<T> weight_gradient{};
  Tile<T> input_gradient{};
  // A depthwise convolution has no tiles, but may have this kernel for its forward pass.
  DepthwiseRowKernel<T> depthwise_row = nullptr;
};

template <concepts::Scalar T>
struct Windows {
  AxisMapping y;
  AxisMapping x;
  // These are the samples and the rows of windows to compute.
  Index samples;
  Range rows;
  BlockPixels<T> source;
  // Each group has this many channels in the source.
  Index depth;
  // The bundle's weights are packed as [panel][kernel row][kernel column][depth][column].
  const T* panels;
  InputSize kernel;
  Bundle bundle;
  Range columns;
  // This points to the start of the block's first sample.
  T* result;
  InputSize result_size;
  Index result_channels;
  Epilogue<T> epilogue;

  LAMINA_ONE_COPY void compute(const Tile<T>& tile) const {
    if (rows.size() <= 0) return;
    if (!gains_from_skipping(tile.heights)) {
      compute(tile, whole(y.axis, rows), whole(x.axis, {0, x.axis.out()}), columns);
      return;
    }
    // One panel at a time stays in the cache for all the rectangles.
    for (Index first = columns.begin; first < columns.end; first += tile.columns) {
      for_each_rectangle([&](const Side& down, const Side& across) {
        compute(tile, down, across, {first, (std::min)(first + tile.columns, columns.end)});
      });
    }
  }

 private:
  // One side of a rectangle of windows, with the positions in each window that are summed.
  struct Side {
    Range windows;
    Range filter_positions;
  };

  static Side whole(const WindowAxis& axis, Range windows) { return {windows, {0, axis.kernel}}; }

  static Side inside_image(const WindowAxis& axis, Range windows) {
    const WindowRun run{axis, windows.begin};
    return {{windows.begin, (std::min)(windows.begin + run.windows, windows.end)},
            {run.first_filter_position, run.first_filter_position + run.filter_positions}};
  }

  void for_each_rectangle(const Callable<Side, Side> auto& visit) const {
    const Index width = x.axis.out();
    for (Index row = rows.begin; row < rows.end;) {
      const Side down = inside_image(y.axis, {row, rows.end});
      for (Index column = 0; column < width;) {
        const Side across = inside_image(x.axis, {column, width});
        visit(down, across);
        column = across.windows.end;
      }
      row = down.windows.end;
    }
  }

  bool gains_from_skipping(const TileHeights& heights) const {
    // Starting a grid takes about as long as this many steps for one position.
    constexpr Index overhead = 256;
    const Index width = x.axis.out();
    const Index all =
        heights.covering(samples * rows.size() * width) * y.axis.kernel * x.axis.kernel * depth;
    const Index inside = products_inside(y.axis, rows) * products_inside(x.axis, {0, width});
    if (10 * inside * samples * depth >= 9 * all) return false;
    Index cost = 0;
    for_each_rectangle([&](const Side& down, const Side& across) {
      cost += overhead + heights.covering(samples * down.windows.size() * across.windows.size()) *
                             down.filter_positions.size() * across.filter_positions.size() * depth;
    });
    return 20 * cost < 19 * all;
  }

  LAMINA_NOINLINE void compute(const Tile<T>& tile, const Side& down, const Side& across,
                               Range some_columns) const {
    const auto first_input = [](const AxisMapping& axis, const Side& side) {
      return axis.axis.start(side.windows.begin) + side.filter_positions.begin * axis.axis.dilation;
    };
    const auto first_weight = [](const AxisMapping& axis, const Side& side) {
      return axis.first_filter_position + side.filter_positions.begin * axis.filter_position_step;
    };
    const bool sums = down.filter_positions.size() > 0 && across.filter_positions.size() > 0;
    const Index position_size = depth * tile.columns;
    const Index position = first_weight(y, down) * kernel.width + first_weight(x, across);
    const Index result_row = result_size.width * result_channels;
    const Grid<T> grid{
        .samples = {samples, source.sample_step, result_size.height * result_row},
        .down = {down.windows.size(), y.axis.stride * source.row_step, y.result_step * result_row},
        .across = {across.windows.size(), x.axis.stride * source.pixel_step,
                   x.result_step * result_channels},
        .bundle = bundle,
        .columns = some_columns,
        .a = sums ? source.at(first_input(y, down), first_input(x, across)) : source.data,
        .b = panels + (sums ? position * position_size : 0),
        .b_panel = kernel.height * kernel.width * position_size,
        .loops = {.outer = {sums ? down.filter_positions.size() : 0,
                            y.axis.dilation * source.row_step,
                            y.filter_position_step * kernel.width * position_size},
                  .middle = {across.filter_positions.size(), x.axis.dilation * source.pixel_step,
                             x.filter_position_step * position_size},
                  .inner = {depth, bundle.size, tile.columns}},
        .c = result + (y.first_result + down.windows.begin * y.result_step) * result_row +
             (x.first_result + across.windows.begin * x.result_step) * result_channels,
        .epilogue = epilogue,
        // A rectangle at the edge has too few tiles to spread the prefetching over.
        .prefetches = down.filter_positions.size() == y.axis.kernel &&
                      across.filter_positions.size() == x.axis.kernel};
    GridLoops<T>::run(tile, grid);
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail::cpu
