// Defines the two kernels that evaluate an `Expression`. One stores its elements, and the other
// reduces them along an axis.
#pragma once

#include <algorithm>
#include <bit>
#include <concepts>
#include <cstddef>
#include <cstdint>

#include "lamina/backend/cuda/strided/formulas.hpp"
#include "lamina/backend/cuda/warp.hpp"

namespace lamina::inline LAMINA_ISA::detail::cuda {

// Returns whether an expression should run on several lanes. A small one finishes sooner if each
// element has its own thread.
template <concepts::Scalar T>
bool suits_lanes(const Expression& expression) {
  constexpr Index least = Index{1} << 14;
  return count_positions(expression.loop) >= least &&
         DeviceExpression<T>::has_lanes(*expression.program);
}

template <concepts::Scalar T>
struct MapExpression {
  using Formula = DeviceExpression<T>;
  static constexpr int width = Formula::width;
  // Left to itself, the compiler spills registers to fit one more block.
  static constexpr int resident_blocks = std::same_as<T, float> ? 4 : 2;

  void* out;
  Index out_offset;
  // This many threads each take `lanes` positions of a loop whose rows are padded to suit that.
  Index count;
  Index row_length;
  int lanes;
  LaneAccess access;
  Formula formula;

  static void launch(const Expression& expression, const StridedArray& out) {
    LoopNest padded = expression.loop;
    if (count_positions(padded) == 0) return;
    const Index row_length = innermost(padded, padded.extents, 1);
    const int lanes = suits_lanes<T>(expression) && row_length >= width ? width : 1;
    if (lanes > 1) padded.extents[to_size(padded.rank - 1)] = round_up(row_length, lanes);
    MapExpression kernel{out.data,
                         out.offset,
                         count_positions(padded) / lanes,
                         row_length,
                         lanes,
                         Formula::access_to(out, padded, expression.program->type),
                         Formula{expression, padded}};
    kernel.formula.loop.set_strides(Formula::own_array, out.strides);
    for_each_block(divide_up(kernel.count, kernel.formula.threads), kernel.formula.shared_bytes(),
                   kernel);
  }

  LAMINA_DEVICE void operator()(Index block, int thread, void* shared) const {
    const Index number = block * formula.threads + thread;
    if (thread >= formula.threads || number >= count) return;
    const Coordinates at = formula.loop.locate(number * lanes);
    const int mine = static_cast<int>(minimum(row_length - at.along[0], Index{lanes}));
    const Index offset = out_offset + formula.loop.offset_in(Formula::own_array, at);
    const auto values = formula.evaluate(at, mine, static_cast<T*>(shared) + thread * width);
    if (access == LaneAccess::packed && mine == width) {
      values.store(static_cast<T*>(out) + offset);
    } else if (is_held_as_real(formula.type)) {
      LAMINA_DEVICE_UNROLL
      for (int lane = 0; lane < width; ++lane) {
        if (lane < mine) {
          store(offset + lane * formula.loop.inner_stride(Formula::own_array), values[lane]);
        }
      }
    } else {
      store_integer(out, offset, formula.type, Formula::integer_in(values));
    }
  }

  LAMINA_DEVICE void store(Index offset, T value) const {
    if (formula.type == ElementType::real) {
      static_cast<T*>(out)[offset] = value;
    } else {
      static_cast<std::uint8_t*>(out)[offset] = truth<std::uint8_t>(value > 0);
    }
  }
};

// Says how the threads of a reduction share its elements. These are taken in packs of `lanes`, and
// the packs are viewed as [outer][length][inner]. A column is a run of packs along the middle axis.
// A team of threads in one block reduces each column, or a part of it if `splits` blocks share it.
struct ReductionLayout {
  int lanes;
  // A pack belongs to this many slices, which is 1 or `lanes`.
  int slices;
  Index length;
  Divisor<dynamic> inner;
  Index columns;
  // A team and a block have 2 to the power of these many threads and columns.
  int team_bits = 0;
  int column_bits = 0;
  IntDivisor splits{};
  // Each of the blocks that share a column takes this many of its packs.
  Index share = 0;

  Index blocks() const { return divide_up(columns, Index{1} << column_bits) * splits.value(); }

  // Chooses the teams and the splits. A thread waits for each of its packs in turn, so it gets as
  // few as will fill the GPU. A partial result of a column takes `state_bytes`.
  void divide_among(int threads, std::size_t state_bytes) {
    constexpr Index enough_threads = Index{1} << 18;
    // Eight adjacent threads read adjacent packs, along whichever axis has them.
    const Index adjacent = (std::min)(Index{8}, ceiling(inner.value()));
    const Index wanted = (std::max)(ceiling(divide_up(enough_threads, columns)), 8 / adjacent);
    const Index team = (std::min)({wanted, ceiling(length), threads / adjacent});
    team_bits = std::countr_zero(to_size(team));
    column_bits = std::countr_zero(to_size(threads / team));
    const Index rounds = divide_up(length, team);
    // Merging the results of several blocks takes about as long as three rounds.
    if (rounds > 4) {
      const Index most = (std::min)({rounds / 2, enough_threads / (blocks() * threads), 4 * team,
                                     static_cast<Index>(scratch_bytes / state_bytes) / columns});
      splits = IntDivisor{(std::max)(most, Index{1})};
    }
    share = divide_up(rounds, splits.value()) * team;
  }

  static Index ceiling(Index count) { return static_cast<Index>(std::bit_ceil(to_size(count))); }
};

// `Total` is double or a 64-bit integer. The order of a sum depends only on the program and the
// shape.
template <concepts::Scalar T, SlotValue Total>
struct ReduceExpression {
  using Formula = DeviceExpression<T>;
  using State = Reduced<Total>;
  static constexpr int width = std::integral<Total> ? 1 : Formula::width;
  static constexpr int resident_blocks = std::same_as<T, float> ? 3 : 1;

  struct States {
    State of[std::size_t{width}];
  };

  // The members of a team are `step` threads apart.
  struct Team {
    Index column;
    int member;
    int step;
    bool exists;
  };

  ReductionLayout layout;
  ReductionOp op;
  void* out;
  State* partials;
  unsigned* counters;
  Formula formula;

  static void launch(const Expression& expression, ReductionOp op, const AxisSlices& slices,
                     void* out) {
    if (slices.outer * slices.inner == 0) return;
    const LoopNest& loop = expression.loop;
    const bool across = slices.inner > 1;
    const bool divides = innermost(loop, loop.extents, 1) % width == 0 &&
                         (across ? slices.inner : slices.length) % width == 0;
    const int lanes = divides && suits_lanes<T>(expression) ? width : 1;
    const Index inner = across ? slices.inner / lanes : 1;
    const ReductionLayout layout{lanes, across ? lanes : 1,
                                 across ? slices.length : slices.length / lanes,
                                 Divisor<dynamic>{inner}, slices.outer * inner};
    const RuntimeLock runtime;
    auto* partials = reinterpret_cast<State*>(runtime->partial_sums());
    ReduceExpression kernel{layout, op, out, partials, runtime->counters(), {expression, loop}};
    const std::size_t state_bytes = to_size(layout.slices) * sizeof(State);
    kernel.layout.divide_among(kernel.formula.threads, state_bytes);
    for_each_block(kernel.layout.blocks(),
                   (std::max)(kernel.formula.shared_bytes(), block_threads * state_bytes), kernel);
  }

