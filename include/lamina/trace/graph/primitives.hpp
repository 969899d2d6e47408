// Makes the terms that move or combine elements: reductions, indexing and products. Axes count from
// 0 here. The public functions check static extents at compile time, so these functions check only
// the extents that are known only at run time.
#pragma once

#include <cstdint>

#include "lamina/trace/graph/elementwise.hpp"

namespace lamina::inline LAMINA_ISA::detail::trace {

// Reduces over some axes, and keeps them with an extent of 1. `argmax` takes a single axis. As in
// PyTorch, a sum of any integers is a 64-bit integer.
LAMINA_ONE_COPY inline Term reduce(ReductionOp op, Term x, AxisSet axes) {
  const ElementType given = x.type();
  TermData term = reading(Primitive::reduce, cast(x, (std::max)(given, ElementType::i64)));
  for (int axis = 0; axis < term.extents.rank; ++axis) {
    if (!contains(axes, axis)) continue;
    if (op != ReductionOp::sum && term.extents[axis] == 0) {
      fail(x.graph->function, " needs at least one element along axis ", axis,
           ", but the shape is ", shape_text(x.extents()));
    }
    term.extents[axis] = 1;
  }
  term.with.reduction = op;
  term.with.axes = axes;
  if (op == ReductionOp::argmax) term.type = ElementType::i64;
  const Term result = record(*x.graph, term);
  return op == ReductionOp::max || op == ReductionOp::min ? cast(result, given) : result;
}

inline Term sum(Term x, AxisSet axes) { return reduce(ReductionOp::sum, x, axes); }

// Returns how many elements a reduction over these axes combines.
LAMINA_ONE_COPY inline SymInt count_along(Term x, AxisSet axes) {
  SymInt count = 1;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (contains(axes, axis)) count = count * x.extent(axis);
  }
  return count;
}

// Returns `count` as a 64-bit integer with no axes. The count may be known only at run time.
LAMINA_LAZY Term integer_count(TermGraph& graph, const SymInt& count) {
  if (count.is_static()) return full_of_integer(graph, {}, ElementType::i64, count.constant);
  return reshape(sum(full_of_integer(graph, {count}, ElementType::i64, 1), only_axis(0)), {});
}

LAMINA_ONE_COPY inline Term mean(Term x, AxisSet axes) {
  const Term total = sum(x, axes);
  return total / real_count(*x.graph, count_along(x, axes));
}

// Makes a cumulative sum, a softmax or a log-softmax.
LAMINA_ONE_COPY inline Term along_axis(Primitive primitive, Term x, int axis) {
  TermData term = reading(primitive, cast(x, (std::max)(x.type(), ElementType::i64)));
  term.with.axis = axis;
  return record(*x.graph, term);
}

inline Term cumsum(Term x, int axis) { return along_axis(Primitive::cumsum, x, axis); }
inline Term softmax(Term x, int axis) { return along_axis(Primitive::softmax, x, axis); }
inline Term log_softmax(Term x, int axis) { return along_axis(Primitive::log_softmax, x, axis); }

// Returns b with the extents of `a` on every axis but `axis`. Throws unless those are the same.
LAMINA_ONE_COPY inline Term require_same_across(int axis, Term a, Term b) {
  Extents extents = a.extents();
  extents[axis] = b.extent(axis);
  if (!require_equal(extents, b.extents(), a.graph->function)) {
    fail(a.graph->function, " needs shapes that differ only along axis ", axis, ", not ",
         shape_text(a.extents()), " and ", shape_text(b.extents()));
  }
  return conform(b, extents);
}

// Returns `base` with `piece` at the positions `start`, `start + step` and so on along an axis.
// Those positions of `base` must be constant. A concatenation is a chain of inserts into zeros,
// which the planner runs in place, and padding is one insert.
LAMINA_ONE_COPY inline Term insert(Term base, Term piece, int axis, SymInt start, Index step = 1) {
  piece = require_same_across(axis, base, piece);
  TermData term = reading(Primitive::insert, base, cast(piece, base.type()));
  term.with.axis = axis;
  term.with.start = start;
  term.with.step = step;
  return record(*base.graph, term);
}

// Returns the indices as 64-bit integers, and makes the pass throw unless all of them are at least
// 0 and below `end`.
LAMINA_ONE_COPY inline Term check_range(Term indices, SymInt end) {
  TermData term = reading(Primitive::check_range, cast(indices, ElementType::i64));
  term.with.start = end;
  return record(*indices.graph, term);
}

// This is PyTorch's `gather`, for 64-bit indices with the table's extents on the other axes. An
// index that is out of range gives zero, so a user's indices go through `check_range` first.
LAMINA_ONE_COPY inline Term gather(Term table, int axis, Term indices) {
  indices = require_same_across(axis, table, indices);
  TermData term = reading(Primitive::gather, table, indices);
  term.extents = indices.extents();
  term.with.axis = axis;
  return record(*table.graph, term);
}

// This is PyTorch's `scatter_add`, for indices as in `gather`, and `listed` with the same extents.
LAMINA_ONE_COPY inline Term scatter_add(Term table, int axis, Term indices, Term listed) {
  indices = require_same_across(axis, table, indices);
  const Term added = expand(cast(listed, table.type()), indices.extents());
  TermData term = reading(Primitive::scatter_add, table, indices, added);
  term.with.axis = axis;
  return record(*table.graph, term);
}

// Returns the table's slices at these positions along an axis. `indices` is a vector.
LAMINA_ONE_COPY inline Term index_select(Term table, int axis, Term indices) {
  Extents extents = table.extents();
  extents[axis] = indices.extent(0);
  const Term aligned = unsqueeze(indices, all_axes(extents.rank) & ~only_axis(axis));
  return gather(table, axis, expand(aligned, extents));
}

// Multiplies two stacks of real matrices, which must have the same extents but for the last two.
LAMINA_ONE_COPY inline Term multiply_stacks(Term a, Term b) {
  TermData term = reading(Primitive::matmul, a, b);
  term.extents[a.rank() - 1] = b.extent(a.rank() - 1);
  return record(*a.graph, term);
}

// Returns the extents of all the axes but the last two.
LAMINA_ONE_COPY inline Extents stack_of(Term x) {
  Extents stack = x.extents();
  for (int i = 0; i < 2; ++i) stack.erase(stack.rank - 1);
  return stack;
}

// This is PyTorch's `matmul`, for real operands with two or more axes each.
LAMINA_ONE_COPY inline Term broadcast_and_multiply(Term a, Term b) {
  const auto matrices = [](Extents stack, SymInt rows, SymInt columns) {
    stack.push_back(rows);
    stack.push_back(columns);
    return stack;
  };
  const SymInt m = a.extent(a.rank() - 2);
  const SymInt k = a.extent(a.rank() - 1);
  const SymInt n = b.extent(b.rank() - 1);
  if (!require_equal(k, b.extent(b.rank() - 2), a.graph->function)) {
    fail(a.graph->function, " cannot multiply shapes ", shape_text(a.extents()), " and ",
         shape_text(b.extents()));
  }
  const Extents stack = broadcast(a.graph->function, stack_of(a), stack_of(b));
  // If the whole stack has one right operand, the product and each of its gradients is one GEMM.
  // The rows are merged only if that keeps each sample's rows together.
  if (product(stack_of(b)) == 1 && batch_axes(a.extents()) <= 1) {
    const Term rows = reshape(a, {product(stack) * m, k});
    return reshape(multiply_stacks(rows, reshape(b, {k, n})), matrices(stack, m, n));
  }
  const Term left = expand(a, matrices(stack, m, k));
  return multiply_stacks(left, expand(b, matrices(stack, k, n)));
}

// This is PyTorch's `matmul`, for real operands. Either may be a vector.
LAMINA_ONE_COPY inline Term matmul(Term a, Term b) {
  const Term left = a.rank() == 1 ? unsqueeze(a, only_axis(0)) : a;
  const Term y = broadcast_and_multiply(left, b.rank() == 1 ? unsqueeze(b, only_axis(1)) : b);
  const AxisSet added =
      (a.rank() == 1 ? only_axis(y.rank() - 2) : 0) | (b.rank() == 1 ? only_axis(y.rank() - 1) : 0);
  return added == 0 ? y : squeeze(y, added);
}

// Computes x weight^T over the last axis, and adds the bias if it exists.
LAMINA_ONE_COPY inline Term linear(Term x, Term weight, Term bias = {}) {
  const Term y = matmul(x, transpose(weight, 0, 1));
  return bias.exists() ? y + bias : y;
}

// Computes one of a convolution's three products, whose extents are `result`. Images and weights
// have four axes, in PyTorch's order, and the first operand is always an image.
LAMINA_ONE_COPY inline Term convolve(const ErasedConvolution& kernels, ConvolutionProduct which,
                                     Term first, Term second, const Extents& result) {
  TermData term = reading(Primitive::convolution, first, second);
  term.extents = result;
  term.with.product = which;
  term.with.address = &kernels;
  return record(*first.graph, term);
}

// Returns the order that moves the first batch axis, if there is one, to the front.
LAMINA_ONE_COPY inline Order batch_first(const Extents& extents) {
  Order order = plain_order(extents.rank);
  if (const AxisSet axes = batch_axes(extents); axes != 0) {
    order.erase(std::countr_zero(axes));
    order.insert(0, std::countr_zero(axes));
  }
  return order;
}

// Returns random numbers from a new stream. They are drawn with the batch as the outermost axis, so
// that a sample's numbers do not depend on how the batch is split.
LAMINA_ONE_COPY inline Term random(TermGraph& graph, RandomLaw law, const Extents& extents) {
  const Order order = batch_first(extents);
  TermData term{.primitive = Primitive::random, .extents = permuted(extents, order)};
  term.with.law = law;
  term.with.number = graph.next_stream++;
  return permute(record(graph, term), inverse(order));
}

// Returns whether a term's result for one sample depends on the other samples of the batch, or on
// the sample's position among them.
LAMINA_LAZY bool mixes_samples(const TermGraph& graph, const TermData& term) {
  const AxisSet own = batch_axes(term.extents);
  const auto along_batch = [&](std::size_t operand) {
    return contains(batch_axes(graph[term.operands[operand]].extents), term.with.axis);
  };
  if (product(term.extents).degree() > 1) return true;
  if (term.primitive == Primitive::batch_count) return term.with.start.has_batch();
  if (term.primitive == Primitive::positions) return contains(own, term.with.axis);
  if (term.count_operands() == 0) return false;
  const Extents& from = graph[term.operands[0]].extents;
  if (term.primitive == Primitive::scatter_add) return along_batch(0) || along_batch(1);
  // A result that has lost the batch axis is a reduction over it, or a GEMM along it.
  if (own == 0) return batch_axes(from) != 0;
  switch (term.primitive) {
    case Primitive::reshape:
      return product(from, 0, std::countr_zero(batch_axes(from))) !=
             product(term.extents, 0, std::countr_zero(own));
    case Primitive::slice:
    case Primitive::insert:
    case Primitive::cumsum:
    case Primitive::softmax:
    case Primitive::log_softmax:
    case Primitive::gather:
      return along_batch(0);
    default:
      return false;
  }
}

}  // namespace lamina::inline LAMINA_ISA::detail::trace
