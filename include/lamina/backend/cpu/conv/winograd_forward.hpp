// Winograd's convolution, for 3x3 and 5x5 kernels of stride 1. A tile of 6x6 inputs gives 4x4 or
// 2x2 outputs from 36 products over the channels, in place of 144 or 100.
#pragma once

#include <algorithm>
#include <array>
#include <limits>

#include "lamina/backend/cpu/conv/winograd_tiles.hpp"
#include "lamina/backend/cpu/elementwise.hpp"
#include "lamina/backend/cpu/gemm/packing.hpp"
#include "lamina/backend/cpu/parallel.hpp"

namespace lamina::inline LAMINA_ISA::detail::cpu::winograd {

template <concepts::Scalar T, Index Kernel>
class Forward {
 public:
  // Takes its scratch memory from the queue, with room for the filters unless they are `prepared`.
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

  LAMINA_NOINLINE void prepare(Queue<Cpu> queue, const T* weight, T* to) const {
    const Geometry& g = tiling_.g;
    const Stack<T> filters = filters_.in(to);
    const Index cost = positions * g.out_channels * streaming_cost;
    parallel_for(queue, g.in_channels, cost, [&](Range mine, Index /*part*/) {
      for (Index first = mine.begin; first < mine.end; first += P::size) {
        const Range rows{first, (std::min)(first + P::size, mine.end)};
        for (Index column = 0; column < g.out_channels; column += P::size) {
          evaluate_filters<Kernel>(weight + first * g.out_channels + column,
                                   g.in_channels * g.out_channels, g.out_channels, rows, column,
                                   filters);
        }
      }
    });
  }

  LAMINA_NOINLINE void run(Queue<Cpu> queue, const ConvolutionOperands<T>& op) const {
    const Geometry& g = tiling_.g;
    if (op.prepared == nullptr) prepare(queue, op.weight, filters_.data);
    // The products only read them.
    const Stack<T> filters =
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
  static constexpr Index side = points + 1 - Kernel;

  void run_part(const ConvolutionOperands<T>& op, const Stack<T>& filters, Range tiles,
                Index part) const {
    const Geometry& g = tiling_.g;
    T* zeros = outside_[part];
    std::fill_n(zeros, tiling_.row_size, T(0));
    // Each product overwrites the inputs of the one before it, which are still in the cache.
    Stack<T> sums = block_.in(blocks_[part]);
    Stack<T> inputs = block_.in(blocks_[part] + block_.step);
    sums.columns = g.out_channels;
    inputs.columns = g.in_channels;
    for (Index first = tiles.begin; first < tiles.end; first += block_.rows) {
      sums.rows = inputs.rows = (std::min)(block_.rows, tiles.end - first);
      const Corner corner = tiling_.corner(first);
      Suspects suspects;
      spread_inputs(tiling_, corner, op.x, zeros, inputs, suspects);
      const Range block{first, first + sums.rows};
      std::array ahead{Lookahead<T>{tiling_, block, tiles.end, op.x, g.in_size()},
                       Lookahead<T>{tiling_, block, tiles.end, op.y, g.out_size()}};
      for (Index i = 0; i < positions; ++i) {
        for (Lookahead<T>& images : ahead) images.take_turn();
        multiply_slabs<false>(inputs[i], filters[i], sums[i]);
      }
      store_outputs(tiling_, corner, op, sums, zeros + tiling_.row_size);
      for (Index row = 0; row < sums.rows; ++row) {
        if (!suspects[to_size(row)]) continue;
        const DirectTile tile = tiling_.direct(first + row);
        if (tile.has_outlier_in_x(op.x)) tile.forward(op, least_output(op), zeros);
      }
    }
  }

  static T least_output(const ConvolutionOperands<T>& op) {
    return op.activation == Activation::relu ? 0 : -std::numeric_limits<T>::infinity();
  }

  LAMINA_FLATTEN LAMINA_NOINLINE static void store_outputs(const Tiling tiling, Corner corner,
                                                           const ConvolutionOperands<T> op,
                                                           const Stack<T> sums, T* spare) {
    const P least = least_output(op);
    for (Index row = 0; row < sums.rows; ++row, tiling.advance(corner)) {
      const auto square = outputs_at<side>(tiling, corner, op.y, spare);
      for_each_packet<T>(sums.columns, [&](Index channel, auto lanes) {
        const P bias = load_or(0, op.bias, channel, lanes);
        transform<Moments<side>, T>(sums.reader(row, channel), [&](Index i, P sum) {
          if (square.has(i)) maximum(sum + bias, least).store(square.at(i, channel), lanes);
        });
      });
    }
  }

  Tiling tiling_;
  Stack<T> filters_;
  Stack<T> block_;
  Index parts_;
  PerPart<T> blocks_;
  PerPart<T> outside_;  // a row of zeros, then one that takes the outputs beyond the edge
};

}  // namespace lamina::inline LAMINA_ISA::detail::cpu::winograd
