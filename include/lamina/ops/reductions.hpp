// Reductions. Over everything, one gives a plain number. Over an axis, as in `sum<1>(x)`, it gives
// a tensor without that axis; a negative axis counts from the back.
#pragma once

#include <utility>

#include "lamina/backend/backend.hpp"
#include "lamina/ops/operands.hpp"
#include "lamina/ops/reducers.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail::ops {

template <concepts::Shape S, int Axis, int... Kept>
constexpr auto shape_without(std::integer_sequence<int, Kept...> /*axes*/) {
  return Shape<S::extents[to_size(Kept < Axis ? Kept : Kept + 1)]...>{};
}

template <concepts::Tensor X>
Lines lines_of(const X& x, int axis) {
  Lines lines{.length = x.extent(axis)};
  for (int other = 0; other < axis; ++other) lines.outer *= x.extent(other);
  for (int other = axis + 1; other < X::Shape::rank; ++other) lines.inner *= x.extent(other);
  return lines;
}

template <class R, concepts::Tensor X>
typename R::Result reduce_whole(const X& x) {
  using D = DeviceOf<X>;
  const Index count = count_elements(x);
  if constexpr (Picking<R>) {
    if (count == 0) fail(R::name, " needs at least one element, but the shape is ", x.extents());
  }
  return Reduction<D>::whole(Queue<D>::current(), count, R{}, x.data());
}

template <class R, int Axis, concepts::Tensor X>
auto reduce_along(const X& x) {
  using S = typename X::Shape;
  using D = DeviceOf<X>;
  constexpr bool axis_exists = has_axis(Axis, S::rank);
  static_assert(axis_exists, "a reduction needs an axis that the tensor has");
  if constexpr (axis_exists) {
    constexpr int axis = from_front(Axis, S::rank);
    using Rest = decltype(shape_without<S, axis>(std::make_integer_sequence<int, S::rank - 1>{}));
    using Result = Like<X, Rest, typename R::Result>;
    require_elements(x);
    const Lines lines = lines_of(x, axis);
    if constexpr (Picking<R>) {
      if (lines.length == 0) {
        fail(R::name, " needs at least one element along axis ", axis, ", but the shape is ",
             x.extents());
      }
    }
    auto y = allocate<Result>(lines.outer * lines.inner);
    Reduction<D>::along(queue_for<D, typename R::Result>(), lines, R{}, y.data(), x.data());
    return y;
  } else {
    return Like<X, S, typename R::Result>{};
  }
}

template <class R, int... Axis, concepts::Tensor X>
auto reduce(const X& x) {
  if constexpr (sizeof...(Axis) == 1) {
    return reduce_along<R, Axis...>(x);
  } else {
    static_assert(sizeof...(Axis) == 0, "a reduction takes one axis at most; nest two calls");
    return reduce_whole<R>(x);
  }
}

}  // namespace detail::ops

/// The sum of all elements or along an axis, added as doubles. That of integers is a
/// `std::int64_t`, and that of `Fixed` numbers is exact unless it saturates.
template <int... Axis, concepts::Tensor X>
auto sum(const X& x) {
  return detail::ops::reduce<detail::ops::Sum<typename X::Element>, Axis...>(x);
}

/// The mean of all elements or along an axis. They are not integers. That of none is NaN, or for
/// `Fixed` 0.
template <int... Axis, concepts::Tensor X>
auto mean(const X& x) {
  detail::ops::check_fractional<typename X::Element>();
  return detail::ops::reduce<detail::ops::Mean<typename X::Element>, Axis...>(x);
}

/// The greatest of all elements or along an axis, or NaN if one is. Throws if there are none.
template <int... Axis, concepts::Tensor X>
auto amax(const X& x) {
  return detail::ops::reduce<detail::ops::Greatest<typename X::Element>, Axis...>(x);
}

/// The least of all elements or along an axis, or NaN if one is. Throws if there are none.
template <int... Axis, concepts::Tensor X>
auto amin(const X& x) {
  return detail::ops::reduce<detail::ops::Least<typename X::Element>, Axis...>(x);
}

/// The position of the first greatest element or NaN, in row-major order or along an axis. Throws
/// if there are no elements.
template <int... Axis, concepts::Tensor X>
auto argmax(const X& x) {
  return detail::ops::reduce<detail::ops::WhereGreatest<typename X::Element>, Axis...>(x);
}

/// The position of the first least element or NaN, in row-major order or along an axis. Throws if
/// there are no elements.
template <int... Axis, concepts::Tensor X>
auto argmin(const X& x) {
  return detail::ops::reduce<detail::ops::WhereLeast<typename X::Element>, Axis...>(x);
}

}  // namespace lamina::inline LAMINA_ISA
