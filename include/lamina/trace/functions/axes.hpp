// Checks the axes that a function gets as template arguments, and compares its operands' extents at
// compile time.
#pragma once

#include <bit>
#include <initializer_list>

#include "lamina/trace/call.hpp"

namespace lamina::inline LAMINA_ISA::detail::trace {

using ops::from_front;

// Returns the set of these axes, which may count from the back. It leaves out those that a value of
// this rank does not have.
constexpr AxisSet axis_set(int rank, std::initializer_list<int> axes) {
  AxisSet set = 0;
  for (const int axis : axes) {
    if (ops::has_axis(axis, rank)) set |= only_axis(from_front(axis, rank));
  }
  return set;
}

// Returns whether a value of this rank has all these axes, and none is named twice.
constexpr bool are_distinct_axes(int rank, std::initializer_list<int> axes) {
  return to_size(std::popcount(axis_set(rank, axes))) == axes.size();
}

constexpr Signature without_axes(Signature x, AxisSet axes) {
  for (int axis = x.rank(); axis-- > 0;) {
    if (contains(axes, axis)) x.shape.erase(axis);
  }
  return x;
}

constexpr Signature with_extent(Signature x, int axis, Index extent) {
  x.shape[x.axis(axis)] = extent;
  return x;
}

// Returns whether two extents can be equal. A dynamic extent may equal a static one at run time,
// unless it is the batch axis of a traced value.
constexpr bool extents_agree(bool is_traced_batch, Index a, Index b) {
  return is_traced_batch ? a == b : ops::may_match(a, b);
}

// Returns whether an axis of `a` and one of `b` can have equal extents.
constexpr bool axes_agree(bool is_traced, const Signature& a, int axis, const Signature& b,
                          int other) {
  return extents_agree(is_traced && (a.is_batch(axis) || b.is_batch(other)), a.extent(axis),
                       b.extent(other));
}

template <Operand X, int... Axes>
constexpr auto has_axes() {
  constexpr bool distinct = are_distinct_axes(signature_of<X>.rank(), {Axes...});
  return LAMINA_NEEDS(distinct,
                      "this function needs axes that its operand has, each named once; the batch "
                      "is axis 0");
}

template <Operand... X>
constexpr auto are_real() {
  constexpr bool all_real = (signature_of<X>.is_real() && ...);
  return LAMINA_NEEDS(all_real, "this function needs real numbers; convert with cast<float>");
}

}  // namespace lamina::inline LAMINA_ISA::detail::trace
