// Implements the time loop of an LSTM or a GRU on the CPU. The layer has already computed the input
// projections, as one GEMM over all time steps. Each iteration here is a GEMM of the hidden state
// with weight_hh, which is packed only once, followed by the gates' elementwise maths
// (`forward_step` or `backward_step` in backend/recurrence.hpp).
//
// A sequence here is one sample in one direction. No sum is split between threads, so the results
// do not depend on the thread count.
#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>

#include "lamina/backend/cpu/callable.hpp"
#include "lamina/backend/cpu/gemm/matrix_kernels.hpp"
#include "lamina/backend/cpu/gemm/repeated_gemm.hpp"
#include "lamina/backend/cpu/rowwise.hpp"
#include "lamina/backend/recurrence.hpp"
#include "lamina/core/platform/compiler.hpp"
#include "lamina/core/platform/memory_hints.hpp"

namespace lamina::inline LAMINA_ISA::detail {

template <RecurrentCell Cell, concepts::Scalar T>
struct Recurrence<Cpu, Cell, T> {
  using Operands = RecurrentOperands<Cell, T>;

  static std::size_t workspace(Queue<Cpu> queue, const Operands& op) {
    take_states(queue, op);
    const std::size_t for_quantized = MatrixKernels<Cpu, T>::workspace(queue);
    take_packed_weights(queue, op);
    return (std::max)(queue.workspace.used(), for_quantized);
  }

  static bool needs_zeros(const Operands& /*op*/) { return true; }
  LAMINA_ONE_COPY static void forward(Queue<Cpu> queue, const Operands& op);
  LAMINA_ONE_COPY static void backward(Queue<Cpu> queue, const Operands& op);
  LAMINA_ONE_COPY static void zero_padding(Queue<Cpu> queue, const Sequences& sequences,
                                           Index width, const T* x, T* y);

 private:
  using HiddenGemm = cpu::RepeatedGemm<T>;

  // This is the cost of one gate of one hidden unit, in the multiply-adds that `parallel_for`
  // counts.
  static constexpr Index gate_cost = 2 * cpu::streaming_cost;

  static constexpr Index line = alignment / sizeof(T);

  // Takes scratch memory for each direction's packed weight_hh, or for its transpose.
  static cpu::PerPart<T> take_packed_weights(Queue<Cpu>& queue, const Operands& op) {
    return {queue.workspace, op.directions,
            (std::max)(cpu::GemmRhs<T>::scalars(op.hidden, op.gate_width()),
                       cpu::GemmRhs<T>::scalars(op.gate_width(), op.hidden))};
  }

  // Every time step rewrites a sequence's state, its GEMM result and its totals. If two threads had
  // these in the same arrays, each core's prefetcher would run on into the other's rows and take
  // their cache lines. So a thread with its own sequences has its own arrays, followed by this gap.
  static constexpr Index state_gap = (Index{16} << 10) / sizeof(T);

  // Returns how many scalars those arrays have for each sequence.
  static Index state_size(const Operands& op) {
    return (1 + Cell::sides) * op.gemm_result_stride() + Cell::states * round_up(op.hidden, line);
  }

  // Takes scratch memory for those arrays. It must come before the packed weights, since
  // prefetching runs far past their end.
  static T* take_states(Queue<Cpu>& queue, const Operands& op) {
    if (queue.threads == 1) return nullptr;
    return queue.workspace.template take<T>(op.sequence_count() * state_size(op) +
                                            queue.threads * state_gap);
  }

  // Returns the operands with those arrays for some sequences in `memory`, filled with zeros.
  LAMINA_NOINLINE static Operands with_state(Operands op, Range sequences, T* memory) {
    T* next = memory;
    const auto take = [&](Index width) {
      return std::exchange(next, next + sequences.size() * width);
    };
    op.first_sequence = sequences.begin;
    op.h = take(round_up(op.hidden, line));
    if constexpr (Cell::states > 1) op.c = take(round_up(op.hidden, line));
    op.gemm_result = take(op.gemm_result_stride());
    for (T*& totals : op.totals) {
      if (totals != nullptr) totals = take(op.gemm_result_stride());
    }
    std::fill(memory, next, T(0));
    return op;
  }

