// The losses of classifiers. A packet holds several classes of a contiguous line, or else one class
// of several neighbouring lines.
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
  template <bool Strided, concepts::Element Target>
  LAMINA_ONE_COPY static void cross_entropy(Queue<Cpu> queue, const CrossEntropy<T, Target>& loss,
                                            Score* score);
  LAMINA_ONE_COPY static void multi_margin(Queue<Cpu> queue, const MultiMargin<T>& loss,
                                           Score* score);

 private:
  using P = cpu::Packet<T>;
  using Numbers = std::array<T, to_size(P::size)>;

  static constexpr Index strip = 256;  // neighbouring lines that one thread takes together
  static constexpr Index few_classes = 16;

  // `work` gives the subtotal of a task, which has `size` logits.
  static void add_up(Queue<Cpu> queue, const auto& logits, Index tasks, Index size, Score* score,
                     const cpu::Callable<Index> auto& work) {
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

  template <concepts::Element Target>
  LAMINA_NOINLINE static Subtotal entropy_of_row(const CrossEntropy<T, Target>& loss, Index line) {
    constexpr bool soft = Logits<T, Target>::soft;
    const auto& logits = loss.logits;
    const Index classes = logits.slices.length;
    const T* x = logits.x + line * classes;
    T* gradient = logits.gradient == nullptr ? nullptr : logits.gradient + line * classes;
    if (!loss.counts(line)) {
      if (gradient != nullptr) std::fill_n(gradient, classes, T(0));
      return loss.subtotal(line, 0, false);
    }

    // The masses of all the classes, without the part that a label adds to its own.
    const bool dense = soft || loss.spread != 0;
    const auto masses = [&](Index i, auto lanes) {
      const P weight = cpu::load_or(1, logits.weights, i, lanes);
      if constexpr (soft) {
        return loss.weighted_target(P::load(logits.targets + line * classes + i, lanes), weight);
      } else {
        return weight * loss.spread;
      }
    };

    // All that reads the logits comes before the exponentials, which may overwrite them.
    const Index label = likeliest(logits, line);
    const T highest = cpu::largest_in_row(x, classes);
    const bool hit = is_first_largest(x, label, highest);
    const T own = soft ? 0 : loss.kept * logits.weight(label);
    double mass = own;
    double gap = scale_unless_zero(mass, double{highest} - double{x[label]});
    if (dense) {
      mass += cpu::sum_packets<T>(classes, masses);
      gap += cpu::sum_packets<T>(classes, [&](Index i, auto lanes) {
        return scale_unless_zero(masses(i, lanes), highest - P::load(x + i, lanes));
      });
    }

    const double total = cpu::exponentials_of_row(x, classes, highest, gradient);
    if (gradient != nullptr) {
      const P factor = static_cast<T>(mass / total);
      cpu::for_each_packet<T>(classes, [&](Index i, auto lanes) {
        const P share = P::load(gradient + i, lanes) * factor;
        (dense ? share - masses(i, lanes) : share).store(gradient + i, lanes);
      });
      gradient[label] -= own;
    }
    return loss.subtotal(line, mass * std::log(total) + gap, hit && !std::isnan(total));
  }

  static Index likeliest(const Logits<T, std::int64_t>& logits, Index line) {
    return logits.targets[line];
  }
  static Index likeliest(const Logits<T, T>& logits, Index line) {
    const Index classes = logits.slices.length;
    const T* row = logits.targets + line * classes;
    return std::find(row, row + classes - 1, cpu::largest_in_row(row, classes)) - row;
  }

  // The largest element of each of some neighbouring lines, and its class.
  struct Leaders {
    P value;
    P label;
  };

  static Leaders leaders(const T* x, Lines slices, auto lanes) {
    Leaders best{P::load(x, lanes), T(0)};
    for (Index label = 1; label < slices.length; ++label) {
      const P next = P::load(x + label * slices.inner, lanes);
      best.label = where(best.value < next, P(static_cast<T>(label)), best.label);
      best.value = maximum(best.value, next);
    }
    return best;
  }

  template <concepts::Element Target>
  LAMINA_NOINLINE static Subtotal entropy_of_strip(const CrossEntropy<T, Target>& loss, Index outer,
                                                   Index first) {
    const Lines slices = loss.logits.slices;
    Subtotal sum;
    cpu::for_each_packet<T>((std::min)(strip, slices.inner - first), [&](Index i, auto lanes) {
      const Index line = outer * slices.inner + first + i;
      const Index at = outer * slices.length * slices.inner + first + i;
      sum = sum + entropy_of_columns(loss, line, (std::min)(P::size, slices.inner - first - i), at,
                                     lanes);
    });
    return sum;
  }

  // A short row would spend its time on sums across lanes, so a packet's worth are transposed.
  template <concepts::Element Target>
  LAMINA_NOINLINE static Subtotal entropy_of_short_rows(const CrossEntropy<T, Target>& loss,
                                                        Index line) {
    const Index classes = loss.logits.slices.length;
    const Index count = (std::min)(P::size, loss.logits.slices.outer - line);
    alignas(alignment) std::array<T, to_size(few_classes * P::size)> columns;
    if (count < P::size) columns.fill(0);
    cpu::transpose_into<T>({loss.logits.x + line * classes, count, classes}, columns.data(),
                           P::size);

    CrossEntropy<T, Target> turned = loss;
    turned.logits.slices.inner = P::size;
    turned.logits.x = columns.data();
    if (loss.logits.gradient != nullptr) turned.logits.gradient = columns.data();
    const Subtotal sum = entropy_of_columns(turned, line, count, 0, cpu::Whole{});
    if (loss.logits.gradient != nullptr) {
      cpu::transpose_into<T>({columns.data(), classes, count, P::size},
                             loss.logits.gradient + line * classes, classes);
    }
    return sum;
  }

  // `count` lines from `line` on, whose first logits are from `at` on.
  template <concepts::Element Target>
  static Subtotal entropy_of_columns(const CrossEntropy<T, Target>& loss, Index line, Index count,
                                     Index at, auto lanes) {
    constexpr bool soft = Logits<T, Target>::soft;
    const Logits<T, Target> logits = loss.logits;
    const Lines slices = logits.slices;

    P labels;  // negative in a line that does not count
    if constexpr (soft) {
      labels = leaders(logits.targets + at, slices, lanes).label;
    } else {
      Numbers numbers{};
      for (Index i = 0; i < count; ++i) {
        numbers[to_size(i)] = loss.counts(line + i) ? static_cast<T>(logits.targets[line + i]) : -1;
      }
      labels = P::load(numbers.data());
    }
    const auto mass_of = [&](Index label) {
      const P weight = logits.weight(label);
      if constexpr (soft) {
        return loss.weighted_target(P::load(logits.targets + at + label * slices.inner, lanes),
                                    weight);
      } else {
        return loss.weighted_target(where(equal(labels, P(static_cast<T>(label))), P(1), P(0)),
                                    weight);
      }
    };

    const Leaders best = leaders(logits.x + at, slices, lanes);
    P total = T(0);
    P mass = T(0);
    P gap = T(0);
    for (Index label = 0; label < slices.length; ++label) {
      const P below = best.value - P::load(logits.x + at + label * slices.inner, lanes);
      const P power = exp(-below);
      const P own = mass_of(label);
      total += power;
      mass += own;
      gap += scale_unless_zero(own, below);
      if (logits.gradient != nullptr)
        power.store(logits.gradient + at + label * slices.inner, lanes);
    }
    const P factor = mass / total;
    for (Index label = 0; logits.gradient != nullptr && label < slices.length; ++label) {
      T* gradient = logits.gradient + at + label * slices.inner;
      const P slope = P::load(gradient, lanes) * factor - mass_of(label);
      where(labels < P(0), P(0), slope).store(gradient, lanes);
    }

    Numbers losses{};
    Numbers hits{};
    (mass * log(total) + gap).store(losses.data());
    where(equal(best.label, labels) && !is_nan(total), P(1), P(0)).store(hits.data());
    Subtotal sum;
    for (Index i = 0; i < count; ++i) {
      sum = sum + loss.subtotal(line + i, losses[to_size(i)], hits[to_size(i)] != 0);
    }
    return sum;
  }

  static Subtotal margins_of_row(const MultiMargin<T>& loss, Index line) {
    const Index classes = loss.logits.slices.length;
    const T* x = loss.logits.x + line * classes;
    T* gradient = loss.logits.gradient + line * classes;
    const Index label = loss.logits.targets[line];
    if (!loss.logits.is_class(label)) {
      std::fill_n(gradient, classes, T(0));
      return loss.subtotal(line, 0, false);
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
    return loss.subtotal(line, share * penalties, hit && !std::isnan(penalties));
  }
};

// These entry points are defined outside their class, so that lamina::precompiled can supply them.

template <concepts::Scalar T>
template <bool Strided, concepts::Element Target>
void Classification<Cpu, T>::cross_entropy(Queue<Cpu> queue, const CrossEntropy<T, Target>& loss,
                                           Score* score) {
  const Lines slices = loss.logits.slices;
  if constexpr (Strided) {
    if (slices.inner > 1) {
      const Index strips = divide_up(slices.inner, strip);
      const Index size = slices.length * (std::min)(slices.inner, strip);
      add_up(queue, loss.logits, slices.outer * strips, size, score, [&](Index task) {
        return entropy_of_strip(loss, task / strips, task % strips * strip);
      });
      return;
    }
  }
  if constexpr (!Logits<T, Target>::soft) {
    if (slices.length <= few_classes) {
      add_up(queue, loss.logits, divide_up(slices.outer, P::size), slices.length * P::size, score,
             [&](Index task) { return entropy_of_short_rows(loss, task * P::size); });
      return;
    }
  }
  add_up(queue, loss.logits, slices.outer, slices.length, score,
         [&](Index line) { return entropy_of_row(loss, line); });
}

template <concepts::Scalar T>
void Classification<Cpu, T>::multi_margin(Queue<Cpu> queue, const MultiMargin<T>& loss,
                                          Score* score) {
  add_up(queue, loss.logits, loss.logits.slices.outer, loss.logits.slices.length, score,
         [&](Index line) { return margins_of_row(loss, line); });
}

}  // namespace lamina::inline LAMINA_ISA::detail
