// Implements the forward pass of Winograd's convolution, F(4x4, 3x3) or F(2x2, 5x5), for a stride
// of 1.
//
// The image is cut into overlapping tiles of 6x6 inputs, each of which gives 4x4 or 2x2 outputs.
// For each pair of an input and an output channel, a tile takes 36 multiplications, where the
// direct method takes 144 or 100. The filters are transformed to 6x6 first. Each thread then takes
// a block of tiles at a time through three stages:
// - It transforms each tile's inputs (winograd_transforms.hpp).
// - For each of the 36 positions, it runs a GEMM of [tile][input channel] by [input channel][output
//   channel]. Meanwhile it prefetches the pixels of the next block.
// - It transforms the results back to output pixels, adds the bias and applies any ReLU. Other
//   activations take a separate pass over y at the end.
//
// The transforms mix all of a tile's pixels, so a tile with a NaN, an infinity or a value far above
// its neighbours is then recomputed directly (winograd_outliers.hpp).
#pragma once

#include <algorithm>
#include <array>
#include <limits>

#include "lamina/backend/cpu/conv/winograd_tiles.hpp"
#include "lamina/backend/cpu/elementwise.hpp"
#include "lamina/backend/cpu/gemm/packing.hpp"
#include "lamina/backend/cpu/parallel.hpp"

namespace lamina::inline LAMINA_ISA::detail::cpu::winograd {

// Computes the output for a `Kernel` x `Kernel` filter.
template <concepts::Scalar T, Index Kernel>
class Forward {
 public:
  // Takes scratch memory from the queue, including room for the transformed filters unless they are
  // `prepared`.
  LAMINA_ONE_COPY Forward(Queue<Cpu>& queue, const Geometry& g, Index batch, bool prepared)
      : tiling_{g},
        filters_{nullptr, g.in_channels, g.out_channels},
        block_{nullptr, block_of_tiles<T>(g), (std::max)(g.in_channels, g.out_channels)},
        parts_(parts_for(queue, batch * tiling_.per_sample, tile_cost<T>(g))),
        blocks_(queue.workspace, parts_, block_.size() + block_.step),
        outside_(queue.workspace, parts_, 2 * tiling_.row_size) {
    if (!prepared) filters_.data = queue.workspace.take<T>(prepared_size());
  }

  Index prepared_size() const { return filters_.size(); }

  // Writes the transformed filters to `to`.
  LAMINA_NOINLINE void prepare(Queue<Cpu> queue, const T* weight, T* to) const {
    const Geometry& g = tiling_.g;
    const MatrixStack<T> filters = filters_.in(to);
    const Index cost = positions * g.out_channels * streaming_cost;
    parallel_for(queue, g.in_channels, cost, [&](Range mine, Index /*part*/) {
      for (Index first = mine.begin; first < mine.end; first += P::size) {
        const Range rows{first, (std::min)(first + P::size, mine.end)};
        for (Index column = 0; column < g.out_channels; column += P::size) {
          transform_filters<Kernel>(weight + first * g.out_channels + column,
                                    g.in_channels * g.out_channels, g.out_channels, rows, column,
                                    filters);
        }
      }
    });
  }

  LAMINA_NOINLINE void run(Queue<Cpu> queue, const ConvolutionOperands<T>& op) const {
    const Geometry& g = tiling_.g;
    if (op.prepared == nullptr) prepare(queue, op.weight, filters_.data);
    // The const_cast is safe, because the GEMMs only read the filters.
    const MatrixStack<T> filters =
        op.prepared != nullptr ? filters_.in(const_cast<T*>(op.prepared)) : filters_;
    parallel_for(queue, op.batch * tiling_.per_sample, tile_cost<T>(g),
                 [&](Range tiles, Index part) { run_part(op, filters, tiles, part); });
    if (op.activation != Activation::none && op.activation != Activation::relu) {
      for_each(queue, op.batch * g.out_size(), Activate{op.activation}, op.y,
               static_cast<const T*>(op.y));
    }
  }

 private:
  using P = Packet<T>;
  // A tile has `side` x `side` outputs.
  static constexpr Index side = points + 1 - Kernel;

  void run_part(const ConvolutionOperands<T>& op, const MatrixStack<T>& filters, Range tiles,
                Index part) const {
    const Geometry& g = tiling_.g;
    T* zeros = outside_[part];
    std::fill_n(zeros, tiling_.row_size, T(0));
    // The two stacks overlap, offset by one matrix. Each GEMM therefore writes over the inputs of
    // the previous one, which are still in the cache.
    MatrixStack<T> sums = block_.in(blocks_[part]);
    MatrixStack<T> inputs = block_.in(blocks_[part] + block_.step);
    sums.columns = g.out_channels;
    inputs.columns = g.in_channels;
    for (Index first = tiles.begin; first < tiles.end; first += block_.rows) {
      sums.rows = inputs.rows = (std::min)(block_.rows, tiles.end - first);
      const TileIndex tile_index = tiling_.tile_index(first);
      Suspects suspects;
      transform_inputs(tiling_, tile_index, op.x, zeros, inputs, suspects);
      const Range block{first, first + sums.rows};
      std::array prefetchers{BlockPrefetcher<T>{tiling_, block, tiles.end, op.x, g.in_size()},
                             BlockPrefetcher<T>{tiling_, block, tiles.end, op.y, g.out_size()}};
      for (Index i = 0; i < positions; ++i) {
        for (BlockPrefetcher<T>& images : prefetchers) images.prefetch_some();
        panel_gemm<false>(inputs[i], filters[i], sums[i]);
      }
      store_outputs(tiling_, tile_index, op, sums, zeros + tiling_.row_size);
      for (Index row = 0; row < sums.rows; ++row) {
        if (!suspects[to_size(row)]) continue;
        const DirectTile tile = tiling_.direct(first + row);
        if (tile.has_outlier_in_x(op.x)) tile.forward(op, output_lower_bound(op), zeros);
      }
    }
  }

  static T output_lower_bound(const ConvolutionOperands<T>& op) {
    return op.activation == Activation::relu ? 0 : -std::numeric_limits<T>::infinity();
  }

  // Transforms a block's sums back to pixels, and stores them with the bias and any ReLU applied.
  LAMINA_FLATTEN LAMINA_NOINLINE static void store_outputs(const Tiling tiling,
                                                           TileIndex tile_index,
                                                           const ConvolutionOperands<T> op,
                                                           const MatrixStack<T> sums, T* spare) {
    const P lower_bound = output_lower_bound(op);
    for (Index row = 0; row < sums.rows; ++row, tiling.advance(tile_index)) {
      const auto square = outputs_at<side>(tiling, tile_index, op.y, spare);
      for_each_packet<T>(sums.columns, [&](Index channel, auto lanes) {
        const P bias = load_or(0, op.bias, channel, lanes);
        transform<EvaluateTransposed<side>, T>(sums.reader(row, channel), [&](Index i, P sum) {
          if (square.has(i)) maximum(sum + bias, lower_bound).store(square.at(i, channel), lanes);
        });
      });
    }
  }

  Tiling tiling_;
  MatrixStack<T> filters_;
  MatrixStack<T> block_;
  Index parts_;
  PerPart<T> blocks_;
  // Each part has two rows that stand in for rows outside the image: one of zeros to read, and one
  // to write.
  PerPart<T> outside_;
};

}  // namespace lamina::inline LAMINA_ISA::detail::cpu::winograd
