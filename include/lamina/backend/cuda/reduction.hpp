// Implements the GPU's reductions of tensors and sums of losses. Each is a job for the kernel in
// reduce_slices.hpp.
#pragma once

#include "lamina/backend/cuda/elementwise.hpp"
#include "lamina/backend/cuda/reduce_slices.hpp"
#include "lamina/backend/scoring.hpp"

namespace lamina::inline LAMINA_ISA::detail {
namespace cuda {

// Adapts a `Reducer` (backend/reduction.hpp), which both devices share, to a job for
// `reduce_slices`.
template <class R, class Operands>
struct RunReducer {
  using State = typename R::State;
  static constexpr bool only_loads = true;

  R reducer;
  Operands arrays;
  Index length;
  typename R::Result* results;

  LAMINA_DEVICE State start() const { return reducer.start(); }
  LAMINA_DEVICE State take(ElementIndex element) const {
    return arrays.take(reducer, element.position, element.offset);
  }
  LAMINA_DEVICE State merge(State a, State b) const { return reducer.merge(a, b); }
  LAMINA_DEVICE void finish(Index slice, State state) const {
    results[slice] = reducer.finish(state, length);
  }
};

// A job that adds up what an elementwise functor returns, and stores the sum in a `Score`.
template <class Meaning, class Functor, class Operands>
struct SumResults : Summing<double> {
  Functor functor;
  Operands arrays;
  Index count;
  Score* score;

  LAMINA_DEVICE double take(ElementIndex element) const {
    return arrays.call(functor, element.offset);
  }
  LAMINA_DEVICE void finish(Index /*slice*/, double sum) const {
    Meaning::write(*score, sum, count);
  }
};

}  // namespace cuda

template <>
struct Reduction<Cuda> {
  template <class R, concepts::Element... T>
    requires Reducer<R, T...>
  static void along(Queue<Cuda> /*queue*/, AxisSlices slices, const R& reducer,
                    typename R::Result* results, const T*... arrays) {
    using Operands = cuda::Arrays<const T...>;
    cuda::reduce_slices(slices, cuda::RunReducer<R, Operands>{reducer, Operands{arrays...},
                                                              slices.length, results});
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
    cuda::reduce_slices({.length = count}, cuda::SumResults<Meaning, Functor, Operands>{
                                               {}, functor, Operands{arrays...}, count, score});
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail
