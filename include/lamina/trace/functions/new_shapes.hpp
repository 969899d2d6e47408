// Defines `reshape` and `expand`, which take the whole shape of their result.
#pragma once

#include <algorithm>

#include "lamina/trace/functions/shapes_as.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail::trace {

template <Index... Sizes>
struct ReshapeTo {
  static constexpr const char* name = "reshape";
  static constexpr int inferred = (int{Sizes == dynamic} + ... + 0);
  static constexpr Index known = ((std::max)(Sizes, Index{1}) * ... * 1);

  template <Operand X>
  static constexpr auto requirements() {
    constexpr Index whole = size_along(signature_of<X>, all_axes(max_axes));
    constexpr bool has_batch = Value<X> && signature_of<X>.is_batch(0);
    constexpr bool fits = whole == dynamic || (inferred == 0 ? whole == known : whole % known == 0);
    constexpr bool valid = (is_valid_extent(Sizes) && ...);
    return LAMINA_NEEDS(
               valid && inferred <= 1 && sizeof...(Sizes) <= max_axes,
               "reshape needs up to eight positive extents, of which one may be dynamic") &&
           LAMINA_NEEDS(inferred == 1 || !has_batch,
                        "reshape needs a dynamic extent for the batch axis") &&
           LAMINA_NEEDS(fits, "reshape needs a shape with the same number of elements");
  }

  static constexpr Signature result(const Signature& x) {
    const Index whole = size_along(x, all_axes(max_axes));
    [[maybe_unused]] const Index rest = whole == dynamic ? dynamic : whole / known;
    Signature y{{}, x.type};
    (y.shape.push_back(Sizes == dynamic ? rest : Sizes), ...);
    return y;
  }

  Term operator()(Term x) const {
    const Extents sizes = unflattened_sizes(x, product(x.extents()), {Sizes...}, "the elements");
    return reshape(x, sizes);
  }
};

template <Index... Sizes>
struct ExpandTo {
  static constexpr const char* name = "expand";

  static constexpr bool stretches_only_ones(const Signature& x) {
    int axis = 0;
    for (const Index size : {Sizes..., dynamic}) {
      const Index own = x.extent(axis++);
      if (size != dynamic && size != own && (own != 1 || size < 1)) return false;
    }
    return true;
  }

  template <Operand X>
  static constexpr auto requirements() {
    return LAMINA_NEEDS(signature_of<X>.rank() == sizeof...(Sizes),
                        "expand needs an extent for every axis; add axes with unsqueeze") &&
           LAMINA_NEEDS(stretches_only_ones(signature_of<X>),
                        "expand stretches only extents of 1; keep any other with dynamic");
  }

  static constexpr Signature result(Signature x) {
    const AxisList<Index> sizes{Sizes...};
    for (int axis = 0; axis < sizes.rank; ++axis) {
      if (sizes[axis] != dynamic) x.shape[axis] = sizes[axis];
    }
    return x;
  }

  Term operator()(Term x) const {
    const AxisList<Index> sizes{Sizes...};
    Extents extents = x.extents();
    for (int axis = 0; axis < sizes.rank; ++axis) {
      if (sizes[axis] != dynamic) extents[axis] = sizes[axis];
    }
    return expand(x, extents);
  }
};

}  // namespace detail::trace

/// Returns the elements of `x`, in row-major order, with these extents. They include the batch
/// axis, and one may be `dynamic` to be inferred. Throws if they do not divide the elements.
template <Index... Extents, detail::trace::Array X>
detail::trace::Result<detail::trace::ReshapeTo<Extents...>, X> reshape(const X& x) {
  return call(detail::trace::ReshapeTo<Extents...>{}, x);
}

/// Stretches axes of extent 1 to these extents. There is one for each axis of `x`, and `dynamic`
/// leaves an axis as it is.
template <Index... Extents, detail::trace::Array X>
detail::trace::Result<detail::trace::ExpandTo<Extents...>, X> expand(const X& x) {
  return call(detail::trace::ExpandTo<Extents...>{}, x);
}

}  // namespace lamina::inline LAMINA_ISA
