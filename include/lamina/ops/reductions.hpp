// Defines the reductions of tensors: `sum`, `mean`, `amax`, `amin`, `argmax` and `argmin`.
//
// Without an axis, as in `sum(x)`, each reduces all the elements to a plain number. With an axis,
// as in `sum<1>(x)`, it returns a tensor that lacks that axis. A negative axis counts from the
// back. trace/functions/reductions.hpp has the reductions over several axes.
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

// Describes `x` to the backend as an array of [outer][length][inner], whose middle axis is `axis`.
template <concepts::Tensor X>
AxisSlices slices_of(const X& x, int axis) {
  AxisSlices slices{.length = x.extent(axis)};
  for (int other = 0; other < axis; ++other) slices.outer *= x.extent(other);
  for (int other = axis + 1; other < X::Shape::rank; ++other) slices.inner *= x.extent(other);
  return slices;
}

template <class R, concepts::Tensor X>
typename R::Result reduce_whole(const X& x) {
  using D = DeviceOf<X>;
  const Index count = count_elements(x);
  if constexpr (SelectsElement<R>) {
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
    const AxisSlices slices = slices_of(x, axis);
    if constexpr (SelectsElement<R>) {
      if (slices.length == 0) {
        fail(R::name, " needs at least one element along axis ", axis, ", but the shape is ",
             x.extents());
      }
    }
    ExtentsOf<Rest> kept{};
    for (int i = 0; i < Rest::rank; ++i) kept[to_size(i)] = x.extent(i < axis ? i : i + 1);
    Result y(kept);
    if (y.size() == 0) return y;
    Reduction<D>::along(queue_for<D, typename R::Result>(), slices, R{}, y.data(), x.data());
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
    static_assert(sizeof...(Axis) == 0, "argmax and argmin take one axis at most");
    return reduce_whole<R>(x);
  }
}

}  // namespace detail::ops

/// Returns the sum of all elements, or the sums along an axis. Floating-point elements are added as
/// doubles. A sum of integers is a `std::int64_t`. A sum of `Fixed` numbers is exact unless the
/// result saturates.
template <int... Axis, concepts::Tensor X>
  requires(sizeof...(Axis) <= 1)
auto sum(const X& x) {
  return detail::ops::reduce<detail::ops::Sum<typename X::Element>, Axis...>(x);
}

/// Returns the mean of all elements, or the means along an axis. The elements cannot be integers.
/// The mean of no elements is NaN, or 0 for `Fixed`.
template <int... Axis, concepts::Tensor X>
  requires(sizeof...(Axis) <= 1)
auto mean(const X& x) {
  detail::ops::check_fractional<typename X::Element>();
  return detail::ops::reduce<detail::ops::Mean<typename X::Element>, Axis...>(x);
}

/// Returns the largest of all elements, or the largest along an axis. If one of them is NaN, so is
/// the result. Throws if there are no elements to choose from.
template <int... Axis, concepts::Tensor X>
  requires(sizeof...(Axis) <= 1)
auto amax(const X& x) {
  return detail::ops::reduce<detail::ops::Amax<typename X::Element>, Axis...>(x);
}

/// Returns the smallest of all elements, or the smallest along an axis. If one of them is NaN, so
/// is the result. Throws if there are no elements to choose from.
template <int... Axis, concepts::Tensor X>
  requires(sizeof...(Axis) <= 1)
auto amin(const X& x) {
  return detail::ops::reduce<detail::ops::Amin<typename X::Element>, Axis...>(x);
}

/// Returns the row-major index of the largest element, or the indices along an axis. A NaN counts
/// as the largest, and the first element wins a tie. Throws if there are no elements to choose
/// from.
template <int... Axis, concepts::Tensor X>
auto argmax(const X& x) {
  return detail::ops::reduce<detail::ops::Argmax<typename X::Element>, Axis...>(x);
}

/// Returns the row-major index of the smallest element, or the indices along an axis. A NaN counts
/// as the smallest, and the first element wins a tie. Throws if there are no elements to choose
/// from.
template <int... Axis, concepts::Tensor X>
auto argmin(const X& x) {
  return detail::ops::reduce<detail::ops::Argmin<typename X::Element>, Axis...>(x);
}

}  // namespace lamina::inline LAMINA_ISA
