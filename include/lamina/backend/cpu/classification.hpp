// Cross entropy and the multi-class margin loss on the CPU. Each kernel computes the loss, the
// accuracy and the gradient together. backend/classification.hpp gives the equations.
//
// A slice is the logits of one prediction, with one for each class. Cross entropy is vectorised in
// one of three ways:
// - A contiguous slice (a "row") fills a SIMD vector with several of its classes.
// - Strided slices ("columns"), as in a loss for each pixel, fill a SIMD vector with the same class
//   of several adjacent slices.
// - Short rows with integer labels are transposed, and then treated as columns.
//
// With q as a class's weighted target probability and m as the largest logit, the loss is computed
// as sum(q) log(sum(exp(x - m))) + sum(q (m - x)), in which no exponential overflows. The code
// calls sum(q) `target_sum`, and the second term `weighted_gaps`.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>

#include "lamina/backend/classification.hpp"
#include "lamina/backend/cpu/callable.hpp"
#include "lamina/backend/cpu/elementwise.hpp"
#include "lamina/backend/cpu/gemm/packing.hpp"
#include "lamina/backend/cpu/softmax.hpp"

namespace lamina::inline LAMINA_ISA::detail {

template <concepts::Scalar T>
struct Classification<Cpu, T> {
  template <SliceKind Slices, concepts::Element Target>
  LAMINA_ONE_COPY static void cross_entropy(Queue<Cpu> queue, const CrossEntropy<T, Target>& loss,
                                            Score* score);
  LAMINA_ONE_COPY static void multi_margin(Queue<Cpu> queue, const MultiMargin<T>& loss,
                                           Score* score);

 private:
  using P = cpu::Packet<T>;
  using LaneArray = std::array<T, to_size(P::size)>;

  // A task covers up to this many adjacent strided slices.
  static constexpr Index strip_width = 256;

  // Adds up work(task) over all the tasks, in parallel, and writes the score. Each task covers
  // `size` logits and returns its `Subtotal`.
  static void sum_subtotals(Queue<Cpu> queue, const auto& logits, Index tasks, Index size,
                            Score* score, const cpu::Callable<Index> auto& work) {
    const Index cost = 4 * cpu::streaming_cost * size;
    *score = logits.score(cpu::sum_in_pieces<Subtotal>(queue, tasks, cost, [&](Range mine) {
      Subtotal sum;
      for (Index task = mine.begin; task < mine.end; ++task) sum = sum + work(task);
      return sum;
    }));
  }

  static bool is_first_largest(const T* x, Index position, T highest) {
    return x[position] == highest && (position == 0 || cpu::largest_in_row(x, position) < highest);
  }

  // Returns the loss of one contiguous slice, and writes its gradient.
  template <concepts::Element Target>
  LAMINA_NOINLINE static Subtotal cross_entropy_of_row(const CrossEntropy<T, Target>& loss,
                                                       Index slice) {
    constexpr bool soft = Logits<T, Target>::soft;
    const auto& logits = loss.logits;
    const Index classes = logits.slices.length;
    const T* x = logits.x + slice * classes;
    T* gradient = logits.gradient == nullptr ? nullptr : logits.gradient + slice * classes;
    if (!loss.counts(slice)) {
      if (gradient != nullptr) std::fill_n(gradient, classes, T(0));
      return loss.subtotal(slice, 0, false);
    }

    // `weighted_targets` returns q for some classes, apart from the extra term `own` that an
    // integer label adds to its own class. Unless `dense` is set, it is all zeros and is skipped.
    const bool dense = soft || loss.spread != 0;
    const auto weighted_targets = [&](Index i, auto lanes) {
      const P weight = cpu::load_or(1, logits.weights, i, lanes);
      if constexpr (soft) {
        return loss.weighted_target(P::load(logits.targets + slice * classes + i, lanes), weight);
      } else {
        return weight * loss.spread;
      }
    };

    // The gradient may be the same array as the logits, so every read of the logits must come
    // before the exponentials are stored.
    const Index label = target_class(logits, slice);
    const T highest = cpu::largest_in_row(x, classes);
    const bool hit = is_first_largest(x, label, highest);
    const T own = soft ? 0 : loss.kept * logits.weight(label);
    double target_sum = own;
    double weighted_gaps = scale_unless_zero(target_sum, double{highest} - double{x[label]});
    if (dense) {
      target_sum += cpu::sum_packets<T>(classes, weighted_targets);
      weighted_gaps += cpu::sum_packets<T>(classes, [&](Index i, auto lanes) {
        return scale_unless_zero(weighted_targets(i, lanes), highest - P::load(x + i, lanes));
      });
    }

    const double total = cpu::sum_exponentials(x, classes, highest, gradient);
    if (gradient != nullptr) {
      const P factor = static_cast<T>(target_sum / total);
      cpu::for_each_packet<T>(classes, [&](Index i, auto lanes) {
        const P share = P::load(gradient + i, lanes) * factor;
        (dense ? share - weighted_targets(i, lanes) : share).store(gradient + i, lanes);
      });
      gradient[label] -= own;
    }
    return loss.subtotal(slice, target_sum * std::log(total) + weighted_gaps,
                         hit && !std::isnan(total));
  }

