// Runs the whole time loop of a small LSTM or GRU in one launch. Sequences are independent, so a
// block owns a few of them and its own copy of weight_hh (resident_matrix.hpp).
//
// In each time step, all the threads multiply by the weight. Then one thread for each hidden unit
// of each sequence computes the gates. It keeps the unit's state in registers, and starts to load
// the step's other operands before the multiplication.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>

#include "lamina/backend/cuda/resident_matrix.hpp"
#include "lamina/backend/recurrence.hpp"

namespace lamina::inline LAMINA_ISA::detail::cuda {

template <RecurrentCell Cell, concepts::Scalar T, bool Backward>
struct ResidentRecurrence {
  using Operands = RecurrentOperands<Cell, T>;

  static constexpr int resident_blocks = 1;
  // A large GPU runs about this many blocks at once.
  static constexpr Index wave = 128;
  // With more sequences than this, a GEMM for each time step is faster.
  static constexpr Index most_sequences = 8 * wave;

  Operands op;
  IntDivisor hidden{op.hidden};
  ResidentLayout<T> layout{static_cast<int>(Backward ? op.gate_width() : op.hidden),
                           static_cast<int>(Backward ? op.hidden : op.gate_width())};
  // Each block has this many samples of one direction.
  int samples = static_cast<int>(
      std::clamp(divide_up(op.sequence_count(), wave), Index{1}, block_threads / op.hidden));
  int blocks_of_a_direction = static_cast<int>(divide_up(op.sequences.batch, samples));
  bool aligned = op.gate_width() % 4 == 0 && are_aligned(op.weight[0], op.weight[1]);

  static bool suits(const Operands& op) {
    return op.hidden <= block_threads && op.sequence_count() <= most_sequences &&
           ResidentRecurrence{op}.shared_bytes() <= RuntimeLock {
    } -> most_shared_bytes;
  }

  std::size_t shared_bytes() const {
    return sizeof(T) *
           to_size(layout.in_shared() + samples * (layout.padded_inputs() + layout.partials()));
  }

  void launch() const {
    for_each_block(op.directions * blocks_of_a_direction, shared_bytes(), *this);
  }

  LAMINA_DEVICE void operator()(Index block, int thread, void* shared) const {
    const int direction = block < blocks_of_a_direction ? 0 : 1;
    const int first = (static_cast<int>(block) - direction * blocks_of_a_direction) * samples;
    const int count = (std::min)(+samples, static_cast<int>(op.sequences.batch) - first);
    T* const vectors = static_cast<T*>(shared) + layout.in_shared();
    T* const partials = vectors + samples * layout.padded_inputs();
    for (int i = thread; i < count * layout.padded_inputs(); i += block_threads) vectors[i] = 0;
    const ResidentMatrix<T, Backward> weight{layout, direction == 0 ? op.weight[0] : op.weight[1],
                                             aligned, thread, static_cast<T*>(shared)};
    __syncthreads();
    const auto multiply = [&] {
      LAMINA_DEVICE_LOOP
      for (int i = 0; i < count; ++i) {
        weight.multiply(vectors + i * layout.padded_inputs(), partials + i * layout.partials());
      }
      __syncthreads();
    };
    const Division own = hidden.divide(thread);
    const Unit unit{
        .exists = own.quotient < count,
        .sequence = direction * static_cast<int>(op.sequences.batch) + first + own.quotient,
        .index = own.remainder,
        .vector = vectors + own.quotient * layout.padded_inputs() + own.remainder,
        .partials = partials + own.quotient * layout.partials() + own.remainder};
    if constexpr (Backward) {
      run_backward(unit, multiply);
    } else {
      run_forward(unit, multiply, direction == 0 ? op.bias[0] : op.bias[1]);
    }
  }

 private:
  static constexpr int gates = static_cast<int>(Cell::gates);
  using Sums = GateSums<T, Operands::gate_count>;
  using Record = CellRecord<T, Operands::gate_count>;

  // The hidden unit whose gates a thread computes, and its places in shared memory.
  struct Unit {
    bool exists;
    int sequence;
    int index;
    T* vector;
    const T* partials;
  };

  LAMINA_DEVICE CellState<T> initial_state(const Unit& unit) const {
    if (!unit.exists || !op.resumed) return {0, 0};
    const int place = unit.sequence * hidden.value() + unit.index;
    return {op.h[place], Cell::states > 1 ? op.c[place] : T(0)};
  }

  LAMINA_DEVICE void store_final_state(const Unit& unit, const CellState<T>& state) const {
    if (!unit.exists || !op.resumed) return;
    const int place = unit.sequence * hidden.value() + unit.index;
    op.h[place] = state.h;
    if constexpr (Cell::states > 1) op.c[place] = state.c;
  }

  LAMINA_DEVICE void run_forward(const Unit& unit, const auto& multiply, const T* bias) const {
    const int units = hidden.value();
    CellState<T> state = initial_state(unit);
    Sums offsets{};
    LAMINA_DEVICE_UNROLL
    for (int gate = 0; gate < gates; ++gate) {
      if (bias != nullptr) offsets.hidden[to_size(gate)] = bias[gate * units + unit.index];
    }
    if (unit.exists) *unit.vector = state.h;
    __syncthreads();
    for (Index iteration = 0; iteration < op.sequences.steps; ++iteration) {
      typename Operands::StepLocation at{0, 0, -1, nullptr, true};
      if (unit.exists) at = op.locate(unit.sequence, iteration);
      T* const own_gates = op.gates + at.row * (gates * units) + unit.index;
      Sums sums = offsets;
      LAMINA_DEVICE_UNROLL
      for (int gate = 0; gate < gates; ++gate) {
        if (!at.idle) sums.input[to_size(gate)] = own_gates[gate * units];
      }
      multiply();
      Record record{};
      if (!at.idle) {
        LAMINA_DEVICE_LOOP
        for (int place = 0; place < layout.partials(); place += layout.partial_stride()) {
          LAMINA_DEVICE_UNROLL
          for (int gate = 0; gate < gates; ++gate) {
            sums.hidden[to_size(gate)] += unit.partials[place + gate * units];
          }
        }
        record = Cell::forward(sums, state);
        *unit.vector = state.h;
      }
      __syncthreads();
      if (!unit.exists) continue;
      if (at.output >= 0) op.y[at.output + unit.index] = at.idle ? T(0) : state.h;
      if (op.previous == nullptr) continue;
      LAMINA_DEVICE_UNROLL
      for (int gate = 0; gate < gates; ++gate)
        own_gates[gate * units] = record.gates[to_size(gate)];
      op.previous[at.row * units + unit.index] = record.previous;
      op.saved[at.row * units + unit.index] = record.saved;
    }
    store_final_state(unit, state);
  }

  LAMINA_DEVICE void run_backward(const Unit& unit, const auto& multiply) const {
    const int units = hidden.value();
    CellState<T> gradient = initial_state(unit);
    Sums totals{};
    for (Index iteration = op.sequences.steps; iteration-- > 0;) {
      typename Operands::StepLocation at{0, 0, -1, nullptr, true};
      if (unit.exists) at = op.locate(unit.sequence, iteration);
      const Index first_gate = at.row * (gates * units) + unit.index;
      Record record{};
      T dy = 0;
      if (!at.idle) {
        LAMINA_DEVICE_UNROLL
        for (int gate = 0; gate < gates; ++gate) {
          record.gates[to_size(gate)] = op.gates[first_gate + gate * units];
        }
        record.previous = op.previous[at.row * units + unit.index];
        record.saved = op.saved[at.row * units + unit.index];
        if (at.output >= 0) dy = op.dy[at.output + unit.index];
      }
      multiply();
      Sums sums{};
      if (!at.idle) {
        gradient.h += dy;
        for (int slice = 0; slice < layout.slices.value(); ++slice) {
          gradient.h += unit.partials[slice * layout.partial_stride()];
        }
        sums = Cell::backward(record, gradient);
      }
      LAMINA_DEVICE_UNROLL
      for (int gate = 0; gate < gates; ++gate) {
        if (unit.exists) unit.vector[gate * units] = sums.hidden[to_size(gate)];
        totals.input[to_size(gate)] += sums.input[to_size(gate)];
        totals.hidden[to_size(gate)] += sums.hidden[to_size(gate)];
      }
      __syncthreads();
      if (unit.exists) store_sides(sums, op.dsums, first_gate);
    }
    if (unit.exists) store_sides(totals, op.totals, unit.sequence * gates * units + unit.index);
    store_final_state(unit, gradient);
  }

  LAMINA_DEVICE void store_sides(const Sums& sums, const std::array<T*, 2>& to, Index first) const {
    LAMINA_DEVICE_UNROLL
    for (int gate = 0; gate < gates; ++gate) {
      const Index place = first + gate * hidden.value();
      to[0][place] = sums.input[to_size(gate)];
      if constexpr (Cell::sides > 1) to[1][place] = sums.hidden[to_size(gate)];
    }
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail::cuda
