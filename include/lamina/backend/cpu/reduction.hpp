// Reductions on the CPU. No line is split between threads, so results do not depend on how many
// there are.
#pragma once

#include <algorithm>
#include <array>

#include "lamina/backend/cpu/parallel.hpp"
#include "lamina/backend/reduction.hpp"

namespace lamina::inline LAMINA_ISA::detail {
namespace cpu {

// A line is halved until no state takes more than this many elements, one after another.
inline constexpr Index reduction_depth = 64;
// This many states advance side by side, which the compiler can do in packets.
inline constexpr Index reduction_width = 16;

template <class R>
using ReductionStates = std::array<typename R::State, to_size(reduction_width)>;

// The state of some positions of one contiguous line.
template <class R, concepts::Element... T>
typename R::State reduce_run(const R& reducer, Range run, const T*... lines) {
  if (run.size() > reduction_depth * reduction_width) {
    const Index middle = run.begin + round_up(run.size() / 2, reduction_width);
    return reducer.merge(reduce_run(reducer, {run.begin, middle}, lines...),
                         reduce_run(reducer, {middle, run.end}, lines...));
  }
  auto total = reducer.start();
  Index i = run.begin;
  if (run.size() > reduction_depth) {
    ReductionStates<R> states;
    states.fill(total);
    for (; i + reduction_width <= run.end; i += reduction_width) {
      for (Index lane = 0; lane < reduction_width; ++lane) {
        auto& state = states[to_size(lane)];
        state = reducer.merge(state, reducer.take(i + lane, lines[i + lane]...));
      }
    }
    for (const auto& state : states) total = reducer.merge(total, state);
  }
  for (; i < run.end; ++i) total = reducer.merge(total, reducer.take(i, lines[i]...));
  return total;
}

// The states of some positions of `count` neighbouring lines, whose elements are `stride` apart.
template <class R, concepts::Element... T>
ReductionStates<R> reduce_columns(const R& reducer, Range rows, Index count, Index stride,
                                  const T*... lines) {
  if (rows.size() > reduction_depth) {
    const Index middle = rows.begin + rows.size() / 2;
    auto states = reduce_columns(reducer, {rows.begin, middle}, count, stride, lines...);
    const auto rest = reduce_columns(reducer, {middle, rows.end}, count, stride, lines...);
    for (std::size_t i = 0; i < states.size(); ++i) states[i] = reducer.merge(states[i], rest[i]);
    return states;
  }
  ReductionStates<R> states;
  states.fill(reducer.start());
  for (Index row = rows.begin; row < rows.end; ++row) {
    for (Index line = 0; line < count; ++line) {
      auto& state = states[to_size(line)];
      state = reducer.merge(state, reducer.take(row, lines[row * stride + line]...));
    }
  }
  return states;
}

}  // namespace cpu

template <>
struct Reduction<Cpu> {
  template <concepts::Element... T, Reducer<T...> R>
  static typename R::Result whole(Queue<Cpu> /*queue*/, Index count, const R& reducer,
                                  const T*... arrays) {
    return reducer.finish(cpu::reduce_run(reducer, {0, count}, arrays...), count);
  }

  template <concepts::Element... T, Reducer<T...> R>
  static void along(Queue<Cpu> queue, Lines lines, const R& reducer, typename R::Result* results,
                    const T*... arrays) {
    const Index width = (std::min)(lines.inner, cpu::reduction_width);
    const Index strips = divide_up(lines.inner, width);
    const Index cost = lines.length * width * cpu::streaming_cost;
    cpu::parallel_for(queue, lines.outer * strips, cost, [&](Range mine, Index /*part*/) {
      for (Index task = mine.begin; task < mine.end; ++task) {
        const Index outer = task / strips;
        const Index first = task % strips * width;
        // With no elements the arrays may be null, and must not be advanced.
        const Index offset = lines.length == 0 ? 0 : outer * lines.length * lines.inner + first;
        reduce_strip(queue, lines, (std::min)(width, lines.inner - first), reducer,
                     results + outer * lines.inner + first, (arrays + offset)...);
      }
    });
  }

 private:
  template <class R, concepts::Element... T>
  static void reduce_strip(Queue<Cpu> queue, Lines lines, Index count, const R& reducer,
                           typename R::Result* results, const T*... arrays) {
    if (lines.inner == 1) {
      *results = whole(queue, lines.length, reducer, arrays...);
      return;
    }
    const auto states =
        cpu::reduce_columns(reducer, {0, lines.length}, count, lines.inner, arrays...);
    for (Index line = 0; line < count; ++line) {
      results[line] = reducer.finish(states[to_size(line)], lines.length);
    }
  }
};

template <>
struct Positionwise<Cpu> {
  template <std::invocable<Index> Functor>
  static void apply(Queue<Cpu> queue, Index count, const Functor& functor) {
    constexpr Index cost = 4 * cpu::streaming_cost;
    cpu::parallel_for(queue, count, cost, [&](Range mine, Index /*part*/) {
      for (Index i = mine.begin; i < mine.end; ++i) functor(i);
    });
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail
