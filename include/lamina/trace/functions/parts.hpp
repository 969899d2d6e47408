// Defines the functions that take parts of a value at positions that are known at compile time. In
// traced code a part is a view, and for a tensor it is a copy.
#pragma once

#include <algorithm>
#include <tuple>
#include <utility>

#include "lamina/trace/functions/axes.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail::trace {

template <Operand X, int Axis>
constexpr auto has_static_axis() {
  return has_axes<X, Axis>() &&
         LAMINA_NEEDS(signature_of<X>.extent(Axis) != dynamic,
                      "select, slice, chunk and split need a static axis, not the batch axis");
}

template <int Axis, Index Position>
struct SelectAt {
  static constexpr const char* name = "select";

  template <Operand X>
  static constexpr auto requirements() {
    constexpr Index extent = signature_of<X>.extent(Axis);
    return has_static_axis<X, Axis>() && LAMINA_NEEDS(-extent <= Position && Position < extent,
                                                      "select needs a position within the axis");
  }

  static constexpr Signature result(const Signature& x) {
    return without_axes(x, only_axis(x.axis(Axis)));
  }

  Term operator()(Term x) const {
    const int axis = from_front(Axis, x.rank());
    const SymInt start = Position < 0 ? x.extent(axis) + Position : Position;
    return squeeze(slice(x, axis, start, 1), only_axis(axis));
  }
};

// Returns a bound of a slice as Python reads it: from the back if it is negative, and then clamped.
constexpr Index slice_bound(Index bound, Index extent) {
  return bound < 0 ? (std::max)(bound + (std::max)(extent, Index{0}), Index{0})
                   : (std::min)(bound, extent);
}

template <int Axis, Index Begin, Index End, Index Step>
struct SliceOf {
  static constexpr const char* name = "slice";

  static constexpr Index length(Index extent) {
    return slice_bound(End, extent) - slice_bound(Begin, extent);
  }

  template <Operand X>
  static constexpr auto requirements() {
    return has_static_axis<X, Axis>() &&
           LAMINA_NEEDS(Step > 0, "slice needs a positive step; reverse an axis with flip") &&
           LAMINA_NEEDS(length(signature_of<X>.extent(Axis)) > 0,
                        "slice needs a range with one or more elements of the axis");
  }

  static constexpr Signature result(const Signature& x) {
    return with_extent(x, Axis, divide_up(length(x.extent(Axis)), Step));
  }

  Term operator()(Term x) const {
    const int axis = from_front(Axis, x.rank());
    const Index extent = x.extent(axis).constant;
    return slice(x, axis, slice_bound(Begin, extent), divide_up(length(extent), Step), Step);
  }
};

// This and `SplitInto` each describe a way to cut an axis into consecutive pieces. After a mistake
// `count` is what the user expects, so that a structured binding causes no second error.
template <int Axis, Index Count>
struct ChunkInto {
  static constexpr const char* name = "chunk";
  static constexpr int axis = Axis;
  static constexpr Index asked = (std::max)(Count, Index{1});

  template <Operand X>
  static constexpr auto requirements() {
    return has_static_axis<X, Axis>() && LAMINA_NEEDS(Count > 0, "chunk needs a positive count");
  }

  static constexpr Index extent_in(const Signature& x) {
    return x.has_axis(Axis) && x.extent(Axis) != dynamic ? x.extent(Axis) : asked;
  }
  static constexpr Index count(const Signature& x) {
    return divide_up(extent_in(x), divide_up(extent_in(x), asked));
  }
  static constexpr Index start(const Signature& x, Index piece) {
    return (std::min)(piece * divide_up(extent_in(x), asked), extent_in(x));
  }
};

template <int Axis, Index... Sizes>
struct SplitInto {
  static constexpr const char* name = "split";
  static constexpr int axis = Axis;

  template <Operand X>
  static constexpr auto requirements() {
    constexpr bool positive = ((Sizes > 0) && ...);
    constexpr Index total = (Sizes + ... + 0);
    return has_static_axis<X, Axis>() &&
           LAMINA_NEEDS(positive && total == signature_of<X>.extent(Axis),
                        "split needs positive sizes that add up to the extent of the axis");
  }

  static constexpr Index count(const Signature& /*x*/) {
    return (std::max)(Index{sizeof...(Sizes)}, Index{1});
  }
  static constexpr Index start(const Signature& /*x*/, Index piece) {
    Index total = 0;
    for (const Index size : {Sizes..., Index{0}}) total += piece-- > 0 ? size : 0;
    return total;
  }
};

// This describes one piece. All the pieces share their requirements, so a mistake is reported once.
template <class Cut, Index Size>
struct PieceOf : Cut {
  Index first = 0;

  static constexpr Signature result(const Signature& x) { return with_extent(x, Cut::axis, Size); }

  Term operator()(Term x) const { return slice(x, from_front(Cut::axis, x.rank()), first, Size); }
};

template <class Cut, class X, class Numbers>
struct NumberedPieces;
template <class Cut, class X, Index... Number>
struct NumberedPieces<Cut, X, std::integer_sequence<Index, Number...>> {
  template <Index Piece>
  static constexpr Index start = Cut::start(signature_of<X>, Piece);
  template <Index Piece>
  using Function = PieceOf<Cut, start<Piece + 1> - start<Piece>>;
  using Tuple = std::tuple<Result<Function<Number>, X>...>;

  static Tuple of(const X& x) { return Tuple{call(Function<Number>{{}, start<Number>}, x)...}; }
};

// nvcc cannot count the pieces in a default template argument, so a base class does it.
template <class Cut, Array X>
struct Pieces
    : NumberedPieces<Cut, X, std::make_integer_sequence<Index, Cut::count(signature_of<X>)>> {};

}  // namespace detail::trace

/// Returns the elements at one position of a static axis, and drops that axis. A negative position
/// counts from the back.
template <int Axis, Index Position, detail::trace::Array X>
detail::trace::Result<detail::trace::SelectAt<Axis, Position>, X> select(const X& x) {
  return call(detail::trace::SelectAt<Axis, Position>{}, x);
}

/// Returns Python's `Begin:End:Step` along a static axis. A negative bound counts from the back,
/// and a bound beyond the axis is clamped.
template <int Axis, Index Begin, Index End, Index Step = 1, detail::trace::Array X>
detail::trace::Result<detail::trace::SliceOf<Axis, Begin, End, Step>, X> slice(const X& x) {
  return call(detail::trace::SliceOf<Axis, Begin, End, Step>{}, x);
}

/// Cuts a static axis into a `std::tuple` of `Count` equal pieces. If `Count` does not divide the
/// extent, the size is rounded up, so the last piece may be smaller and there may be fewer pieces.
template <int Axis, Index Count, detail::trace::Array X>
typename detail::trace::Pieces<detail::trace::ChunkInto<Axis, Count>, X>::Tuple chunk(const X& x) {
  return detail::trace::Pieces<detail::trace::ChunkInto<Axis, Count>, X>::of(x);
}

/// Cuts a static axis into a `std::tuple` of pieces with these sizes, which add up to its extent.
template <int Axis, Index... Sizes, detail::trace::Array X>
typename detail::trace::Pieces<detail::trace::SplitInto<Axis, Sizes...>, X>::Tuple split(
    const X& x) {
  return detail::trace::Pieces<detail::trace::SplitInto<Axis, Sizes...>, X>::of(x);
}

}  // namespace lamina::inline LAMINA_ISA
