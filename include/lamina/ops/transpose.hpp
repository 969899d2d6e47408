// Defines `transpose`, which exchanges two axes of a tensor. Unlike in PyTorch, the result is a
// copy and not a strided view.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <utility>

#include "lamina/backend/backend.hpp"
#include "lamina/ops/operands.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail::ops {

// Returns the product of the extents of axes [begin, end), which is `dynamic` if one of them is.
template <std::size_t Rank>
constexpr Index size_of_axes(const std::array<Index, Rank>& extents, int begin, int end) {
  Index size = 1;
  for (int axis = begin; axis < end; ++axis) {
    if (extents[to_size(axis)] == dynamic) return dynamic;
    size *= extents[to_size(axis)];
  }
  return size;
}

// Returns the shape `S` with two axes exchanged. It avoids passing an array as a template argument,
// since nvcc would garble that when it spells out the result's type for the host compiler.
template <concepts::Shape S, int First, int Second, int... Axes>
constexpr auto shape_swapped(std::integer_sequence<int, Axes...> /*axes*/) {
  return Shape<
      S::extents[to_size(Axes == First || Axes == Second ? First + Second - Axes : Axes)]...>{};
}

// Computes element `i` of y, where
// y[outer][column][middle][row][inner] = x[outer][row][middle][column][inner]. The members hold the
// actual extents. Those that are static are template arguments too, which makes dividing cheaper.
template <concepts::Element T, Index Rows, Index Middle, Index Columns, Index Inner>
struct SwapAxes {
  T* y;
  const T* x;
  Index actual_rows;
  Index actual_middle;
  Index actual_columns;
  Index actual_inner;

  LAMINA_HOST_DEVICE void operator()(Index i) const {
    const Index rows = Rows == dynamic ? actual_rows : Rows;
    const Index middles = Middle == dynamic ? actual_middle : Middle;
    const Index columns = Columns == dynamic ? actual_columns : Columns;
    const Index inners = Inner == dynamic ? actual_inner : Inner;
    const Index inner = i % inners;
    const Index row = i / inners % rows;
    const Index middle = i / (inners * rows) % middles;
    const Index column = i / (inners * rows * middles) % columns;
    const Index outer = i / (inners * rows * middles * columns);
    y[i] = x[(((outer * rows + row) * middles + middle) * columns + column) * inners + inner];
  }
};

template <int First, int Second, concepts::Tensor X>
  requires(First < Second)
auto swap_axes(const X& x) {
  using S = typename X::Shape;
  using D = DeviceOf<X>;
  using T = ElementOf<X>;
  using Swapped =
      decltype(shape_swapped<S, First, Second>(std::make_integer_sequence<int, S::rank>{}));
  constexpr Index middle = size_of_axes(S::extents, First + 1, Second);
  constexpr Index inner = size_of_axes(S::extents, Second + 1, S::rank);

  require_elements(x);
  ExtentsOf<S> extents = x.extents();
  const Index rows = extents[First];
  const Index columns = std::exchange(extents[Second], rows);
  extents[First] = columns;
  Like<X, Swapped> y(extents);
  if (y.size() == 0) return y;
  if constexpr (concepts::Scalar<T> && middle == 1 && inner == 1) {
    MatrixKernels<D, T>::transpose(Queue<D>::current(), x.data(), y.data(),
                                   y.size() / (rows * columns), rows, columns);
  } else {
    constexpr Index static_rows = S::extents[First];
    constexpr Index static_columns = S::extents[Second];
    const SwapAxes<T, static_rows, middle, static_columns, inner> functor{
        y.data(), x.data(),
        rows,     size_of_axes(extents, First + 1, Second),
        columns,  size_of_axes(extents, Second + 1, S::rank)};
    for_each_position(Queue<D>::current(), y.size(), functor);
  }
  return y;
}

}  // namespace detail::ops

/// Returns a copy of `x` with axes `A` and `B` exchanged. A negative axis counts from the back.
template <int A, int B, concepts::Tensor X>
auto transpose(const X& x) {
  namespace ops = detail::ops;
  constexpr int rank = X::Shape::rank;
  constexpr int first = (std::min)(ops::from_front(A, rank), ops::from_front(B, rank));
  constexpr int second = (std::max)(ops::from_front(A, rank), ops::from_front(B, rank));
  constexpr bool axes_exist = ops::has_axis(A, rank) && ops::has_axis(B, rank);
  static_assert(axes_exist, "transpose needs axes that the tensor has");
  if constexpr (axes_exist && first < second) {
    return ops::swap_axes<first, second>(x);
  } else {
    ops::require_elements(x);
    return ops::Like<X>(x);
  }
}

/// Returns a transposed copy of a matrix.
template <concepts::Tensor X>
auto transpose(const X& x) {
  constexpr bool is_matrix = X::Shape::rank == 2;
  static_assert(is_matrix, "transpose needs a matrix, or the axes as in transpose<1, 2>");
  if constexpr (is_matrix) {
    return transpose<0, 1>(x);
  } else {
    return detail::ops::Like<X>{};
  }
}

}  // namespace lamina::inline LAMINA_ISA
