// The gradients of Winograd's convolution: each of its stages transposed, last first. One transform
// of dz, the gradient before the fused activation, serves the input's gradient and the weight's.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "lamina/backend/cpu/conv/winograd_forward.hpp"

namespace lamina::inline LAMINA_ISA::detail::cpu::winograd {

// The rows of dx that one thread adds its overlapping tiles to. It starts each just in time.
template <concepts::Scalar T>
struct Canvas {
  T* data;
  const T* bias;
  Range rows;
  Index started = rows.begin;

  void start_until(const Geometry& g, Index end) {
    if (end <= started) return;
    fill_pixels(data + started * g.x.in * g.in_channels, (end - started) * g.x.in, g.in_channels,
                bias);
    started = end;
  }
};

// Which gradients lack a tile's terms, because the tile has an outlier in x or in dy.
enum class LeftOut : std::uint8_t { of_none, of_dweight, of_both };

template <concepts::Scalar T, Index Kernel>
class Backward {
 public:
  // Takes its scratch memory from the queue.
  LAMINA_ONE_COPY Backward(Queue<Cpu>& queue, const Geometry& g, Index batch)
      : tiling_{g},
        filters_{nullptr, g.out_channels, g.in_channels},
        sums_{nullptr, g.in_channels, g.out_channels},
        inputs_{nullptr, block_of_tiles<T>(g), g.in_channels},
        dz_{nullptr, inputs_.rows, g.out_channels},
        parts_(parts_for(queue, batch * tiling_.down, row_cost())),
        own_(queue.workspace, parts_,
             sums_.size() + inputs_.size() + dz_.size() + 3 * tiling_.row_size) {
    filters_.data = queue.workspace.take<T>(filters_.size());
    left_out_ = queue.workspace.take<LeftOut>(batch * tiling_.per_sample);
  }

  LAMINA_NOINLINE void run(Queue<Cpu> queue, const ConvolutionOperands<T>& op) const {
    if (op.batch == 0) return;
    if (op.dx != nullptr) transpose_filters(queue, op.weight);
    parallel_for(queue, op.batch * tiling_.down, row_cost(),
                 [&](Range rows, Index part) { run_part(op, rows, memory_of(part)); });
    if (op.dweight != nullptr) add_weight_gradient(queue, op.dweight);
    add_tiles_left_out(queue, op);
    for (Index part = 0; op.dbias != nullptr && part < parts_; ++part) {
      const T* sums = memory_of(part).dbias;
      apply_serially(tiling_.g.out_channels, AddTo{}, op.dbias, sums);
    }
  }

 private:
  using P = Packet<T>;
  static constexpr Index side = points + 1 - Kernel;

  // One part's.
  struct Memory {
    Stack<T> sums;
    Stack<T> inputs;  // and then their gradients
    Stack<T> dz;
    T* zeros;  // a row
    T* spare;  // a row that takes the gradients beyond the edge
    T* dbias;
  };

  Index row_cost() const { return 2 * tiling_.across * tile_cost<T>(tiling_.g); }

  Memory memory_of(Index part) const {
    T* inputs = own_[part] + sums_.size();
    T* dz = inputs + inputs_.size();
    T* zeros = dz + dz_.size();
    return {sums_.in(own_[part]),     inputs_.in(inputs),          dz_.in(dz), zeros,
            zeros + tiling_.row_size, zeros + 2 * tiling_.row_size};
  }

  void transpose_filters(Queue<Cpu> queue, const T* weight) const {
    const Index inputs = tiling_.g.in_channels;
    const Index outputs = tiling_.g.out_channels;
    const Index cost = positions * P::size * outputs * streaming_cost;
    parallel_for(queue, divide_up(inputs, P::size), cost, [&](Range mine, Index /*part*/) {
      constexpr Index square = P::size * P::size;
      alignas(alignment) std::array<T, to_size(Kernel * Kernel * square)> taps;
      for (Index packet = mine.begin; packet < mine.end; ++packet) {
        const Range columns = piece_of(inputs, packet, P::size);
        for (Index first = 0; first < outputs; first += P::size) {
          const Range rows = piece_of(outputs, first / P::size, P::size);
          for (Index tap = 0; tap < Kernel * Kernel; ++tap) {
            const Matrix<const T> all{weight + tap * inputs * outputs, inputs, outputs};
            transpose_into(block_of(all, columns, rows), taps.data() + tap * square, P::size);
          }
          evaluate_filters<Kernel>(taps.data(), square, P::size, rows, columns.begin, filters_);
        }
      }
    });
  }

  // The first row of dx that belongs to a row of tiles or to those after it.
  Index first_row_of(Index tile_row) const {
    const Corner corner = tiling_.corner(tile_row * tiling_.across);
    const Range all = tiling_.input_rows(corner.sample);
    return corner.row == 0 ? all.begin : std::clamp(tiling_.input_row(corner), all.begin, all.end);
  }

