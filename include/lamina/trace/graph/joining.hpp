// Writes concatenation and padding as chains of inserts, which the planner runs in place.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <initializer_list>
#include <span>

#include "lamina/trace/graph/primitives.hpp"

namespace lamina::inline LAMINA_ISA {

/// `PadMode` says what `pad` puts beyond the edges: one number, the mirror image without the edge
/// itself, copies of the edge, or the elements of the opposite side.
enum class PadMode : std::uint8_t { constant, reflect, replicate, circular };

/// These are the options of `pad`.
struct PadOptions {
  /// The mode says what the new elements are.
  PadMode mode = PadMode::constant;
  /// `PadMode::constant` fills the new elements with this number.
  double value = 0;
};

}  // namespace lamina::inline LAMINA_ISA

namespace lamina::inline LAMINA_ISA::detail::trace {

// Joins one or more terms along an axis. The result has the widest of their types.
LAMINA_LAZY LAMINA_ONE_COPY Term cat(std::span<const Term> pieces, int axis) {
  const Term first = pieces[0];
  Extents extents = first.extents();
  ElementType type = first.type();
  for (const Term piece : pieces.subspan(1)) {
    require_same_across(axis, first, piece);
    extents[axis] = extents[axis] + piece.extent(axis);
    type = (std::max)(type, piece.type());
  }
  Term whole = full(*first.graph, extents, type, 0);
  SymInt start = 0;
  for (const Term piece : pieces) {
    whole = insert(whole, piece, axis, start);
    start = start + piece.extent(axis);
  }
  return whole;
}

LAMINA_LAZY Term cat(std::initializer_list<Term> pieces, int axis) {
  return cat(std::span<const Term>{pieces.begin(), pieces.size()}, axis);
}

// Throws unless the options suit each other and the elements of x.
LAMINA_LAZY void check_padding(Term x, const PadOptions& options) {
  const double value = options.value;
  if (options.mode != PadMode::constant && value != 0) {
    fail(x.graph->function, " takes a value only with PadMode::constant");
  }
  const ElementType type = x.type();
  const bool is_signed = type >= ElementType::i32;
  const int bits = 8 * static_cast<int>(size_of(storage_of(type, DType::f64)));
  const double end = type == ElementType::boolean ? 2 : std::ldexp(1.0, bits - int{is_signed});
  const bool fits = value == std::floor(value) && value < end && value >= (is_signed ? -end : 0);
  if (type != ElementType::real && !fits) {
    fail(x.graph->function, " got ", value, ", which the element type cannot hold");
  }
}

// Returns the `count` elements that a mode other than `constant` puts before or after x.
LAMINA_LAZY Term border_of(Term x, int axis, PadMode mode, Index count, bool is_before) {
  const SymInt extent = x.extent(axis);
  if (mode == PadMode::reflect) return slice(x, axis, is_before ? count : extent - 2, count, -1);
  if (mode == PadMode::circular) return slice(x, axis, is_before ? extent - count : 0, count);
  Extents extents = x.extents();
  extents[axis] = count;
  return expand(slice(x, axis, is_before ? 0 : extent - 1, 1), extents);
}

// Adds `before` and `after` elements to the two ends of an axis, or removes elements where a count
// is negative. Throws if the axis is too short.
LAMINA_LAZY Term pad(Term x, int axis, Index before, Index after, const PadOptions& options = {}) {
  check_padding(x, options);
  const PadMode mode = options.mode;
  const Index front = (std::max)(before, Index{0});
  const Index back = (std::max)(after, Index{0});
  const Index removed = front - before + back - after;
  const auto crop = [&](Term whole) {
    return removed == 0 ? whole : slice(whole, axis, front - before, whole.extent(axis) - removed);
  };
  if (removed > 0) require_extent(x, axis, 1 - before - after);
  if (front + back == 0) return crop(x);

  // As in PyTorch, only circular padding crops before it reads the borders.
  const bool wraps = mode == PadMode::circular;
  if (mode != PadMode::constant) {
    const Index mirrored = mode == PadMode::reflect ? (std::max)(front, back) : 0;
    require_extent(x, axis, wraps ? (std::max)(front, back) + removed : mirrored + 1);
  }
  if (wraps) x = crop(x);
  Extents extents = x.extents();
  extents[axis] = extents[axis] + front + back;
  Term whole = full(*x.graph, extents, x.type(), options.value);
  if (mode != PadMode::constant && front > 0) {
    whole = insert(whole, border_of(x, axis, mode, front, /*is_before=*/true), axis, 0);
  }
  if (mode != PadMode::constant && back > 0) {
    const Term border = border_of(x, axis, mode, back, /*is_before=*/false);
    whole = insert(whole, border, axis, extents[axis] - back);
  }
  // The result takes its layout in memory from the last piece.
  whole = insert(whole, x, axis, front);
  return wraps ? whole : crop(whole);
}

}  // namespace lamina::inline LAMINA_ISA::detail::trace