  LAMINA_DEVICE void operator()(Index block, int thread, void* shared) const {
    const Division place = layout.splits.divide(static_cast<int>(block));
    const Team team = team_of(place.quotient, thread);
    const int splits = layout.splits.value();
    States states =
        own_states(team, place.remainder, static_cast<T*>(shared) + thread * Formula::width);
    merge_in_team(states, team, static_cast<State*>(shared) + thread);
    if (splits > 1) {
      State* const of_column = partials + team.column * splits * layout.slices;
      if (team.exists && team.member == 0) {
        store(states, of_column + place.remainder * layout.slices, 1);
      }
      if (!is_last_block(counters + place.quotient, static_cast<unsigned>(splits), thread)) return;
      states = start();
      for (int part = team.member; team.exists && part < splits; part += 1 << layout.team_bits) {
        merge(states, of_column + part * layout.slices, 1);
      }
      merge_in_team(states, team, static_cast<State*>(shared) + thread);
    }
    LAMINA_DEVICE_UNROLL
    for (int i = 0; i < width; ++i) {
      if (team.exists && team.member == 0 && i < layout.slices) {
        states.of[i].template store<T>(op, out, team.column * layout.slices + i);
      }
    }
  }

  LAMINA_DEVICE Team team_of(int group, int thread) const {
    const bool across = layout.inner.value() > 1;
    const int low_bits = across ? layout.column_bits : layout.team_bits;
    const int low = thread & ((1 << low_bits) - 1);
    const int high = thread >> low_bits;
    const Index column = (Index{group} << layout.column_bits) + (across ? low : high);
    return Team{column, across ? high : low, across ? 1 << low_bits : 1,
                thread < formula.threads && column < layout.columns};
  }

  LAMINA_DEVICE States start() const {
    States states;
    LAMINA_DEVICE_UNROLL
    for (State& state : states.of) state = State::start(op);
    return states;
  }

  // Reduces this thread's packs in one part of its column.
  LAMINA_DEVICE States own_states(const Team& team, int part, T* slots_of_thread) const {
    const Index inner = layout.inner.value();
    const Index first =
        team.column + layout.inner.quotient(team.column) * (layout.length - 1) * inner;
    const Index begin = part * layout.share;
    const Index end = team.exists ? minimum(begin + layout.share, layout.length) : 0;
    States states = start();
    for (Index row = begin + team.member; row < end; row += 1 << layout.team_bits) {
      const Coordinates at = formula.loop.locate((first + row * inner) * layout.lanes);
      const auto values = formula.evaluate(at, layout.lanes, slots_of_thread);
      LAMINA_DEVICE_UNROLL
      for (int i = 0; i < width; ++i) {
        State state{0, layout.slices > 1 ? row : row * layout.lanes + i};
        if constexpr (std::integral<Total>) {
          state.value = Formula::integer_in(values);
        } else {
          state.value = values[i];
        }
        if (i < layout.lanes) states.of[i] = states.of[i].merge(op, state);
      }
    }
    LAMINA_DEVICE_UNROLL
    for (int i = 1; i < width; ++i) {
      if (layout.slices < layout.lanes) states.of[0] = states.of[0].merge(op, states.of[i]);
    }
    return states;
  }

  // In memory, the states of a pack's slices are `apart` from each other.
  LAMINA_DEVICE void store(const States& states, State* to, int apart) const {
    LAMINA_DEVICE_UNROLL
    for (int i = 0; i < width; ++i) {
      if (i < layout.slices) to[i * apart] = states.of[i];
    }
  }
  LAMINA_DEVICE void merge(States& states, const State* from, int apart) const {
    LAMINA_DEVICE_UNROLL
    for (int i = 0; i < width; ++i) {
      if (i < layout.slices) states.of[i] = states.of[i].merge(op, from[i * apart]);
    }
  }

  // Merges a team's states in a tree, and leaves the result with its first member. The first
  // barrier ends the use of the shared memory for slots.
  LAMINA_DEVICE void merge_in_team(States& states, const Team& team, State* mine) const {
    if (layout.team_bits == 0) return;
    __syncthreads();
    LAMINA_DEVICE_LOOP
    for (int half = 1 << (layout.team_bits - 1); half > 0; half /= 2) {
      if (team.member >= half && team.member < 2 * half) store(states, mine, block_threads);
      __syncthreads();
      if (team.exists && team.member < half) merge(states, mine + half * team.step, block_threads);
    }
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail::cuda
