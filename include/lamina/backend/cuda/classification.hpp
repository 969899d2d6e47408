// The losses of classifiers. One kernel reduces each line and writes its gradient, and another adds
// up the lines.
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

struct LineScore {
  double loss;
  bool hit;
};

// How many lines the runtime's scratch memory has room for, after the subtotal of those before.
inline constexpr auto lines_at_once =
    static_cast<Index>((scratch_bytes - sizeof(Subtotal)) / sizeof(LineScore));

// The first of the largest elements.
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

// Jobs take the lines from `first` on, so they number elements themselves.
LAMINA_DEVICE inline Index element_at(Lines lines, Index line, Index position) {
  if (lines.inner == 1) return line * lines.length + position;
  return (line / lines.inner * lines.length + position) * lines.inner + line % lines.inner;
}

template <concepts::Scalar T, concepts::Element Target>
struct ScoreEntropy {
  static constexpr bool soft = Logits<T, Target>::soft;

  struct Sums : Exponentials<T>::State {
    double mass;
    double gap;  // the sum of mass (highest - x)
  };
  struct SumsAndLeader : Sums {
    ArgMax<T> likeliest;
  };
  using State = std::conditional_t<soft, SumsAndLeader, Sums>;

  CrossEntropy<T, Target> loss;
  Index first;
  LineScore* scores;

  LAMINA_DEVICE Index at(Place place) const {
    return element_at(loss.logits.lines, first + place.line, place.position);
  }
  LAMINA_DEVICE T probability(Place place) const {
    if constexpr (soft) {
      return loss.logits.targets[at(place)];
    } else {
      return loss.logits.targets[first + place.line] == place.position ? 1 : 0;
    }
  }
  LAMINA_DEVICE T mass(Place place) const {
    return loss.mass(probability(place), loss.logits.weight(place.position));
  }

  LAMINA_DEVICE static State state_of(Sums sums, [[maybe_unused]] ArgMax<T> likeliest) {
    if constexpr (soft) {
      return {sums, likeliest};
    } else {
      return sums;
    }
  }
  LAMINA_DEVICE State start() const {
    return state_of({Exponentials<T>{}.start(), 0, 0}, ArgMax<T>::none());
  }
  LAMINA_DEVICE State take(Place place) const {
    return state_of(
        {Exponentials<T>{}.of(loss.logits.x[at(place)], place.position), mass(place), 0},
        {place.position, probability(place)});
  }
  LAMINA_DEVICE State merge(State a, State b) const {
    Sums sums{Exponentials<T>{}.merge(a, b), a.mass + b.mass, a.gap + b.gap};
    if (a.highest != b.highest) {
      const double lower = a.highest < b.highest ? a.mass : b.mass;
      sums.gap += scale_unless_zero(lower, abs(double{a.highest} - double{b.highest}));
    }
    if constexpr (soft) {
      return {sums, a.likeliest.with(b.likeliest)};
    } else {
      return sums;
    }
  }

  LAMINA_DEVICE void finish(Index line, State state) const {
    bool hit = false;
    if constexpr (soft) {
      hit = state.best == state.likeliest.position;
    } else {
      hit = state.best == loss.logits.targets[first + line];
    }
    const bool predicts = std::isfinite(state.highest) && !std::isnan(state.sum);
    scores[line] = {.loss = predicts ? state.mass * std::log(state.sum) + state.gap
                                     : std::numeric_limits<double>::quiet_NaN(),
                    .hit = predicts && hit};
  }
  LAMINA_DEVICE void spread(Place place, State state) const {
    if (loss.logits.gradient == nullptr) return;
    const T share = Exponentials<T>{}.share(loss.logits.x[at(place)], state);
    const T slope = static_cast<T>(state.mass) * share - mass(place);
    loss.logits.gradient[at(place)] = loss.counts(first + place.line) ? slope : 0;
  }
};

template <concepts::Scalar T>
struct ScoreMargins {
  struct State {
    double penalties;
    double slopes;
    ArgMax<T> best;
  };

  MultiMargin<T> loss;
  Index first;
  LineScore* scores;

  LAMINA_DEVICE Index label(Index line) const { return loss.logits.targets[first + line]; }
  LAMINA_DEVICE Index at(Index line, Index position) const {
    return element_at(loss.logits.lines, first + line, position);
  }
  LAMINA_DEVICE T share(Index line) const {
    return loss.logits.is_class(label(line)) ? loss.share(label(line)) : 0;
  }

  LAMINA_DEVICE State start() const { return {0, 0, ArgMax<T>::none()}; }
  LAMINA_DEVICE State take(Place place) const {
    const Index own = label(place.line);
    const T x = loss.logits.x[at(place.line, place.position)];
    if (own == place.position || !loss.logits.is_class(own)) return {0, 0, {place.position, x}};
    const T lead = loss.logits.x[at(place.line, own)] - x;
    return {loss.penalty(lead), loss.slope(lead), {place.position, x}};
  }
  LAMINA_DEVICE State merge(State a, State b) const {
    return {a.penalties + b.penalties, a.slopes + b.slopes, a.best.with(b.best)};
  }
  LAMINA_DEVICE void finish(Index line, State state) const {
    scores[line] = {.loss = share(line) * state.penalties,
                    .hit = state.best.position == label(line) && !std::isnan(state.penalties)};
  }
  LAMINA_DEVICE void spread(Place place, State state) const {
    const double slope = place.position == label(place.line) ? -state.slopes : take(place).slopes;
    loss.logits.gradient[at(place.line, place.position)] =
        static_cast<T>(slope) * share(place.line);
  }
};

// Adds the scores of the lines from `first` on to those of the lines before them.
template <class Loss>
struct AddLines : Summing<Subtotal> {
  Loss loss;
  Index first;
  const LineScore* scores;
  Subtotal* so_far;
  Score* score;

  LAMINA_DEVICE Subtotal take(Place place) const {
    return loss.subtotal(first + place.at, scores[place.at].loss, scores[place.at].hit);
  }
  LAMINA_DEVICE void finish(Index /*line*/, Subtotal sum) const {
    *so_far = first == 0 ? sum : *so_far + sum;
    *score = loss.logits.score(*so_far);
  }
};

template <class ScoreLine, class Loss>
void score_lines(const Loss& loss, Score* score) {
  const RuntimeLock turn;
  auto* so_far = reinterpret_cast<Subtotal*>(turn->scratch());
  auto* scores = reinterpret_cast<LineScore*>(turn->scratch() + sizeof(Subtotal));
  const Lines all = loss.logits.lines;
  const Index parts = (std::max)(Index{1}, divide_up(all.outer * all.inner, lines_at_once));
  for (Index part = 0; part < parts; ++part) {
    const Range some = share_of(all.outer * all.inner, part, parts);
    // This tells the kernel which way memory runs.
    const Lines lines = all.inner == 1 ? Lines{.outer = some.size(), .length = all.length}
                                       : Lines{.length = all.length, .inner = some.size()};
    reduce_lines(lines, ScoreLine{loss, some.begin, scores});
    reduce_lines({.length = some.size()},
                 AddLines<Loss>{{}, loss, some.begin, scores, so_far, score});
  }
}

}  // namespace cuda

template <concepts::Scalar T>
struct Classification<Cuda, T> {
  template <bool Strided, concepts::Element Target>
  static void cross_entropy(Queue<Cuda> /*queue*/, const CrossEntropy<T, Target>& loss,
                            Score* score) {
    cuda::score_lines<cuda::ScoreEntropy<T, Target>>(loss, score);
  }

  static void multi_margin(Queue<Cuda> /*queue*/, const MultiMargin<T>& loss, Score* score) {
    cuda::score_lines<cuda::ScoreMargins<T>>(loss, score);
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail
