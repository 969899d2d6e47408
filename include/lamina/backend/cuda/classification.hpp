// Cross entropy and the multi-class margin loss on the GPU. backend/classification.hpp defines
// them.
//
// A slice is the logits of one prediction, with one for each class. One launch of `reduce_slices`
// computes each slice's loss and writes its gradient, and a second reduction adds up the losses.
// The losses wait in scratch memory of a fixed size, so a large batch is processed in chunks of
// slices.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "lamina/backend/classification.hpp"
#include "lamina/backend/cuda/softmax.hpp"

namespace lamina::inline LAMINA_ISA::detail {
namespace cuda {

// The loss of one slice, and whether its prediction was correct.
struct SliceScore {
  double loss;
  bool hit;
};

// The runtime's scratch memory holds the running `Subtotal` and the scores of this many slices.
inline constexpr auto slices_per_chunk =
    static_cast<Index>((scratch_bytes - sizeof(Subtotal)) / sizeof(SliceScore));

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

// Returns the offset of a logit in the whole batch. The jobs use this instead of the offset that
// `reduce_slices` gives them, because it sees only the chunk that starts at slice `first`.
LAMINA_DEVICE inline Index element_at(AxisSlices slices, Index slice, Index position) {
  if (slices.inner == 1) return slice * slices.length + position;
  return (slice / slices.inner * slices.length + position) * slices.inner + slice % slices.inner;
}

// The job for cross entropy. With q the weighted target probability of each class, a slice's loss
// is sum(q) log(sum(exp(x - highest))) + sum(q (highest - x)), which needs only one pass.
template <concepts::Scalar T, concepts::Element Target>
struct CrossEntropyJob {
  static constexpr bool soft = Logits<T, Target>::soft;

  struct Sums : OnlineSoftmax<T>::State {
    double q_sum;
    // `gap` is sum(q (highest - x)).
    double gap;
  };
  // With soft targets, a prediction is correct if it is the class whose target is the largest.
  struct SumsAndArgMax : Sums {
    ArgMax<T> likeliest;
  };
  using State = std::conditional_t<soft, SumsAndArgMax, Sums>;

  CrossEntropy<T, Target> loss;
  Index first;
  SliceScore* scores;

  LAMINA_DEVICE Index at(ElementIndex element) const {
    return element_at(loss.logits.slices, first + element.slice, element.position);
  }
  LAMINA_DEVICE T target(ElementIndex element) const {
    if constexpr (soft) {
      return loss.logits.targets[at(element)];
    } else {
      return loss.logits.targets[first + element.slice] == element.position ? 1 : 0;
    }
  }
  LAMINA_DEVICE T weighted_target(ElementIndex element) const {
    return loss.weighted_target(target(element), loss.logits.weight(element.position));
  }

  LAMINA_DEVICE static State state_of(Sums sums, [[maybe_unused]] ArgMax<T> likeliest) {
    if constexpr (soft) {
      return {sums, likeliest};
    } else {
      return sums;
    }
  }
  LAMINA_DEVICE State start() const {
    return state_of({OnlineSoftmax<T>{}.start(), 0, 0}, ArgMax<T>::none());
  }
  LAMINA_DEVICE State take(ElementIndex element) const {
    return state_of({OnlineSoftmax<T>{}.of(loss.logits.x[at(element)], element.position),
                     weighted_target(element), 0},
                    {element.position, target(element)});
  }
  LAMINA_DEVICE State merge(State a, State b) const {
    Sums sums{OnlineSoftmax<T>{}.merge(a, b), a.q_sum + b.q_sum, a.gap + b.gap};
    // The part with the lower maximum has its `gap` measured from the new maximum instead.
    if (a.highest != b.highest) {
      const double lower = a.highest < b.highest ? a.q_sum : b.q_sum;
      sums.gap += scale_unless_zero(lower, abs(double{a.highest} - double{b.highest}));
    }
    if constexpr (soft) {
      return {sums, a.likeliest.with(b.likeliest)};
    } else {
      return sums;
    }
  }

  LAMINA_DEVICE void finish(Index slice, State state) const {
    bool hit = false;
    if constexpr (soft) {
      hit = state.argmax == state.likeliest.position;
    } else {
      hit = state.argmax == loss.logits.targets[first + slice];
    }
    const bool predicts = std::isfinite(state.highest) && !std::isnan(state.sum);
    scores[slice] = {.loss = predicts ? state.q_sum * std::log(state.sum) + state.gap
                                      : std::numeric_limits<double>::quiet_NaN(),
                     .hit = predicts && hit};
  }
  LAMINA_DEVICE void write(ElementIndex element, State state) const {
    if (loss.logits.gradient == nullptr) return;
    const T predicted = OnlineSoftmax<T>{}.probability(loss.logits.x[at(element)], state);
    const T derivative = static_cast<T>(state.q_sum) * predicted - weighted_target(element);
    loss.logits.gradient[at(element)] = loss.counts(first + element.slice) ? derivative : 0;
  }
};

// The job for the multi-class margin loss.
template <concepts::Scalar T>
struct MultiMarginJob {
  struct State {
    double penalties;
    double derivatives;
    ArgMax<T> best;
  };

  MultiMargin<T> loss;
  Index first;
  SliceScore* scores;

  LAMINA_DEVICE Index label(Index slice) const { return loss.logits.targets[first + slice]; }
  LAMINA_DEVICE Index at(Index slice, Index position) const {
    return element_at(loss.logits.slices, first + slice, position);
  }
  LAMINA_DEVICE T share(Index slice) const {
    return loss.logits.is_class(label(slice)) ? loss.share(label(slice)) : 0;
  }

  LAMINA_DEVICE State start() const { return {0, 0, ArgMax<T>::none()}; }
  LAMINA_DEVICE State take(ElementIndex element) const {
    const Index own = label(element.slice);
    const T x = loss.logits.x[at(element.slice, element.position)];
    if (own == element.position || !loss.logits.is_class(own)) return {0, 0, {element.position, x}};
    const T lead = loss.logits.x[at(element.slice, own)] - x;
    return {loss.penalty(lead), loss.penalty_derivative(lead), {element.position, x}};
  }
  LAMINA_DEVICE State merge(State a, State b) const {
    return {a.penalties + b.penalties, a.derivatives + b.derivatives, a.best.with(b.best)};
  }
  LAMINA_DEVICE void finish(Index slice, State state) const {
    scores[slice] = {.loss = share(slice) * state.penalties,
                     .hit = state.best.position == label(slice) && !std::isnan(state.penalties)};
  }
  LAMINA_DEVICE void write(ElementIndex element, State state) const {
    const double derivative =
        element.position == label(element.slice) ? -state.derivatives : take(element).derivatives;
    loss.logits.gradient[at(element.slice, element.position)] =
        static_cast<T>(derivative) * share(element.slice);
  }
};

// A job that adds the scores of the chunk that starts at slice `first` to those of the earlier
// chunks.
template <class Loss>
struct SumSliceScores : Summing<Subtotal> {
  Loss loss;
  Index first;
  const SliceScore* scores;
  Subtotal* so_far;
  Score* score;

  LAMINA_DEVICE Subtotal take(ElementIndex element) const {
    return loss.subtotal(first + element.offset, scores[element.offset].loss,
                         scores[element.offset].hit);
  }
  LAMINA_DEVICE void finish(Index /*slice*/, Subtotal sum) const {
    *so_far = first == 0 ? sum : *so_far + sum;
    *score = loss.logits.score(*so_far);
  }
};

template <class LossJob, class Loss>
void score_slices(const Loss& loss, Score* score) {
  const RuntimeLock runtime;
  auto* so_far = reinterpret_cast<Subtotal*>(runtime->scratch());
  auto* scores = reinterpret_cast<SliceScore*>(runtime->scratch() + sizeof(Subtotal));
  const AxisSlices all = loss.logits.slices;
  const Index chunks = (std::max)(Index{1}, divide_up(all.outer * all.inner, slices_per_chunk));
  for (Index i = 0; i < chunks; ++i) {
    const Range chunk = share_of(all.outer * all.inner, i, chunks);
    // This shape only tells the kernel whether adjacent threads should take adjacent slices or
    // adjacent logits of one slice.
    const AxisSlices slices = all.inner == 1
                                  ? AxisSlices{.outer = chunk.size(), .length = all.length}
                                  : AxisSlices{.length = all.length, .inner = chunk.size()};
    reduce_slices(slices, LossJob{loss, chunk.begin, scores});
    reduce_slices({.length = chunk.size()},
                  SumSliceScores<Loss>{{}, loss, chunk.begin, scores, so_far, score});
  }
}

}  // namespace cuda

template <concepts::Scalar T>
struct Classification<Cuda, T> {
  template <SliceKind Slices, concepts::Element Target>
  static void cross_entropy(Queue<Cuda> /*queue*/, const CrossEntropy<T, Target>& loss,
                            Score* score) {
    cuda::score_slices<cuda::CrossEntropyJob<T, Target>>(loss, score);
  }

  static void multi_margin(Queue<Cuda> /*queue*/, const MultiMargin<T>& loss, Score* score) {
    cuda::score_slices<cuda::MultiMarginJob<T>>(loss, score);
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail
