// The one block-level kernel, which reduces every line of a tensor. It uses no atomics, so a result
// depends only on the shape.
#pragma once

#include <algorithm>
#include <bit>
#include <concepts>
#include <cstddef>

#include "lamina/backend/cuda/launch.hpp"
#include "lamina/backend/operations.hpp"

namespace lamina::inline LAMINA_ISA::detail::cuda {

// One element of a reduction.
struct Place {
  Index line;
  Index position;  // along the line
  Index at;        // in the array
};

// What to reduce: the State of no elements, the state of one, how to merge two, and what to do with
// a line's.
template <class J>
concept Job = requires(const J& job, typename J::State state, Place place) {
  { job.start() } -> std::same_as<typename J::State>;
  { job.take(place) } -> std::same_as<typename J::State>;
  { job.merge(state, state) } -> std::same_as<typename J::State>;
  job.finish(place.line, state);
};

// A job that then visits each element again, with its line's state.
template <class J>
concept Spreading =
    requires(const J& job, typename J::State state, Place place) { job.spread(place, state); };

// A block has `depth` threads for each of its lines. A line is cut into `splits`, whose states go
// to `partials`, when there are too few lines to fill the GPU.
template <Job J>
struct ReduceSlices {
  using State = typename J::State;

  J job;
  Lines lines;
  int depth;
  Index splits;
  State* partials;

  LAMINA_DEVICE void operator()(Index block, int thread, void* shared) const {
    // Neighbouring threads read neighbouring memory.
    const int width = block_threads / depth;
    const bool across = lines.inner > 1;
    const int rank = across ? thread / width : thread % depth;
    const Index line = block / splits * width + (across ? thread % width : thread / depth);
    const Index first = line / lines.inner * lines.length * lines.inner + line % lines.inner;
    // A thread beyond the last line has no elements, but must still reach the barriers.
    const bool busy = line < lines.outer * lines.inner;
    const Range mine = share_of(busy ? lines.length : 0, block % splits, splits);

    State state = job.start();
    for (Index i = mine.begin + rank; i < mine.end; i += depth) {
      state = job.merge(state, job.take({line, i, first + i * lines.inner}));
    }
    if (depth > 1)
      state = gather(state, static_cast<State*>(shared) + thread, rank, across ? width : 1);

    if (busy && rank == 0) {
      if (splits > 1) {
        partials[line * splits + block % splits] = state;
      } else {
        job.finish(line, state);
      }
    }
    if constexpr (Spreading<J>) {
      for (Index i = mine.begin + rank; i < mine.end; i += depth) {
        job.spread({line, i, first + i * lines.inner}, state);
      }
    }
  }

  // Merges the states of a line's threads, which are `step` apart, in a tree. Each gets the result.
  LAMINA_DEVICE State gather(State state, State* slot, int rank, int step) const {
    *slot = state;
    for (int half = depth / 2; half > 0; half /= 2) {
      __syncthreads();
      if (rank < half) *slot = job.merge(*slot, slot[half * step]);
    }
    __syncthreads();
    return slot[-rank * step];
  }
};

// The second stage of a job whose lines were split.
template <Job J>
struct MergePartials {
  using State = typename J::State;

  J job;
  const State* partials;

  LAMINA_DEVICE State start() const { return job.start(); }
  LAMINA_DEVICE State take(Place place) const { return partials[place.at]; }
  LAMINA_DEVICE State merge(State a, State b) const { return job.merge(a, b); }
  LAMINA_DEVICE void finish(Index line, State state) const { job.finish(line, state); }
};

// Fewer elements for a thread would not repay the barriers.
inline constexpr Index least_for_a_thread = 8;

inline int depth_for(Lines lines) {
  constexpr Index warp = 32;
  const auto width = std::bit_ceil(to_size((std::min)(lines.inner, warp)));
  const auto useful = std::bit_ceil(to_size(divide_up(lines.length, least_for_a_thread)));
  return static_cast<int>((std::min)(useful, block_threads / width));
}

inline Index blocks_for(Lines lines) {
  return divide_up(lines.outer * lines.inner, block_threads / depth_for(lines));
}

template <Job J>
void reduce_in(Lines lines, const J& job, Index splits, typename J::State* partials) {
  for_each_block(blocks_for(lines) * splits, block_threads * sizeof(typename J::State),
                 ReduceSlices<J>{job, lines, depth_for(lines), splits, partials});
}

template <Job J>
void reduce_lines(Lines lines, const J& job) {
  using State = typename J::State;
  static_assert(alignof(State) <= alignof(double));
  const Index count = lines.outer * lines.inner;
  if (count == 0) return;
  if constexpr (Spreading<J>) {
    reduce_in(lines, job, 1, nullptr);
  } else {
    constexpr Index enough_blocks = 512;
    const Index splits = (std::max)(
        Index{1}, (std::min)({enough_blocks / blocks_for(lines),
                              lines.length / (depth_for(lines) * least_for_a_thread),
                              static_cast<Index>(scratch_bytes / sizeof(State)) / count}));
    const RuntimeLock turn;
    auto* partials = reinterpret_cast<State*>(turn->partial_sums());
    reduce_in(lines, job, splits, partials);
    if (splits > 1) {
      reduce_in({.outer = count, .length = splits}, MergePartials<J>{job, partials}, 1, nullptr);
    }
  }
}

// The start and the merge of a job whose state is a sum.
template <class S>
struct Summing {
  using State = S;

  LAMINA_DEVICE State start() const { return {}; }
  LAMINA_DEVICE State merge(State a, State b) const { return a + b; }
};

// Such a state, for the two sums that a normalisation takes at once.
struct TwoSums {
  double first = 0;
  double second = 0;

  LAMINA_DEVICE TwoSums operator+(TwoSums other) const {
    return {first + other.first, second + other.second};
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail::cuda
