// Writes PyTorch's indexing functions with the primitives `gather` and `scatter_add`. The functions
// here take indices of any integer type, and make the pass throw if one is out of range.
#pragma once

#include <vector>

#include "lamina/trace/graph/primitives.hpp"

namespace lamina::inline LAMINA_ISA::detail::trace {

// Throws unless `index` is no larger than x along these axes, whatever the batch size. If that
// depends on dynamic extents, a batch with a larger index is refused.
LAMINA_LAZY void require_within(Term x, Term index, AxisSet axes) {
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (!contains(axes, axis)) continue;
    const SymInt own = x.extent(axis);
    if (own.degree() != index.extent(axis).degree() ||
        !require_at_least(own, index.extent(axis), x.graph->function,
                          text("axis ", axis, " to have an extent"))) {
      fail(x.graph->function, " got an index of shape ", shape_text(index.extents()),
           ", which is larger than ", shape_text(x.extents()), " along axis ", axis);
    }
  }
}

// Returns the first elements of x, with the extents of `index` along these axes.
LAMINA_LAZY Term crop_to(Term x, Term index, AxisSet axes) {
  require_within(x, index, axes);
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (contains(axes, axis) && x.extent(axis) != index.extent(axis)) {
      x = slice(x, axis, 0, index.extent(axis));
    }
  }
  return x;
}

// The index may be smaller than x along the other axes.
LAMINA_LAZY Term checked_gather(Term x, int axis, Term index) {
  const Term table = crop_to(x, index, ~only_axis(axis));
  return gather(table, axis, check_range(index, x.extent(axis)));
}

// The index may be smaller than x along the other axes, and than the source along any.
LAMINA_LAZY Term checked_scatter_add(Term x, int axis, Term index, Term source) {
  require_within(x, index, ~only_axis(axis));
  source = crop_to(source, index, all_axes(x.rank()));
  index = check_range(index, x.extent(axis));
  Extents extents = index.extents();
  for (int other = 0; other < x.rank(); ++other) {
    if (other == axis || extents[other] == x.extent(other)) continue;
    // The primitive needs the extents of x, and skips an index of -1.
    extents[other] = x.extent(other);
    index = insert(full(*x.graph, extents, ElementType::i64, -1), index, other, 0);
    source = insert(full(*x.graph, extents, source.type(), 0), source, other, 0);
  }
  // Booleans are counted, because a sum of bytes could wrap around to false.
  const bool counts = x.type() == ElementType::boolean;
  return cast(scatter_add(counts ? cast(x, ElementType::i64) : x, axis, index, source), x.type());
}

// Returns the row of the table for each of the ids, which may have any rank.
LAMINA_LAZY Term embedding(Term ids, Term table) {
  // With the batch outermost, flattening keeps each sample's ids together.
  Order order = batch_first(ids.extents());
  ids = check_range(permute(ids, order), table.extent(0));
  Extents extents = ids.extents();
  const int last = extents.rank - 1;
  const SymInt count = product(extents);
  extents.push_back(table.extent(1));
  order.push_back(order.rank);
  // A relative position bias has an id for each pair of positions. A Generator cannot follow two
  // time axes once they are merged, so these ids are not flattened.
  if (last >= 1 && extents[last].has_symbols() && extents[last] == extents[last - 1]) {
    Extents tables = extents;
    tables[last] = table.extent(0);
    const Term repeated = expand(unsqueeze(table, all_axes(last)), tables);
    const Term indices = expand(unsqueeze(ids, only_axis(last + 1)), extents);
    return permute(gather(repeated, last, indices), inverse(order));
  }
  const Term rows = index_select(table, 0, reshape(ids, {count}));
  return permute(reshape(rows, extents), inverse(order));
}

// Returns the indices as positions from the front of an axis, if they count from its back.
LAMINA_LAZY Term checked_from_front(Term indices, const SymInt& extent) {
  indices = cast(indices, ElementType::i64);
  const Term wrapped = indices + integer_count(*indices.graph, extent);
  const Term is_negative = indices < 0;
  return check_range(where(both(is_negative, wrapped >= 0), wrapped, indices), extent);
}

// Indexes consecutive axes of x, from `axis` on. The indices are broadcast against each other, and
// their shape replaces those axes.
LAMINA_LAZY Term take(Term x, int axis, const std::vector<Term>& indices) {
  const int last = axis + static_cast<int>(indices.size()) - 1;
  Term flat = checked_from_front(indices[0], x.extent(axis));
  for (int other = axis + 1; other <= last; ++other) {
    const Term outer = flat * integer_count(*x.graph, x.extent(other));
    flat = outer + checked_from_front(indices[to_size(other - axis)], x.extent(other));
  }
  // With the batch outermost, flattening keeps each sample's indices together.
  const Order order = batch_first(flat.extents());
  flat = permute(flat, order);
  const Term listed = reshape(flat, {product(flat.extents())});
  const Term y =
      unflatten_into(index_select(flatten(x, axis, last), axis, listed), axis, flat.extents());
  Order restored = plain_order(y.rank());
  for (int place = 0; place < order.rank; ++place) restored[axis + order[place]] = axis + place;
  return permute(y, restored);
}

// Replaces an axis with the windows that slide along it, and adds a last axis for their elements.
LAMINA_LAZY Term sliding_windows(Term x, int axis, Index size, Index step, Index dilation) {
  TermGraph& graph = *x.graph;
  const Index span = (size - 1) * dilation + 1;
  const SymInt extent = extent_without_batch(x, axis);
  require_extent(x, axis, span);
  const SymInt count = floor_divide(extent + (step - span), step);
  Term listed;
  if (step == size && span == size) {
    // Windows that lie side by side need no copy.
    listed = slice(x, axis, 0, count * size);
  } else {
    const Term starts = positions(graph, {count, 1}, 0) * static_cast<double>(step);
    const Term at = starts + positions(graph, {1, size}, 1) * static_cast<double>(dilation);
    listed = index_select(x, axis, reshape(at, {count * size}));
  }
  Order order = plain_order(x.rank() + 1);
  order.erase(axis + 1);
  order.push_back(axis + 1);
  return permute(unflatten_into(listed, axis, {count, size}), order);
}

// Keeps the elements of each matrix that are on a diagonal or on one side of it, and zeroes the
// others.
LAMINA_LAZY Term triangle(Term x, bool lower, Index diagonal) {
  TermGraph& graph = *x.graph;
  const Term column = positions(graph, x.extents(), x.rank() - 1);
  const Term offset = column - positions(graph, x.extents(), x.rank() - 2);
  const Term limit = full_of_integer(graph, {}, ElementType::i64, diagonal);
  return where(lower ? offset <= limit : offset >= limit, x, 0);
}

}  // namespace lamina::inline LAMINA_ISA::detail::trace
