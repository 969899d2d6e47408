// Defines `cat` and `stack`, which join several values into one.
#pragma once

#include <algorithm>
#include <concepts>
#include <initializer_list>

#include "lamina/trace/broadcasting.hpp"
#include "lamina/trace/functions/axes.hpp"
#include "lamina/trace/graph/joining.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail::trace {

// Returns whether the pieces have one rank, and the same extents on all axes but those in `except`.
constexpr bool shapes_agree(bool is_traced, std::initializer_list<Signature> pieces,
                            AxisSet except) {
  Signature common = *pieces.begin();
  for (const Signature& piece : pieces) {
    if (piece.rank() != common.rank()) return false;
    for (int axis = 0; axis < piece.rank(); ++axis) {
      if (contains(except, axis)) continue;
      if (!axes_agree(is_traced, common, axis, piece, axis)) return false;
      common.shape[axis] = (std::max)(common.shape[axis], piece.shape[axis]);
    }
  }
  return true;
}

// Returns the pieces' widest type and their largest extents, so that a static extent wins.
constexpr Signature common_signature(std::initializer_list<Signature> pieces) {
  Signature common{pieces.begin()->shape, promoted(pieces)};
  for (const Signature& piece : pieces) {
    for (int axis = 0; axis < piece.rank(); ++axis) {
      common.shape[axis] = (std::max)(common.shape[axis], piece.shape[axis]);
    }
  }
  return common;
}

template <int Axis>
struct CatAlong {
  static constexpr const char* name = "cat";

  template <Operand First, Operand... Rest>
  static constexpr auto requirements() {
    constexpr bool agree =
        shapes_agree(AnyTraced<First, Rest...>, {signature_of<First>, signature_of<Rest>...},
                     axis_set(signature_of<First>.rank(), {Axis}));
    return has_axes<First, Axis>() &&
           LAMINA_NEEDS(agree, "cat needs shapes that differ only along its axis");
  }

  static constexpr Signature result(const std::same_as<Signature> auto&... pieces) {
    const bool is_dynamic = ((pieces.extent(Axis) == dynamic) || ...);
    const Index total = is_dynamic ? dynamic : (pieces.extent(Axis) + ...);
    return with_extent(common_signature({pieces...}), Axis, total);
  }

  Term operator()(Term first, std::same_as<Term> auto... rest) const {
    return cat({first, rest...}, from_front(Axis, first.rank()));
  }
};

template <int Axis>
struct StackAlong {
  static constexpr const char* name = "stack";

  template <Operand First, Operand... Rest>
  static constexpr auto requirements() {
    constexpr int rank = signature_of<First>.rank() + 1;
    constexpr bool agree =
        shapes_agree(AnyTraced<First, Rest...>, {signature_of<First>, signature_of<Rest>...}, 0);
    return LAMINA_NEEDS(ops::has_axis(Axis, rank),
                        "stack needs the place of the new axis in the result") &&
           LAMINA_NEEDS(agree, "stack needs equal shapes") &&
           LAMINA_NEEDS(rank <= max_axes, "stack can give a value eight axes at most");
  }

  static constexpr Signature result(const std::same_as<Signature> auto&... pieces) {
    Signature whole = common_signature({pieces...});
    whole.shape.insert(from_front(Axis, whole.rank() + 1), Index{sizeof...(pieces)});
    return whole;
  }

  Term operator()(Term first, std::same_as<Term> auto... rest) const {
    const int axis = from_front(Axis, first.rank() + 1);
    return cat({unsqueeze(first, only_axis(axis)), unsqueeze(rest, only_axis(axis))...}, axis);
  }
};

}  // namespace detail::trace

/// Joins one or more values along an axis, which may be the batch axis. The result has the widest
/// of their element types. Throws if their other dynamic extents differ.
template <int Axis, detail::trace::Array... X>
detail::trace::Result<detail::trace::CatAlong<Axis>, X...> cat(const X&... pieces) {
  return call(detail::trace::CatAlong<Axis>{}, pieces...);
}

/// Joins one or more values of equal shape along a new axis. The result has the widest of their
/// element types. Throws if their dynamic extents differ.
template <int Axis, detail::trace::Array... X>
detail::trace::Result<detail::trace::StackAlong<Axis>, X...> stack(const X&... pieces) {
  return call(detail::trace::StackAlong<Axis>{}, pieces...);
}

}  // namespace lamina::inline LAMINA_ISA
