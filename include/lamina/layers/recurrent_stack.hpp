// The passes of a stack of recurrent layers. All that need not go step by step is done in large
// products. Sizes are values here, so this is compiled once for a cell, whatever the shapes.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "lamina/backend/backend.hpp"
#include "lamina/backend/recurrence_kernels.hpp"
#include "lamina/layers/dropout.hpp"

namespace lamina::inline LAMINA_ISA::detail {

struct StackShape {
  Index steps = 0;
  Index features = 0;
  Index hidden = 0;
  Index layers = 1;
  Index directions = 1;
  bool last_only = false;
  bool padded = false;  // whether there are lengths

  // The sizes of a step of a layer's output and of its input.
  constexpr Index width() const { return directions * hidden; }
  constexpr Index inputs(Index layer) const { return layer == 0 ? features : width(); }
  // Of a sample, between two layers.
  constexpr Index sequence() const { return steps * width(); }
  // Of a sample: each layer's records, and the outputs of all but the top one.
  constexpr Index saved(Index gates) const { return (layers * (gates + 3) - 1) * sequence(); }
};

// The parameters of one direction of one layer, or their gradients. Each pair has the input's side
// first. Weights are [input][gate][hidden].
template <concepts::ViewElement T>
struct CellParameters {
  std::array<T*, 2> weight{};
  std::array<T*, 2> bias{};
  std::array<const T*, 2> prepared{};  // what prepare_factor made of each weight, if anything
};

template <concepts::Scalar T>
struct StackOperands {
  StackShape shape{};
  Index batch = 0;
  const std::int64_t* lengths = nullptr;
  std::span<const CellParameters<const T>> parameters{};  // [layer][direction]
  std::span<const CellParameters<T>> gradients{};
  const T* x = nullptr;
  T* y = nullptr;
  const T* dy = nullptr;
  T* dx = nullptr;
  T* saved = nullptr;    // in training; any masks follow the scalars
  T* carried = nullptr;  // [layer][state][hidden], for a batch of one
  double dropout = 0;
  RandomSource random{};
};

struct SetToZero {
  template <Lanes V>
  LAMINA_HOST_DEVICE void operator()(V& x) const {
    x = V(0);
  }
};

template <concepts::Device D, RecurrentCell Cell, concepts::Scalar T>
class RecurrentStack {
  using Operands = StackOperands<T>;
  using Kernel = Recurrence<D, Cell, T>;

 public:
  static std::size_t workspace(Queue<D> queue, Operands o, bool training) {
    if (!training) o.batch = (std::min)(o.batch, samples_at_once(o.shape));
    // Backward takes all that a training pass's forward does, and more.
    take_scratch(queue, o, training ? Pass::backward : Pass::inference);
    return (std::max)(MatrixKernels<D, T>::workspace(queue),
                      Kernel::workspace(queue, sweep_of(o, 0)));
  }

  LAMINA_NOINLINE static void forward(Queue<D> queue, const Operands& o) {
    const StackShape& shape = o.shape;
    const Index group = o.saved != nullptr ? o.batch : samples_at_once(shape);
    for (Index first = 0; first < o.batch; first += group) {
      Operands part = o;
      part.batch = (std::min)(group, o.batch - first);
      part.x += first * shape.steps * shape.features;
      part.y += first * (shape.last_only ? shape.width() : shape.sequence());
      if (shape.padded) part.lengths += first;
      forward_at_once(queue, part);
    }
  }

  LAMINA_NOINLINE static void backward(Queue<D> queue, const Operands& o) {
    const StackShape& shape = o.shape;
    const Scratch scratch = take_scratch(queue, o, Pass::backward);
    const Index rows = o.batch * shape.steps;
    const Index lowest = lowest_wanted(o);
    for (Index layer = shape.layers - 1; layer >= lowest; --layer) {
      RecurrentOperands<Cell, T> sweep = start(queue, o, layer, scratch);
      sweep.dy = layer == shape.layers - 1 ? o.dy : scratch.between;
      Kernel::backward(queue, sweep);

      const T* x = layer == 0 ? o.x : saved_output(o, layer - 1);
      if (layer == 0 && shape.padded && wants_first_weights(o)) {
        // The padding's gradients are zero, but zero times a NaN is not.
        Kernel::blank_padding(queue, sweep.sequences, shape.features, x, scratch.blanked);
        x = scratch.blanked;
      }
      T* dx = layer > lowest ? scratch.between : o.dx;  // which is null unless `lowest` is 0
      for (Index way = 0; way < shape.directions; ++way) {
        add_gradients(queue, sweep, way, {x, rows, shape.inputs(layer)},
                      o.gradients[to_size(layer * shape.directions + way)]);
        if (dx == nullptr) continue;
        gemm(queue, share<const T>(sweep.dsums[0], way, rows, sweep.gate_width()),
             input_weight(o, layer, way).transposed(), {dx, rows, shape.inputs(layer)},
             {.accumulate = way > 0});
      }
      if (layer > lowest && o.dropout > 0) {
        Masking<D, T>::drop_again(queue, mask(o, layer - 1), dx, dx);
      }
    }
  }

 private:
  enum class Pass : std::uint8_t { inference, training, backward };

  struct Scratch {
    T* sums = nullptr;     // of the gates in inference, or their gradients
    T* between = nullptr;  // a layer's output or its gradient, which is dead before the next is due
    T* blanked = nullptr;
    T* zeros = nullptr;  // a sweep's product, then its state, then its totals
    Index zero_count = 0;
    Pass pass = Pass::inference;
  };

  // Inference goes through a long batch in groups, since the gates are far larger than the output.
  static Index samples_at_once(const StackShape& shape) {
    constexpr Index most_scalars = Index{1} << 23;
    return (std::max)(Index{64}, most_scalars / (Cell::gates * shape.sequence()));
  }

  static Scratch take_scratch(Queue<D>& queue, const Operands& o, Pass pass) {
    const auto take = [&](bool wanted, Index count) {
      return wanted ? queue.workspace.template take<T>(count) : nullptr;
    };
    const RecurrentOperands<Cell, T> sweep = sweep_of(o, 0);
    const bool back = pass == Pass::backward;
    const Index sequences = o.batch * o.shape.sequence();
    const Index totals = back ? Cell::sides * sweep.gate_width() : 0;
    const Index zero_count =
        sweep.tracks() * (sweep.product_stride() + Cell::states * sweep.hidden + totals);
    return {
        .sums = take(pass != Pass::training, (back ? Cell::sides : 1) * Cell::gates * sequences),
        .between = take(pass != Pass::training && o.shape.layers > 1, sequences),
        .blanked = take(back && o.shape.padded, o.batch * o.shape.steps * o.shape.features),
        .zeros = take(true, zero_count),
        .zero_count = zero_count,
        .pass = pass};
  }

  static void forward_at_once(Queue<D> queue, const Operands& o) {
    const StackShape& shape = o.shape;
    const bool training = o.saved != nullptr;
    const Scratch scratch = take_scratch(queue, o, training ? Pass::training : Pass::inference);
    const Index rows = o.batch * shape.steps;
    const T* x = o.x;
    for (Index layer = 0; layer < shape.layers; ++layer) {
      const bool top = layer == shape.layers - 1;
      RecurrentOperands<Cell, T> sweep = start(queue, o, layer, scratch);
      sweep.y = o.y;
      if (!top) sweep.y = training ? saved_output(o, layer) : scratch.between;
      for (Index way = 0; way < shape.directions; ++way) {
        const auto& parameters = o.parameters[to_size(layer * shape.directions + way)];
        sweep.bias[to_size(way)] = parameters.bias[1];
        sweep.prepared[to_size(way)] = parameters.prepared[1];
        multiply_prepared(queue, {x, rows, shape.inputs(layer)}, input_weight(o, layer, way),
                          parameters.prepared[0],
                          share<T>(sweep.gates, way, rows, sweep.gate_width()),
                          {.bias = parameters.bias[0]});
      }
      Kernel::forward(queue, sweep);
      if (training && !top && o.dropout > 0) drop(queue, o, layer, sweep.y);
      x = sweep.y;
    }
  }

  // A layer's sweep, without any memory.
  static RecurrentOperands<Cell, T> sweep_of(const Operands& o, Index layer) {
    return {.sequences = {o.batch, o.shape.steps, o.lengths},
            .hidden = o.shape.hidden,
            .directions = o.shape.directions,
            .last_only = o.shape.last_only && layer == o.shape.layers - 1,
            .resumed = o.carried != nullptr};
  }

