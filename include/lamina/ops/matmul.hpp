#pragma once

#include "lamina/backend/backend.hpp"
#include "lamina/backend/fixed_point_kernels.hpp"
#include "lamina/ops/operands.hpp"
#include "lamina/ops/reducers.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail::ops {

// The shape of each kind of product.
template <Index K, Index L>
Shape<> product_shape(Shape<K>, Shape<L>);
template <Index M, Index K, Index L>
Shape<M> product_shape(Shape<M, K>, Shape<L>);
template <Index K, Index L, Index N>
Shape<N> product_shape(Shape<K>, Shape<L, N>);
template <Index M, Index K, Index L, Index N>
Shape<M, N> product_shape(Shape<M, K>, Shape<L, N>);
template <Index B, Index M, Index K, Index C, Index L, Index N>
Shape<B == dynamic ? C : B, M, N> product_shape(Shape<B, M, K>, Shape<C, L, N>);

// An operand as `count` matrices. A vector is a row on the left, and a column on the right.
struct Stack {
  Index count;
  Index rows;
  Index columns;
};

template <std::size_t Rank>
constexpr Stack as_stack(const std::array<Index, Rank>& extents, bool left) {
  if constexpr (Rank == 1) {
    return left ? Stack{1, 1, extents[0]} : Stack{1, extents[0], 1};
  } else {
    return {Rank == 3 ? extents[0] : 1, extents[Rank - 2], extents[Rank - 1]};
  }
}

template <concepts::Tensor A, concepts::Tensor B>
constexpr bool check_product() {
  constexpr bool ranks_fit = requires { product_shape(typename A::Shape{}, typename B::Shape{}); };
  static_assert(ranks_fit, "matmul needs vectors or matrices, or two tensors of rank 3");
  if constexpr (ranks_fit) {
    constexpr Stack a = as_stack(A::Shape::extents, true);
    constexpr Stack b = as_stack(B::Shape::extents, false);
    constexpr bool inner_fit = may_match(a.columns, b.rows);
    constexpr bool counts_fit = may_match(a.count, b.count);
    static_assert(inner_fit, "matmul needs as many columns on the left as rows on the right");
    static_assert(counts_fit || !inner_fit, "matmul needs equal numbers of matrices");
    if constexpr (inner_fit && counts_fit) {
      if constexpr (check_same_kind<A, B>()) return check_fractional<ElementOf<A>>();
    }
  }
  return false;
}

template <concepts::Device D, concepts::Scalar T>
void multiply_stacks(const T* a, Stack left, const T* b, Stack right, T* c) {
  const Index rows = left.rows;
  const Index depth = left.columns;
  const Index columns = right.columns;
  if (depth == 0) return;  // c is zero already
  auto queue = Queue<D>::current();
  if (rows == 1 && columns == 1) {
    // A tile of the matrix product would use one of its lanes.
    Reduction<D>::along(queue, {.outer = left.count, .length = depth}, Sum<T>{}, c, a, b);
    return;
  }
  Storage<D> scratch{MatrixKernels<D, T>::workspace(queue)};
  queue.workspace = Workspace{scratch.data()};
  for (Index i = 0; i < left.count; ++i) {
    gemm<D, T>(queue, {a + i * rows * depth, rows, depth},
               {b + i * depth * columns, depth, columns}, {c + i * rows * columns, rows, columns});
  }
}

template <concepts::Device D, FixedPoint T>
void multiply_stacks(const T* a, Stack left, const T* b, Stack right, T* c) {
  if (left.columns == 0) return;
  for (Index i = 0; i < left.count; ++i) {
    FixedKernels<D, T>::convolve(Queue<D>::current(),
                                 {.geometry = one_pixel(left.columns, right.columns),
                                  .batch = left.rows,
                                  .x = a + i * left.rows * left.columns,
                                  .weight = b + i * right.rows * right.columns,
                                  .y = c + i * left.rows * right.columns});
  }
}

}  // namespace detail::ops

/// The matrix product: [m, k] by [k, n] is [m, n], [m, k] by [k] is [m], [k] by [k, n] is [n], [k]
/// by [k] is [], and [b, m, k] by [b, k, n] is [b, m, n]. Throws if a dynamic extent does not fit.
template <concepts::Tensor A, concepts::Tensor B>
auto matmul(const A& a, const B& b) {
  namespace ops = detail::ops;
  if constexpr (ops::check_product<A, B>()) {
    using S = decltype(ops::product_shape(typename A::Shape{}, typename B::Shape{}));
    ops::require_elements(a);
    ops::require_elements(b);
    const ops::Stack left = ops::as_stack(a.extents(), true);
    const ops::Stack right = ops::as_stack(b.extents(), false);
    if (left.columns != right.rows || left.count != right.count) {
      detail::fail("matmul cannot multiply shapes ", a.extents(), " and ", b.extents());
    }
    auto c = ops::allocate<ops::Like<A, S>>(left.count * left.rows * right.columns);
    ops::multiply_stacks<typename A::Device>(a.data(), left, b.data(), right, c.data());
    return c;
  } else {
    return ops::Like<A>{};
  }
}

}  // namespace lamina::inline LAMINA_ISA
