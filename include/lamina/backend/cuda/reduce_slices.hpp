// Implements the GPU's general reduction. Thrust's reductions are not used, because they allocate
// memory and wait for the GPU.
//
// A tensor is viewed as [outer][length][inner], and each of its outer * inner slices along the
// middle axis is reduced to one state. The caller passes `reduce_slices` a job, which says what to
// compute. The order in which states are merged depends only on the shape, so results repeat
// exactly.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>

#include "lamina/backend/cuda/reduce/slice_team.hpp"

namespace lamina::inline LAMINA_ISA::detail::cuda {

// A job defines a reduction through a `State` type and four functions:
// - start() returns the state of no elements.
// - take(element) returns the state of one element.
// - merge(a, b) combines two states.
// - finish(slice, state) is called once for each slice, with its final state, to store the result.
template <class J>
concept ReductionJob = requires(const J& job, typename J::State state, ElementIndex element) {
  { job.start() } -> std::same_as<typename J::State>;
  { job.take(element) } -> std::same_as<typename J::State>;
  { job.merge(state, state) } -> std::same_as<typename J::State>;
  job.finish(element.slice, state);
};

// A job whose `take` is short and stores nothing may say so with a static member `only_loads`. A
// thread then takes several elements at once.
template <class J>
inline constexpr int takes_at_once = requires { requires J::only_loads; } ? loads_in_flight : 1;

// The kernel. If there are too few slices to fill the GPU, each is divided among several blocks,
// which write their states to `partials` for the last of them to merge.
template <ReductionJob J>
struct ReduceSlices {
  using State = typename J::State;
  // Left to choose, the compiler spills the registers of some jobs in order to fit more blocks.
  static constexpr int resident_blocks = 2;

  J job;
  SliceGrid grid;
  IntDivisor splits;
  // Each block takes this many positions of its slices.
  Index share;
  State* partials;
  unsigned* counters;

  LAMINA_DEVICE void operator()(Index block, int thread, void* shared) const {
    const auto merge = [&](const State& a, const State& b) { return job.merge(a, b); };
    const Division place = splits.divide(static_cast<int>(block));
    SliceTeam team{grid, place.quotient, thread, shared};
    const Index begin = place.remainder * share;
    team.limit_to({begin, minimum(begin + share, grid.length)});
    State state = team.reduce<takes_at_once<J>>(
        job.start(), [&](ElementIndex element) { return job.take(element); }, merge);

    if (splits.value() > 1) {
      const Index first = team.slice() * splits.value();
      if (team.leads()) partials[first + place.remainder] = state;
      const auto blocks = static_cast<unsigned>(splits.value());
      if (!is_last_block(counters + place.quotient, blocks, thread)) return;
      team.limit_to({0, splits.value()});
      state = team.reduce(
          job.start(), [&](ElementIndex part) { return partials[first + part.position]; }, merge);
    }
    if (team.leads()) job.finish(team.slice(), state);
  }
};

// Queues the reduction of every slice, in one launch.
template <ReductionJob J>
void reduce_slices(AxisSlices slices, const J& job) {
  using State = typename J::State;
  static_assert(alignof(State) <= widest_access);
  const SliceGrid grid{slices};
  if (grid.count == 0) return;
  const Index rounds = grid.length / (grid.team() * takes_at_once<J>);
  Index splits = 1;
  // Merging the states of several blocks takes about as long as four rounds of loads.
  if (rounds > 4) {
    splits = (std::min)({SliceGrid::enough_blocks / grid.blocks(), rounds / 2,
                         2 * loads_in_flight * grid.team(),
                         static_cast<Index>(scratch_bytes / sizeof(State)) / grid.count});
    splits = (std::max)(splits, Index{1});
  }
  const RuntimeLock runtime;
  for_each_block(
      grid.blocks() * splits, block_threads * sizeof(State),
      ReduceSlices<J>{job, grid, IntDivisor{splits},
                      round_up(divide_up(grid.length, splits), grid.team()),
                      reinterpret_cast<State*>(runtime->partial_sums()), runtime->counters()});
}

// A base class that supplies `start` and `merge` to a job whose state is a sum.
template <class S>
struct Summing {
  using State = S;

  LAMINA_DEVICE State start() const { return {}; }
  LAMINA_DEVICE State merge(State a, State b) const { return a + b; }
};

// A state for `Summing` that holds two sums, such as those of the values and of their squares.
struct TwoSums {
  double first = 0;
  double second = 0;

  LAMINA_DEVICE TwoSums operator+(TwoSums other) const {
    return {first + other.first, second + other.second};
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail::cuda
