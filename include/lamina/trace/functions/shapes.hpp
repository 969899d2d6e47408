// Defines the functions that rearrange a value's axes without changing its elements. In traced code
// they only change strides, and for a tensor they return a copy.
#pragma once

#include <algorithm>
#include <initializer_list>

#include "lamina/ops/transpose.hpp"
#include "lamina/trace/broadcasting.hpp"
#include "lamina/trace/functions/axes.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail::trace {

template <int... Axes>
struct AddAxes {
  static constexpr const char* name = "unsqueeze";
  static constexpr int count = sizeof...(Axes);

  template <Operand X>
  static constexpr auto requirements() {
    constexpr int rank = signature_of<X>.rank() + count;
    constexpr bool distinct = are_distinct_axes(rank, {Axes...});
    return LAMINA_NEEDS(count > 0 && distinct,
                        "unsqueeze needs the places of the new axes in the result, each once") &&
           LAMINA_NEEDS(rank <= max_axes, "unsqueeze can give a value eight axes at most");
  }

  static constexpr Signature result(Signature x) {
    const AxisSet axes = axis_set(x.rank() + count, {Axes...});
    for (int axis = 0; axis < max_axes; ++axis) {
      if (contains(axes, axis)) x.shape.insert(axis, 1);
    }
    return x;
  }

  Term operator()(Term x) const { return unsqueeze(x, axis_set(x.rank() + count, {Axes...})); }
};

template <int... Axes>
struct RemoveAxes {
  static constexpr const char* name = "squeeze";
  // The operand's type decides which axes go, since a dynamic extent may happen to be 1.
  AxisSet removed = 0;

  static constexpr AxisSet axes_of(const Signature& x) {
    AxisSet ones = 0;
    for (int axis = 0; axis < x.rank(); ++axis) ones |= x.shape[axis] == 1 ? only_axis(axis) : 0;
    return sizeof...(Axes) == 0 ? ones : axis_set(x.rank(), {Axes...});
  }

  template <Operand X>
  static constexpr auto requirements() {
    constexpr bool all_ones = ((signature_of<X>.extent(Axes) == 1) && ...);
    return has_axes<X, Axes...>() && LAMINA_NEEDS(all_ones, "squeeze needs axes of extent 1");
  }

  static constexpr Signature result(const Signature& x) { return without_axes(x, axes_of(x)); }

  Term operator()(Term x) const { return squeeze(x, removed); }
};

template <int First, int Last>
struct MergeAxes {
  static constexpr const char* name = "flatten";

  template <Operand X>
  static constexpr auto requirements() {
    return has_axes<X, First>() && has_axes<X, Last>() &&
           LAMINA_NEEDS(signature_of<X>.axis(First) <= signature_of<X>.axis(Last),
                        "flatten needs a first axis that does not come after the last");
  }

  static constexpr Signature result(Signature x) {
    const int first = x.axis(First);
    for (int axis = x.axis(Last); axis > first; --axis) {
      Index& outer = x.shape[axis - 1];
      outer = outer == dynamic || x.shape[axis] == dynamic ? dynamic : outer * x.shape[axis];
      x.shape.erase(axis);
    }
    return x;
  }

  Term operator()(Term x) const {
    return flatten(x, from_front(First, x.rank()), from_front(Last, x.rank()));
  }
};

template <int Axis, Index... Sizes>
struct DivideAxis {
  static constexpr const char* name = "unflatten";
  static constexpr int count = sizeof...(Sizes);
  static constexpr int inferred = (int{Sizes == dynamic} + ... + 0);
  static constexpr Index known = ((std::max)(Sizes, Index{1}) * ... * 1);

  template <Operand X>
  static constexpr auto requirements() {
    constexpr Index whole = signature_of<X>.extent(Axis);
    constexpr bool fits =
        inferred == 0 ? extents_agree(Value<X> && signature_of<X>.is_batch(Axis), whole, known)
                      : whole == dynamic || whole % known == 0;
    constexpr bool valid = (is_valid_extent(Sizes) && ...);
    return has_axes<X, Axis>() &&
           LAMINA_NEEDS(count > 0 && valid && inferred <= 1,
                        "unflatten needs positive extents, of which one may be dynamic") &&
           LAMINA_NEEDS(fits || whole != dynamic,
                        "unflatten needs one dynamic extent to divide the batch axis") &&
           LAMINA_NEEDS(fits, "unflatten needs extents whose product is the extent of the axis") &&
           LAMINA_NEEDS(signature_of<X>.rank() + count - 1 <= max_axes,
                        "unflatten can give a value eight axes at most");
  }

  static constexpr Signature result(Signature x) {
    int axis = x.axis(Axis);
    const Index rest = x.shape[axis] == dynamic ? dynamic : x.shape[axis] / known;
    x.shape.erase(axis);
    (x.shape.insert(axis++, Sizes == dynamic ? rest : Sizes), ...);
    return x;
  }

  Term operator()(Term x) const { return unflatten(x, from_front(Axis, x.rank()), {Sizes...}); }
};

// With no axes, this transposes a matrix.
template <int... Axes>
struct ExchangeAxes {
  static constexpr const char* name = "transpose";

  static constexpr Order order_for(int rank) {
    const Order pair = sizeof...(Axes) == 0 ? Order{0, 1} : Order{from_front(Axes, rank)...};
    Order order = plain_order(rank);
    order[pair[0]] = pair[1];
    order[pair[1]] = pair[0];
    return order;
  }

