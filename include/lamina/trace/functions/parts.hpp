// Defines the functions that take parts of a value at positions that are known at compile time. In
// traced code a part is a view, and for a tensor it is a copy. The axis may be dynamic, and a batch
// for which a part would be empty is then refused.
#pragma once

#include <algorithm>
#include <limits>
#include <tuple>
#include <utility>

#include "lamina/trace/functions/axes.hpp"

namespace lamina::inline LAMINA_ISA {

/// As the `End` of a `slice`, this stands for the end of the axis, however long that is.
inline constexpr Index to_end = (std::numeric_limits<Index>::max)();

namespace detail::trace {

template <int Axis, Index Position>
struct SelectAt {
  static constexpr const char* name = "select";

  template <Operand X>
  static constexpr auto requirements() {
    constexpr Index extent = signature_of<X>.extent(Axis);
    constexpr bool is_within = extent == dynamic || (-extent <= Position && Position < extent);
    return has_axes<X, Axis>() &&
           LAMINA_NEEDS(is_within, "select needs a position within the axis");
  }

  static constexpr Signature result(const Signature& x) {
    return without_axes(x, only_axis(x.axis(Axis)));
  }

  Term operator()(Term x) const {
    const int axis = from_front(Axis, x.rank());
    const SymInt extent = extent_without_batch(x, axis);
    require_extent(x, axis, Position < 0 ? -Position : Position + 1);
    const SymInt start = Position < 0 ? extent + Position : Position;
    return squeeze(slice(x, axis, start, 1), only_axis(axis));
  }
};

// A SliceRange is Python's `begin:end:step`.
struct SliceRange {
  // An end from this one on stands for the end of a dynamic axis, so that sizes stay simple.
  static constexpr Index open_end = Index{1} << 30;
  // No axis is this long, and sums of such numbers do not overflow.
  static constexpr Index beyond = to_end / 4;

  constexpr SliceRange(Index first, Index last, Index stride)
      : begin((std::clamp)(first, -beyond, beyond)),
        end((std::clamp)(last, -beyond, beyond)),
        step((std::clamp)(stride, Index{1}, beyond)) {}

  // Returns a bound as Python reads it: from the back if it is negative, and then clamped.
  static constexpr Index bound_in(Index extent, Index bound) {
    return bound < 0 ? (std::max)(bound + extent, Index{0}) : (std::min)(bound, extent);
  }

  // Returns the number of elements that are taken from an axis, which may be 0.
  // For a dynamic axis, it is `dynamic` if the number can be more than 1.
  constexpr Index count_in(Index extent) const {
    const bool is_dynamic = extent == dynamic;
    if (is_dynamic) extent = begin < 0 && end > 0 ? (std::min)(-begin, end) : 2 * beyond;
    const Index span = bound_in(extent, end) - bound_in(extent, begin);
    const Index count = span > 0 ? divide_up(span, step) : 0;
    return is_dynamic && count > 1 ? dynamic : count;
  }

  Index begin;
  Index end;
  Index step;
};

// Takes a range along an axis. Throws if the range is empty, or refuses the batches for which it
// is.
LAMINA_LAZY Term slice_range(Term x, int axis, const SliceRange& range) {
  const auto [begin, end, step] = range;
  const SymInt extent = extent_without_batch(x, axis);
  require_extent(x, axis, 1 + (std::max)(begin, Index{0}) - (std::min)(end, Index{0}));
  SymInt start = begin < 0 ? extent + begin : begin;
  // A start that is only one before the end is never negative, because of the guard above.
  if (begin < (std::min)(end, Index{0}) - 1) start = extent - smaller_of(extent, -begin);
  const bool is_open = end >= SliceRange::open_end && extent.has_symbols();
  if (is_open && end < SliceRange::beyond) require_at_least(end, extent, "slice", "an end");
  if (begin < 0 && end > 0 && !is_open && !require_at_least(end, start + 1, "slice", "an end")) {
    fail("slice needs an end of at least ", size_text(start + 1), ", but got ", end);
  }
  if (range.count_in(dynamic) == 1) return slice(x, axis, start, 1);
  SymInt stop = end < 0 ? extent + end : extent;
  if (end >= 0 && !is_open) stop = smaller_of(extent, end);
  return slice(x, axis, start, divide_up(stop - start, step), step);
}

template <int Axis, Index Begin, Index End, Index Step>
struct SliceOf {
  static constexpr const char* name = "slice";
  static constexpr SliceRange range{Begin, End, Step};

  template <Operand X>
  static constexpr auto requirements() {
    return has_axes<X, Axis>() &&
           LAMINA_NEEDS(Step > 0, "slice needs a positive step; reverse an axis with flip") &&
           LAMINA_NEEDS(range.count_in(signature_of<X>.extent(Axis)) != 0,
                        "slice needs a range with one or more elements of the axis");
  }

  static constexpr Signature result(const Signature& x) {
    return with_extent(x, Axis, range.count_in(x.extent(Axis)));
  }

  Term operator()(Term x) const { return slice_range(x, from_front(Axis, x.rank()), range); }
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
    return has_axes<X, Axis>() && LAMINA_NEEDS(Count > 0, "chunk needs a positive count");
  }

  static constexpr Index extent_in(const Signature& x) {
    return x.has_axis(Axis) && x.extent(Axis) != dynamic ? x.extent(Axis) : asked;
  }
  static constexpr Index count(const Signature& x) {
    return divide_up(extent_in(x), divide_up(extent_in(x), asked));
  }
  static constexpr Index size(const Signature& x, Index piece) {
    const Index whole = divide_up(extent_in(x), asked);
    return x.extent(Axis) == dynamic ? dynamic : (std::min)(whole, extent_in(x) - piece * whole);
  }

  // The tuple's size is fixed, so a dynamic axis must be one that PyTorch cuts into as many pieces.
  static Term take(Term x, int along, Index piece, Index pieces) {
    const SymInt extent = extent_without_batch(x, along);
    const SymInt whole = divide_up(extent, asked);
    require_extent(x, along, whole * (pieces - 1) + 1);
    return slice(x, along, whole * piece, piece + 1 < pieces ? whole : extent - whole * piece);
  }
};

template <int Axis, Index... Sizes>
struct SplitInto {
  static constexpr const char* name = "split";
  static constexpr int axis = Axis;
  static constexpr Index total = (Sizes + ... + 0);

  template <Operand X>
  static constexpr auto requirements() {
    constexpr bool positive = ((Sizes > 0) && ...);
    return has_axes<X, Axis>() &&
           LAMINA_NEEDS(positive && ops::may_match(total, signature_of<X>.extent(Axis)),
                        "split needs positive sizes that add up to the extent of the axis");
  }

  static constexpr Index count(const Signature& /*x*/) {
    return (std::max)(Index{sizeof...(Sizes)}, Index{1});
  }
  static constexpr Index start(Index piece) {
    Index before = 0;
    for (const Index one : {Sizes..., Index{0}}) before += piece-- > 0 ? one : 0;
    return before;
  }
  static constexpr Index size(const Signature& /*x*/, Index piece) {
    return start(piece + 1) - start(piece);
  }

  static Term take(Term x, int along, Index piece, Index /*pieces*/) {
    if (!require_equal(extent_without_batch(x, along), total, name)) {
      fail("split got sizes that add up to ", total, ", for axis ", along, " of the shape ",
           shape_text(x.extents()));
    }
    return slice(x, along, start(piece), size({}, piece));
  }
};

// This describes one piece. All the pieces share their requirements, so a mistake is reported once.
template <class Cut, Index Size>
struct PieceOf : Cut {
  Index piece = 0;
  Index pieces = 0;

  static constexpr Signature result(const Signature& x) { return with_extent(x, Cut::axis, Size); }

  Term operator()(Term x) const {
    return Cut::take(x, from_front(Cut::axis, x.rank()), piece, pieces);
  }
};

template <class Cut, class X, class Numbers>
struct NumberedPieces;
template <class Cut, class X, Index... Number>
struct NumberedPieces<Cut, X, std::integer_sequence<Index, Number...>> {
  static constexpr Index count = sizeof...(Number);
  template <Index Piece>
  static constexpr Index size = Cut::size(signature_of<X>, Piece);
  template <Index Piece>
  using Function = PieceOf<Cut, size<Piece>>;
  using Tuple = std::tuple<Result<Function<Number>, X>...>;

  static Tuple of(const X& x) { return Tuple{call(Function<Number>{{}, Number, count}, x)...}; }
};

// nvcc cannot count the pieces in a default template argument, so a base class does it.
template <class Cut, Array X>
struct Pieces
    : NumberedPieces<Cut, X, std::make_integer_sequence<Index, Cut::count(signature_of<X>)>> {};

}  // namespace detail::trace

/// Returns the elements at one position of an axis, and drops that axis. A negative position
/// counts from the back. Throws if a dynamic axis is too short.
template <int Axis, Index Position, detail::trace::Array X>
detail::trace::Result<detail::trace::SelectAt<Axis, Position>, X> select(const X& x) {
  return call(detail::trace::SelectAt<Axis, Position>{}, x);
}

/// Returns Python's `Begin:End:Step` along an axis. A negative bound counts from the back,
/// and a bound beyond the axis is clamped. Throws if the part of a dynamic axis is empty.
template <int Axis, Index Begin, Index End = to_end, Index Step = 1, detail::trace::Array X>
detail::trace::Result<detail::trace::SliceOf<Axis, Begin, End, Step>, X> slice(const X& x) {
  return call(detail::trace::SliceOf<Axis, Begin, End, Step>{}, x);
}

/// Cuts an axis into a `std::tuple` of `Count` equal pieces. If `Count` does not divide the
/// extent, the size is rounded up, so the last piece may be smaller and there may be fewer pieces.
/// Throws if a dynamic axis would give fewer.
template <int Axis, Index Count, detail::trace::Array X>
typename detail::trace::Pieces<detail::trace::ChunkInto<Axis, Count>, X>::Tuple chunk(const X& x) {
  return detail::trace::Pieces<detail::trace::ChunkInto<Axis, Count>, X>::of(x);
}

/// Cuts an axis into a `std::tuple` of pieces with these sizes, which must add up to its extent.
template <int Axis, Index... Sizes, detail::trace::Array X>
typename detail::trace::Pieces<detail::trace::SplitInto<Axis, Sizes...>, X>::Tuple split(
    const X& x) {
  return detail::trace::Pieces<detail::trace::SplitInto<Axis, Sizes...>, X>::of(x);
}

}  // namespace lamina::inline LAMINA_ISA
