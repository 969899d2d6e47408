// The seam's reductions and sums, as jobs for reduce_lines.
#pragma once

#include "lamina/backend/cuda/elementwise.hpp"
#include "lamina/backend/cuda/reduce_slices.hpp"
#include "lamina/backend/scoring.hpp"

namespace lamina::inline LAMINA_ISA::detail {
namespace cuda {

template <class R, class Operands>
struct RunReducer {
  using State = typename R::State;

  R reducer;
  Operands arrays;
  Index length;
  typename R::Result* results;

  LAMINA_DEVICE State start() const { return reducer.start(); }
  LAMINA_DEVICE State take(Place place) const {
    return arrays.take(reducer, place.position, place.at);
  }
  LAMINA_DEVICE State merge(State a, State b) const { return reducer.merge(a, b); }
  LAMINA_DEVICE void finish(Index line, State state) const {
    results[line] = reducer.finish(state, length);
  }
};

template <class Meaning, class Functor, class Operands>
struct SumResults : Summing<double> {
  Functor functor;
  Operands arrays;
  Index count;
  Score* score;

  LAMINA_DEVICE double take(Place place) const { return arrays.call(functor, place.at); }
  LAMINA_DEVICE void finish(Index /*line*/, double sum) const {
    Meaning::write(*score, sum, count);
  }
};

}  // namespace cuda

template <>
struct Reduction<Cuda> {
  template <class R, concepts::Element... T>
    requires Reducer<R, T...>
  static void along(Queue<Cuda> /*queue*/, Lines lines, const R& reducer,
                    typename R::Result* results, const T*... arrays) {
    using Operands = cuda::Arrays<const T...>;
    cuda::reduce_lines(
        lines, cuda::RunReducer<R, Operands>{reducer, Operands{arrays...}, lines.length, results});
  }

  template <class R, concepts::Element... T>
    requires Reducer<R, T...>
  static typename R::Result whole(Queue<Cuda> queue, Index count, const R& reducer,
                                  const T*... arrays) {
    using Result = typename R::Result;
    return Queue<Cuda>::fetch<Result>(
        [&](Result* result) { along(queue, {.length = count}, reducer, result, arrays...); });
  }
};

template <>
struct Summation<Cuda> {
  template <class Meaning = AsLoss, class Functor, concepts::ViewElement... T>
  static void sum_of(Queue<Cuda> /*queue*/, Index count, const Functor& functor, Score* score,
                     T*... arrays) {
    using Operands = cuda::Arrays<T...>;
    cuda::reduce_lines({.length = count}, cuda::SumResults<Meaning, Functor, Operands>{
                                              {}, functor, Operands{arrays...}, count, score});
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail
