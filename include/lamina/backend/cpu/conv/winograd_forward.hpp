// Implements the forward pass of Winograd's convolution, F(4x4, 3x3) or F(2x2, 5x5), for a stride
// of 1.
//
// The image is cut into overlapping tiles of 6x6 inputs, each of which gives 4x4 or 2x2 outputs.
// For each pair of an input and an output channel, a tile takes 36 multiplications, where the
// direct method takes 144 or 100. Each thread takes a block of tiles at a time through three
// stages:
// - It transforms each tile's inputs (winograd_transforms.hpp).
// - For each of the 36 positions, it runs a GEMM of [tile][input channel] by [input channel][output
//   channel], with the filters transformed to 6x6.
// - It transforms the results back to output pixels, adds the bias and applies any ReLU. Other
//   activations take a separate pass over y at the end.
//
// Small filters are all transformed first. Large ones are transformed in pieces, as they are needed
// (winograd_pieces.hpp), and if there are few tiles the threads divide the filters instead.
//
// The transforms mix all of a tile's pixels, so a tile with a NaN, an infinity or a value far above
// its neighbours is then recomputed directly (winograd_outliers.hpp).
#pragma once

#include <algorithm>
#include <array>
#include <limits>

#include "lamina/backend/cpu/conv/activation_pass.hpp"
#include "lamina/backend/cpu/conv/part_grid.hpp"
#include "lamina/backend/cpu/conv/winograd_pieces.hpp"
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
        in_pieces_(has_large_filters<T>(g)),
        filters_{nullptr, g.in_channels, g.out_channels},
        block_{nullptr, std::clamp(batch * tiling_.per_sample, Index{1}, block_of_tiles<T>(g)),
               in_pieces_ ? g.in_channels : (std::max)(g.in_channels, g.out_channels)},
        parts_(parts_for(queue, batch * tiling_.per_sample * tile_cost<T>(g), 1)),
        blocks_(queue.workspace, parts_,
                block_.size() + (in_pieces_ ? strip_size + Pieces::scratch_size : block_.step)),
        outside_(queue.workspace, parts_, 2 * tiling_.row_size) {
    if (!prepared && !in_pieces_) filters_.data = queue.workspace.take<T>(prepared_size());
  }

  Index prepared_size() const {
    return in_pieces_ ? Pieces::packed_size(tiling_.g) : filters_.size();
  }

  // Writes the transformed filters to `to`, or the packed weights if they are large.
  LAMINA_NOINLINE void prepare(Queue<Cpu> queue, const T* weight, T* to) const {
    const Geometry& g = tiling_.g;
    if (in_pieces_) {
      Pieces{g, weight, nullptr}.pack({0, g.in_channels}, {0, g.out_channels}, to);
      return;
    }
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
    if (op.prepared == nullptr && !in_pieces_) prepare(queue, op.weight, filters_.data);
    const Index per_packet = positions * g.in_channels * P::size;
    const WorkMatrix work{.rows = op.batch * tiling_.per_sample,
                          .columns = in_pieces_ ? divide_up(g.out_channels, P::size) : 1,
                          .row_cost = transform_cost * g.in_channels,
                          .column_cost = filter_transform_cost * per_packet,
                          .element_cost = per_packet};
    PartGrid{work, parts_}.run(queue, [&](Range tiles, Range packets, Index part) {
      run_part(op, tiles,
               {packets.begin * P::size, (std::min)(packets.end * P::size, g.out_channels)}, part);
    });
    if (!needs_activation_pass(op.activation)) return;
    const Index row = g.x.out() * g.out_channels;
    parallel_for(queue, op.batch * g.y.out(), row * streaming_cost,
                 [&](Range rows, Index /*part*/) {
                   activate_in_place(op.activation, op.y + rows.begin * row, rows.size() * row);
                 });
  }

 private:
  using P = Packet<T>;
  // A tile has `side` x `side` outputs.
  static constexpr Index side = points + 1 - Kernel;
  using Pieces = FilterPieces<T, Kernel>;
  // This many scalars hold the sums of the largest block for one piece's output channels.
  static constexpr Index strip_size = positions * ((largest_block + 2) * piece_outputs<T>);

  // Computes some tiles. `outputs` are the channels to compute if the filters are in pieces.
  void run_part(const ConvolutionOperands<T>& op, Range tiles, Range outputs, Index part) const {
    const Geometry& g = tiling_.g;
    T* zeros = outside_[part];
    std::fill_n(zeros, tiling_.row_size, T(0));
    if (!in_pieces_) outputs = {0, g.out_channels};
    MatrixStack<T> inputs = block_.in(blocks_[part] + (in_pieces_ ? 0 : block_.step));
    inputs.columns = g.in_channels;
    // The blocks are of about equal size, in whole register tiles.
    const Index blocks = divide_up(tiles.size(), block_.rows);
    const Index step = (std::min)(block_.rows, round_up(divide_up(tiles.size(), blocks), 8));
    for (Index first = tiles.begin; first < tiles.end; first += step) {
      const Range block{first, (std::min)(first + step, tiles.end)};
      inputs.rows = block.size();
      Suspects suspects;
      transform_inputs(tiling_, tiling_.tile_index(first), op.x, zeros, inputs, suspects);
      if (in_pieces_) {
        multiply_by_pieces(op, inputs, first, outputs, part);
      } else {
        multiply_by_all(op, inputs, block, tiles.end, part);
      }
      for (Index row = 0; row < block.size(); ++row) {
        if (!suspects[to_size(row)]) continue;
        const DirectTile tile = tiling_.direct(first + row);
        if (tile.has_outlier_in_x(op.x)) tile.forward(op, outputs, output_lower_bound(op), zeros);
      }
    }
  }

  // Computes a block's outputs from filters that are already transformed. Meanwhile it prefetches
  // the pixels of the next block, which ends at tile `end` or before.
  void multiply_by_all(const ConvolutionOperands<T>& op, const MatrixStack<T>& inputs, Range block,
                       Index end, Index part) const {
    const Geometry& g = tiling_.g;
    // The const_cast is safe, because the GEMMs only read the filters.
    const MatrixStack<T> filters =
        op.prepared != nullptr ? filters_.in(const_cast<T*>(op.prepared)) : filters_;
    // The two stacks overlap, offset by one matrix. Each GEMM therefore writes over the inputs of
    // the previous one, which are still in the cache.
    MatrixStack<T> sums = inputs.in(blocks_[part]);
    sums.columns = g.out_channels;
    std::array prefetchers{BlockPrefetcher<T>{tiling_, block, end, op.x, g.in_size()},
                           BlockPrefetcher<T>{tiling_, block, end, op.y, g.out_size()}};
    for (Index i = 0; i < positions; ++i) {
      for (BlockPrefetcher<T>& images : prefetchers) images.prefetch_some();
      panel_gemm<false>(inputs[i], filters[i], sums[i]);
    }
    store_outputs(tiling_, tiling_.tile_index(block.begin), op, sums, 0, spare_row(part));
  }

  // Computes some output channels of the block that starts at `tile`, in strips. Plain weights are
  // read faster in long rows, so their strips are wider if there is room for the sums.
  void multiply_by_pieces(const ConvolutionOperands<T>& op, const MatrixStack<T>& inputs,
                          Index tile, Range outputs, Index part) const {
    const Pieces pieces{tiling_.g, op.weight, op.prepared};
    Index width = (op.prepared != nullptr ? 1 : 4) * piece_outputs<T>;
    while (MatrixStack<T>{nullptr, inputs.rows, width}.size() > strip_size)
      width -= piece_outputs<T>;
    T* memory = blocks_[part] + block_.size();
    for (Index first = outputs.begin; first < outputs.end; first += width) {
      const MatrixStack<T> sums{memory, inputs.rows, (std::min)(width, outputs.end - first)};
      pieces.multiply(inputs, first, sums, memory + strip_size);
      store_outputs(tiling_, tiling_.tile_index(tile), op, sums, first, spare_row(part));
    }
  }

  T* spare_row(Index part) const { return outside_[part] + tiling_.row_size; }

  static T output_lower_bound(const ConvolutionOperands<T>& op) {
    return op.activation == Activation::relu ? 0 : -std::numeric_limits<T>::infinity();
  }

  // Transforms a block's sums back to pixels, and stores them with the bias and any ReLU applied.
  // The sums are those of the channels from `first` on.
  LAMINA_FLATTEN LAMINA_NOINLINE static void store_outputs(const Tiling tiling,
                                                           TileIndex tile_index,
                                                           const ConvolutionOperands<T> op,
                                                           const MatrixStack<T> sums, Index first,
                                                           T* spare) {
    const P lower_bound = output_lower_bound(op);
    for (Index row = 0; row < sums.rows; ++row, tiling.advance(tile_index)) {
      const auto square = outputs_at<side>(tiling, tile_index, op.y, spare);
      for_each_packet<T>(sums.columns, [&](Index column, auto lanes) {
        const Index channel = first + column;
        const P bias = load_or(0, op.bias, channel, lanes);
        transform<EvaluateTransposed<side>, T>(sums.reader(row, column), [&](Index i, P sum) {
          if (square.has(i)) maximum(sum + bias, lower_bound).store(square.at(i, channel), lanes);
        });
      });
    }
  }

  Tiling tiling_;
  bool in_pieces_;
  MatrixStack<T> filters_;
  MatrixStack<T> block_;
  Index parts_;
  PerPart<T> blocks_;
  // Each part has two rows that stand in for rows outside the image: one of zeros to read, and one
  // to write.
  PerPart<T> outside_;
};

}  // namespace lamina::inline LAMINA_ISA::detail::cpu::winograd
