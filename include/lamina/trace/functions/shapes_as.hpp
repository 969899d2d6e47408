// Defines the functions that take extents from another value. A dynamic extent is not a number
// while a function is traced, so they do what PyTorch code does by reading `other.shape`.
#pragma once

#include "lamina/trace/functions/axes.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail::trace {

// Returns the number of elements that these axes have together, which may be `dynamic`.
constexpr Index size_along(const Signature& x, AxisSet axes) {
  Index size = 1;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (!contains(axes, axis)) continue;
    if (x.shape[axis] == dynamic) return dynamic;
    size *= x.shape[axis];
  }
  return size;
}

struct ReshapeAs {
  static constexpr const char* name = "reshape_as";

  template <Operand X, Operand Other>
  static constexpr auto requirements() {
    constexpr bool fits = ops::may_match(size_along(signature_of<X>, all_axes(max_axes)),
                                         size_along(signature_of<Other>, all_axes(max_axes)));
    return LAMINA_NEEDS(fits, "reshape_as needs two shapes with the same number of elements");
  }

  static constexpr Signature result(const Signature& x, const Signature& other) {
    return {other.shape, x.type};
  }

  Term operator()(Term x, Term other) const { return reshape(x, other.extents()); }
};

template <int Axis, int... OtherAxes>
struct UnflattenAs {
  static constexpr const char* name = "unflatten_as";
  static constexpr int count = sizeof...(OtherAxes);

  template <Operand X, Operand Other>
  static constexpr auto requirements() {
    constexpr AxisSet taken = axis_set(signature_of<Other>.rank(), {OtherAxes...});
    constexpr bool fits =
        ops::may_match(signature_of<X>.extent(Axis), size_along(signature_of<Other>, taken));
    return has_axes<X, Axis>() && has_axes<Other, OtherAxes...>() &&
           LAMINA_NEEDS(count > 0 && fits,
                        "unflatten_as needs extents whose product is the extent of the axis") &&
           LAMINA_NEEDS(signature_of<X>.rank() + count - 1 <= max_axes,
                        "unflatten_as can give a value eight axes at most");
  }

  static constexpr Signature result(Signature x, const Signature& other) {
    int axis = x.axis(Axis);
    x.shape.erase(axis);
    (x.shape.insert(axis++, other.extent(OtherAxes)), ...);
    return x;
  }

  Term operator()(Term x, Term other) const {
    const Extents sizes{other.extent(from_front(OtherAxes, other.rank()))...};
    return unflatten_into(x, from_front(Axis, x.rank()), sizes);
  }
};

template <int Axis, int OtherAxis>
struct NarrowAs {
  static constexpr const char* name = "narrow_as";

  template <Operand X, Operand Other>
  static constexpr auto requirements() {
    constexpr Index extent = signature_of<X>.extent(Axis);
    constexpr bool fits = extent == dynamic || signature_of<Other>.extent(OtherAxis) <= extent;
    return has_axes<X, Axis>() && has_axes<Other, OtherAxis>() &&
           LAMINA_NEEDS(fits, "narrow_as needs an axis that is at least as long as the other");
  }

  static constexpr Signature result(const Signature& x, const Signature& other) {
    return with_extent(x, Axis, other.extent(OtherAxis));
  }

  Term operator()(Term x, Term other) const {
    const int axis = from_front(Axis, x.rank());
    const SymInt count = extent_without_batch(other, from_front(OtherAxis, other.rank()));
    if (extent_without_batch(x, axis) == count) return x;
    require_extent(x, axis, count);
    return slice(x, axis, 0, count);
  }
};

}  // namespace detail::trace

/// Returns the elements of `x`, in row-major order, with the shape of `other`. Throws if the two
/// have different numbers of elements.
template <detail::trace::Array X, detail::trace::Array Other>
detail::trace::Result<detail::trace::ReshapeAs, X, Other> reshape_as(const X& x,
                                                                     const Other& other) {
  return call(detail::trace::ReshapeAs{}, x, other);
}

/// Divides an axis of `x` into several, with the extents of these axes of `other`. Throws if their
/// product is not the extent of the axis.
template <int Axis, int... OtherAxes, detail::trace::Array X, detail::trace::Array Other>
detail::trace::Result<detail::trace::UnflattenAs<Axis, OtherAxes...>, X, Other> unflatten_as(
    const X& x, const Other& other) {
  return call(detail::trace::UnflattenAs<Axis, OtherAxes...>{}, x, other);
}

/// Returns the first entries along an axis of `x`, as many as `other` has along `OtherAxis`. Throws
/// if `x` has fewer.
template <int Axis, int OtherAxis = Axis, detail::trace::Array X, detail::trace::Array Other>
detail::trace::Result<detail::trace::NarrowAs<Axis, OtherAxis>, X, Other> narrow_as(
    const X& x, const Other& other) {
  return call(detail::trace::NarrowAs<Axis, OtherAxis>{}, x, other);
}

}  // namespace lamina::inline LAMINA_ISA
