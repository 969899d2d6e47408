// Runs the whole time loop of a small LSTM or GRU in one launch. Sequences are independent, so a
// block owns a few of them and its own copy of weight_hh (resident_matrix.hpp).
//
// In each time step, all the threads multiply by the weight. Then one thread for each hidden unit
// of each sequence computes the gates. The weight leaves it few registers, so the step's other
// operands arrive in shared memory during the multiplication.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>

#include "lamina/backend/cuda/resident_matrix.hpp"
#include "lamina/backend/recurrence.hpp"

namespace lamina::inline LAMINA_ISA::detail::cuda {

// An exact division has a branch, which would make a time step's gates wait for one another. This
// reciprocal is within one unit in the last place.
struct BranchlessSigmoid {
  template <concepts::Scalar T>
  LAMINA_DEVICE T operator()(T x) const {
#if defined(__CUDACC__)
    if constexpr (std::same_as<T, float>) {
      float result = 1 + expf(-x);
      asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(result));
      return result;
    }
#endif
    return sigmoid(x);
  }
};

template <RecurrentCell Cell, concepts::Scalar T, bool Backward>
struct ResidentRecurrence {
  using Operands = RecurrentOperands<Cell, T>;

  static constexpr int resident_blocks = 1;
  // A large GPU runs about this many blocks at once.
  static constexpr Index wave = 128;
  // With more sequences than this, the waves of blocks cost about as much as a GEMM for each step.
  static constexpr Index most_sequences = 8 * wave;

  Operands op;
  IntDivisor hidden{op.hidden};
  ResidentLayout<T> layout{static_cast<int>(Backward ? op.gate_width() : op.hidden),
                           static_cast<int>(Backward ? op.hidden : op.gate_width())};
  // Each block has this many samples of one direction.
  int samples = static_cast<int>(
      std::clamp(divide_up(op.sequence_count(), wave), Index{1}, block_threads / op.hidden));
  int blocks_of_a_direction = static_cast<int>(divide_up(op.sequences.batch, samples));
  int steps = static_cast<int>(op.sequences.steps);
  bool aligned = op.gate_width() % 4 == 0 && are_aligned(op.weight[0], op.weight[1]);

  // The kernel's offsets are ints.
  static bool suits(const Operands& op) {
    const RuntimeLock runtime;
    return op.hidden <= block_threads && op.sequence_count() <= most_sequences &&
           op.sequence_count() * op.sequences.steps * op.gate_width() <= max_int &&
           ResidentRecurrence{op}.shared_bytes() <= runtime->most_shared_bytes;
  }

  std::size_t shared_bytes() const {
    return sizeof(T) * to_size(layout.in_shared + own_count * block_threads +
                               samples * (layout.padded_inputs + layout.partials));
  }

  void launch() const {
    for_each_block(op.directions * blocks_of_a_direction, shared_bytes(), *this);
  }

  LAMINA_DEVICE void operator()(Index block, int thread, void* shared) const {
    const int direction = block < blocks_of_a_direction ? 0 : 1;
    const int first = (static_cast<int>(block) - direction * blocks_of_a_direction) * samples;
    const int count = (std::min)(+samples, static_cast<int>(op.sequences.batch) - first);
    T* const vectors = static_cast<T*>(shared) + own_count * block_threads + layout.in_shared;
    T* const partials = vectors + samples * layout.padded_inputs;
    for (int i = thread; i < count * layout.padded_inputs; i += block_threads) vectors[i] = 0;
    const ResidentMatrix<T, Backward> weight{layout, direction == 0 ? op.weight[0] : op.weight[1],
                                             aligned, thread,
                                             static_cast<T*>(shared) + own_count * block_threads};
    __syncthreads();
    const auto multiply = [&] {
      LAMINA_DEVICE_LOOP
      for (int i = 0; i < count; ++i) {
        weight.multiply(vectors + i * layout.padded_inputs, partials + i * layout.partials);
      }
      __syncthreads();
    };
    const Division own = hidden.divide(thread);
    Unit unit{.first_own = static_cast<T*>(shared) + thread,
              .vector = vectors + own.quotient * layout.padded_inputs + own.remainder,
              .partials = partials + own.quotient * layout.partials + own.remainder,
              .index = own.remainder,
              .direction = direction};
    if (own.quotient < count) place(unit, first + own.quotient);
    if constexpr (Backward) {
      run_backward(unit, multiply);
    } else {
      run_forward(unit, multiply, direction == 0 ? op.bias[0] : op.bias[1]);
    }
  }

