// Defines `pad` and `pad_as`, which change the sizes of a value's last axes.
#pragma once

#include <array>
#include <cstddef>

#include "lamina/trace/functions/axes.hpp"
#include "lamina/trace/graph/joining.hpp"

namespace lamina::inline LAMINA_ISA {

namespace detail::trace {

template <Index... Counts>
struct PadAxes {
  static constexpr const char* name = "pad";
  static constexpr std::array<Index, sizeof...(Counts)> counts{Counts...};
  static constexpr int pairs = sizeof...(Counts) / 2;
  PadOptions options{};

  // Pair 0 belongs to the last axis.
  static constexpr Index before(int pair) { return counts[2 * to_size(pair)]; }
  static constexpr Index after(int pair) { return counts[2 * to_size(pair) + 1]; }

  static constexpr bool leaves_elements(const Signature& x) {
    for (int pair = 0; pair < pairs; ++pair) {
      const Index extent = x.extent(-1 - pair);
      if (extent != dynamic && extent + before(pair) + after(pair) <= 0) return false;
    }
    return true;
  }

  template <Operand X>
  static constexpr auto requirements() {
    return LAMINA_NEEDS(pairs > 0 && counts.size() % 2 == 0 && pairs <= signature_of<X>.rank(),
                        "pad needs two counts for each axis that it pads, from the last axis on") &&
           LAMINA_NEEDS(leaves_elements(signature_of<X>),
                        "pad cannot remove all the elements of an axis");
  }

  static constexpr Signature result(Signature x) {
    for (int pair = 0; pair < pairs; ++pair) {
      Index& extent = x.shape[x.rank() - 1 - pair];
      if (extent != dynamic) extent += before(pair) + after(pair);
    }
    return x;
  }

  Term operator()(Term x) const {
    for (int pair = 0; pair < pairs; ++pair) {
      const int axis = x.rank() - 1 - pair;
      if (before(pair) != 0 || after(pair) != 0) extent_without_batch(x, axis);
      x = pad(x, axis, before(pair), after(pair), options);
    }
    return x;
  }
};

struct PadAsOther {
  static constexpr const char* name = "pad_as";

  static constexpr bool never_shrinks(const Signature& x, const Signature& other) {
    for (int axis = 2; axis < x.rank(); ++axis) {
      if (other.extent(axis) != dynamic && other.extent(axis) < x.extent(axis)) return false;
    }
    return true;
  }

  template <Operand X, Operand Other>
  static constexpr auto requirements() {
    constexpr int rank = signature_of<X>.rank();
    return LAMINA_NEEDS(rank > 2 && rank == signature_of<Other>.rank(),
                        "pad_as needs two values with (batch, channels) and then the same number "
                        "of spatial axes") &&
           LAMINA_NEEDS(never_shrinks(signature_of<X>, signature_of<Other>),
                        "pad_as needs a second value that is at least as large as the first");
  }

  static constexpr Signature result(Signature x, const Signature& other) {
    for (int axis = 2; axis < x.rank(); ++axis) x.shape[axis] = other.shape[axis];
    return x;
  }

  template <std::same_as<Term> T>
  Term operator()(T x, T other) const {
    for (int axis = 2; axis < x.rank(); ++axis) {
      const SymInt own = extent_without_batch(x, axis);
      Extents extents = x.extents();
      extents[axis] = extent_without_batch(other, axis);
      if (extents[axis] == own) continue;
      require_extent(other, axis, own);
      const SymInt before = floor_divide(extents[axis] - own, 2);
      x = insert(full(*x.graph, extents, x.type(), 0), x, axis, before);
    }
    return x;
  }
};

}  // namespace detail::trace

/// Adds elements before and after each of the last axes. The counts come in pairs that start with
/// the last axis, as in `pad<Left, Right, Top, Bottom>`, and a negative count removes elements.
/// Throws if an axis is too short to reflect or to wrap, or if `value` does not suit the mode or
/// the element type.
template <Index... Counts, detail::trace::Array X>
detail::trace::Result<detail::trace::PadAxes<Counts...>, X> pad(const X& x,
                                                                const PadOptions& options = {}) {
  return call(detail::trace::PadAxes<Counts...>{options}, x);
}

/// Surrounds the axes of `x` after (batch, channels) with zeros, until they have the sizes that
/// they have in `other`. An odd zero goes at the end. Throws if `other` is the smaller along an
/// axis.
template <detail::trace::Array X, detail::trace::Array Other>
detail::trace::Result<detail::trace::PadAsOther, X, Other> pad_as(const X& x, const Other& other) {
  return call(detail::trace::PadAsOther{}, x, other);
}

}  // namespace lamina::inline LAMINA_ISA