  void run_part(const ConvolutionOperands<T>& op, Range rows, const Memory& memory) const {
    std::fill_n(memory.zeros, 3 * tiling_.row_size, T(0));
    Canvas<T> dx{op.dx, op.dx_bias, {first_row_of(rows.begin), first_row_of(rows.end)}};
    if (op.dx != nullptr) {
      // Tiles above these reach into their rows. Doing them twice spares the threads any waiting.
      Index above = rows.begin;
      while (above % tiling_.down > 0 &&
             tiling_.input_end(tiling_.corner((above - 1) * tiling_.across)) > dx.rows.begin) {
        --above;
      }
      ConvolutionOperands<T> only_dx = op;
      only_dx.dweight = only_dx.dbias = nullptr;
      run_rows(only_dx, {above, rows.begin}, memory, dx, /*owned=*/false);
    }
    run_rows(op, rows, memory, dx, /*owned=*/true);
    if (op.dx != nullptr) dx.start_until(tiling_.g, dx.rows.end);
  }

  LAMINA_NOINLINE void run_rows(const ConvolutionOperands<T>& op, Range rows, const Memory& memory,
                                Canvas<T>& dx, bool owned) const {
    const Geometry& g = tiling_.g;
    const Range tiles{rows.begin * tiling_.across, rows.end * tiling_.across};
    for (Index first = tiles.begin; first < tiles.end; first += dz_.rows) {
      const Index count = (std::min)(dz_.rows, tiles.end - first);
      const Stack<T> inputs = memory.inputs.first(count);
      const Stack<T> dz = memory.dz.first(count);
      const Corner corner = tiling_.corner(first);
      Suspects in_dy;
      Suspects in_x{};
      evaluate_dz(tiling_, corner, op, memory, dz, in_dy);
      if (op.dweight != nullptr) spread_inputs(tiling_, corner, op.x, memory.zeros, inputs, in_x);
      for (Index row = 0; row < count; ++row) {
        LeftOut left_out = LeftOut::of_none;
        if (in_dy[to_size(row)] && tiling_.direct(first + row).has_outlier_in_dy(op.dy)) {
          left_out = LeftOut::of_both;
          dz.clear(row);
        } else if (in_x[to_size(row)] && tiling_.direct(first + row).has_outlier_in_x(op.x)) {
          left_out = LeftOut::of_dweight;
        }
        if (left_out != LeftOut::of_none) inputs.clear(row);
        if (owned) left_out_[first + row] = left_out;
      }
      const auto look = [&](const T* images, Index size) {
        return Lookahead<T>{tiling_, {first, first + count}, tiles.end, images, size};
      };
      std::array ahead{look(op.dy, g.out_size()),
                       look(op.activation != Activation::none ? op.y : nullptr, g.out_size()),
                       look(op.dweight != nullptr ? op.x : nullptr, g.in_size()),
                       look(op.dx, g.in_size())};
      for (Index i = 0; i < positions; ++i) {
        for (Lookahead<T>& images : ahead) images.take_turn();
        if (op.dweight != nullptr) {
          multiply_slabs<true>(inputs[i], dz[i], memory.sums[i], first > tiles.begin);
        }
        if (op.dx != nullptr) multiply_slabs<false>(dz[i], filters_[i], inputs[i]);
      }
      if (op.dx != nullptr) collect_dx(tiling_, corner, inputs, memory.spare, dx);
    }
  }

  LAMINA_FLATTEN LAMINA_NOINLINE static void evaluate_dz(const Tiling tiling, Corner corner,
                                                         const ConvolutionOperands<T> op,
                                                         const Memory memory, const Stack<T> to,
                                                         Suspects& suspects) {
    const T* zeros = memory.zeros;
    // Without an activation the output is not kept, and not needed.
    const bool activated = op.activation != Activation::none;
    for (Index row = 0; row < to.rows; ++row, tiling.advance(corner)) {
      const auto dy = outputs_at<side>(tiling, corner, op.dy, zeros);
      const auto y = outputs_at<side>(tiling, corner, activated ? op.y : op.dy, zeros);
      QuickTest<T> test;
      for (Index channel = 0; channel < to.columns; channel += P::size) {
        const Index lanes = (std::min)(P::size, to.columns - channel);
        Line<T, side * side> dz;
        const auto fill = [&](auto count, auto kind) {
          LAMINA_UNROLL
          for (Index i = 0; i < side * side; ++i) {
            dz[to_size(i)] =
                activation_gradient(kind, y.load(i, channel, count), dy.load(i, channel, count));
          }
        };
        if (lanes == P::size && !activated) {
          fill(Whole{}, known_activation<Activation::none>);
        } else if (lanes == P::size && op.activation == Activation::relu) {
          fill(Whole{}, known_activation<Activation::relu>);
        } else {
          fill(lanes, op.activation);
        }

        // The tile's four corners are the anchors.
        LAMINA_UNROLL
        for (const P value : dz) test.add(value);
        LAMINA_UNROLL
        for (std::size_t i = 0; i < 4; ++i)
          test.add_anchor(i, dz[(i / 2 * side + i % 2) * (side - 1)]);

        transform<Evaluate<side>, T>([&](Index i) { return dz[to_size(i)]; },
                                     to.writer(row, channel));
        if (op.dbias == nullptr) continue;
        P sum = T(0);
        LAMINA_UNROLL
        for (const P value : dz) sum += value;
        (P::load(memory.dbias + channel) + sum).store(memory.dbias + channel);
      }
      suspects[to_size(row)] = test.is_suspect(to.columns);
    }
  }

