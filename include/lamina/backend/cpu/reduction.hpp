// Implements reductions, such as sum, max and argmax, on the CPU. A reducer (backend/reduction.hpp)
// turns each element into a state with `take`, combines states with `merge`, and gets the result
// with `finish`.
//
// A slice is the elements along the reduced axis that give one result. Long slices are reduced
// pairwise, which keeps rounding errors small. No slice is split between threads, so the results do
// not depend on the thread count.
#pragma once

#include <algorithm>
#include <array>

#include "lamina/backend/cpu/callable.hpp"
#include "lamina/backend/cpu/parallel.hpp"
#include "lamina/backend/reduction.hpp"

namespace lamina::inline LAMINA_ISA::detail {
namespace cpu {

// A slice is halved recursively until no state accumulates more than this many elements in a row.
inline constexpr Index max_serial_terms = 64;
// This many independent states are updated together, so that the compiler can vectorise the loop.
inline constexpr Index reduction_width = 16;

template <class R>
using ReductionStates = std::array<typename R::State, to_size(reduction_width)>;

// Reduces a range of positions of one contiguous slice, and returns the state.
template <class R, concepts::Element... T>
typename R::State reduce_run(const R& reducer, Range run, const T*... slices) {
  if (run.size() > max_serial_terms * reduction_width) {
    const Index middle = run.begin + round_up(run.size() / 2, reduction_width);
    return reducer.merge(reduce_run(reducer, {run.begin, middle}, slices...),
                         reduce_run(reducer, {middle, run.end}, slices...));
  }
  auto total = reducer.start();
  // The last loop starts from a computed position. If it went on with the first loop's counter, g++
  // 12 could falsely warn of undefined behaviour for a constant size that leaves no remainder.
  Index rest = run.begin;
  if (run.size() > max_serial_terms) {
    rest = run.end - run.size() % reduction_width;
    ReductionStates<R> states;
    states.fill(total);
    for (Index i = run.begin; i < rest; i += reduction_width) {
      for (Index lane = 0; lane < reduction_width; ++lane) {
        auto& state = states[to_size(lane)];
        state = reducer.merge(state, reducer.take(i + lane, slices[i + lane]...));
      }
    }
    for (const auto& state : states) total = reducer.merge(total, state);
  }
  for (Index i = rest; i < run.end; ++i)
    total = reducer.merge(total, reducer.take(i, slices[i]...));
  return total;
}

// Reduces a range of positions of `count` adjacent slices, and returns a state for each. The
// elements of a slice are `stride` apart.
template <class R, concepts::Element... T>
ReductionStates<R> reduce_columns(const R& reducer, Range rows, Index count, Index stride,
                                  const T*... slices) {
  if (rows.size() > max_serial_terms) {
    const Index middle = rows.begin + rows.size() / 2;
    auto states = reduce_columns(reducer, {rows.begin, middle}, count, stride, slices...);
    const auto rest = reduce_columns(reducer, {middle, rows.end}, count, stride, slices...);
    for (std::size_t i = 0; i < states.size(); ++i) states[i] = reducer.merge(states[i], rest[i]);
    return states;
  }
  ReductionStates<R> states;
  states.fill(reducer.start());
  for (Index row = rows.begin; row < rows.end; ++row) {
    for (Index slice = 0; slice < count; ++slice) {
      auto& state = states[to_size(slice)];
      state = reducer.merge(state, reducer.take(row, slices[row * stride + slice]...));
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
  static void along(Queue<Cpu> queue, AxisSlices slices, const R& reducer,
                    typename R::Result* results, const T*... arrays) {
    const Index width = (std::min)(slices.inner, cpu::reduction_width);
    const Index strips = divide_up(slices.inner, width);
    const Index cost = slices.length * width * cpu::streaming_cost;
    cpu::parallel_for(queue, slices.outer * strips, cost, [&](Range mine, Index /*part*/) {
      for (Index task = mine.begin; task < mine.end; ++task) {
        const Index outer = task / strips;
        const Index first = task % strips * width;
        // If the slices are empty, the arrays may be null, and no offset may be added to them.
        const Index offset = slices.length == 0 ? 0 : outer * slices.length * slices.inner + first;
        reduce_strip(queue, slices, (std::min)(width, slices.inner - first), reducer,
                     results + outer * slices.inner + first, (arrays + offset)...);
      }
    });
  }

 private:
  template <class R, concepts::Element... T>
  static void reduce_strip(Queue<Cpu> queue, AxisSlices slices, Index count, const R& reducer,
                           typename R::Result* results, const T*... arrays) {
    if (slices.inner == 1) {
      *results = whole(queue, slices.length, reducer, arrays...);
      return;
    }
    const auto states =
        cpu::reduce_columns(reducer, {0, slices.length}, count, slices.inner, arrays...);
    for (Index slice = 0; slice < count; ++slice) {
      results[slice] = reducer.finish(states[to_size(slice)], slices.length);
    }
  }
};

// Calls functor(i) in parallel for every i below `count`.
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
