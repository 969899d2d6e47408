// Recurrences on the CPU. No sum is split between threads, so results do not depend on how many.
#pragma once

#include <algorithm>

#include "lamina/backend/cpu/callable.hpp"
#include "lamina/backend/cpu/gemm/repeated_gemm.hpp"
#include "lamina/backend/cpu/rowwise.hpp"
#include "lamina/backend/recurrence.hpp"
#include "lamina/core/platform/compiler.hpp"

namespace lamina::inline LAMINA_ISA::detail {

template <RecurrentCell Cell, concepts::Scalar T>
struct Recurrence<Cpu, Cell, T> {
  using Operands = RecurrentOperands<Cell, T>;

  static std::size_t workspace(Queue<Cpu> queue, const Operands& sweep) {
    take_panels(queue, sweep);
    return queue.workspace.used();
  }

  LAMINA_ONE_COPY static void forward(Queue<Cpu> queue, const Operands& sweep);
  LAMINA_ONE_COPY static void backward(Queue<Cpu> queue, const Operands& sweep);
  LAMINA_ONE_COPY static void zero_padding(Queue<Cpu> queue, const Sequences& sequences,
                                           Index width, const T* x, T* y);

 private:
  using Product = cpu::RepeatedGemm<T>;

  static constexpr Index gate_cost = 2 * cpu::streaming_cost;

  // For each direction's weight, or its transpose.
  static cpu::PerPart<T> take_panels(Queue<Cpu>& queue, const Operands& sweep) {
    return {queue.workspace, sweep.directions,
            (std::max)(cpu::Factor<T>::scalars(sweep.hidden, sweep.gate_width()),
                       cpu::Factor<T>::scalars(sweep.gate_width(), sweep.hidden))};
  }

  // Calls body(team, direction, tracks) until every track is covered. As a rule each thread takes
  // its tracks through all the turns, and waits for no other. But each then reads the whole weight
  // at every turn, so if that is large and the tracks are few, all share each turn as one team.
  template <cpu::Callable<const Queue<Cpu>&, Index, Range> Body>
  static void share_tracks(const Queue<Cpu>& queue, const Operands& sweep, const Body& body) {
    constexpr std::size_t cached_bytes = std::size_t{512} << 10U;
    constexpr Index enough_tracks = 8;
    const bool together = to_size(sweep.hidden * sweep.gate_width()) * sizeof(T) > cached_bytes &&
                          sweep.sequence_count() < enough_tracks * queue.threads;
    const Queue<Cpu> alone = Queue<Cpu>::serial();
    const Index batch = sweep.sequences.batch;
    const Index cost = sweep.sequences.steps * sweep.gate_width() * (sweep.hidden + gate_cost);
    cpu::parallel_for(together ? alone : queue, sweep.sequence_count(), cost,
                      [&](Range mine, Index) {
                        for (Index way = 0; way < sweep.directions; ++way) {
                          const Range tracks{(std::max)(mine.begin, way * batch),
                                             (std::min)(mine.end, (way + 1) * batch)};
                          if (tracks.size() > 0) body(together ? queue : alone, way, tracks);
                        }
                      });
  }

  // The tracks without the idle ones at either end.
  static Range busy_of(const Operands& sweep, Range tracks, Index turn) {
    while (tracks.size() > 0 && sweep.locate(tracks.begin, turn).idle) ++tracks.begin;
    while (tracks.size() > 0 && sweep.locate(tracks.end - 1, turn).idle) --tracks.end;
    return tracks;
  }

  template <bool Forward>
  static void pass_gates(const Queue<Cpu>& team, const Operands& shared, Range tracks, Index turn) {
    cpu::parallel_for(team, tracks.size(), shared.gate_width() * gate_cost, [&](Range mine, Index) {
      pass_tracks<Forward>(shared, {tracks.begin + mine.begin, tracks.begin + mine.end}, turn);
    });
  }

  // The sweep is a copy, which a packet's store cannot alias. A call would spill every packet.
  template <bool Forward>
  LAMINA_FLATTEN static void pass_tracks(const Operands sweep, Range tracks, Index turn) {
    constexpr Index size = cpu::Packet<T>::size;
    const Index whole = sweep.hidden - sweep.hidden % size;
    for (Index sequence = tracks.begin; sequence < tracks.end; ++sequence) {
      const auto at = sweep.locate(sequence, turn);
      for (Index first = 0; first < whole; first += size) {
        pass_units<Forward>(sweep, at, first, cpu::Whole{});
      }
      if (whole < sweep.hidden) pass_units<Forward>(sweep, at, whole, sweep.hidden - whole);
    }
  }

  template <bool Forward, class Count>
  static void pass_units(const Operands& sweep, const typename Operands::StepLocation& at,
                         Index first, Count lanes) {
    const cpu::SomeColumns<T, Count> units{first, lanes};
    if constexpr (Forward) {
      sweep.forward_step(at, units);
    } else {
      sweep.backward_step(at, units);
    }
  }
};

// These entry points are defined outside their class, so that lamina::precompiled can supply them.

template <RecurrentCell Cell, concepts::Scalar T>
void Recurrence<Cpu, Cell, T>::forward(Queue<Cpu> queue, const Operands& sweep) {
  const cpu::PerPart<T> scratch = take_panels(queue, sweep);
  const auto product = [&](Index way) {
    return Product{sweep.weight_of(way), sweep.sequences.batch};
  };
  const bool packed = sweep.prepared[0] != nullptr;
  for (Index way = 0; way < sweep.directions && !packed; ++way) {
    product(way).pack(queue, scratch[way]);
  }
  share_tracks(queue, sweep, [&](const Queue<Cpu>& team, Index way, Range tracks) {
    const T* panels = packed ? sweep.prepared[to_size(way)] : scratch[way];
    for (Index turn = 0; turn < sweep.sequences.steps; ++turn) {
      const Range busy = turn > 0 || sweep.resumed ? busy_of(sweep, tracks, turn) : Range{};
      if (busy.size() > 0) {
        product(way).multiply(team, sweep.states_of(busy), panels,
                              sweep.product_of(busy, sweep.gate_width()), turn);
      }
      pass_gates<true>(team, sweep, tracks, turn);
    }
  });
}

template <RecurrentCell Cell, concepts::Scalar T>
void Recurrence<Cpu, Cell, T>::backward(Queue<Cpu> queue, const Operands& sweep) {
  const cpu::PerPart<T> panels = take_panels(queue, sweep);
  const auto product = [&](Index way) {
    return Product{sweep.weight_of(way).transposed(), sweep.sequences.batch};
  };
  for (Index way = 0; way < sweep.directions; ++way) product(way).pack(queue, panels[way]);
  share_tracks(queue, sweep, [&](const Queue<Cpu>& team, Index way, Range tracks) {
    for (Index turn = sweep.sequences.steps; turn-- > 0;) {
      pass_gates<false>(team, sweep, tracks, turn);
      const Range busy = busy_of(sweep, tracks, turn);
      if (turn == 0 || busy.size() == 0) continue;
      product(way).multiply(team, sweep.dsums_of(busy, turn), panels[way],
                            sweep.product_of(busy, sweep.hidden), turn);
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