  LAMINA_FLATTEN LAMINA_NOINLINE static void collect_dx(const Tiling tiling, Corner corner,
                                                        const Stack<T> from, T* spare,
                                                        Canvas<T>& dx) {
    for (Index row = 0; row < from.rows; ++row, tiling.advance(corner)) {
      const Range all = tiling.input_rows(corner.sample);
      const Range rows{(std::max)(all.begin, dx.rows.begin), (std::min)(all.end, dx.rows.end)};
      dx.start_until(tiling.g, (std::min)(rows.end, tiling.input_end(corner)));
      const auto square = inputs_at(tiling, corner, rows, dx.data, spare);
      for_each_packet<T>(from.columns, [&](Index channel, auto lanes) {
        transform<Collect, T>(from.reader(row, channel), [&](Index i, P value) {
          if (!square.has(i)) return;
          T* target = square.at(i, channel);
          (P::load(target, lanes) + value).store(target, lanes);
        });
      });
    }
  }

  void add_weight_gradient(Queue<Cpu> queue, T* dweight) const {
    const Index inputs = tiling_.g.in_channels;
    const Index outputs = tiling_.g.out_channels;
    const Index cost = parts_ * positions * outputs * streaming_cost;
    parallel_for(queue, inputs, cost, [&](Range mine, Index /*part*/) {
      for (Index first = mine.begin; first < mine.end; first += P::size) {
        for (Index column = 0; column < outputs; column += P::size) {
          for (Index row = first; row < (std::min)(first + P::size, mine.end); ++row) {
            add_filters(row, column, dweight + row * outputs + column, inputs * outputs);
          }
        }
      }
    });
  }

  // Each thread takes some input channels of every such tile, so the order of the sums is fixed.
  LAMINA_NOINLINE void add_tiles_left_out(Queue<Cpu> queue,
                                          const ConvolutionOperands<T>& op) const {
    const Index tiles = op.batch * tiling_.per_sample;
    const Index count = tiles - std::count(left_out_, left_out_ + tiles, LeftOut::of_none);
    if (count == 0) return;
    const Index cost = count * positions * tiling_.g.out_channels * streaming_cost;
    parallel_for(queue, tiling_.g.in_channels, cost, [&](Range channels, Index /*part*/) {
      for (Index tile = 0; tile < tiles; ++tile) {
        if (left_out_[tile] == LeftOut::of_none) continue;
        ConvolutionOperands<T> lacking = op;
        if (left_out_[tile] == LeftOut::of_dweight) lacking.dx = nullptr;
        tiling_.direct(tile).backward(lacking, channels);
      }
    });
  }

  // One packet of each tap.
  LAMINA_NOINLINE void add_filters(Index row, Index column, T* taps,
                                   Index filter_position_step) const {
    const Index lanes = (std::min)(P::size, sums_.columns - column);
    Line<T, positions> totals;
    totals.fill(T(0));
    for (Index part = 0; part < parts_; ++part) {
      auto read = sums_.in(own_[part]).reader(row, column);
      for (Index i = 0; i < positions; ++i) totals[to_size(i)] += read(i);
    }
    transform<Moments<Kernel>, T>([&](Index i) { return totals[to_size(i)] * weight_of<T>(i); },
                                  [&](Index i, P value) {
                                    T* target = taps + tap_of<Kernel>(i) * filter_position_step;
                                    (P::load(target, lanes) + value).store(target, lanes);
                                  });
  }

  Tiling tiling_;
  Stack<T> filters_;  // transposed
  Stack<T> sums_;
  Stack<T> inputs_;
  Stack<T> dz_;
  Index parts_;
  PerPart<T> own_;
  LeftOut* left_out_;  // for each tile
};

}  // namespace lamina::inline LAMINA_ISA::detail::cpu::winograd
