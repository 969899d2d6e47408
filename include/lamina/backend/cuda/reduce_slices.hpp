// Implements the kernel behind every reduction on the GPU, including softmax, the norms and the
// losses. Thrust's reductions are not used, because they allocate memory and wait for the GPU.
//
// A tensor is viewed as [outer][length][inner], and each of its outer * inner slices along the
// middle axis is reduced to one state. The caller passes `reduce_slices` a job, which says what to
// compute. The kernel uses no atomics, so the order of a sum depends only on the shape, and results
// repeat exactly.
#pragma once

#include <algorithm>
#include <bit>
#include <concepts>
#include <cstddef>

#include "lamina/backend/cuda/launch.hpp"
#include "lamina/backend/operations.hpp"

namespace lamina::inline LAMINA_ISA::detail::cuda {

// Locates one element of a reduction.
struct ElementIndex {
  Index slice;
  // `position` is the element's index within its slice.
  Index position;
  // `offset` is the element's index in the whole array.
  Index offset;
};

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

// A job may also have write(element, state), which the same kernel then calls for every element
// with its slice's final state. Softmax writes its output in this way.
template <class J>
concept WritesElements = requires(const J& job, typename J::State state, ElementIndex element) {
  job.write(element, state);
};

// The kernel. A block works on one or more slices, with `threads_per_slice` threads for each. If
// there are too few slices to fill the GPU, each is divided among `splits` blocks, which write
// their states to `partials` for a second launch to merge.
template <ReductionJob J>
struct ReduceSlices {
  using State = typename J::State;

  J job;
  AxisSlices slices;
  int threads_per_slice;
  Index splits;
  State* partials;

  LAMINA_DEVICE void operator()(Index block, int thread, void* shared) const {
    // Adjacent threads should read adjacent memory. They take adjacent slices if the slices are
    // strided, and adjacent elements of one slice if they are contiguous.
    const int slices_per_block = block_threads / threads_per_slice;
    const bool strided = slices.inner > 1;
    const int slice_thread = strided ? thread / slices_per_block : thread % threads_per_slice;
    const Index slice = block / splits * slices_per_block +
                        (strided ? thread % slices_per_block : thread / threads_per_slice);
    const Index first = slice / slices.inner * slices.length * slices.inner + slice % slices.inner;
    // A thread beyond the last slice has no elements, but must still reach the barriers.
    const bool has_slice = slice < slices.outer * slices.inner;
    const Range range = share_of(has_slice ? slices.length : 0, block % splits, splits);

    State state = job.start();
    for (Index i = range.begin + slice_thread; i < range.end; i += threads_per_slice) {
      state = job.merge(state, job.take({slice, i, first + i * slices.inner}));
    }
    if (threads_per_slice > 1)
      state = merge_in_block(state, static_cast<State*>(shared) + thread, slice_thread,
                             strided ? slices_per_block : 1);

    if (has_slice && slice_thread == 0) {
      if (splits > 1) {
        partials[slice * splits + block % splits] = state;
      } else {
        job.finish(slice, state);
      }
    }
    if constexpr (WritesElements<J>) {
      for (Index i = range.begin + slice_thread; i < range.end; i += threads_per_slice) {
        job.write({slice, i, first + i * slices.inner}, state);
      }
    }
  }

  // Merges the states of a slice's threads in a tree, and returns the result to each of them.
  // `slot` is this thread's place in shared memory, and the slice's places are `step` apart.
  LAMINA_DEVICE State merge_in_block(State state, State* slot, int slice_thread, int step) const {
    *slot = state;
    for (int half = threads_per_slice / 2; half > 0; half /= 2) {
      __syncthreads();
      if (slice_thread < half) *slot = job.merge(*slot, slot[half * step]);
    }
    __syncthreads();
    return slot[-slice_thread * step];
  }
};

// The job of the second launch, which merges the partial states of slices that were split.
template <ReductionJob J>
struct MergePartials {
  using State = typename J::State;

  J job;
  const State* partials;

  LAMINA_DEVICE State start() const { return job.start(); }
  LAMINA_DEVICE State take(ElementIndex element) const { return partials[element.offset]; }
  LAMINA_DEVICE State merge(State a, State b) const { return job.merge(a, b); }
  LAMINA_DEVICE void finish(Index slice, State state) const { job.finish(slice, state); }
};

// With fewer elements than this for each thread, more threads would not repay the extra barriers.
inline constexpr Index min_elements_per_thread = 8;

// Returns how many threads of a block work on each slice, which is a power of two. For strided
// slices it leaves room for up to a warp of adjacent slices in the block.
inline int threads_per_slice_for(AxisSlices slices) {
  constexpr Index warp = 32;
  const auto adjacent = std::bit_ceil(to_size((std::min)(slices.inner, warp)));
  const auto useful = std::bit_ceil(to_size(divide_up(slices.length, min_elements_per_thread)));
  return static_cast<int>((std::min)(useful, block_threads / adjacent));
}

inline Index blocks_for(AxisSlices slices) {
  return divide_up(slices.outer * slices.inner, block_threads / threads_per_slice_for(slices));
}

template <ReductionJob J>
void launch_reduction(AxisSlices slices, const J& job, Index splits, typename J::State* partials) {
  for_each_block(blocks_for(slices) * splits, block_threads * sizeof(typename J::State),
                 ReduceSlices<J>{job, slices, threads_per_slice_for(slices), splits, partials});
}

// Queues the reduction of every slice. Slices are never split for a job with `write`, since that
// needs the final state in the same launch.
template <ReductionJob J>
void reduce_slices(AxisSlices slices, const J& job) {
  using State = typename J::State;
  static_assert(alignof(State) <= alignof(double));
  const Index count = slices.outer * slices.inner;
  if (count == 0) return;
  if constexpr (WritesElements<J>) {
    launch_reduction(slices, job, 1, nullptr);
  } else {
    constexpr Index enough_blocks = 512;
    const Index splits = (std::max)(
        Index{1},
        (std::min)({enough_blocks / blocks_for(slices),
                    slices.length / (threads_per_slice_for(slices) * min_elements_per_thread),
                    static_cast<Index>(scratch_bytes / sizeof(State)) / count}));
    const RuntimeLock runtime;
    auto* partials = reinterpret_cast<State*>(runtime->partial_sums());
    launch_reduction(slices, job, splits, partials);
    if (splits > 1) {
      launch_reduction({.outer = count, .length = splits}, MergePartials<J>{job, partials}, 1,
                       nullptr);
    }
  }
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
