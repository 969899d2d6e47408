// The part of the device seam that knows where an element is: reductions, and loops over positions.
#pragma once

#include <concepts>

#include "lamina/backend/operations.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// What a reduction computes. `take` makes a state of the elements at one position of a line, and
// `start` is the state of no elements. A back end merges states in whatever order suits it, and
// `finish` turns the last one into the result for a line of the given length.
template <class R, class... T>
concept Reducer = requires(const R& reducer, typename R::State state, Index index, T... elements) {
  { reducer.start() } -> std::same_as<typename R::State>;
  { reducer.take(index, elements...) } -> std::same_as<typename R::State>;
  { reducer.merge(state, state) } -> std::same_as<typename R::State>;
  { reducer.finish(state, index) } -> std::same_as<typename R::Result>;
};

// whole(queue, count, reducer, arrays...) reduces one line, and returns the result to the host.
// along(queue, lines, reducer, results, arrays...) reduces every line into [outer][inner] results.
// Both merge in a tree, so that rounding errors grow with the logarithm of the length.
template <concepts::Device D>
struct Reduction;

// apply(queue, count, functor) calls functor(i) for every i, in any order. The functor holds its
// own pointers, and sees no packets.
template <concepts::Device D>
struct Positionwise;

template <concepts::Device D, std::invocable<Index> Functor>
void for_each_position(Queue<D> queue, Index count, const Functor& functor) {
  Positionwise<D>::apply(queue, count, functor);
}

}  // namespace lamina::inline LAMINA_ISA::detail
