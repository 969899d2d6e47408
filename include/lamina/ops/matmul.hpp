// Defines `matmul`, which checks the shapes of two tensors and passes them to the backend's GEMM.
#pragma once

#include "lamina/backend/backend.hpp"
#include "lamina/backend/fixed_point_kernels.hpp"
#include "lamina/ops/operands.hpp"
#include "lamina/ops/reducers.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail::ops {

// These overloads give the result's shape for each supported pair of ranks. They are used only
// inside `decltype` and `requires`.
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

template <class A, class B>
concept StretchesStack = A::rank == 3 && (rows_of<A> == 1) != (rows_of<B> == 1);

// This holds for the tensors that this file multiplies. trace/functions/products.hpp has the
// products whose stacks must be broadcast.
template <class A, class B>
concept PlainProduct = concepts::Tensor<A> && concepts::Tensor<B> && requires {
  product_shape(typename A::Shape{}, typename B::Shape{});
} && !StretchesStack<typename A::Shape, typename B::Shape>;

// Describes an operand as `count` matrices of `rows` by `columns`.
struct MatrixBatch {
  Index count;
  Index rows;
  Index columns;
};

// A vector counts as one row if it is the left operand, and as one column if it is the right one.
template <std::size_t Rank>
constexpr MatrixBatch as_matrix_batch(const std::array<Index, Rank>& extents, bool left) {
  if constexpr (Rank == 1) {
    return left ? MatrixBatch{1, 1, extents[0]} : MatrixBatch{1, extents[0], 1};
  } else {
    return {Rank == 3 ? extents[0] : 1, extents[Rank - 2], extents[Rank - 1]};
  }
}

template <concepts::Tensor A, concepts::Tensor B>
constexpr bool check_product() {
  constexpr MatrixBatch a = as_matrix_batch(A::Shape::extents, true);
  constexpr MatrixBatch b = as_matrix_batch(B::Shape::extents, false);
  constexpr bool inner_fit = may_match(a.columns, b.rows);
  constexpr bool counts_fit = may_match(a.count, b.count);
  static_assert(inner_fit, "matmul needs as many columns on the left as rows on the right");
  static_assert(counts_fit || !inner_fit,
                "matmul needs equal numbers of matrices, or a single one on one side");
  if constexpr (inner_fit && counts_fit) {
    if constexpr (check_same_kind<A, B>()) return check_fractional<ElementOf<A>>();
  }
  return false;
}

// Computes c[i] = a[i] b[i] for each matrix of the batch. `c` must start as zeros.
template <concepts::Device D, concepts::Scalar T>
void multiply_batches(const T* a, MatrixBatch left, const T* b, MatrixBatch right, T* c) {
  const Index rows = left.rows;
  const Index inner = left.columns;
  const Index columns = right.columns;
  // An empty K dimension gives zeros, which `c` holds already.
  if (inner == 0) return;
  auto queue = Queue<D>::current();
  if (rows == 1 && columns == 1) {
    // Dot products run as a reduction, since the GEMM kernel would use only one SIMD lane for them.
    Reduction<D>::along(queue, {.outer = left.count, .length = inner}, Sum<T>{}, c, a, b);
    return;
  }
  Storage<D> scratch{MatrixKernels<D, T>::workspace(queue)};
  queue.workspace = Workspace{scratch.data()};
  for (Index i = 0; i < left.count; ++i) {
    gemm<D, T>(queue, {a + i * rows * inner, rows, inner},
               {b + i * inner * columns, inner, columns}, {c + i * rows * columns, rows, columns});
  }
}

// Fixed point has a single integer kernel, a convolution. Each row of `a` is passed to it as an
// image of one pixel.
template <concepts::Device D, FixedPoint T>
void multiply_batches(const T* a, MatrixBatch left, const T* b, MatrixBatch right, T* c) {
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

/// Returns the matrix product of `a` and `b`, which have one of these pairs of shapes:
/// - [m, k] and [k, n] give [m, n].
/// - [m, k] and [k] give [m].
/// - [k] and [k, n] give [n].
/// - [k] and [k] give [], the dot product.
/// - [b, m, k] and [b, k, n] give [b, m, n].
///
/// Throws if a dynamic extent does not match.
template <concepts::Tensor A, concepts::Tensor B>
  requires detail::ops::PlainProduct<A, B>
auto matmul(const A& a, const B& b) {
  namespace ops = detail::ops;
  if constexpr (ops::check_product<A, B>()) {
    using S = decltype(ops::product_shape(typename A::Shape{}, typename B::Shape{}));
    ops::require_elements(a);
    ops::require_elements(b);
    const ops::MatrixBatch left = ops::as_matrix_batch(a.extents(), true);
    const ops::MatrixBatch right = ops::as_matrix_batch(b.extents(), false);
    if (left.columns != right.rows || left.count != right.count) {
      detail::fail("matmul cannot multiply shapes ", a.extents(), " and ", b.extents());
    }
    detail::ExtentsOf<S> extents{};
    [[maybe_unused]] Index* next = extents.data();
    if constexpr (A::Shape::rank == 3) *next++ = left.count;
    if constexpr (A::Shape::rank > 1) *next++ = left.rows;
    if constexpr (B::Shape::rank > 1) *next = right.columns;
    ops::Like<A, S> c(extents);
    if (c.size() == 0) return c;
    ops::multiply_batches<typename A::Device>(a.data(), left, b.data(), right, c.data());
    return c;
  } else {
    return ops::Like<A>{};
  }
}

}  // namespace lamina::inline LAMINA_ISA