  // Usually each thread takes its own sequences through all the time steps, with no barrier. But
  // every thread then reads the whole weight at every step. So if the weight is too large for the
  // cache and the sequences are few, there is a single time loop, and the threads divide the
  // columns of each step's GEMM among them.
  static bool shares_each_step(const Operands& op, Index threads) {
    constexpr std::size_t cached_bytes = std::size_t{512} << 10U;
    const std::size_t bytes = to_size(op.hidden * op.gate_width()) * sizeof(T);
    const Index enough_sequences = bytes <= 4 * cached_bytes ? 4 : 8;
    // Threads that have a direction each read different weights.
    return bytes > cached_bytes && threads > op.directions &&
           op.sequence_count() < enough_sequences * threads;
  }

  // Calls body(step_queue, operands, direction, range) for ranges that cover all the sequences. The
  // body runs the whole time loop with those operands, and uses `step_queue` within each time step.
  template <cpu::Callable<const Queue<Cpu>&, const Operands&, Index, Range> Body>
  static void divide_sequences(const Queue<Cpu>& queue, const Operands& op, T* states,
                               const Body& body) {
    const bool share_each_step = shares_each_step(op, queue.threads);
    const Index batch = op.sequences.batch;
    const Index cost = op.sequences.steps * op.gate_width() * (op.hidden + gate_cost);
    const auto run = [&](Range mine, Index part) {
      // A quantised weight needs one thread's share of a GEMM's scratch memory.
      Queue<Cpu> serial_queue{.workspace = queue.workspace};
      serial_queue.workspace.take<T>(part * cpu::block_scratch<T>);
      const bool apart = mine.size() < op.sequence_count() && !op.resumed;
      const Operands own =
          apart ? with_state(op, mine, states + mine.begin * state_size(op) + part * state_gap)
                : op;
      for (Index direction = 0; direction < op.directions; ++direction) {
        const Range range{(std::max)(mine.begin, direction * batch),
                          (std::min)(mine.end, (direction + 1) * batch)};
        if (range.size() > 0) body(share_each_step ? queue : serial_queue, own, direction, range);
      }
      for (std::size_t side = 0; side < Cell::sides && apart && op.totals[0] != nullptr; ++side) {
        std::copy_n(own.totals[side], mine.size() * op.gate_width(),
                    op.totals[side] + mine.begin * op.gate_width());
      }
    };
    cpu::parallel_for(share_each_step ? Queue<Cpu>::serial() : queue, op.sequence_count(), cost,
                      run);
  }

  // Removes from both ends of the range the sequences that are in their padding at this iteration.
  static Range trim_idle(const Operands& op, Range range, Index iteration) {
    while (range.size() > 0 && op.locate(range.begin, iteration).idle) ++range.begin;
    while (range.size() > 0 && op.locate(range.end - 1, iteration).idle) --range.end;
    return range;
  }

  template <bool Forward>
  static void step_in_parallel(const Queue<Cpu>& step_queue, const Operands& shared, Range range,
                               Index iteration) {
    cpu::parallel_for(step_queue, range.size(), shared.gate_width() * gate_cost,
                      [&](Range mine, Index) {
                        step_sequences<Forward>(
                            shared, {range.begin + mine.begin, range.begin + mine.end}, iteration);
                      });
  }

  // Computes the gates of some sequences for one time step. The operands are copied so that the
  // compiler knows that no SIMD store changes them. Everything is inlined, because a call would
  // spill all the vector registers.
  template <bool Forward>
  LAMINA_FLATTEN static void step_sequences(const Operands op, Range range, Index iteration) {
    constexpr Index size = cpu::Packet<T>::size;
    const Index whole = op.hidden - op.hidden % size;
    const Index last_row = op.sequence_count() * op.sequences.steps - 1;
    for (Index sequence = range.begin; sequence < range.end; ++sequence) {
      const auto at = op.locate(sequence, iteration);
      const Index onward = (sequence < op.sequences.batch) == Forward ? 1 : -1;
      const Index next_row = std::clamp(at.row + onward, Index{0}, last_row);
      for (Index first = 0; first < whole; first += size) {
        if (first % line == 0) prefetch_records<Forward>(op, next_row * op.hidden + first);
        step_units<Forward>(op, at, first, cpu::AllLanes{});
      }
      if (whole < op.hidden) step_units<Forward>(op, at, whole, op.hidden - whole);
    }
  }