  // A layer's sweep, with what both passes use in place and ready to start.
  static RecurrentOperands<Cell, T> start(Queue<D> queue, const Operands& o, Index layer,
                                          const Scratch& scratch) {
    RecurrentOperands<Cell, T> sweep = sweep_of(o, layer);
    for (Index way = 0; way < sweep.directions; ++way) {
      sweep.weight[to_size(way)] = o.parameters[to_size(layer * sweep.directions + way)].weight[1];
    }
    const Index sequences = o.batch * o.shape.sequence();
    const Index state = sweep.tracks() * sweep.hidden;
    sweep.product = scratch.zeros;
    if (sweep.resumed) {
      sweep.h = o.carried + layer * Cell::states * state;
    } else {
      sweep.h = sweep.product + sweep.tracks() * sweep.product_stride();
      for_each(queue, scratch.zero_count, SetToZero{}, scratch.zeros);
    }
    if constexpr (Cell::states > 1) sweep.c = sweep.h + state;
    sweep.gates = scratch.pass == Pass::inference ? scratch.sums : saved_records(o, layer);
    if (scratch.pass != Pass::inference) {
      sweep.previous = sweep.gates + Cell::gates * sequences;
      sweep.memo = sweep.previous + sequences;
    }
    for (Index side = 0; side < Cell::sides && scratch.pass == Pass::backward; ++side) {
      sweep.dsums[to_size(side)] = scratch.sums + side * Cell::gates * sequences;
      sweep.totals[to_size(side)] = sweep.h + (Cell::states + side * Cell::gates) * state;
    }
    return sweep;
  }

  static T* saved_records(const Operands& o, Index layer) {
    return o.saved + layer * (Cell::gates + 3) * o.batch * o.shape.sequence();
  }
  static T* saved_output(const Operands& o, Index layer) {
    return saved_records(o, layer + 1) - o.batch * o.shape.sequence();
  }

  static Matrix<const T> input_weight(const Operands& o, Index layer, Index way) {
    return {o.parameters[to_size(layer * o.shape.directions + way)].weight[0],
            o.shape.inputs(layer), Cell::gates * o.shape.hidden};
  }

  // One direction's part of an array that starts with an axis of tracks.
  template <concepts::ViewElement E>
  static Matrix<E> share(E* array, Index way, Index rows, Index columns) {
    return {array + way * rows * columns, rows, columns};
  }

  static void add_gradients(Queue<D> queue, const RecurrentOperands<Cell, T>& sweep, Index way,
                            const Matrix<const T>& x, const CellParameters<T>& gradients) {
    const Index columns = sweep.gate_width();
    const std::array inputs{x, share<const T>(sweep.previous, way, x.rows, sweep.hidden)};
    for (std::size_t side = 0; side < 2; ++side) {
      const std::size_t source = Cell::sides > 1 ? side : 0;
      if (T* dweight = gradients.weight[side]) {
        gemm(queue, inputs[side].transposed(),
             share<const T>(sweep.dsums[source], way, x.rows, columns),
             {dweight, inputs[side].columns, columns}, {.accumulate = true});
      }
      if (T* dbias = gradients.bias[side]) {
        add_rows(queue, share<const T>(sweep.totals[source], way, sweep.sequences.batch, columns),
                 dbias);
      }
    }
  }

  // Backward stops at this layer, since nothing below it wants a gradient.
  static Index lowest_wanted(const Operands& o) {
    if (o.dx != nullptr) return 0;
    const auto wanted = std::find_if(o.gradients.begin(), o.gradients.end(), [](const auto& one) {
      return one.weight != std::array<T*, 2>{} || one.bias != std::array<T*, 2>{};
    });
    return (wanted - o.gradients.begin()) / o.shape.directions;
  }

  static bool wants_first_weights(const Operands& o) {
    return o.gradients[0].weight[0] != nullptr ||
           o.gradients[to_size(o.shape.directions - 1)].weight[0] != nullptr;
  }

  // The mask of a layer's output.
  static Mask<T> mask(const Operands& o, Index layer) {
    auto* masks = reinterpret_cast<std::uint8_t*>(o.saved + o.batch * o.shape.saved(Cell::gates));
    const Index size = o.shape.sequence();
    return mask_at_rate<T>(o.dropout, o.batch, size,
                           masks + layer * o.batch * packed_mask_bytes(size));
  }

  static void drop(Queue<D> queue, const Operands& o, Index layer, T* y) {
    // Each layer of the stack has a stream of its own, far above the places of a network's layers.
    RandomSource source = o.random;
    source.layer += static_cast<std::uint32_t>(layer) << 20U;
    Masking<D, T>::drop(queue, mask(o, layer), source, y, y);
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail
