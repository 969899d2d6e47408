// Divides the slices of an [outer][length][inner] tensor among teams of threads, and lets a team
// reduce its slice. A team is all or part of a block, and its size is a power of two.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>

#include "lamina/backend/cuda/packs.hpp"
#include "lamina/backend/cuda/warp.hpp"
#include "lamina/backend/operations.hpp"

namespace lamina::inline LAMINA_ISA::detail::cuda {

// Locates one element of a slice.
struct ElementIndex {
  Index slice;
  // `position` is the element's index within its slice.
  Index position;
  // `offset` is the element's index in the whole array.
  Index offset;
};

// Says how slices are divided among blocks of 2^block_bits threads, in teams of 2^team_bits.
struct SliceGrid {
  // This many blocks fill a large GPU.
  static constexpr Index enough_blocks = 1024;

  Index count;
  Index length;
  Divisor<dynamic> inner;
  bool strided;
  int block_bits = bits_for(block_threads);
  int team_bits = 0;

  explicit SliceGrid(AxisSlices slices)
      : count(slices.outer * slices.inner),
        length(slices.length),
        inner(divisor_of(slices.inner)),
        strided(slices.inner > 1) {
    // A small tensor is done soonest if each thread loads all its elements at once.
    const bool fills = count * length > enough_blocks * block_threads * loads_in_flight;
    const int useful = bits_for(divide_up(length, Index{fills ? 2 : 1} * loads_in_flight));
    // A block takes adjacent strided slices, for a warp's width or, if they are few, for a
    // sector's.
    const Index adjacent = count < enough_blocks * 8 ? 8 : warp_threads;
    team_bits = (std::min)(useful, block_bits - bits_for((std::min)(inner.value(), adjacent)));
  }

  Index team() const { return Index{1} << team_bits; }
  LAMINA_HOST_DEVICE Index blocks() const {
    const int bits = block_bits - team_bits;
    return (count + (Index{1} << bits) - 1) >> bits;
  }
};

// Merges the states of the threads whose indices differ only in the bits from `low` up to `high`,
// and returns the result to each of them. Every thread of the block must call this, and `shared`
// must have room for a state for each.
template <class State, std::invocable<State, State> Merge>
LAMINA_DEVICE State merge_threads(State state, int thread, int low, int high, void* shared,
                                  const Merge& merge) {
  for (int mask = 1 << low; mask < 1 << high; mask *= 2) {
    State other = state;
    if (mask < warp_threads) {
      other = shuffle_xor(state, mask);
    } else {
      static_cast<State*>(shared)[thread] = state;
      __syncthreads();
      other = static_cast<State*>(shared)[thread ^ mask];
      __syncthreads();
    }
    // Both threads merge in the same order, so that they get the same result.
    if ((thread & mask) != 0) {
      const State own = state;
      state = other;
      other = own;
    }
    state = merge(state, other);
  }
  return state;
}

// One thread's view of its team. A team beyond the last slice has no elements, but must still call
// the functions that merge, which may be barriers.
class SliceTeam {
 public:
  // Adjacent threads should read adjacent memory. They take adjacent slices if the slices are
  // strided, and adjacent elements of one slice if they are contiguous.
  LAMINA_DEVICE SliceTeam(const SliceGrid& grid, Index block, int thread, void* shared)
      : shared_(shared), stride_(grid.inner.value()), thread_(thread), bits_(grid.team_bits) {
    const int slice_bits = grid.block_bits - bits_;
    low_ = grid.strided ? slice_bits : 0;
    slice_ = (block << slice_bits) + (grid.strided ? thread & ((1 << low_) - 1) : thread >> bits_);
    first_ = slice_ + grid.inner.quotient(slice_) * (grid.length - 1) * stride_;
    exists_ = slice_ < grid.count;
    positions_ = {0, exists_ ? grid.length : 0};
  }

  LAMINA_DEVICE Index slice() const { return slice_; }
  LAMINA_DEVICE bool exists() const { return exists_; }
  LAMINA_DEVICE int size() const { return 1 << bits_; }
  LAMINA_DEVICE int member() const { return thread_ >> low_ & (size() - 1); }
  // Returns true to one thread of each slice.
  LAMINA_DEVICE bool leads() const { return exists_ && member() == 0; }
  LAMINA_DEVICE ElementIndex element(Index position) const {
    return {slice_, position, first_ + position * stride_};
  }

  // Makes the team take only these positions of its slice.
  LAMINA_DEVICE void limit_to(Range positions) {
    if (exists_) positions_ = positions;
  }

  // Calls use(element, load(element)) for each of this thread's elements. It loads `InFlight`
  // elements before it uses any, and if that is more than one, it may load an element twice.
  template <int InFlight = loads_in_flight, std::invocable<ElementIndex> Load, class Use>
  LAMINA_DEVICE void for_each(const Load& load, const Use& use) const {
    for_each<InFlight>(load, use, [] {});
  }

  // Merges the team's states, and returns the result to each of its threads.
  template <class State, std::invocable<State, State> Merge>
  LAMINA_DEVICE State merge(State state, const Merge& both) const {
    return merge_threads(state, thread_, low_, low_ + bits_, shared_, both);
  }

  // Returns the merger of `state`, which stands for no elements, and every take(element).
  template <int InFlight = loads_in_flight, class State, std::invocable<ElementIndex> Take,
            std::invocable<State, State> Merge>
  LAMINA_DEVICE State reduce(State state, const Take& take, const Merge& both) const {
    for_each<InFlight>(take, [&](ElementIndex, const State& taken) { state = both(state, taken); });
    return merge(state, both);
  }

  // Returns the team's sums of each thread's values.
  template <concepts::Scalar T, std::size_t K>
  LAMINA_DEVICE std::array<T, K> add_up(const std::array<T, K>& values) const {
    return merge(values, [](std::array<T, K> a, const std::array<T, K>& b) {
      LAMINA_DEVICE_UNROLL
      for (std::size_t k = 0; k < K; ++k) a[k] += b[k];
      return a;
    });
  }

  // Returns the slice's sums of the K terms that terms_of(element) returns in an array. A thread
  // adds up long runs of them in double.
  template <concepts::Scalar T, std::size_t K, std::invocable<ElementIndex> Terms>
  LAMINA_DEVICE std::array<T, K> sum(const Terms& terms_of) const {
    std::array<T, K> recent{};
    std::array<double, K> sums{};
    for_each<loads_in_flight>(
        terms_of,
        [&](ElementIndex, const std::array<T, K>& terms) {
          LAMINA_DEVICE_UNROLL
          for (std::size_t k = 0; k < K; ++k) recent[k] += terms[k];
        },
        [&] {
          LAMINA_DEVICE_UNROLL
          for (std::size_t k = 0; k < K; ++k) sums[k] += double{recent[k]};
          recent = std::array<T, K>{};
        });
    LAMINA_DEVICE_UNROLL
    for (std::size_t k = 0; k < K; ++k) recent[k] = static_cast<T>(sums[k]);
    return add_up(recent);
  }

 private:
  template <int InFlight, class Load, class Use, std::invocable After>
  LAMINA_DEVICE void for_each(const Load& load, const Use& use, const After& after_round) const {
    const Index end = positions_.end;
    LAMINA_DEVICE_LOOP
    for (Index i = positions_.begin + member(); i < end; i += Index{InFlight} * size()) {
      decltype(load(element(i))) loaded[std::size_t{InFlight}];
      // A position past the end is replaced with the first, since a branch would delay later loads.
      LAMINA_DEVICE_UNROLL
      for (int j = 0; j < InFlight; ++j) {
        const Index position = i + (j << bits_);
        loaded[j] = load(element(position < end ? position : i));
      }
      LAMINA_DEVICE_UNROLL
      for (int j = 0; j < InFlight; ++j) {
        const Index position = i + (j << bits_);
        if (position < end) use(element(position), loaded[j]);
      }
      after_round();
    }
  }

  void* shared_;
  Index stride_;
  Index slice_;
  Index first_;
  Range positions_;
  int thread_;
  int bits_;
  // A member's number is in the bits of the thread's index from `low_` upwards.
  int low_;
  bool exists_;
};

}  // namespace lamina::inline LAMINA_ISA::detail::cuda
