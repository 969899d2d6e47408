// Tensors as Eigen matrices and the reverse, sharing their memory.
#pragma once

#include <array>
#include <concepts>
#include <type_traits>

#include "lamina/core/platform/eigen.hpp"
#include "lamina/ops/operands.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail::ops {

// Eigen keeps results of static size on the stack, and does not compile large ones. An extent
// stays static if a square of it is allowed there, so that any product of two maps compiles.
constexpr int eigen_extent(Index extent) {
  constexpr Index most = EIGEN_STACK_ALLOCATION_LIMIT / sizeof(double);
  const bool small = extent == 1 || (extent != dynamic && extent <= most / extent);
  return small ? static_cast<int>(extent) : Eigen::Dynamic;
}

// Eigen calls a single column column-major, which is the same order.
template <class T, int Rows, int Columns>
using RowMajorMatrix =
    Eigen::Matrix<T, Rows, Columns, Columns == 1 && Rows != 1 ? Eigen::ColMajor : Eigen::RowMajor>;

template <concepts::Shape S, concepts::ViewElement T>
auto map_to_eigen(T* data, Index size) {
  constexpr Index columns = RowOf<S>::size;
  using Plain =
      RowMajorMatrix<std::remove_const_t<T>, eigen_extent(rows_of<S>), eigen_extent(columns)>;
  using Map = Eigen::Map<std::conditional_t<std::is_const_v<T>, const Plain, Plain>>;
  return Map(data, size / columns, columns);
}

template <class Derived>
void take_dense(const Eigen::DenseBase<Derived>&);
template <class Derived>
void take_owner(const Eigen::PlainObjectBase<Derived>&);
// A read-only Ref holds a copy of whatever it cannot point to.
template <class Plain, int Options, class Strides>
void take_owner(const Eigen::Ref<const Plain, Options, Strides>&);

template <class M>
concept EigenDense = requires(M& matrix) { ops::take_dense(matrix); };
template <class M>
concept EigenOwner = requires(M& matrix) { ops::take_owner(matrix); };

constexpr Index from_eigen(int extent) { return extent == Eigen::Dynamic ? dynamic : extent; }

// Whether the type of a vector or a row-major matrix shows gaps between its elements.
template <EigenDense M>
constexpr bool has_gaps() {
  const bool in_rows = !may_match(from_eigen(M::InnerStrideAtCompileTime), 1);
  const bool between_rows =
      !may_match(from_eigen(M::OuterStrideAtCompileTime), from_eigen(M::ColsAtCompileTime));
  return M::SizeAtCompileTime != 1 && (in_rows || (between_rows && M::IsVectorAtCompileTime == 0));
}

// Source is a forwarded argument.
template <class Source, EigenDense M = std::remove_cvref_t<Source>>
constexpr bool check_viewable() {
  constexpr bool stored = (M::Flags & Eigen::DirectAccessBit) != 0;
  constexpr bool lasts = std::is_lvalue_reference_v<Source> || !EigenOwner<M>;
  constexpr bool row_major = M::IsVectorAtCompileTime != 0 || M::IsRowMajor != 0;
  constexpr bool contiguous = !has_gaps<M>();
  constexpr bool element = concepts::Element<typename M::Scalar>;
  if constexpr (!stored) {
    static_assert(stored, "as_view needs elements in memory; assign the expression to a matrix");
  } else if constexpr (!lasts) {
    static_assert(lasts, "as_view of a temporary would dangle; give the matrix a name");
  } else if constexpr (!row_major) {
    static_assert(row_major, "as_view needs a row-major matrix; declare it with Eigen::RowMajor");
  } else if constexpr (!contiguous) {
    static_assert(contiguous, "as_view needs contiguous elements, but these are strided");
  } else {
    static_assert(element, "as_view needs an element type that a tensor can hold");
  }
  return stored && lasts && row_major && contiguous && element;
}

// Whether a matrix can have shape S. Either a row or a column is a vector.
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
  return View<S, Cpu, T>{matrix.data(), matrix.size() / RowOf<S>::size};
}

}  // namespace detail::ops

/// An `Eigen::Map` of the elements: a column vector for rank 1, and a row-major matrix for rank 2.
/// It is read-only if `x` is, and static extents up to 128 stay static. For a temporary tensor it
/// is an `Eigen::Matrix` with a copy of them.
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
  auto map = detail::ops::map_to_eigen<S>(x.data(), detail::ops::count_elements(x));
  if constexpr (!std::is_lvalue_reference_v<X> && detail::owns_elements<Plain>) {
    return typename decltype(map)::PlainObject(map);
  } else {
    return map;
  }
}

/// A view of an Eigen vector, or of a row-major matrix, array, map or block, whose shape is `S`.
/// Throws if it has another shape, or its elements are not contiguous.
template <concepts::Shape S, detail::ops::EigenDense M>
auto as_view(M&& matrix) {
  if constexpr (detail::ops::check_viewable<M>()) {
    return detail::ops::view_of_eigen<S>(matrix);
  } else {
    return View<S>{nullptr, 0};
  }
}

/// The same with the shape that the type gives: rank 1 for a vector, and otherwise rank 2, which
/// needs a static number of columns.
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
    static_assert(columns != dynamic, "as_view needs the number of columns: as_view<Shape>(m)");
    return detail::ops::view_of_eigen<Shape<rows, columns == dynamic ? 1 : columns>>(matrix);
  }
}

}  // namespace lamina::inline LAMINA_ISA