  // Prefetches a cache line's worth of hidden units from each array that has a row for each time
  // step. A sequence's rows are too short, and too far apart in time, for the hardware prefetcher.
  // `unit` counts from the first row.
  template <bool Forward>
  static void prefetch_records(const Operands& op, Index unit) {
    const auto prefetch = [unit](const T* array, Index lines, bool written) {
      LAMINA_UNROLL
      for (Index i = 0; i < lines; ++i) {
        const std::size_t bytes = sizeof(T) * to_size(unit * lines + i * line);
        written ? prefetch_to_write(array, bytes) : prefetch_ahead(array, bytes);
      }
    };
    prefetch(op.gates, Cell::gates, Forward);
    if (op.previous == nullptr) return;
    prefetch(op.saved, 1, Forward);
    // An LSTM's backward pass does not read the previous h.
    if (Forward || Cell::states == 1) prefetch(op.previous, 1, Forward);
    for (std::size_t side = 0; side < Cell::sides && !Forward; ++side) {
      prefetch(op.dsums[side], Cell::gates, true);
    }
  }

  template <bool Forward, class Count>
  static void step_units(const Operands& op, const typename Operands::StepLocation& at, Index first,
                         Count lanes) {
    const cpu::PacketColumns<T, Count> units{first, lanes};
    if constexpr (Forward) {
      op.forward_step(at, units);
    } else {
      op.backward_step(at, units);
    }
  }
};

// These entry points are defined outside their class, so that lamina::precompiled can supply them.

template <RecurrentCell Cell, concepts::Scalar T>
void Recurrence<Cpu, Cell, T>::forward(Queue<Cpu> queue, const Operands& op) {
  T* const states = take_states(queue, op);
  // The two uses of the remaining scratch memory exclude each other.
  Queue<Cpu> for_packing = queue;
  const cpu::PerPart<T> scratch = take_packed_weights(for_packing, op);
  const auto hidden_gemm = [&](Index direction) {
    return HiddenGemm{op.weight_of(direction), op.sequences.batch};
  };
  const bool packed = op.prepared[0] != nullptr || op.quantized[0] != nullptr;
  for (Index direction = 0; direction < op.directions && !packed; ++direction) {
    hidden_gemm(direction).pack(queue, scratch[direction]);
  }
  divide_sequences(
      queue, op, states,
      [&](const Queue<Cpu>& step_queue, const Operands& own, Index direction, Range range) {
        const T* panels = packed ? op.prepared[to_size(direction)] : scratch[direction];
        for (Index iteration = 0; iteration < op.sequences.steps; ++iteration) {
          const Range active =
              iteration > 0 || op.resumed ? trim_idle(op, range, iteration) : Range{};
          if (const PackedMatrix<T>* quantized = op.quantized[to_size(direction)]) {
            quantized->multiply(step_queue, own.states_of(active),
                                own.gemm_result_of(active, op.gate_width()), {});
          } else if (active.size() > 0) {
            hidden_gemm(direction).multiply(step_queue, own.states_of(active), panels,
                                            own.gemm_result_of(active, op.gate_width()), iteration);
          }
          step_in_parallel<true>(step_queue, own, range, iteration);
        }
      });
}

template <RecurrentCell Cell, concepts::Scalar T>
void Recurrence<Cpu, Cell, T>::backward(Queue<Cpu> queue, const Operands& op) {
  T* const states = take_states(queue, op);
  const cpu::PerPart<T> panels = take_packed_weights(queue, op);
  const auto hidden_gemm = [&](Index direction) {
    return HiddenGemm{op.weight_of(direction).transposed(), op.sequences.batch};
  };
  for (Index direction = 0; direction < op.directions; ++direction)
    hidden_gemm(direction).pack(queue, panels[direction]);
  divide_sequences(
      queue, op, states,
      [&](const Queue<Cpu>& step_queue, const Operands& own, Index direction, Range range) {
        for (Index iteration = op.sequences.steps; iteration-- > 0;) {
          step_in_parallel<false>(step_queue, own, range, iteration);
          const Range active = trim_idle(op, range, iteration);
          if (iteration == 0 || active.size() == 0) continue;
          hidden_gemm(direction).multiply(step_queue, op.dsums_of(active, iteration),
                                          panels[direction], own.gemm_result_of(active, op.hidden),
                                          iteration);
        }
      });
}

template <RecurrentCell Cell, concepts::Scalar T>
void Recurrence<Cpu, Cell, T>::zero_padding(Queue<Cpu> queue, const Sequences& sequences,
                                            Index width, const T* x, T* y) {
  const Index size = sequences.steps * width;
  cpu::parallel_for(queue, sequences.batch, size * cpu::streaming_cost, [&](Range mine, Index) {
    for (Index sample = mine.begin; sample < mine.end; ++sample) {
      const Index used = sequences.length(sample) * width;
      std::fill_n(std::copy_n(x + sample * size, used, y + sample * size), size - used, T(0));
    }
  });
}

}  // namespace lamina::inline LAMINA_ISA::detail
