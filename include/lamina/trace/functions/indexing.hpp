// Defines the functions that choose elements by indices, and the triangles of matrices. Indices may
// have any integer type. One that is out of range throws when the function is computed.
#pragma once

#include "lamina/trace/broadcasting.hpp"
#include "lamina/trace/functions/axes.hpp"
#include "lamina/trace/graph/indexing.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail::trace {

template <Operand X>
constexpr auto holds_indices() {
  return LAMINA_NEEDS(signature_of<X>.is_integer(),
                      "indices must be integers; convert with cast<std::int64_t>");
}

// Returns whether an index has the rank of x, and can be no larger on the axes outside `except`.
constexpr bool lies_within(bool is_traced, const Signature& index, const Signature& x,
                           AxisSet except) {
  for (int axis = 0; axis < index.rank(); ++axis) {
    const Index own = index.extent(axis);
    const Index limit = x.extent(axis);
    const bool fits =
        axes_agree(is_traced, index, axis, x, axis) || (own != dynamic && own < limit);
    if (!fits && !contains(except, axis)) return false;
  }
  return index.rank() == x.rank();
}

template <int Axis>
struct GatherAlong {
  static constexpr const char* name = "gather";

  template <Operand X, Operand Indices>
  static constexpr auto requirements() {
    constexpr bool fits = lies_within(AnyTraced<X, Indices>, signature_of<Indices>, signature_of<X>,
                                      axis_set(signature_of<X>.rank(), {Axis}));
    return has_axes<X, Axis>() && holds_indices<Indices>() &&
           LAMINA_NEEDS(fits,
                        "gather needs an index with as many axes as its input, and no larger on "
                        "the other axes; add an axis with unsqueeze");
  }

  static constexpr Signature result(const Signature& x, const Signature& index) {
    return {index.shape, x.type};
  }

  Term operator()(Term x, Term index) const {
    return checked_gather(x, from_front(Axis, x.rank()), index);
  }
};

template <int Axis>
struct IndexSelectAlong {
  static constexpr const char* name = "index_select";

  template <Operand X, Operand Indices>
  static constexpr auto requirements() {
    return has_axes<X, Axis>() && holds_indices<Indices>() &&
           LAMINA_NEEDS(signature_of<Indices>.rank() == 1,
                        "index_select needs a vector of indices");
  }

  static constexpr Signature result(const Signature& x, const Signature& index) {
    return with_extent(x, Axis, index.shape[0]);
  }

  Term operator()(Term x, Term index) const {
    const int axis = from_front(Axis, x.rank());
    return index_select(x, axis, check_range(index, x.extent(axis)));
  }
};

template <int Axis>
struct TakeAlong {
  static constexpr const char* name = "take";

  template <Operand X, Operand... Indices>
  static constexpr auto requirements() {
    constexpr int count = sizeof...(Indices);
    constexpr int rank = signature_of<X>.rank();
    constexpr bool integers = (signature_of<Indices>.is_integer() && ...);
    constexpr int added = broadcast_shapes(false, {signature_of<Indices>...}).shape.rank;
    return has_axes<X, Axis>() &&
           LAMINA_NEEDS(count > 0 && signature_of<X>.axis(Axis) + count <= rank,
                        "take needs one or more indices, and an axis for each") &&
           LAMINA_NEEDS(integers, "indices must be integers; convert with cast<std::int64_t>") &&
           shapes_broadcast<Indices...>() &&
           LAMINA_NEEDS(rank - count + added <= max_axes,
                        "take can give a value eight axes at most");
  }

  static constexpr Signature result(Signature x, const std::same_as<Signature> auto&... indices) {
    int axis = x.axis(Axis);
    for (std::size_t i = 0; i < sizeof...(indices); ++i) x.shape.erase(axis);
    const Broadcast together = broadcast_shapes(false, {indices...});
    for (const Index extent : together.shape) x.shape.insert(axis++, extent);
    return x;
  }

  Term operator()(Term x, std::same_as<Term> auto... indices) const {
    return take(x, from_front(Axis, x.rank()), std::vector<Term>{indices...});
  }
};

template <int Axis, Index Size, Index Step, Index Spacing>
struct UnfoldAlong {
  static constexpr const char* name = "unfold";
  static constexpr Index span = (Size - 1) * Spacing + 1;

  template <Operand X>
  static constexpr auto requirements() {
    constexpr Index extent = signature_of<X>.extent(Axis);
    return has_axes<X, Axis>() &&
           LAMINA_NEEDS(Size > 0 && Step > 0 && Spacing > 0,
                        "unfold needs a positive size, step and dilation") &&
           LAMINA_NEEDS(extent == dynamic || span <= extent,
                        "unfold needs a window that is no longer than the axis") &&
           LAMINA_NEEDS(signature_of<X>.rank() < max_axes,
                        "unfold can give a value eight axes at most");
  }

  static constexpr Signature result(Signature x) {
    const Index extent = x.extent(Axis);
    x = with_extent(x, Axis, extent == dynamic ? dynamic : (extent - span) / Step + 1);
    x.shape.push_back(Size);
    return x;
  }

  Term operator()(Term x) const {
    return sliding_windows(x, from_front(Axis, x.rank()), Size, Step, Spacing);
  }
};

template <int Axis>
struct ScatterAddAlong {
  static constexpr const char* name = "scatter_add";

  template <Operand X, Operand Indices, Operand Source>
  static constexpr auto requirements() {
    constexpr bool traced = AnyTraced<X, Indices, Source>;
    constexpr bool fits = lies_within(traced, signature_of<Indices>, signature_of<X>,
                                      axis_set(signature_of<X>.rank(), {Axis}));
    return has_axes<X, Axis>() && holds_indices<Indices>() &&
           LAMINA_NEEDS(fits,
                        "scatter_add needs an index with as many axes as its input, and no larger "
                        "on the other axes") &&
           LAMINA_NEEDS(lies_within(traced, signature_of<Indices>, signature_of<Source>, 0),
                        "scatter_add needs a source that is at least as large as the index") &&
           LAMINA_NEEDS(signature_of<Source>.type == signature_of<X>.type,
                        "scatter_add needs a source with the element type of its input");
  }

  static constexpr Signature result(const Signature& x, const Signature& /*index*/,
                                    const Signature& /*source*/) {
    return x;
  }

  Term operator()(Term x, Term index, Term source) const {
    return checked_scatter_add(x, from_front(Axis, x.rank()), index, source);
  }
};

struct LookUpRows {
  static constexpr const char* name = "embedding";

  template <Operand Ids, Operand Table>
  static constexpr auto requirements() {
    return holds_indices<Ids>() &&
           LAMINA_NEEDS(signature_of<Table>.rank() == 2,
                        "embedding needs a table of (rows, width)") &&
           LAMINA_NEEDS(signature_of<Ids>.rank() < max_axes,
                        "embedding can give a value eight axes at most");
  }

  static constexpr Signature result(Signature ids, const Signature& table) {
    ids.shape.push_back(table.shape[1]);
    return {ids.shape, table.type};
  }

  template <std::same_as<Term> T>
  Term operator()(T ids, T table) const {
    return embedding(ids, table);
  }
};

template <bool Lower>
struct TriangleOf {
  static constexpr const char* name = Lower ? "tril" : "triu";
  Index diagonal = 0;

  template <Operand X>
  static constexpr auto requirements() {
    return LAMINA_NEEDS(signature_of<X>.rank() >= 2, "tril and triu need two or more axes");
  }

  static constexpr Signature result(const Signature& x) { return x; }

  Term operator()(Term x) const { return triangle(x, Lower, diagonal); }
};

}  // namespace detail::trace

/// Returns, for each position of `index`, the element of `x` at that position with the index in
/// place of the position along `Axis`. Throws if an index is out of range.
template <int Axis, detail::trace::Array X, detail::trace::Array Indices>
detail::trace::Result<detail::trace::GatherAlong<Axis>, X, Indices> gather(const X& x,
                                                                           const Indices& index) {
  return call(detail::trace::GatherAlong<Axis>{}, x, index);
}

/// Returns the slices of `x` along `Axis` that a vector of indices names. Throws if an index is out
/// of range.
template <int Axis, detail::trace::Array X, detail::trace::Array Indices>
detail::trace::Result<detail::trace::IndexSelectAlong<Axis>, X, Indices> index_select(
    const X& x, const Indices& index) {
  return call(detail::trace::IndexSelectAlong<Axis>{}, x, index);
}

/// Returns Python's `x[:, ..., i, j]`, where the first index belongs to `Axis`. The indices are
/// broadcast against each other, and their shape replaces the axes that they index. A negative one
/// counts from the back. Throws if an index is out of range.
template <int Axis, detail::trace::Array X, detail::trace::Array... Indices>
detail::trace::Result<detail::trace::TakeAlong<Axis>, X, Indices...> take(
    const X& x, const Indices&... indices) {
  return call(detail::trace::TakeAlong<Axis>{}, x, indices...);
}

/// Returns the windows of `Size` elements that start at every `Step`-th position of an axis. That
/// axis then counts the windows, and a new last axis holds their elements, which are `Spacing`
/// apart in `x`. Throws if a dynamic axis is shorter than one window.
template <int Axis, Index Size, Index Step = 1, Index Spacing = 1, detail::trace::Array X>
detail::trace::Result<detail::trace::UnfoldAlong<Axis, Size, Step, Spacing>, X> unfold(const X& x) {
  return call(detail::trace::UnfoldAlong<Axis, Size, Step, Spacing>{}, x);
}

/// Returns `x` with each element of `source` added where `gather` would read for the same index.
/// Throws if an index is out of range.
template <int Axis, detail::trace::Array X, detail::trace::Array Indices,
          detail::trace::Array Source>
detail::trace::Result<detail::trace::ScatterAddAlong<Axis>, X, Indices, Source> scatter_add(
    const X& x, const Indices& index, const Source& source) {
  return call(detail::trace::ScatterAddAlong<Axis>{}, x, index, source);
}

/// Returns the row of a (rows, width) table for each of the ids, which may have any shape. Throws
/// if an id is out of range.
template <detail::trace::Array Ids, detail::trace::Array Table>
detail::trace::Result<detail::trace::LookUpRows, Ids, Table> embedding(const Ids& ids,
                                                                       const Table& table) {
  return call(detail::trace::LookUpRows{}, ids, table);
}

/// Zeroes the elements above a diagonal of the last two axes. A positive `diagonal` is above the
/// main one.
template <detail::trace::Array X>
detail::trace::Result<detail::trace::TriangleOf<true>, X> tril(const X& x, Index diagonal = 0) {
  return call(detail::trace::TriangleOf<true>{diagonal}, x);
}

/// Zeroes the elements below a diagonal, which is numbered as in `tril`.
template <detail::trace::Array X>
detail::trace::Result<detail::trace::TriangleOf<false>, X> triu(const X& x, Index diagonal = 0) {
  return call(detail::trace::TriangleOf<false>{diagonal}, x);
}

}  // namespace lamina::inline LAMINA_ISA
