// Makes the terms that need no kernel: constants and positions, and the views that give a term's
// memory another shape. Axes count from 0 here, and the caller has checked that they exist.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>

#include "lamina/trace/graph/term.hpp"

namespace lamina::inline LAMINA_ISA::detail::trace {

// Returns a term whose elements are all the integer `value`, converted to `type`.
LAMINA_ONE_COPY inline Term full_of_integer(TermGraph& graph, const Extents& extents,
                                            ElementType type, std::int64_t value) {
  TermData term{.primitive = Primitive::constant, .type = type, .extents = extents};
  term.with.number =
      type == ElementType::real ? std::bit_cast<std::int64_t>(static_cast<double>(value)) : value;
  return record(graph, term);
}

// Returns a term whose elements are all `value`, which must be whole unless the type is real.
LAMINA_ONE_COPY inline Term full(TermGraph& graph, const Extents& extents, ElementType type,
                                 double value) {
  TermData term{.primitive = Primitive::constant, .type = type, .extents = extents};
  term.with.number = type == ElementType::real ? std::bit_cast<std::int64_t>(value)
                                               : static_cast<std::int64_t>(value);
  return record(graph, term);
}

LAMINA_ONE_COPY inline Term full_like(Term x, double value) {
  return full(*x.graph, x.extents(), x.type(), value);
}

// Returns the contiguous elements at an address in the device's memory, which must outlive the
// plan.
LAMINA_ONE_COPY inline Term stored_at(TermGraph& graph, const void* address, DType storage,
                                      const Extents& extents) {
  TermData term{
      .primitive = Primitive::stored, .type = element_type_of(storage), .extents = extents};
  term.with.storage = storage;
  term.with.address = address;
  return record(graph, term);
}

// Returns a boolean with no axes, which says whether the tensor at this position of the model's
// TensorDirectory is frozen. That can change after tracing, so each plan makes it a constant.
inline Term is_frozen(TermGraph& graph, std::size_t entry) {
  TermData term{.primitive = Primitive::frozen, .type = ElementType::boolean};
  term.with.number = static_cast<std::int64_t>(entry);
  return record(graph, term);
}

// Returns whether a term is a real constant with this value.
inline bool is_constant(const TermData& term, double value) {
  return term.primitive == Primitive::constant && term.type == ElementType::real &&
         term.with.number == std::bit_cast<std::int64_t>(value);
}

// Returns the 64-bit integers that give each element's position along `axis`.
LAMINA_ONE_COPY inline Term positions(TermGraph& graph, const Extents& extents, int axis) {
  TermData term{.primitive = Primitive::positions, .type = ElementType::i64, .extents = extents};
  term.with.axis = axis;
  return record(graph, term);
}

// Returns `count` as a real term with no axes. The count may be known only at run time.
LAMINA_ONE_COPY inline Term real_count(TermGraph& graph, SymInt count) {
  if (count.is_static()) return full_of_integer(graph, {}, ElementType::real, count.constant);
  TermData term{.primitive = Primitive::batch_count};
  term.with.start = count;
  return record(graph, term);
}

// Returns the same elements, in row-major order, with these extents.
LAMINA_ONE_COPY inline Term reshape(Term x, const Extents& extents) {
  if (!require_equal(product(x.extents()), product(extents), x.graph->function)) {
    fail(x.graph->function, " cannot give a value of shape ", shape_text(x.extents()),
         " the shape ", shape_text(extents));
  }
  TermData term = reading(Primitive::reshape, x);
  term.extents = extents;
  return record(*x.graph, term);
}

// Returns x with extents that `require_equal` has found to be the same as its own.
inline Term conform(Term x, const Extents& extents) {
  return x.extents() == extents ? x : reshape(x, extents);
}

// Inserts axes of extent 1, at these positions of the result.
LAMINA_ONE_COPY inline Term unsqueeze(Term x, AxisSet axes) {
  Extents extents = x.extents();
  for (int axis = 0; axis < max_axes; ++axis) {
    if (contains(axes, axis)) extents.insert(axis, 1);
  }
  return reshape(x, extents);
}

// Removes these axes, whose extents must be 1.
LAMINA_ONE_COPY inline Term squeeze(Term x, AxisSet axes) {
  Extents extents = x.extents();
  for (int axis = extents.rank; axis-- > 0;) {
    if (contains(axes, axis)) extents.erase(axis);
  }
  return reshape(x, extents);
}

// Merges the axes from `first` to `last`, inclusive.
LAMINA_LAZY Term flatten(Term x, int first, int last) {
  Extents extents = x.extents();
  extents[first] = product(extents, first, last + 1);
  for (int axis = last; axis > first; --axis) extents.erase(axis);
  return reshape(x, extents);
}

// Divides an axis into several, with these extents.
LAMINA_LAZY Term unflatten_into(Term x, int axis, const Extents& sizes) {
  if (!require_equal(x.extent(axis), product(sizes), x.graph->function)) {
    fail(x.graph->function, " cannot divide axis ", axis, " of the shape ", shape_text(x.extents()),
         " into ", shape_text(sizes));
  }
  Extents extents = x.extents();
  extents.erase(axis);
  for (const SymInt& size : sizes) extents.insert(axis++, size);
  return reshape(x, extents);
}

// Returns the extents into which `whole` elements of x are divided. One of the static `sizes` may
// be `dynamic`, and is then inferred. `what` names those elements in a message.
LAMINA_LAZY Extents unflattened_sizes(Term x, const SymInt& whole, const AxisList<Index>& sizes,
                                      std::string_view what) {
  Index known = 1;
  for (const Index size : sizes) known *= size == dynamic ? 1 : size;
  Extents extents;
  for (const Index size : sizes) {
    extents.push_back(size == dynamic ? floor_divide(whole, known) : size);
  }
  if (whole.has_batch() && product(extents) != whole) {
    fail(x.graph->function, " cannot divide ", what, " of the shape ", shape_text(x.extents()),
         " by ", known, " for every batch size");
  }
  return extents;
}

LAMINA_LAZY Term unflatten(Term x, int axis, const AxisList<Index>& sizes) {
  return unflatten_into(x, axis, unflattened_sizes(x, x.extent(axis), sizes, text("axis ", axis)));
}

// Returns the term whose axis i is axis `order[i]` of x.
LAMINA_ONE_COPY inline Term permute(Term x, const Order& order) {
  TermData term = reading(Primitive::permute, x);
  term.extents = permuted(term.extents, order);
  term.with.order = order;
  return record(*x.graph, term);
}

LAMINA_ONE_COPY inline Term transpose(Term x, int first, int second) {
  Order order = plain_order(x.rank());
  order[first] = second;
  order[second] = first;
  return permute(x, order);
}

// Returns the extents that two operands broadcast to, by NumPy's rule. The public functions have a
// stricter rule, which the compiler checks. It cannot compare two dynamic extents, so this makes
// them agree, and throws if they never can.
LAMINA_ONE_COPY inline Extents broadcast(const char* function, const Extents& a, const Extents& b) {
  Extents result = a.rank < b.rank ? b : a;
  const Extents& shorter = a.rank < b.rank ? a : b;
  for (int axis = 0; axis < shorter.rank; ++axis) {
    SymInt& extent = result[axis + result.rank - shorter.rank];
    if (extent == 1) extent = shorter[axis];
    if (shorter[axis] != 1 && !require_equal(extent, shorter[axis], function)) {
      fail(function, " cannot broadcast the shapes ", shape_text(a), " and ", shape_text(b));
    }
  }
  return result;
}

// Broadcasts x to these extents. It returns x itself if that has them already.
LAMINA_ONE_COPY inline Term expand(Term x, const Extents& extents) {
  if (x.extents() == extents) return x;
  Extents own = x.extents();
  bool fits = own.rank <= extents.rank;
  for (int axis = 0; fits && axis < own.rank; ++axis) {
    if (own[axis] == 1) continue;
    const SymInt wanted = extents[axis + extents.rank - own.rank];
    fits = require_equal(own[axis], wanted, x.graph->function);
    own[axis] = wanted;
  }
  if (!fits) {
    fail(x.graph->function, " cannot expand the shape ", shape_text(x.extents()), " to ",
         shape_text(extents));
  }
  if (x.primitive() == Primitive::constant) {
    TermData constant = x.data();
    constant.extents = extents;
    return record(*x.graph, constant);
  }
  x = conform(x, own);
  if (own == extents) return x;
  if (x.rank() < extents.rank) x = unsqueeze(x, all_axes(extents.rank - x.rank()));
  TermData term = reading(Primitive::expand, x);
  term.extents = extents;
  return record(*x.graph, term);
}

// Returns the `count` positions `start`, `start + step` and so on along an axis. The step may be
// negative.
LAMINA_ONE_COPY inline Term slice(Term x, int axis, SymInt start, SymInt count, Index step = 1) {
  TermData term = reading(Primitive::slice, x);
  term.extents[axis] = count;
  term.with.axis = axis;
  term.with.start = start;
  term.with.step = step;
  return record(*x.graph, term);
}

// Throws unless an axis has at least `least` elements. If that depends on the inputs, a batch with
// fewer is refused.
LAMINA_LAZY void require_extent(Term x, int axis, const SymInt& least) {
  const char* const function = x.graph->function;
  if (!require_at_least(x.extent(axis), least, function,
                        text("axis ", axis, " to have an extent"))) {
    fail(function, " needs axis ", axis, " to have an extent of at least ", size_text(least),
         ", but got the shape ", shape_text(x.extents()));
  }
}

// Returns the extent of an axis of which a function takes or adds a part. Throws for the batch
// axis, since one plan serves batches of every size.
LAMINA_LAZY SymInt extent_without_batch(Term x, int axis) {
  if (x.extent(axis).has_batch()) {
    fail(x.graph->function, " cannot work along the batch, which is axis ", axis, " of the shape ",
         shape_text(x.extents()));
  }
  return x.extent(axis);
}

inline Term flip(Term x, int axis) {
  return slice(x, axis, x.extent(axis) - 1, x.extent(axis), -1);
}

// Returns the same elements, through which no gradient passes.
LAMINA_ONE_COPY inline Term detach(Term x) {
  return record(*x.graph, reading(Primitive::detach, x));
}

}  // namespace lamina::inline LAMINA_ISA::detail::trace
