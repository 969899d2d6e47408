// Declares the backend interface for reductions and for loops over indices. Unlike an elementwise
// functor, these are told the position of each element. backend.hpp includes the implementations.
#pragma once

#include <concepts>

#include "lamina/backend/operations.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// A reducer defines what a reduction computes along a slice of one or more arrays.
// - start() returns the state of no elements.
// - take(position, elements...) returns the state of the elements at one position.
// - merge(a, b) combines two states. A device may merge states in any order.
// - finish(state, length) turns the state of a whole slice into the result.
template <class R, class... T>
concept Reducer = requires(const R& reducer, typename R::State state, Index index, T... elements) {
  { reducer.start() } -> std::same_as<typename R::State>;
  { reducer.take(index, elements...) } -> std::same_as<typename R::State>;
  { reducer.merge(state, state) } -> std::same_as<typename R::State>;
  { reducer.finish(state, index) } -> std::same_as<typename R::Result>;
};

// Each device specialises this with the following functions. Both merge states in a tree, so that
// rounding errors grow with the logarithm of the length.
// - whole(queue, count, reducer, arrays...) reduces all `count` elements, and returns the result to
//   the host.
// - along(queue, slices, reducer, results, arrays...) reduces the middle axis of
//   [outer][length][inner] arrays, and writes [outer][inner] results.
template <concepts::Device D>
struct Reduction;

// Each device specialises this with apply(queue, count, functor), which calls functor(i) for every
// i below `count`, in any order. The functor holds its own pointers, and is not vectorised.
template <concepts::Device D>
struct Positionwise;

template <concepts::Device D, std::invocable<Index> Functor>
void for_each_position(Queue<D> queue, Index count, const Functor& functor) {
  Positionwise<D>::apply(queue, count, functor);
}

}  // namespace lamina::inline LAMINA_ISA::detail