  template <Operand X>
  static constexpr auto requirements() {
    return (LAMINA_NEEDS(sizeof...(Axes) == 2 || signature_of<X>.rank() == 2,
                         "transpose needs a matrix, or the axes as in transpose<1, 2>") &&
            ... && has_axes<X, Axes>());
  }

  static constexpr Signature result(const Signature& x) {
    return {permuted(x.shape, order_for(x.rank())), x.type};
  }

  Term operator()(Term x) const { return permute(x, order_for(x.rank())); }
};

template <int... Axes>
struct ReorderAxes {
  static constexpr const char* name = "permute";

  template <Operand X>
  static constexpr auto requirements() {
    return LAMINA_NEEDS(signature_of<X>.rank() == sizeof...(Axes),
                        "permute needs every axis of its operand; the batch is axis 0") &&
           has_axes<X, Axes...>();
  }

  static constexpr Signature result(const Signature& x) {
    return {permuted(x.shape, Order{x.axis(Axes)...}), x.type};
  }

  Term operator()(Term x) const { return permute(x, Order{from_front(Axes, x.rank())...}); }
};

struct ExpandAs {
  static constexpr const char* name = "expand_as";
  static constexpr bool broadcasts = true;

  static constexpr bool never_shrinks(const Signature& x, const Signature& other) {
    for (int axis = 1; axis <= x.rank(); ++axis) {
      if (x.extent(-axis) != 1 && other.extent(-axis) == 1) return false;
    }
    return x.rank() <= other.rank();
  }

  template <Operand X, Operand Other>
  static constexpr auto requirements() {
    return LAMINA_NEEDS(never_shrinks(signature_of<X>, signature_of<Other>),
                        "expand_as stretches its first operand, and never shrinks it") &&
           shapes_broadcast<X, Other>();
  }

  static constexpr Signature result(const Signature& x, const Signature& other) {
    return {broadcast_shapes(false, {x, other}).shape, x.type};
  }

  Term operator()(Term x, Term other) const { return expand(x, other.extents()); }
};

template <int... Axes>
struct ReverseAxes {
  static constexpr const char* name = "flip";

  template <Operand X>
  static constexpr auto requirements() {
    return LAMINA_NEEDS(sizeof...(Axes) > 0, "flip needs one or more axes, as in flip<1>") &&
           has_axes<X, Axes...>();
  }

  static constexpr Signature result(const Signature& x) { return x; }

  Term operator()(Term x) const {
    for (const int axis : {Axes...}) x = flip(x, from_front(axis, x.rank()));
    return x;
  }
};

}  // namespace detail::trace

/// Inserts axes of extent 1. `Axes` are their places in the result.
template <int... Axes, detail::trace::Array X>
detail::trace::Result<detail::trace::AddAxes<Axes...>, X> unsqueeze(const X& x) {
  return call(detail::trace::AddAxes<Axes...>{}, x);
}

/// Removes these axes, whose extents must be 1. With no axes, it removes every static extent of 1.
template <int... Axes, detail::trace::Array X>
detail::trace::Result<detail::trace::RemoveAxes<Axes...>, X> squeeze(const X& x) {
  using Function = detail::trace::RemoveAxes<Axes...>;
  constexpr detail::trace::AxisSet axes = Function::axes_of(detail::trace::signature_of<X>);
  return call(Function{axes}, x);
}

/// Merges the axes from `First` to `Last`, inclusive, into one.
template <int First = 0, int Last = -1, detail::trace::Array X>
detail::trace::Result<detail::trace::MergeAxes<First, Last>, X> flatten(const X& x) {
  return call(detail::trace::MergeAxes<First, Last>{}, x);
}

/// Divides an axis into several with these extents, of which one may be `dynamic` to be inferred.
/// Throws if they do not divide a dynamic axis. They must divide the batch axis for any batch size.
template <int Axis, Index... Extents, detail::trace::Array X>
detail::trace::Result<detail::trace::DivideAxis<Axis, Extents...>, X> unflatten(const X& x) {
  return call(detail::trace::DivideAxis<Axis, Extents...>{}, x);
}

/// Exchanges the axes `A` and `B`, or the two axes of a matrix. Either may be the batch axis.
template <int A, int B, detail::trace::Value X>
detail::trace::Result<detail::trace::ExchangeAxes<A, B>, X> transpose(const X& x) {
  return call(detail::trace::ExchangeAxes<A, B>{}, x);
}
template <detail::trace::Value X>
detail::trace::Result<detail::trace::ExchangeAxes<>, X> transpose(const X& x) {
  return call(detail::trace::ExchangeAxes<>{}, x);
}

/// Returns the value whose axes are these axes of `x`, in this order.
template <int... Axes, detail::trace::Array X>
detail::trace::Result<detail::trace::ReorderAxes<Axes...>, X> permute(const X& x) {
  return call(detail::trace::ReorderAxes<Axes...>{}, x);
}

/// Broadcasts `x` to the shape of `other`. Throws if two dynamic extents differ.
template <detail::trace::Array X, detail::trace::Array Other>
detail::trace::Result<detail::trace::ExpandAs, X, Other> expand_as(const X& x, const Other& other) {
  return call(detail::trace::ExpandAs{}, x, other);
}

/// Reverses the order of the elements along these axes.
template <int... Axes, detail::trace::Array X>
detail::trace::Result<detail::trace::ReverseAxes<Axes...>, X> flip(const X& x) {
  return call(detail::trace::ReverseAxes<Axes...>{}, x);
}

}  // namespace lamina::inline LAMINA_ISA