  // Returns the class that counts as correct: the label, or the first largest soft target.
  static Index target_class(const Logits<T, std::int64_t>& logits, Index slice) {
    return logits.targets[slice];
  }
  static Index target_class(const Logits<T, T>& logits, Index slice) {
    const Index classes = logits.slices.length;
    const T* row = logits.targets + slice * classes;
    return std::find(row, row + classes - 1, cpu::largest_in_row(row, classes)) - row;
  }

  // The largest element of each of several adjacent slices, and its class. Each lane is one slice.
  struct Argmax {
    P value;
    P label;
  };

  static Argmax argmax_of_columns(const T* x, AxisSlices slices, auto lanes) {
    Argmax best{P::load(x, lanes), T(0)};
    for (Index label = 1; label < slices.length; ++label) {
      const P next = P::load(x + label * slices.inner, lanes);
      best.label = where(best.value < next, P(static_cast<T>(label)), best.label);
      best.value = maximum(best.value, next);
    }
    return best;
  }

  // Handles up to `strip_width` adjacent strided slices, starting at inner index `first`.
  template <concepts::Element Target>
  LAMINA_NOINLINE static Subtotal cross_entropy_of_strip(const CrossEntropy<T, Target>& loss,
                                                         Index outer, Index first) {
    const AxisSlices slices = loss.logits.slices;
    Subtotal sum;
    cpu::for_each_packet<T>(
        (std::min)(strip_width, slices.inner - first), [&](Index i, auto lanes) {
          const Index slice = outer * slices.inner + first + i;
          const Index at = outer * slices.length * slices.inner + first + i;
          sum = sum + cross_entropy_of_columns(
                          loss, slice, (std::min)(P::size, slices.inner - first - i), at, lanes);
        });
    return sum;
  }

  // Handles as many short rows as a SIMD vector has lanes. It transposes them first, because a
  // short row would otherwise spend most of its time on sums across lanes.
  template <concepts::Element Target>
  LAMINA_NOINLINE static Subtotal cross_entropy_of_short_rows(const CrossEntropy<T, Target>& loss,
                                                              Index slice) {
    const Index classes = loss.logits.slices.length;
    const Index count = (std::min)(P::size, loss.logits.slices.outer - slice);
    alignas(alignment) std::array<T, to_size(few_classes * P::size)> columns;
    if (count < P::size) columns.fill(0);
    cpu::transpose_into<T>({loss.logits.x + slice * classes, count, classes}, columns.data(),
                           P::size);

    CrossEntropy<T, Target> transposed = loss;
    transposed.logits.slices.inner = P::size;
    transposed.logits.x = columns.data();
    if (loss.logits.gradient != nullptr) transposed.logits.gradient = columns.data();
    const Subtotal sum = cross_entropy_of_columns(transposed, slice, count, 0, cpu::AllLanes{});
    if (loss.logits.gradient != nullptr) {
      cpu::transpose_into<T>({columns.data(), classes, count, P::size},
                             loss.logits.gradient + slice * classes, classes);
    }
    return sum;
  }

  // Returns the loss of `count` adjacent slices, one in each lane, and writes their gradients. The
  // first has the index `slice`, and its first logit is at offset `at`.
  template <concepts::Element Target>
  static Subtotal cross_entropy_of_columns(const CrossEntropy<T, Target>& loss, Index slice,
                                           Index count, Index at, auto lanes) {
    constexpr bool soft = Logits<T, Target>::soft;
    const Logits<T, Target> logits = loss.logits;
    const AxisSlices slices = logits.slices;

    // A slice whose label is ignored or invalid gets a negative label here.
    P labels;
    if constexpr (soft) {
      labels = argmax_of_columns(logits.targets + at, slices, lanes).label;
    } else {
      LaneArray lane_labels{};
      for (Index i = 0; i < count; ++i) {
        lane_labels[to_size(i)] =
            loss.counts(slice + i) ? static_cast<T>(logits.targets[slice + i]) : -1;
      }
      labels = P::load(lane_labels.data());
    }
    const auto weighted_target_of = [&](Index label) {
      const P weight = logits.weight(label);
      if constexpr (soft) {
        return loss.weighted_target(P::load(logits.targets + at + label * slices.inner, lanes),
                                    weight);
      } else {
        return loss.weighted_target(where(equal(labels, P(static_cast<T>(label))), P(1), P(0)),
                                    weight);
      }
    };

    const Argmax best = argmax_of_columns(logits.x + at, slices, lanes);
    P total = T(0);
    P target_sum = T(0);
    P weighted_gaps = T(0);
    for (Index label = 0; label < slices.length; ++label) {
      const P below = best.value - P::load(logits.x + at + label * slices.inner, lanes);
      const P exponential = exp(-below);
      const P own = weighted_target_of(label);
      total += exponential;
      target_sum += own;
      weighted_gaps += scale_unless_zero(own, below);
      if (logits.gradient != nullptr)
        exponential.store(logits.gradient + at + label * slices.inner, lanes);
    }
    const P factor = target_sum / total;
    for (Index label = 0; logits.gradient != nullptr && label < slices.length; ++label) {
      T* gradient = logits.gradient + at + label * slices.inner;
      const P derivative = P::load(gradient, lanes) * factor - weighted_target_of(label);
      where(labels < P(0), P(0), derivative).store(gradient, lanes);
    }

    LaneArray losses{};
    LaneArray hits{};
    (target_sum * log(total) + weighted_gaps).store(losses.data());
    where(equal(best.label, labels) && !is_nan(total), P(1), P(0)).store(hits.data());
    Subtotal sum;
    for (Index i = 0; i < count; ++i) {
      sum = sum + loss.subtotal(slice + i, losses[to_size(i)], hits[to_size(i)] != 0);
    }
    return sum;
  }

  // Returns the margin loss of one slice, and writes its gradient.
  static Subtotal margins_of_row(const MultiMargin<T>& loss, Index slice) {
    const Index classes = loss.logits.slices.length;
    const T* x = loss.logits.x + slice * classes;
    T* gradient = loss.logits.gradient + slice * classes;
    const Index label = loss.logits.targets[slice];
    if (!loss.logits.is_class(label)) {
      std::fill_n(gradient, classes, T(0));
      return loss.subtotal(slice, 0, false);
    }

    const P own = x[label];
    const T share = loss.share(label);
    double penalties = 0;
    for (const Range others : {Range{0, label}, Range{label + 1, classes}}) {
      penalties += cpu::sum_packets<T>(others.size(), [&](Index i, auto lanes) {
        const P lead = own - P::load(x + others.begin + i, lanes);
        (loss.penalty_derivative(lead) * share).store(gradient + others.begin + i, lanes);
        return loss.penalty(lead);
      });
    }
    gradient[label] = 0;
    gradient[label] = -static_cast<T>(cpu::sum_packets<T>(
        classes, [&](Index i, auto lanes) { return P::load(gradient + i, lanes); }));
    const bool hit = is_first_largest(x, label, cpu::largest_in_row(x, classes));
    return loss.subtotal(slice, share * penalties, hit && !std::isnan(penalties));
  }
};

// These entry points are defined outside their class, so that lamina::precompiled can supply them.

template <concepts::Scalar T>
template <SliceKind Slices, concepts::Element Target>
void Classification<Cpu, T>::cross_entropy(Queue<Cpu> queue, const CrossEntropy<T, Target>& loss,
                                           Score* score) {
  const AxisSlices slices = loss.logits.slices;
  if constexpr (Slices == SliceKind::any) {
    if (slices.inner > 1) {
      const Index strips = divide_up(slices.inner, strip_width);
      const Index size = slices.length * (std::min)(slices.inner, strip_width);
      sum_subtotals(queue, loss.logits, slices.outer * strips, size, score, [&](Index task) {
        return cross_entropy_of_strip(loss, task / strips, task % strips * strip_width);
      });
      return;
    }
  }
  if constexpr (Slices != SliceKind::rows && !Logits<T, Target>::soft) {
    if (slices.length <= few_classes) {
      sum_subtotals(queue, loss.logits, divide_up(slices.outer, P::size), slices.length * P::size,
                    score,
                    [&](Index task) { return cross_entropy_of_short_rows(loss, task * P::size); });
      return;
    }
  }
  if constexpr (Slices != SliceKind::short_rows) {
    sum_subtotals(queue, loss.logits, slices.outer, slices.length, score,
                  [&](Index slice) { return cross_entropy_of_row(loss, slice); });
  }
}

template <concepts::Scalar T>
void Classification<Cpu, T>::multi_margin(Queue<Cpu> queue, const MultiMargin<T>& loss,
                                          Score* score) {
  sum_subtotals(queue, loss.logits, loss.logits.slices.outer, loss.logits.slices.length, score,
                [&](Index slice) { return margins_of_row(loss, slice); });
}

}  // namespace lamina::inline LAMINA_ISA::detail
