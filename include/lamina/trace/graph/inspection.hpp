// Answers the questions that the rest of the library asks about a term of traced code: how much
// work it is, and where a sequence's time axis is in its operands.
#pragma once

#include "lamina/trace/graph/term.hpp"

namespace lamina::inline LAMINA_ISA::detail::trace {

// Returns the floating-point operations of any of a convolution's three products.
LAMINA_LAZY SymInt convolution_flops(const TermGraph& graph, const TermData& term) {
  const Geometry& geometry = static_cast<const ErasedConvolution*>(term.with.address)->geometry;
  const ConvolutionProduct which = term.with.product;
  const TermId dy = term.operands[which == ConvolutionProduct::weight_gradient ? 1 : 0];
  const Extents& y = which == ConvolutionProduct::output ? term.extents : graph[dy].extents;
  return product(y) * (2 * geometry.depth());
}

// Estimates a term's floating-point operations for a batch of these sizes, as layers count theirs.
LAMINA_LAZY Index count_flops(const TermGraph& graph, const TermData& term, const Sizes& sizes) {
  if (term.type != ElementType::real) return 0;
  const Index size = product(term.extents).at(sizes);
  switch (term.primitive) {
    case Primitive::element:
    case Primitive::cumsum:
    case Primitive::softmax:
    case Primitive::log_softmax:
      return size;
    case Primitive::reduce:
      return product(graph[term.operands[0]].extents).at(sizes);
    case Primitive::matmul:
      return 2 * size * graph[term.operands[0]].extents[term.extents.rank - 1].at(sizes);
    case Primitive::convolution:
      return convolution_flops(graph, term).at(sizes);
    default:
      return 0;
  }
}

// Returns whether the positions along an axis of a term's result match those of an operand.
LAMINA_LAZY bool keeps_axis(const TermData& term, std::size_t operand, int axis) {
  switch (term.primitive) {
    case Primitive::matmul:
      return axis != term.extents.rank - (operand == 0 ? 1 : 2);
    case Primitive::convolution:
      return operand == 0 && axis != 1 && term.with.product == ConvolutionProduct::output;
    case Primitive::slice:
    case Primitive::insert:
    case Primitive::gather:
    case Primitive::scatter_add:
      return axis != term.with.axis;
    default:
      return true;
  }
}

// A term's result has `length` time steps, which are `stride` elements apart in row-major order.
// Returns how far apart they are in an operand, or 0 if that has no such steps. A reshape may have
// merged the steps with their neighbours, so they need not be a whole axis.
LAMINA_LAZY SymInt stride_in_operand(const TermGraph& graph, const TermData& term,
                                     std::size_t operand, const SymInt& length,
                                     const SymInt& stride) {
  if (term.primitive == Primitive::reshape) return stride;
  const Extents& from = graph[term.operands[operand]].extents;
  if (from.rank != term.extents.rank) return 0;
  for (int axis = term.extents.rank; axis-- > 0;) {
    const SymInt after = product(term.extents, axis + 1);
    // The steps are this many positions apart if they lie along this axis.
    const SymInt apart = after.has_batch() ? 0 : exact_quotient(stride, after);
    if (apart == 0) return 0;
    const SymInt extent = term.extents[axis].per_sample();
    if (exact_quotient(extent, length * apart) == 0 || (extent == apart && extent != 1)) continue;
    const int source = term.primitive == Primitive::permute ? term.with.order[axis] : axis;
    const SymInt inner = product(from, source + 1);
    const bool kept = from[source] == term.extents[axis] && keeps_axis(term, operand, axis);
    return kept && !inner.has_batch() ? apart * inner : 0;
  }
  return 0;
}

}  // namespace lamina::inline LAMINA_ISA::detail::trace
