// Implements cross entropy and the multi-class margin loss on the GPU. backend/classification.hpp
// defines them.
//
// A slice is the logits of one prediction, with one for each class. In a single launch, a team of
// threads scores each slice and writes its gradient, and the last block adds up the scores.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <limits>

#include "lamina/backend/classification.hpp"
#include "lamina/backend/cuda/reduce/slice_team.hpp"

namespace lamina::inline LAMINA_ISA::detail {
namespace cuda {

// The largest value seen so far, with the first position at which it occurs.
template <concepts::Scalar T>
struct ArgMax {
  Index position;
  T value;

  LAMINA_DEVICE static ArgMax none() {
    return {(std::numeric_limits<Index>::max)(), -std::numeric_limits<T>::infinity()};
  }
  LAMINA_DEVICE ArgMax with(ArgMax other) const {
    const bool beaten = other.value > value || (other.value == value && other.position < position);
    return beaten ? other : *this;
  }
};

template <concepts::Scalar T>
LAMINA_DEVICE ArgMax<T> largest_in(const SliceTeam& team, const T* values) {
  return team.reduce(
      ArgMax<T>::none(),
      [&](ElementIndex element) { return ArgMax<T>{element.position, values[element.offset]}; },
      [](ArgMax<T> a, ArgMax<T> b) { return a.with(b); });
}

// Returns the subtotal of a slice's cross entropy. With q the weighted target probability of each
// class, `sums` are those of exp(x - highest), q and q (highest - x).
template <concepts::Scalar T, concepts::Element Target>
LAMINA_DEVICE Subtotal entropy_subtotal(const CrossEntropy<T, Target>& loss, Index slice,
                                        const std::array<T, 3>& sums, bool label_is_highest) {
  // The first sum is NaN if a logit is, or if the highest is not finite.
  return loss.subtotal(slice, double{sums[1] * log(sums[0])} + double{sums[2]},
                       label_is_highest && !std::isnan(sums[0]));
}

// Each `score_slice` writes the gradient of the team's slice, and returns its subtotal to the
// team's leader.
template <concepts::Scalar T, concepts::Element Target>
LAMINA_DEVICE Subtotal score_slice(const CrossEntropy<T, Target>& loss, const SliceTeam& team) {
  constexpr bool soft = Logits<T, Target>::soft;
  const Logits<T, Target>& logits = loss.logits;
  // With soft targets, a prediction is correct if it is the class whose target is the largest.
  Index label = -1;
  if constexpr (soft) {
    label = largest_in(team, logits.targets).position;
  } else if (team.exists()) {
    label = logits.targets[team.slice()];
  }
  const auto q = [&](ElementIndex element) {
    T target = element.position == label ? 1 : 0;
    if constexpr (soft) target = logits.targets[element.offset];
    return loss.weighted_target(target, logits.weight(element.position));
  };

  const ArgMax<T> highest = largest_in(team, logits.x);
  const std::array<T, 3> sums = team.sum<T, 3>([&](ElementIndex element) {
    const T below = highest.value - logits.x[element.offset];
    return std::array<T, 3>{exp(-below), q(element), scale_unless_zero(q(element), below)};
  });
  if (logits.gradient != nullptr && team.exists()) {
    const bool counts = loss.counts(team.slice());
    const T factor = sums[1] / sums[0];
    team.for_each(
        [&](ElementIndex at) { return factor * exp(logits.x[at.offset] - highest.value) - q(at); },
        [&](ElementIndex at, T gradient) { logits.gradient[at.offset] = counts ? gradient : 0; });
  }
  if (!team.leads()) return Subtotal{};
  return entropy_subtotal(loss, team.slice(), sums, highest.position == label);
}

// Cross entropy of labels, for contiguous slices of at most `few_classes` logits.
template <concepts::Scalar T>
struct ShortRowEntropy : CrossEntropy<T, std::int64_t> {};

// A team is one thread, which holds the whole slice in its registers.
template <concepts::Scalar T>
LAMINA_DEVICE Subtotal score_slice(const ShortRowEntropy<T>& loss, const SliceTeam& team) {
  if (!team.exists()) return Subtotal{};
  constexpr int most = few_classes;
  const Logits<T, std::int64_t>& logits = loss.logits;
  const auto classes = static_cast<int>(logits.slices.length);
  const Index first = team.slice() * classes;
  const Index target = logits.targets[team.slice()];
  // These hold each class's logit and weight at first, and later its exponential and its q.
  T x[most];
  T q[most];
  LAMINA_DEVICE_UNROLL
  for (int c = 0; c < most; ++c) {
    x[c] = c < classes ? logits.x[first + c] : -std::numeric_limits<T>::infinity();
    q[c] = c < classes ? logits.weight(c) : T(0);
  }
  T highest = x[0];
  int predicted = 0;
  LAMINA_DEVICE_UNROLL
  for (int c = 1; c < most; ++c) {
    predicted = x[c] > highest ? c : predicted;
    highest = maximum(highest, x[c]);
  }

  const int label = logits.is_class(target) ? static_cast<int>(target) : -1;
  std::array<T, 3> sums{};
  LAMINA_DEVICE_UNROLL
  for (int c = 0; c < most; ++c) {
    if (c >= classes) break;
    const T below = highest - x[c];
    x[c] = exp(-below);
    q[c] = loss.weighted_target(c == label ? T(1) : T(0), q[c]);
    sums =
        std::array<T, 3>{sums[0] + x[c], sums[1] + q[c], sums[2] + scale_unless_zero(q[c], below)};
  }
  const Subtotal subtotal = entropy_subtotal(loss, team.slice(), sums, predicted == label);
  if (logits.gradient == nullptr) return subtotal;
  const bool counts = loss.counts(team.slice());
  const T factor = sums[1] / sums[0];
  LAMINA_DEVICE_UNROLL
  for (int c = 0; c < most; ++c) {
    if (c < classes) logits.gradient[first + c] = counts ? factor * x[c] - q[c] : T(0);
  }
  return subtotal;
}

template <concepts::Scalar T>
LAMINA_DEVICE Subtotal score_slice(const MultiMargin<T>& loss, const SliceTeam& team) {
  const Logits<T, std::int64_t>& logits = loss.logits;
  const Index label = team.exists() ? logits.targets[team.slice()] : -1;
  const bool valid = logits.is_class(label);
  const T own = valid ? logits.x[team.element(label).offset] : T(0);
  const T share = valid ? loss.share(label) : T(0);
  const auto terms = [&](ElementIndex element) {
    const T lead = own - logits.x[element.offset];
    if (!valid || element.position == label) return std::array<T, 2>{};
    return std::array<T, 2>{loss.penalty(lead), loss.penalty_derivative(lead)};
  };

  const ArgMax<T> highest = largest_in(team, logits.x);
  const std::array<T, 2> sums = team.sum<T, 2>(terms);
  team.for_each(terms, [&](ElementIndex element, const std::array<T, 2>& term) {
    logits.gradient[element.offset] = (element.position == label ? -sums[1] : term[1]) * share;
  });
  if (!team.leads()) return Subtotal{};
  return loss.subtotal(team.slice(), double{share} * double{sums[0]},
                       highest.position == label && !std::isnan(sums[0]));
}

template <class Loss>
struct ScoreSlices {
  // With doubles, a thread may need more than 128 registers.
  static constexpr int resident_blocks =
      std::same_as<decltype(Loss::logits.x), const double*> ? 1 : 2;
  // A block may take several groups of slices, so that the subtotals fit in the scratch memory.
  static constexpr Index most_blocks = SliceGrid::enough_blocks;
  static_assert(most_blocks * sizeof(Subtotal) <= scratch_bytes);

  Loss loss;
  SliceGrid grid;
  int blocks;
  Subtotal* partials;
  unsigned* counter;
  Score* score;

  LAMINA_DEVICE void operator()(Index block, int thread, void* shared) const {
    Subtotal sum;
    for (Index group = block; group < grid.blocks(); group += blocks) {
      sum = sum + score_slice(loss, SliceTeam{grid, group, thread, shared});
    }
    sum = add_up(sum, thread, shared);
    if (blocks > 1) {
      if (thread == 0) partials[block] = sum;
      if (!is_last_block(counter, static_cast<unsigned>(blocks), thread)) return;
      sum = Subtotal{};
      LAMINA_DEVICE_LOOP
      for (int i = thread; i < blocks; i += block_threads) sum = sum + partials[i];
      sum = add_up(sum, thread, shared);
    }
    if (thread == 0) *score = loss.logits.score(sum);
  }

  // Returns the block's sum to its first thread.
  LAMINA_DEVICE static Subtotal add_up(Subtotal sum, int thread, void* shared) {
    constexpr int warps = block_threads / warp_threads;
    auto* of_warps = static_cast<Subtotal*>(shared);
    sum = sum_in_warp(sum);
    if (thread % warp_threads == 0) of_warps[thread / warp_threads] = sum;
    __syncthreads();
    return thread < warp_threads ? sum_in_warp<warps>(of_warps[thread % warps]) : sum;
  }
};

// Queues the loss. If `alone` is set, each slice gets one thread.
template <class Loss>
void score_slices(const Loss& loss, Score* score, bool alone = false) {
  SliceGrid grid{loss.logits.slices};
  if (alone) grid.team_bits = 0;
  // One block scores a small batch sooner than several could merge their subtotals.
  constexpr Index few_logits = Index{16} * block_threads;
  if (grid.count <= block_threads && grid.count * grid.length <= few_logits) {
    grid.team_bits = (std::min)(grid.team_bits, grid.block_bits - bits_for(grid.count));
  }
  const Index blocks = std::clamp(grid.blocks(), Index{1}, ScoreSlices<Loss>::most_blocks);
  const RuntimeLock runtime;
  for_each_block(blocks, block_threads * sizeof(std::array<double, 3>),
                 ScoreSlices<Loss>{loss, grid, static_cast<int>(blocks),
                                   reinterpret_cast<Subtotal*>(runtime->partial_sums()),
                                   runtime->counters(), score});
}

}  // namespace cuda

template <concepts::Scalar T>
struct Classification<Cuda, T> {
  template <SliceKind Slices, concepts::Element Target>
  static void cross_entropy(Queue<Cuda> /*queue*/, const CrossEntropy<T, Target>& loss,
                            Score* score) {
    if constexpr (Slices == SliceKind::short_rows) {
      cuda::score_slices(cuda::ShortRowEntropy<T>{loss}, score, true);
    } else {
      cuda::score_slices(loss, score);
    }
  }

  static void multi_margin(Queue<Cuda> /*queue*/, const MultiMargin<T>& loss, Score* score) {
    cuda::score_slices(loss, score);
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail
