// Declares the backend interface for the part of an LSTM or a GRU that must run one time step after
// another. The layer itself computes the input projections and the weight gradients, each as one
// GEMM over all time steps. The code for one time step is here, and both devices use it.
// recurrence_kernels.hpp includes their loops around it, and recurrent_cells.hpp has the equations
// of the gates.
#pragma once

#include <array>
#include <cstdint>

#include "lamina/backend/operations.hpp"
#include "lamina/backend/recurrent_cells.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// The shape of a batch whose samples are all padded to `steps` time steps.
struct Sequences {
  Index batch = 0;
  Index steps = 0;
  // `lengths` has each sample's true length, or is null if there is no padding.
  const std::int64_t* lengths = nullptr;

  // Returns a sample's length, clamped to the range from 1 to `steps`. A GPU kernel can neither
  // throw nor wait, so an invalid length is reported only after the pass, and must do no harm
  // meanwhile.
  LAMINA_HOST_DEVICE Index length(Index sample) const {
    if (lengths == nullptr || lengths[sample] > steps) return steps;
    return lengths[sample] < 1 ? 1 : static_cast<Index>(lengths[sample]);
  }
};

// The sizes and arrays of one recurrent layer's pass over a batch, in one or both directions.
//
// A sequence here is one sample in one direction, and is numbered direction * batch + sample. Each
// iteration of the time loop moves every sequence on by one time step, and the second direction
// starts from the end. A sequence keeps its state unchanged while it is in its sample's padding.
template <RecurrentCell Cell, concepts::Scalar T>
struct RecurrentOperands {
  static constexpr auto gate_count = to_size(Cell::gates);

  Sequences sequences{};
  Index hidden = 0;
  Index directions = 1;
  // If `last_only` is set, y holds only the final h of each sequence, and has no time axis.
  bool last_only = false;
  // If `resumed` is set, h and c may start from a state that an earlier call left, instead of
  // zeros.
  bool resumed = false;

  // For each direction, `weight` is weight_hh as [hidden][gate][hidden], `prepared` is its packed
  // copy from `pack_gemm_rhs` or null, and `bias` is bias_hh.
  std::array<const T*, 2> weight{};
  std::array<const T*, 2> prepared{};
  // If a Predictor has quantised weight_hh, this takes the place of both.
  std::array<const PackedMatrix<T>*, 2> quantized{};
  std::array<const T*, 2> bias{};
  // The layout of `y` and `dy` is [sample][step][direction][hidden].
  T* y = nullptr;
  const T* dy = nullptr;

  // `gates` is [sequence][step][gate][hidden]. The forward pass finds the input projections, x
  // weight_ih^T + bias_ih, in it. In training, it replaces them with the gates' activations for the
  // backward pass.
  T* gates = nullptr;
  // For the backward pass, `previous` saves h before each step, and `saved` saves one more value
  // that the cell needs. Both are [sequence][step][hidden], and are null in inference.
  T* previous = nullptr;
  T* saved = nullptr;
  // The backward pass writes the gradients of the gates' pre-activations to `dsums`, in the layout
  // of `gates`. Element 0 is for the input projection. Element 1 is for the hidden projection, and
  // is used only if its gradient differs, as it does in a GRU.
  std::array<T*, 2> dsums{};
  // `totals` start as zeros and accumulate `dsums` over each sequence's time steps, for the
  // gradients of the biases.
  std::array<T*, 2> totals{};

  // `h` and `c` hold the current state as [sequence][hidden], or in the backward pass its gradient.
  // They start as zeros unless `resumed` is set.
  T* h = nullptr;
  T* c = nullptr;
  // `gemm_result` holds the result of the latest GEMM with weight_hh, as
  // [sequence][gemm_result_stride()]. It starts as zeros.
  T* gemm_result = nullptr;
  // `totals`, `h`, `c` and `gemm_result` start with this sequence.
  Index first_sequence = 0;

  // Locates one sequence's data at one iteration of the time loop.
  struct StepLocation {
    // `sequence` counts from `first_sequence`.
    Index sequence;
    // `row` indexes the arrays whose layout starts with [sequence][step].
    Index row;
    // `output` is the offset in y, or -1 if the time step has no output.
    Index output;
    const T* bias;
    // `idle` is true if the time step is padding.
    bool idle;
  };

  LAMINA_HOST_DEVICE Index sequence_count() const { return directions * sequences.batch; }
  LAMINA_HOST_DEVICE Index gate_width() const { return Cell::gates * hidden; }
  // Returns the row stride of `gemm_result`, which is a whole number of SIMD vectors on any
  // processor.
  LAMINA_HOST_DEVICE Index gemm_result_stride() const {
    return round_up(gate_width(), alignment / sizeof(T));
  }
  LAMINA_HOST_DEVICE Index step_at(Index direction, Index iteration) const {
    return direction == 0 ? iteration : sequences.steps - 1 - iteration;
  }

  LAMINA_HOST_DEVICE StepLocation locate(Index sequence, Index iteration) const {
    const Index direction = sequence < sequences.batch ? 0 : 1;
    const Index sample = sequence - direction * sequences.batch;
    const Index step = step_at(direction, iteration);
    const Index length = sequences.length(sample);
    const Index place = last_only ? sample : sample * sequences.steps + step;
    const bool has_output = !last_only || step == (direction == 0 ? length - 1 : 0);
    return {sequence - first_sequence, sequence * sequences.steps + step,
            has_output ? (place * directions + direction) * hidden : -1,
            direction == 0 ? bias[0] : bias[1], step >= length};
  }

  // The next four functions return the operands of one iteration's GEMM, for a range of sequences
  // that all have the same direction.
  Matrix<const T> weight_of(Index direction) const {
    return {weight[to_size(direction)], hidden, gate_width()};
  }
  Matrix<const T> states_of(Range range) const {
    return {h + (range.begin - first_sequence) * hidden, range.size(), hidden};
  }
  Matrix<const T> dsums_of(Range range, Index iteration) const {
    const Index step = step_at(range.begin / sequences.batch, iteration);
    return {dsums[Cell::sides - 1] + (range.begin * sequences.steps + step) * gate_width(),
            range.size(), gate_width(), sequences.steps * gate_width()};
  }
  Matrix<T> gemm_result_of(Range range, Index columns) const {
    return {gemm_result + (range.begin - first_sequence) * gemm_result_stride(), range.size(),
            columns, gemm_result_stride()};
  }

  // Computes one time step of one sequence, given that `gemm_result` holds h times the weight.
  // `units` selects the hidden units to work on, and has the interface of `OneColumn`
  // (rowwise.hpp). It covers a SIMD vector of units on the CPU, and a single unit in a GPU thread.
  template <class Units>
  LAMINA_INLINE LAMINA_HOST_DEVICE void forward_step(const StepLocation& at,
                                                     const Units& units) const {
    using V = typename Units::Value;
    if (at.idle) {
      if (at.output >= 0) units.store(y + at.output, V(0));
      if (previous != nullptr) units.store(previous + at.row * hidden, V(0));
      return;
    }
    GateSums<V, gate_count> sums;
    LAMINA_UNROLL
    for (Index gate = 0; gate < Cell::gates; ++gate) {
      const V offset = at.bias != nullptr ? units.load(at.bias + gate * hidden) : V(0);
      sums.input[to_size(gate)] = units.load(gates + at.row * gate_width() + gate * hidden);
      sums.hidden[to_size(gate)] =
          units.load(gemm_result + at.sequence * gemm_result_stride() + gate * hidden) + offset;
    }
    CellState<V> state = load_state(at, units);
    const CellRecord<V, gate_count> record = Cell::forward(sums, state);
    store_state(state, at, units);
    if (at.output >= 0) units.store(y + at.output, state.h);
    if (previous == nullptr) return;
    LAMINA_UNROLL
    for (Index gate = 0; gate < Cell::gates; ++gate) {
      units.store(gates + at.row * gate_width() + gate * hidden, record.gates[to_size(gate)]);
    }
    units.store(previous + at.row * hidden, record.previous);
    units.store(saved + at.row * hidden, record.saved);
  }

  // Computes the backward pass of one time step, given that `gemm_result` holds the following
  // iteration's `dsums` times the transposed weight.
  template <class Units>
  LAMINA_INLINE LAMINA_HOST_DEVICE void backward_step(const StepLocation& at,
                                                      const Units& units) const {
    using V = typename Units::Value;
    GateSums<V, gate_count> sums;
    if (at.idle) {
      LAMINA_UNROLL
      for (V& sum : sums.input) sum = V(0);
      sums.hidden = sums.input;
    } else {
      CellRecord<V, gate_count> record;
      LAMINA_UNROLL
      for (Index gate = 0; gate < Cell::gates; ++gate) {
        record.gates[to_size(gate)] = units.load(gates + at.row * gate_width() + gate * hidden);
      }
      record.previous = units.load(previous + at.row * hidden);
      record.saved = units.load(saved + at.row * hidden);
      CellState<V> gradient = load_state(at, units);
      gradient.h += units.load(gemm_result + at.sequence * gemm_result_stride());
      if (at.output >= 0) gradient.h += units.load(dy + at.output);
      sums = Cell::backward(record, gradient);
      store_state(gradient, at, units);
    }
    LAMINA_UNROLL
    for (std::size_t side = 0; side < Cell::sides; ++side) {
      LAMINA_UNROLL
      for (Index gate = 0; gate < Cell::gates; ++gate) {
        const V sum = (side == 0 ? sums.input : sums.hidden)[to_size(gate)];
        T* total = totals[side] + at.sequence * gate_width() + gate * hidden;
        units.store(dsums[side] + at.row * gate_width() + gate * hidden, sum);
        units.store(total, units.load(total) + sum);
      }
    }
  }

 private:
  template <class Units, Lanes V = typename Units::Value>
  LAMINA_INLINE LAMINA_HOST_DEVICE CellState<V> load_state(const StepLocation& at,
                                                           const Units& units) const {
    return {units.load(h + at.sequence * hidden),
            Cell::states > 1 ? units.load(c + at.sequence * hidden) : V(0)};
  }

  template <Lanes V, class Units>
  LAMINA_INLINE LAMINA_HOST_DEVICE void store_state(const CellState<V>& state,
                                                    const StepLocation& at,
                                                    const Units& units) const {
    units.store(h + at.sequence * hidden, state.h);
    if constexpr (Cell::states > 1) units.store(c + at.sequence * hidden, state.c);
  }
};

// Each device specialises this with the following functions.
// - forward(queue, operands) and backward(queue, operands) run the whole time loop. They need
//   workspace(queue, operands) bytes of scratch memory.
// - needs_zeros(operands) returns whether the caller must clear the arrays that start as zeros.
// - zero_padding(queue, sequences, width, x, y) copies x to y, both [sample][step][width], with
//   zeros in place of the padding.
template <concepts::Device D, RecurrentCell Cell, concepts::Scalar T>
struct Recurrence;

}  // namespace lamina::inline LAMINA_ISA::detail