 private:
  static constexpr int gates = static_cast<int>(Cell::gates);
  // Each thread has `own_count` elements of shared memory to itself. They start with a time step's
  // input projections or gates. In the forward pass, the biases follow. In the backward pass, the
  // two other saved values and dy follow, and then the totals of each side.
  static constexpr int first_total = gates + 3;
  static constexpr int own_count =
      Backward ? first_total + static_cast<int>(Cell::sides) * gates : 2 * gates;
  using Sums = GateSums<T, Operands::gate_count>;
  using Record = CellRecord<T, Operands::gate_count>;

  // The hidden unit whose gates a thread computes, and its places in shared memory.
  struct Unit {
    T* first_own;
    T* vector;
    const T* partials;
    int index;
    int direction;
    int sequence = 0;
    // The length is zero if the thread has no unit.
    int length = 0;
    // This is the unit's offset in y at time step 0.
    int output = 0;

    LAMINA_DEVICE bool exists() const { return length > 0; }
    LAMINA_DEVICE T& own(int i) const { return first_own[i * block_threads]; }
  };

  LAMINA_DEVICE void place(Unit& unit, int sample) const {
    const int directions = static_cast<int>(op.directions);
    unit.sequence = unit.direction * static_cast<int>(op.sequences.batch) + sample;
    unit.length = static_cast<int>(op.sequences.length(sample));
    const int row = op.last_only ? sample : sample * steps;
    unit.output = (row * directions + unit.direction) * hidden.value() + unit.index;
  }

  // Returns the unit's offset in y at a time step, or -1 if the step has no output.
  LAMINA_DEVICE int output_at(const Unit& unit, int step) const {
    if (!op.last_only) return unit.output + step * static_cast<int>(op.directions) * hidden.value();
    return step == (unit.direction == 0 ? unit.length - 1 : 0) ? unit.output : -1;
  }

  LAMINA_DEVICE CellState<T> initial_state(const Unit& unit) const {
    if (!unit.exists() || !op.resumed) return {0, 0};
    const int at = unit.sequence * hidden.value() + unit.index;
    return {op.h[at], Cell::states > 1 ? op.c[at] : T(0)};
  }

  LAMINA_DEVICE void store_final_state(const Unit& unit, const CellState<T>& state) const {
    if (!unit.exists() || !op.resumed) return;
    const int at = unit.sequence * hidden.value() + unit.index;
    op.h[at] = state.h;
    if constexpr (Cell::states > 1) op.c[at] = state.c;
  }

  LAMINA_DEVICE void start_gates(const Unit& unit, int first_gate) const {
    LAMINA_DEVICE_UNROLL
    for (int gate = 0; gate < gates; ++gate) {
      start_copy<1>(&unit.own(gate), op.gates + (first_gate + gate * hidden.value()), true);
    }
  }

  LAMINA_DEVICE void run_forward(const Unit& unit, const auto& multiply, const T* bias) const {
    const int units = hidden.value();
    CellState<T> state = initial_state(unit);
    LAMINA_DEVICE_UNROLL
    for (int gate = 0; gate < gates; ++gate) {
      unit.own(gates + gate) = bias != nullptr ? bias[gate * units + unit.index] : T(0);
    }
    if (unit.exists()) *unit.vector = state.h;
    __syncthreads();
    for (int iteration = 0; iteration < steps; ++iteration) {
      const int step = unit.direction == 0 ? iteration : steps - 1 - iteration;
      const bool works = step < unit.length;
      const int row = (unit.sequence * steps + step) * units;
      const int first_gate = gates * row + unit.index;
      if (works) start_gates(unit, first_gate);
      multiply();
      Record record{};
      if (works) {
        finish_copies();
        Sums sums;
        LAMINA_DEVICE_UNROLL
        for (int gate = 0; gate < gates; ++gate) {
          sums.input[to_size(gate)] = unit.own(gate);
          sums.hidden[to_size(gate)] = unit.own(gates + gate);
        }
        LAMINA_DEVICE_LOOP
        for (int slice = 0; slice < layout.slices.value(); ++slice) {
          LAMINA_DEVICE_UNROLL
          for (int gate = 0; gate < gates; ++gate) {
            sums.hidden[to_size(gate)] +=
                unit.partials[slice * layout.partial_stride + gate * units];
          }
        }
        record = Cell::template forward<T, BranchlessSigmoid>(sums, state);
        *unit.vector = state.h;
      }
      __syncthreads();
      if (!unit.exists()) continue;
      if (const int output = output_at(unit, step); output >= 0)
        op.y[output] = works ? state.h : T(0);
      if (op.previous == nullptr) continue;
      LAMINA_DEVICE_UNROLL
      for (int gate = 0; gate < gates; ++gate) {
        op.gates[first_gate + gate * units] = record.gates[to_size(gate)];
      }
      op.previous[row + unit.index] = record.previous;
      op.saved[row + unit.index] = record.saved;
    }
    store_final_state(unit, state);
  }

  LAMINA_DEVICE void run_backward(const Unit& unit, const auto& multiply) const {
    const int units = hidden.value();
    CellState<T> gradient = initial_state(unit);
    LAMINA_DEVICE_UNROLL
    for (int i = first_total; i < own_count; ++i) unit.own(i) = 0;
    for (int iteration = 0; iteration < steps; ++iteration) {
      const int step = unit.direction == 0 ? steps - 1 - iteration : iteration;
      const bool works = step < unit.length;
      const int row = (unit.sequence * steps + step) * units;
      const int first_gate = gates * row + unit.index;
      if (works) {
        const int output = output_at(unit, step);
        start_gates(unit, first_gate);
        start_copy<1>(&unit.own(gates), op.previous + (row + unit.index), true);
        start_copy<1>(&unit.own(gates + 1), op.saved + (row + unit.index), true);
        start_copy<1>(&unit.own(gates + 2), op.dy + (std::max)(output, 0), output >= 0);
      }
      multiply();
      Sums sums{};
      if (works) {
        finish_copies();
        Record record{{}, unit.own(gates), unit.own(gates + 1)};
        LAMINA_DEVICE_UNROLL
        for (int gate = 0; gate < gates; ++gate) record.gates[to_size(gate)] = unit.own(gate);
        gradient.h += unit.own(gates + 2) + sum_of_slices(unit.partials);
        sums = Cell::backward(record, gradient);
      }
      LAMINA_DEVICE_UNROLL
      for (int gate = 0; gate < gates; ++gate) {
        if (unit.exists()) unit.vector[gate * units] = sums.hidden[to_size(gate)];
      }
      __syncthreads();
      if (!unit.exists()) continue;
      LAMINA_DEVICE_UNROLL
      for (int i = 0; i < own_count - first_total; ++i) {
        const T sum = (i < gates ? sums.input : sums.hidden)[to_size(i % gates)];
        op.dsums[to_size(i / gates)][first_gate + i % gates * units] = sum;
        unit.own(first_total + i) += sum;
      }
    }
    if (!unit.exists()) return;
    LAMINA_DEVICE_UNROLL
    for (int i = 0; i < own_count - first_total; ++i) {
      op.totals[to_size(i / gates)][(unit.sequence * gates + i % gates) * units + unit.index] =
          unit.own(first_total + i);
    }
    store_final_state(unit, gradient);
  }

  // The loads of four slices overlap. None is conditional, which would make it much longer.
  LAMINA_DEVICE T sum_of_slices(const T* partials) const {
    T sum = 0;
    const int slices = layout.slices.value();
    int slice = 0;
    LAMINA_DEVICE_LOOP
    for (; slice + 4 <= slices; slice += 4) {
      const auto at = [&](int i) { return partials[(slice + i) * layout.partial_stride]; };
      sum += (at(0) + at(1)) + (at(2) + at(3));
    }
    LAMINA_DEVICE_LOOP
    for (; slice < slices; ++slice) sum += partials[slice * layout.partial_stride];
    return sum;
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail::cuda
