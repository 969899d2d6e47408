// Defines `transpose`, which exchanges two axes of a tensor. Unlike in PyTorch, the result is a
// copy and not a strided view.
#pragma once

#include <algorithm>
#include <utility>

#include "lamina/backend/backend.hpp"
#include "lamina/ops/operands.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail::ops {

// Returns the product of the extents of axes [begin, end).
template <concepts::Shape S>
constexpr Index size_of_axes(int begin, int end) {
  Index size = 1;
  for (int axis = begin; axis < end; ++axis) size *= S::extents[to_size(axis)];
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
// y[outer][column][middle][row][inner] = x[outer][row][middle][column][inner].
template <concepts::Element T, Index Rows, Index Middle, Index Columns, Index Inner>
struct SwapAxes {
  T* y;
  const T* x;

  LAMINA_HOST_DEVICE void operator()(Index i) const {
    const Index inner = i % Inner;
    const Index row = i / Inner % Rows;
    const Index middle = i / (Inner * Rows) % Middle;
    const Index column = i / (Inner * Rows * Middle) % Columns;
    const Index outer = i / (Inner * Rows * Middle * Columns);
    y[i] = x[(((outer * Rows + row) * Middle + middle) * Columns + column) * Inner + inner];
  }
};

template <int First, int Second, concepts::Tensor X>
  requires(First < Second)
auto swap_axes(const X& x) {
  using S = typename X::Shape;
  using D = DeviceOf<X>;
  using T = ElementOf<X>;
  constexpr Index rows = S::extents[First];
  constexpr Index middle = size_of_axes<S>(First + 1, Second);
  constexpr Index columns = S::extents[Second];
  constexpr Index inner = size_of_axes<S>(Second + 1, S::rank);

  using Swapped =
      decltype(shape_swapped<S, First, Second>(std::make_integer_sequence<int, S::rank>{}));
  auto y = allocate<Like<X, Swapped>>(count_elements(x));
  if constexpr (concepts::Scalar<T> && middle == 1 && inner == 1) {
    MatrixKernels<D, T>::transpose(Queue<D>::current(), x.data(), y.data(),
                                   y.size() / (rows * columns), rows, columns);
  } else {
    for_each_position(Queue<D>::current(), y.size(),
                      SwapAxes<T, rows, middle, columns, inner>{y.data(), x.data()});
  }
  return y;
}

}  // namespace detail::ops

/// Returns a copy of `x` with axes `A` and `B` exchanged. A negative axis counts from the back. A
/// dynamic axis cannot be moved.
template <int A, int B, concepts::Tensor X>
auto transpose(const X& x) {
  namespace ops = detail::ops;
  constexpr int rank = X::Shape::rank;
  constexpr int first = (std::min)(ops::from_front(A, rank), ops::from_front(B, rank));
  constexpr int second = (std::max)(ops::from_front(A, rank), ops::from_front(B, rank));
  constexpr bool axes_exist = ops::has_axis(A, rank) && ops::has_axis(B, rank);
  constexpr bool moves_dynamic = axes_exist && X::Shape::is_dynamic && first == 0 && second > 0;
  static_assert(axes_exist, "transpose needs axes that the tensor has");
  static_assert(!moves_dynamic,
                "transpose cannot move a dynamic axis; to multiply over a batch, use as_eigen on "
                "the CPU, or on any device sum<0> of a matmul of [b, m, 1] by [b, 1, n]");
  if constexpr (axes_exist && !moves_dynamic && first < second) {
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
