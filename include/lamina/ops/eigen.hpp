// Defines `as_eigen` and `as_view`, which convert between tensors and Eigen's matrices without
// copying the elements.
#pragma once

#include <array>
#include <concepts>
#include <type_traits>

#include "lamina/core/platform/eigen.hpp"
#include "lamina/ops/operands.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail::ops {

// Returns the compile-time extent to give Eigen for one axis. Eigen keeps a result of static size
// on the stack, and refuses to compile a large one. So an extent stays static only if a square
// matrix of doubles of that size is allowed on the stack, which lets any product of two maps
// compile.
constexpr int eigen_extent(Index extent) {
  constexpr Index max_elements = EIGEN_STACK_ALLOCATION_LIMIT / sizeof(double);
  const bool fits_on_stack = extent == 1 || (extent != dynamic && extent <= max_elements / extent);
  return fits_on_stack ? static_cast<int>(extent) : Eigen::Dynamic;
}

// Eigen requires a column vector to be declared column-major. Its elements are in the same order
// either way.
template <class T, int Rows, int Columns>
using RowMajorMatrix =
    Eigen::Matrix<T, Rows, Columns, Columns == 1 && Rows != 1 ? Eigen::ColMajor : Eigen::RowMajor>;

template <concepts::Shape S, concepts::ViewElement T>
auto map_to_eigen(T* data, Index rows, Index columns) {
  using Plain = RowMajorMatrix<std::remove_const_t<T>, eigen_extent(rows_of<S>),
                               eigen_extent(RowOf<S>::size)>;
  using Map = Eigen::Map<std::conditional_t<std::is_const_v<T>, const Plain, Plain>>;
  return Map(data, rows, columns);
}

// These functions are never defined. The concepts below use them to recognise Eigen's types: any
// dense expression, and one that may own its elements.
template <class Derived>
void match_dense(const Eigen::DenseBase<Derived>&);
template <class Derived>
void match_owner(const Eigen::PlainObjectBase<Derived>&);
// A read-only `Eigen::Ref` may own its elements, since it copies an expression that it cannot point
// to.
template <class Plain, int Options, class Strides>
void match_owner(const Eigen::Ref<const Plain, Options, Strides>&);

template <class M>
concept EigenDense = requires(M& matrix) { ops::match_dense(matrix); };
template <class M>
concept EigenOwner = requires(M& matrix) { ops::match_owner(matrix); };

constexpr Index from_eigen(int extent) { return extent == Eigen::Dynamic ? dynamic : extent; }

// Returns whether the compile-time strides of a vector or a row-major matrix prove that its
// elements are not contiguous.
template <EigenDense M>
constexpr bool has_gaps() {
  const bool in_rows = !may_match(from_eigen(M::InnerStrideAtCompileTime), 1);
  const bool between_rows =
      !may_match(from_eigen(M::OuterStrideAtCompileTime), from_eigen(M::ColsAtCompileTime));
  return M::SizeAtCompileTime != 1 && (in_rows || (between_rows && M::IsVectorAtCompileTime == 0));
}

// Asserts that `as_view` can view its argument. `Source` is the type that a forwarding reference
// deduced, so it is an lvalue reference unless the argument is a temporary.
template <class Source, EigenDense M = std::remove_cvref_t<Source>>
constexpr bool check_viewable() {
  constexpr bool in_memory = (M::Flags & Eigen::DirectAccessBit) != 0;
  constexpr bool outlives_call = std::is_lvalue_reference_v<Source> || !EigenOwner<M>;
  constexpr bool row_major = M::IsVectorAtCompileTime != 0 || M::IsRowMajor != 0;
  constexpr bool contiguous = !has_gaps<M>();
  constexpr bool element = concepts::Element<typename M::Scalar>;
  if constexpr (!in_memory) {
    static_assert(in_memory, "as_view needs elements in memory; assign the expression to a matrix");
  } else if constexpr (!outlives_call) {
    static_assert(outlives_call, "as_view of a temporary would dangle; give the matrix a name");
  } else if constexpr (!row_major) {
    static_assert(row_major, "as_view needs a row-major matrix; declare it with Eigen::RowMajor");
  } else if constexpr (!contiguous) {
    static_assert(contiguous, "as_view needs contiguous elements, but these are strided");
  } else {
    static_assert(element, "as_view needs an element type that a tensor can hold");
  }
  return in_memory && outlives_call && row_major && contiguous && element;
}

// Returns whether a matrix with these extents, which may be `dynamic`, can have shape `S`. A single
// row and a single column both match a shape of rank 1.
template <concepts::Shape S>
constexpr bool may_have_shape(Index rows, Index columns) {
  if (S::rank == 1 && may_match(rows, 1) && may_match(columns, rows_of<S>)) return true;
  const bool rank_fits = S::rank == 1 || S::rank == 2;
  return rank_fits && may_match(rows, rows_of<S>) && may_match(columns, RowOf<S>::size);
}

template <concepts::Shape S, EigenDense M>
auto view_of_eigen(M& matrix) {
  constexpr bool shape_fits =
      may_have_shape<S>(from_eigen(M::RowsAtCompileTime), from_eigen(M::ColsAtCompileTime));
  static_assert(shape_fits, "as_view needs the matrix's own shape, of rank 1 or 2");
  const Index rows = matrix.rows();
  const Index columns = matrix.cols();
  if (!may_have_shape<S>(rows, columns)) {
    fail("as_view cannot see a matrix of shape ", std::array{rows, columns}, " as shape ",
         S::extents);
  }
  const std::array<Index, 2> strides{matrix.rowStride(), matrix.colStride()};
  const bool strided = (rows > 1 && strides[0] != columns) || (columns > 1 && strides[1] != 1);
  if (strided && matrix.size() > 0) {
    fail("as_view needs contiguous elements, but a matrix of shape ", std::array{rows, columns},
         " has strides ", strides);
  }
  using T = std::remove_pointer_t<decltype(matrix.data())>;
  if constexpr (S::rank == 2) {
    return View<S, Cpu, T>{matrix.data(), ExtentsOf<S>{rows, columns}};
  } else {
    return View<S, Cpu, T>{matrix.data(), matrix.size()};
  }
}

}  // namespace detail::ops

/// Returns an `Eigen::Map` of the elements of `x`: a column vector for rank 1, or a row-major
/// matrix for rank 2. The map is read-only if `x` is, and static extents of up to 128 stay static.
/// If `x` is a temporary tensor, the result is an `Eigen::Matrix` that holds a copy.
template <concepts::Tensor X>
auto as_eigen(X&& x) {
  using Plain = std::remove_cvref_t<X>;
  using S = typename Plain::Shape;
  constexpr bool on_host = std::same_as<typename Plain::Device, Cpu>;
  constexpr bool rank_fits = S::rank == 1 || S::rank == 2;
  if constexpr (!on_host) {
    static_assert(on_host, "Eigen cannot see a GPU's memory; copy the tensor with to<Cpu>()");
  } else {
    static_assert(rank_fits, "as_eigen needs a tensor of rank 1 or 2; reshape it first");
  }
  detail::ops::require_elements(x);
  auto map = detail::ops::map_to_eigen<S>(x.data(), x.extent(0), S::rank == 2 ? x.extent(1) : 1);
  if constexpr (!std::is_lvalue_reference_v<X> && detail::owns_elements<Plain>) {
    return typename decltype(map)::PlainObject(map);
  } else {
    return map;
  }
}

/// Returns a `View` with shape `S` of an Eigen vector, or of a row-major matrix, array, map or
/// block. Throws if the argument has another shape, or if its elements are not contiguous.
template <concepts::Shape S, detail::ops::EigenDense M>
auto as_view(M&& matrix) {
  if constexpr (detail::ops::check_viewable<M>()) {
    return detail::ops::view_of_eigen<S>(matrix);
  } else {
    return View<S>{nullptr, 0};
  }
}

/// Returns a `View` whose shape is deduced from the Eigen type. A vector gives rank 1. Anything
/// else gives rank 2. Throws if the elements are not contiguous.
template <detail::ops::EigenDense M>
auto as_view(M&& matrix) {
  using Plain = std::remove_cvref_t<M>;
  constexpr Index size = detail::ops::from_eigen(Plain::SizeAtCompileTime);
  constexpr Index rows = detail::ops::from_eigen(Plain::RowsAtCompileTime);
  constexpr Index columns = detail::ops::from_eigen(Plain::ColsAtCompileTime);
  if constexpr (!detail::ops::check_viewable<M>()) {
    return View<Shape<dynamic>>{nullptr, 0};
  } else if constexpr (Plain::IsVectorAtCompileTime != 0) {
    return detail::ops::view_of_eigen<Shape<size>>(matrix);
  } else {
    return detail::ops::view_of_eigen<Shape<rows, columns>>(matrix);
  }
}

}  // namespace lamina::inline LAMINA_ISA
