// Defines the functions that make a value from another one's shape, and `one_hot`.
#pragma once

#include "lamina/ops/assign.hpp"
#include "lamina/trace/broadcasting.hpp"
#include "lamina/trace/functions/axes.hpp"
#include "lamina/trace/functions/math.hpp"
#include "lamina/trace/graph/primitives.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail::trace {

struct FullLike {
  const char* name;

  template <Operand X, Operand N>
  static constexpr auto requirements() {
    return numbers_keep_type<X, N>();
  }

  static constexpr Signature result(const Signature& x, const Signature& /*number*/) { return x; }

  Term operator()(Term x, Term number) const {
    return expand(as_common(number, x.type()), x.extents());
  }
};

template <bool HasSeed>
struct RandomLike : OnReals {
  const char* name;
  RandomLaw law;
  Seed seed{};

  template <Operand X>
  static constexpr auto requirements() {
    return LAMINA_NEEDS(HasSeed || Value<X>,
                        "random numbers for a tensor need a seed, as in rand_like(x, Seed{1})") &&
           LAMINA_NEEDS(!HasSeed || !Value<X>,
                        "random numbers in traced code come from the model's seed; pass none") &&
           OnReals::requirements<X>();
  }

  Term operator()(Term x) const { return random(*x.graph, law, x.extents()); }
};

template <Index Classes>
struct OneHotCall {
  static constexpr const char* name = "one_hot";

  template <Operand X>
  static constexpr auto requirements() {
    return LAMINA_NEEDS(Classes > 0, "one_hot needs at least one class") &&
           LAMINA_NEEDS(signature_of<X>.is_integer(),
                        "one_hot needs integer labels; convert with cast<std::int64_t>") &&
           LAMINA_NEEDS(signature_of<X>.rank() < max_axes,
                        "one_hot takes labels with seven axes at most");
  }

  static constexpr Signature result(Signature labels) {
    labels.shape.push_back(Classes);
    return {labels.shape, ElementType::i64};
  }

  Term operator()(Term labels) const {
    const Term column = unsqueeze(check_range(labels, Classes), only_axis(labels.rank()));
    return equal(column, positions(*labels.graph, {Classes}, 0));
  }
};

template <int Axis>
struct PositionsCall {
  static constexpr const char* name = "positions";

  template <Operand X>
  static constexpr auto requirements() {
    return LAMINA_NEEDS(signature_of<X>.has_axis(Axis),
                        "positions needs an axis that the value has");
  }

  static constexpr Signature result(const Signature& x) {
    Signature indices{{x.extent(Axis)}, ElementType::i64};
    while (indices.rank() <= x.axis(Axis)) indices.shape.insert(0, 1);
    return indices;
  }

  Term operator()(Term x) const {
    const int axis = ops::from_front(Axis, x.rank());
    return unsqueeze(positions(*x.graph, {x.extent(axis)}, 0), all_axes(axis));
  }
};

template <int... Axes>
struct CountElements {
  static constexpr const char* name = "numel";

  template <Operand X>
  static constexpr auto requirements() {
    return has_axes<X, Axes...>();
  }

  static constexpr Signature result(const Signature& /*x*/) { return {{}, ElementType::i64}; }

  Term operator()(Term x) const {
    const AxisSet axes = sizeof...(Axes) == 0 ? all_axes(x.rank()) : axis_set(x.rank(), {Axes...});
    Term count = integer_count(*x.graph, 1);
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (contains(axes, axis)) count = count * integer_count(*x.graph, x.extent(axis));
    }
    return count;
  }
};

}  // namespace detail::trace

/// Returns the shape and the element type of `x`, with every element set to `value`. Throws if the
/// element type cannot hold that.
template <detail::trace::Value X, detail::trace::Number N>
detail::trace::Result<detail::trace::FullLike, X, N> full_like(const X& x, N value) {
  return call(detail::trace::FullLike{"full_like"}, x, value);
}
template <concepts::Tensor X, detail::ops::Number N>
detail::ops::Like<X> full_like(const X& x, N value) {
  auto y = detail::ops::allocate_like<detail::ops::Like<X>>(x);
  fill(y, detail::ops::as_element<typename X::Element>("full_like", value));
  return y;
}

/// Returns zeros with the shape and the element type of `x`.
template <detail::trace::Value X>
detail::trace::Result<detail::trace::FullLike, X, bool> zeros_like(const X& x) {
  return call(detail::trace::FullLike{"zeros_like"}, x, false);
}
template <concepts::Tensor X>
detail::ops::Like<X> zeros_like(const X& x) {
  return detail::ops::allocate_like<detail::ops::Like<X>>(x);
}

/// Returns ones with the shape and the element type of `x`.
template <detail::trace::Value X>
detail::trace::Result<detail::trace::FullLike, X, bool> ones_like(const X& x) {
  return call(detail::trace::FullLike{"ones_like"}, x, true);
}
template <concepts::Tensor X>
detail::ops::Like<X> ones_like(const X& x) {
  return full_like(x, 1);
}

/// Returns uniform random numbers in [0, 1), with the shape of `x`. Traced code draws them from the
/// model's seed, anew in each training pass. A tensor needs a seed of its own.
template <detail::trace::Array X>
detail::trace::Result<detail::trace::RandomLike<false>, X> rand_like(const X& x) {
  return call(detail::trace::RandomLike<false>{{}, "rand_like", detail::RandomLaw::uniform}, x);
}
template <detail::trace::Array X>
detail::trace::Result<detail::trace::RandomLike<true>, X> rand_like(const X& x, Seed seed) {
  return call(detail::trace::RandomLike<true>{{}, "rand_like", detail::RandomLaw::uniform, seed},
              x);
}

/// Returns standard normal random numbers with the shape of `x`, drawn as in `rand_like`.
template <detail::trace::Array X>
detail::trace::Result<detail::trace::RandomLike<false>, X> randn_like(const X& x) {
  return call(detail::trace::RandomLike<false>{{}, "randn_like", detail::RandomLaw::normal}, x);
}
template <detail::trace::Array X>
detail::trace::Result<detail::trace::RandomLike<true>, X> randn_like(const X& x, Seed seed) {
  return call(detail::trace::RandomLike<true>{{}, "randn_like", detail::RandomLaw::normal, seed},
              x);
}

/// Adds a last axis of `Classes` elements of `std::int64_t`, which are 1 at each label and 0
/// elsewhere. Throws if a label is out of range.
template <Index Classes, detail::trace::Array X>
detail::trace::Result<detail::trace::OneHotCall<Classes>, X> one_hot(const X& labels) {
  return call(detail::trace::OneHotCall<Classes>{}, labels);
}

/// Returns the `std::int64_t` indices along an axis of `x`. The result has an extent of 1 on each
/// axis before that one, and no axes after it.
template <int Axis, detail::trace::Array X>
detail::trace::Result<detail::trace::PositionsCall<Axis>, X> positions(const X& x) {
  return call(detail::trace::PositionsCall<Axis>{}, x);
}

/// Returns the product of the extents of these axes, or of all the axes if none is given. It is a
/// `std::int64_t` value with no axes, so traced code can compute with a dynamic extent.
template <int... Axes, detail::trace::Array X>
detail::trace::Result<detail::trace::CountElements<Axes...>, X> numel(const X& x) {
  return call(detail::trace::CountElements<Axes...>{}, x);
}

}  // namespace lamina::inline LAMINA_ISA
