// Runs the whole time loop of a small LSTM or GRU in one launch. Sequences are independent, so a
// block owns a few of them and its own copy of weight_hh (resident_matrix.hpp).
//
// In each time step, all the threads multiply by the weight. Then one thread for each hidden unit
// of each sequence computes the gates. It keeps the unit's state in registers, and starts to load
// the step's other operands before the multiplication.
#pragma once

#include <algorithm>
#include <array>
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
  int steps = static_cast<int>(op.sequences.steps);
  bool aligned = op.gate_width() % 4 == 0 && are_aligned(op.weight[0], op.weight[1]);

  static bool suits(const Operands& op) {
    return op.hidden <= block_threads && op.sequence_count() <= most_sequences &&
           op.sequence_count() * op.sequences.steps * op.gate_width() <= max_int &&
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
    Unit unit{.vector = vectors + own.quotient * layout.padded_inputs() + own.remainder,
              .partials = partials + own.quotient * layout.partials() + own.remainder,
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
  using Sums = GateSums<T, Operands::gate_count>;
  using Record = CellRecord<T, Operands::gate_count>;

  // The hidden unit whose gates a thread computes, and its places in shared memory.
  struct Unit {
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

  LAMINA_DEVICE void run_forward(const Unit& unit, const auto& multiply, const T* bias) const {
    const int units = hidden.value();
    CellState<T> state = initial_state(unit);
    Sums offsets{};
    LAMINA_DEVICE_UNROLL
    for (int gate = 0; gate < gates; ++gate) {
      if (bias != nullptr) offsets.hidden[to_size(gate)] = bias[gate * units + unit.index];
    }
    if (unit.exists()) *unit.vector = state.h;
    __syncthreads();
    for (int iteration = 0; iteration < steps; ++iteration) {
      const int step = unit.direction == 0 ? iteration : steps - 1 - iteration;
      const bool works = step < unit.length;
      const int row = (unit.sequence * steps + step) * units;
      const int first_gate = gates * row + unit.index;
      Sums sums = offsets;
      LAMINA_DEVICE_UNROLL
      for (int gate = 0; gate < gates; ++gate) {
        if (works) sums.input[to_size(gate)] = op.gates[first_gate + gate * units];
      }
      multiply();
      Record record{};
      if (works) {
        LAMINA_DEVICE_LOOP
        for (int slice = 0; slice < layout.slices.value(); ++slice) {
          LAMINA_DEVICE_UNROLL
          for (int gate = 0; gate < gates; ++gate) {
            sums.hidden[to_size(gate)] +=
                unit.partials[slice * layout.partial_stride() + gate * units];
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
    Sums totals{};
    for (int iteration = 0; iteration < steps; ++iteration) {
      const int step = unit.direction == 0 ? steps - 1 - iteration : iteration;
      const bool works = step < unit.length;
      const int row = (unit.sequence * steps + step) * units;
      const int first_gate = gates * row + unit.index;
      Record record{};
      T dy = 0;
      if (works) {
        LAMINA_DEVICE_UNROLL
        for (int gate = 0; gate < gates; ++gate) {
          record.gates[to_size(gate)] = op.gates[first_gate + gate * units];
        }
        record.previous = op.previous[row + unit.index];
        record.saved = op.saved[row + unit.index];
        if (const int output = output_at(unit, step); output >= 0) dy = op.dy[output];
      }
      multiply();
      Sums sums{};
      if (works) {
        gradient.h += dy + sum_of_slices(unit.partials);
        sums = Cell::backward(record, gradient);
      }
      LAMINA_DEVICE_UNROLL
      for (int gate = 0; gate < gates; ++gate) {
        if (unit.exists()) unit.vector[gate * units] = sums.hidden[to_size(gate)];
      }
      __syncthreads();
      if (!unit.exists()) continue;
      store_sides(sums, op.dsums, first_gate);
      LAMINA_DEVICE_UNROLL
      for (std::size_t gate = 0; gate < Operands::gate_count; ++gate) {
        totals.input[gate] += sums.input[gate];
        totals.hidden[gate] += sums.hidden[gate];
      }
    }
    if (unit.exists()) store_sides(totals, op.totals, unit.sequence * gates * units + unit.index);
    store_final_state(unit, gradient);
  }

  // The loads of eight slices overlap.
  LAMINA_DEVICE T sum_of_slices(const T* partials) const {
    T sums[2] = {};
    LAMINA_DEVICE_LOOP
    for (int first = 0; first < layout.slices.value(); first += 8) {
      LAMINA_DEVICE_UNROLL
      for (int i = 0; i < 8; ++i) {
        const int slice = first + i;
        sums[i % 2] +=
            slice < layout.slices.value() ? partials[slice * layout.partial_stride()] : T(0);
      }
    }
    return sums[0] + sums[1];
  }

  LAMINA_DEVICE void store_sides(const Sums& sums, const std::array<T*, 2>& to, int first) const {
    LAMINA_DEVICE_UNROLL
    for (int gate = 0; gate < gates; ++gate) {
      const int at = first + gate * hidden.value();
      to[0][at] = sums.input[to_size(gate)];
      if constexpr (Cell::sides > 1) to[1][at] = sums.hidden[to_size(gate)];
    }
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail::cuda
