// Reductions on the CPU. No line is split between threads, so results do not depend on how many
// there are.
#pragma once

#include <algorithm>
#include <array>

#include "lamina/backend/cpu/callable.hpp"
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
typename R::State reduce_run(const R& reducer, Range run, const T*... slices) {
  if (run.size() > reduction_depth * reduction_width) {
    const Index middle = run.begin + round_up(run.size() / 2, reduction_width);
    return reducer.merge(reduce_run(reducer, {run.begin, middle}, slices...),
                         reduce_run(reducer, {middle, run.end}, slices...));
  }
  auto total = reducer.start();
  Index i = run.begin;
  if (run.size() > reduction_depth) {
    ReductionStates<R> states;
    states.fill(total);
    for (; i + reduction_width <= run.end; i += reduction_width) {
      for (Index lane = 0; lane < reduction_width; ++lane) {
        auto& state = states[to_size(lane)];
        state = reducer.merge(state, reducer.take(i + lane, slices[i + lane]...));
      }
    }
    for (const auto& state : states) total = reducer.merge(total, state);
  }
  for (; i < run.end; ++i) total = reducer.merge(total, reducer.take(i, slices[i]...));
  return total;
}

// The states of some positions of `count` neighbouring lines, whose elements are `stride` apart.
template <class R, concepts::Element... T>
ReductionStates<R> reduce_columns(const R& reducer, Range rows, Index count, Index stride,
                                  const T*... slices) {
  if (rows.size() > reduction_depth) {
    const Index middle = rows.begin + rows.size() / 2;
    auto states = reduce_columns(reducer, {rows.begin, middle}, count, stride, slices...);
    const auto rest = reduce_columns(reducer, {middle, rows.end}, count, stride, slices...);
    for (std::size_t i = 0; i < states.size(); ++i) states[i] = reducer.merge(states[i], rest[i]);
    return states;
  }
  ReductionStates<R> states;
  states.fill(reducer.start());
  for (Index row = rows.begin; row < rows.end; ++row) {
    for (Index line = 0; line < count; ++line) {
      auto& state = states[to_size(line)];
      state = reducer.merge(state, reducer.take(row, slices[row * stride + line]...));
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
  static void along(Queue<Cpu> queue, Lines slices, const R& reducer, typename R::Result* results,
                    const T*... arrays) {
    const Index width = (std::min)(slices.inner, cpu::reduction_width);
    const Index strips = divide_up(slices.inner, width);
    const Index cost = slices.length * width * cpu::streaming_cost;
    cpu::parallel_for(queue, slices.outer * strips, cost, [&](Range mine, Index /*part*/) {
      for (Index task = mine.begin; task < mine.end; ++task) {
        const Index outer = task / strips;
        const Index first = task % strips * width;
        // With no elements the arrays may be null, and must not be advanced.
        const Index offset = slices.length == 0 ? 0 : outer * slices.length * slices.inner + first;
        reduce_strip(queue, slices, (std::min)(width, slices.inner - first), reducer,
                     results + outer * slices.inner + first, (arrays + offset)...);
      }
    });
  }

 private:
  template <class R, concepts::Element... T>
  static void reduce_strip(Queue<Cpu> queue, Lines slices, Index count, const R& reducer,
                           typename R::Result* results, const T*... arrays) {
    if (slices.inner == 1) {
      *results = whole(queue, slices.length, reducer, arrays...);
      return;
    }
    const auto states =
        cpu::reduce_columns(reducer, {0, slices.length}, count, slices.inner, arrays...);
    for (Index line = 0; line < count; ++line) {
      results[line] = reducer.finish(states[to_size(line)], slices.length);
    }
  }
};

template <>
struct Positionwise<Cpu> {
  template <cpu::Callable<Index> Functor>
  static void apply(Queue<Cpu> queue, Index count, const Functor& functor) {
    constexpr Index cost = 4 * cpu::streaming_cost;
    cpu::parallel_for(queue, count, cost, [&](Range mine, Index /*part*/) {
      for (Index i = mine.begin; i < mine.end; ++i) functor(i);
    });
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail
