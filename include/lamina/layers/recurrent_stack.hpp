// Runs the forward and backward passes of a stack of LSTM or GRU layers, for recurrent.hpp.
//
// Only the work that depends on the previous time step has to go step by step, and the backend's
// `Recurrence` kernel (backend/recurrence.hpp) does that. Everything else is done here, where each
// input projection and each weight gradient is one large GEMM over all the time steps. Sizes are
// run-time values, so this code is compiled once for each type of cell, whatever the shapes.
//
// A cell has `gates` gates, and `states` state vectors (h, and for an LSTM also c). Each gate has
// two pre-activation sums, one from the input and one from the hidden state. `sides` is 1 if those
// two have the same gradient, as in an LSTM, and 2 if they do not, as in a GRU.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <type_traits>

#include "lamina/backend/backend.hpp"
#include "lamina/backend/recurrence_kernels.hpp"
#include "lamina/layers/dropout.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Holds the sizes of a stack, apart from the batch size.
struct StackShape {
  Index steps = 0;
  Index features = 0;
  Index hidden = 0;
  Index layers = 1;
  Index directions = 1;
  // This is true if the output has only the final hidden states, and so no axis of steps.
  bool last_only = false;
  // This is true if each sample comes with its length.
  bool padded = false;
  // This is true if each sample comes with its initial state.
  bool resumed = false;

  // These return the size of one time step of a layer's output, and of its input.
  constexpr Index width() const { return directions * hidden; }
  constexpr Index inputs(Index layer) const { return layer == 0 ? features : width(); }
  // Returns the size of one layer's output over all the time steps of one sample.
  constexpr Index sequence() const { return steps * width(); }
  // Returns how many scalars the forward pass saves for one sample. Each layer saves its gates, the
  // previous hidden state, one more value that the cell chooses, and its output. The top layer's
  // output is not needed.
  constexpr Index saved(Index gates) const { return (layers * (gates + 3) - 1) * sequence(); }
};

// Points to the parameters of one direction of one layer, or to their gradients. Each pair is
// PyTorch's `_ih` tensor and then its `_hh` tensor. A weight is stored as [input][gate][hidden].
template <concepts::ViewElement T>
struct CellParameters {
  std::array<T*, 2> weight{};
  std::array<T*, 2> bias{};
  // These are the weights as a Predictor has packed them, or null.
  std::array<const PackedMatrix<std::remove_const_t<T>>*, 2> packed{};
  const T* prepared_hh = nullptr;
};

// Holds the arguments of both passes. A pointer to something that is not needed is null.
template <concepts::Scalar T>
struct StackOperands {
  StackShape shape{};
  Index batch = 0;
  const std::int64_t* lengths = nullptr;
  // The parameters and their gradients are indexed by [layer][direction].
  std::span<const CellParameters<const T>> parameters{};
  std::span<const CellParameters<T>> gradients{};
  const T* x = nullptr;
  T* y = nullptr;
  const T* dy = nullptr;
  T* dx = nullptr;
  // In training, this holds what the backward pass needs: the scalars that `StackShape::saved`
  // counts, for the whole batch, and then any dropout masks. It is null in inference.
  T* saved = nullptr;
  // Unless this is null, the forward pass replaces the initial state here with the final one, and
  // the backward pass replaces the gradient of the final state with that of the initial one. The
  // layout is [layer][state][direction][sample][hidden], and the samples must have no padding.
  T* carried = nullptr;
  double dropout = 0;
  RandomSource random{};
};

struct SetToZero {
  template <Lanes V>
  LAMINA_HOST_DEVICE void operator()(V& x) const {
    x = V(0);
  }
};

// Runs the passes of a stack of `Cell` layers on device `D`.
template <concepts::Device D, RecurrentCell Cell, concepts::Scalar T>
class RecurrentStack {
  using Operands = StackOperands<T>;
  using Kernel = Recurrence<D, Cell, T>;

 public:
  // Returns the bytes of scratch memory that the passes need.
  static std::size_t workspace(Queue<D> queue, Operands op, bool training) {
    if (!training && !op.shape.resumed)
      op.batch = (std::min)(op.batch, inference_batch_limit(op.shape));
    // In training, the backward pass needs all the scratch memory of the forward pass, and more.
    take_scratch(queue, op, training ? Pass::backward : Pass::inference);
    return (std::max)(MatrixKernels<D, T>::workspace(queue),
                      Kernel::workspace(queue, layer_sizes(op, 0)));
  }

  LAMINA_NOINLINE static void forward(Queue<D> queue, const Operands& op) {
    const StackShape& shape = op.shape;
    const Index group =
        op.saved != nullptr || shape.resumed ? op.batch : inference_batch_limit(shape);
    for (Index first = 0; first < op.batch; first += group) {
      Operands part = op;
      part.batch = (std::min)(group, op.batch - first);
      part.x += first * shape.steps * shape.features;
      part.y += first * (shape.last_only ? shape.width() : shape.sequence());
      if (shape.padded) part.lengths += first;
      forward_batch(queue, part);
    }
  }

  // Goes down from the top layer. For each, the kernel runs back through time to get the gradients
  // of the gates' sums, and GEMMs turn those into the gradients of the weights and of the input.
  LAMINA_NOINLINE static void backward(Queue<D> queue, const Operands& op) {
    const StackShape& shape = op.shape;
    const Scratch scratch = take_scratch(queue, op, Pass::backward);
    const Index rows = op.batch * shape.steps;
    const Index lowest = lowest_needing_gradient(op);
    for (Index layer = shape.layers - 1; layer >= lowest; --layer) {
      RecurrentOperands<Cell, T> recurrence = start_layer(queue, op, layer, scratch);
      recurrence.dy = layer == shape.layers - 1 ? op.dy : scratch.between;
      Kernel::backward(queue, recurrence);
      if (recurrence.resumed) finish_state_gradient(queue, recurrence);

      const T* x = layer == 0 ? op.x : saved_output(op, layer - 1);
      if (layer == 0 && shape.padded && needs_input_weight_gradient(op)) {
        // The input's padding may hold NaNs. Its gradients are zero, but zero times NaN is NaN, so
        // the weight's gradient is computed from a copy with zeros as padding.
        Kernel::zero_padding(queue, recurrence.sequences, shape.features, x, scratch.clean_input);
        x = scratch.clean_input;
      }
      // If `lowest` is above 0, the stack's input needs no gradient, and so `op.dx` is null.
      T* dx = layer > lowest ? scratch.between : op.dx;
      for (Index direction = 0; direction < shape.directions; ++direction) {
        add_gradients(queue, recurrence, direction, {x, rows, shape.inputs(layer)},
                      op.gradients[to_size(layer * shape.directions + direction)]);
        if (dx == nullptr) continue;
        gemm(queue,
             direction_matrix<const T>(recurrence.dsums[0], direction, rows,
                                       recurrence.gate_width()),
             input_weight(op, layer, direction).transposed(), {dx, rows, shape.inputs(layer)},
             {.accumulate = direction > 0});
      }
      if (layer > lowest && op.dropout > 0) {
        Masking<D, T>::drop_again(queue, mask(op, layer - 1), dx, dx);
      }
    }
  }

 private:
  enum class Pass : std::uint8_t { inference, training, backward };

  struct Scratch {
    // This holds the gates' sums in inference, and their gradients in the backward pass.
    T* sums = nullptr;
    // This holds the output that one layer passes to the next, or its gradient. One buffer is
    // enough, since a layer has finished reading it before it writes its own result there.
    T* between = nullptr;
    // This holds a copy of the stack's input with zeros as padding.
    T* clean_input = nullptr;
    // These arrays of the kernel start as zeros, and so are cleared together: the result of each
    // step's GEMM, then the state, then the sums' gradients totalled over time.
    T* zeros = nullptr;
    Index zero_count = 0;
    Pass pass = Pass::inference;
  };

  // Returns how many samples inference handles at a time. It splits a large batch to bound the
  // scratch memory, since the gates are far larger than the output.
  static Index inference_batch_limit(const StackShape& shape) {
    constexpr Index max_scalars = Index{1} << 23;
    return (std::max)(Index{64}, max_scalars / (Cell::gates * shape.sequence()));
  }

  // Takes a pass's arrays from the queue's scratch memory. Those that it does not need are null.
  static Scratch take_scratch(Queue<D>& queue, const Operands& op, Pass pass) {
    const auto take = [&](bool wanted, Index count) {
      return wanted ? queue.workspace.template take<T>(count) : nullptr;
    };
    const RecurrentOperands<Cell, T> recurrence = layer_sizes(op, 0);
    const bool back = pass == Pass::backward;
    const Index sequences = op.batch * op.shape.sequence();
    const Index totals = back ? Cell::sides * recurrence.gate_width() : 0;
    // The kernel keeps one set of these arrays for each sequence in each direction.
    const Index zero_count =
        recurrence.sequence_count() *
        (recurrence.gemm_result_stride() + Cell::states * recurrence.hidden + totals);
    return {
        .sums = take(pass != Pass::training, (back ? Cell::sides : 1) * Cell::gates * sequences),
        .between = take(pass != Pass::training && op.shape.layers > 1, sequences),
        .clean_input = take(back && op.shape.padded, op.batch * op.shape.steps * op.shape.features),
        .zeros = take(true, zero_count),
        .zero_count = zero_count,
        .pass = pass};
  }

  // Runs all the layers on the samples in `op`. For each layer, a GEMM for each direction projects
  // the input at every time step, and then the kernel runs through time.
  static void forward_batch(Queue<D> queue, const Operands& op) {
    const StackShape& shape = op.shape;
    const bool training = op.saved != nullptr;
    const Scratch scratch = take_scratch(queue, op, training ? Pass::training : Pass::inference);
    const Index rows = op.batch * shape.steps;
    const T* x = op.x;
    for (Index layer = 0; layer < shape.layers; ++layer) {
      const bool top = layer == shape.layers - 1;
      RecurrentOperands<Cell, T> recurrence = start_layer(queue, op, layer, scratch);
      recurrence.y = op.y;
      if (!top) recurrence.y = training ? saved_output(op, layer) : scratch.between;
      for (Index direction = 0; direction < shape.directions; ++direction) {
        const auto& parameters = op.parameters[to_size(layer * shape.directions + direction)];
        recurrence.bias[to_size(direction)] = parameters.bias[1];
        recurrence.prepared[to_size(direction)] = parameters.prepared_hh;
        recurrence.quantized[to_size(direction)] = parameters.packed[1];
        gemm_prepacked(
            queue, {x, rows, shape.inputs(layer)}, input_weight(op, layer, direction),
            parameters.packed[0],
            direction_matrix<T>(recurrence.gates, direction, rows, recurrence.gate_width()),
            {.bias = parameters.bias[0]});
      }
      Kernel::forward(queue, recurrence);
      if (training && !top && op.dropout > 0) drop(queue, op, layer, recurrence.y);
      x = recurrence.y;
    }
  }

  // Returns the kernel's operands for one layer, with the sizes but none of the arrays.
  static RecurrentOperands<Cell, T> layer_sizes(const Operands& op, Index layer) {
    return {.sequences = {op.batch, op.shape.steps, op.lengths},
            .hidden = op.shape.hidden,
            .directions = op.shape.directions,
            .last_only = op.shape.last_only && layer == op.shape.layers - 1,
            .resumed = op.carried != nullptr};
  }

  // Returns the kernel's operands for one layer, with the arrays that both passes use. It zeroes
  // the state, unless that is carried over from an earlier call.
  static RecurrentOperands<Cell, T> start_layer(Queue<D> queue, const Operands& op, Index layer,
                                                const Scratch& scratch) {
    RecurrentOperands<Cell, T> recurrence = layer_sizes(op, layer);
    for (Index direction = 0; direction < recurrence.directions; ++direction) {
      recurrence.weight[to_size(direction)] =
          op.parameters[to_size(layer * recurrence.directions + direction)].weight[1];
    }
    const Index sequences = op.batch * op.shape.sequence();
    const Index state = recurrence.sequence_count() * recurrence.hidden;
    recurrence.gemm_result = scratch.zeros;
    T* const zero_state =
        scratch.zeros + recurrence.sequence_count() * recurrence.gemm_result_stride();
    recurrence.h = recurrence.resumed ? op.carried + layer * Cell::states * state : zero_state;
    if ((!recurrence.resumed || scratch.pass == Pass::backward) &&
        Kernel::needs_zeros(recurrence)) {
      for_each(queue, scratch.zero_count, SetToZero{}, scratch.zeros);
    }
    if constexpr (Cell::states > 1) recurrence.c = recurrence.h + state;
    recurrence.gates = scratch.pass == Pass::inference ? scratch.sums : saved_records(op, layer);
    if (scratch.pass != Pass::inference) {
      recurrence.previous = recurrence.gates + Cell::gates * sequences;
      recurrence.saved = recurrence.previous + sequences;
    }
    for (Index side = 0; side < Cell::sides && scratch.pass == Pass::backward; ++side) {
      recurrence.dsums[to_size(side)] = scratch.sums + side * Cell::gates * sequences;
      recurrence.totals[to_size(side)] = zero_state + (Cell::states + side * Cell::gates) * state;
    }
    return recurrence;
  }

  // The kernel leaves out the term of the initial state's gradient that passes through weight_hh.
  static void finish_state_gradient(Queue<D> queue, const RecurrentOperands<Cell, T>& recurrence) {
    const Index batch = recurrence.sequences.batch;
    for (Index direction = 0; direction < recurrence.directions && batch > 0; ++direction) {
      gemm(queue, recurrence.dsums_of({direction * batch, (direction + 1) * batch}, 0),
           recurrence.weight_of(direction).transposed(),
           direction_matrix<T>(recurrence.h, direction, batch, recurrence.hidden),
           {.accumulate = true});
    }
  }

  // These locate a layer's saved values, which start with its gates and end with its output.
  static T* saved_records(const Operands& op, Index layer) {
    return op.saved + layer * (Cell::gates + 3) * op.batch * op.shape.sequence();
  }
  static T* saved_output(const Operands& op, Index layer) {
    return saved_records(op, layer + 1) - op.batch * op.shape.sequence();
  }

  static Matrix<const T> input_weight(const Operands& op, Index layer, Index direction) {
    return {op.parameters[to_size(layer * op.shape.directions + direction)].weight[0],
            op.shape.inputs(layer), Cell::gates * op.shape.hidden};
  }

  // Returns one direction's matrix from an array whose outermost axis is the direction.
  template <concepts::ViewElement E>
  static Matrix<E> direction_matrix(E* array, Index direction, Index rows, Index columns) {
    return {array + direction * rows * columns, rows, columns};
  }

  // Adds to the gradients of one direction's two weights and two biases. `x` is the layer's input.
  static void add_gradients(Queue<D> queue, const RecurrentOperands<Cell, T>& recurrence,
                            Index direction, const Matrix<const T>& x,
                            const CellParameters<T>& gradients) {
    const Index columns = recurrence.gate_width();
    const std::array inputs{
        x, direction_matrix<const T>(recurrence.previous, direction, x.rows, recurrence.hidden)};
    for (std::size_t side = 0; side < 2; ++side) {
      const std::size_t source = Cell::sides > 1 ? side : 0;
      if (T* dweight = gradients.weight[side]) {
        gemm(queue, inputs[side].transposed(),
             direction_matrix<const T>(recurrence.dsums[source], direction, x.rows, columns),
             {dweight, inputs[side].columns, columns}, {.accumulate = true});
      }
      if (T* dbias = gradients.bias[side]) {
        add_rows(queue,
                 direction_matrix<const T>(recurrence.totals[source], direction,
                                           recurrence.sequences.batch, columns),
                 dbias);
      }
    }
  }

  // Returns the layer at which the backward pass can stop, because nothing below it needs a
  // gradient.
  static Index lowest_needing_gradient(const Operands& op) {
    if (op.dx != nullptr || op.carried != nullptr) return 0;
    const auto wanted =
        std::find_if(op.gradients.begin(), op.gradients.end(), [](const auto& cell) {
          return cell.weight != std::array<T*, 2>{} || cell.bias != std::array<T*, 2>{};
        });
    return (wanted - op.gradients.begin()) / op.shape.directions;
  }

  // Returns whether the bottom layer's input weight needs a gradient, in either direction.
  static bool needs_input_weight_gradient(const Operands& op) {
    return op.gradients[0].weight[0] != nullptr ||
           op.gradients[to_size(op.shape.directions - 1)].weight[0] != nullptr;
  }

  // Returns the dropout mask of a layer's output.
  static Mask<T> mask(const Operands& op, Index layer) {
    auto* masks =
        reinterpret_cast<std::uint8_t*>(op.saved + op.batch * op.shape.saved(Cell::gates));
    const Index size = op.shape.sequence();
    return mask_at_rate<T>(op.dropout, op.batch, size,
                           masks + layer * op.batch * packed_mask_bytes(size));
  }

  // Applies dropout to a layer's output in place, and saves the mask.
  static void drop(Queue<D> queue, const Operands& op, Index layer, T* y) {
    // Random numbers are keyed by a layer's index in the network. Each layer of the stack gets its
    // own key by an offset that is far larger than any such index.
    RandomSource source = op.random;
    source.layer += static_cast<std::uint32_t>(layer) << 20U;
    Masking<D, T>::drop(queue, mask(op, layer), source, y, y);
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail
