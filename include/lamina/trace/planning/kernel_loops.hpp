// Makes the KernelCall of each kind of term, from the places of its operands. Each call gets the
// simplest loop that covers them, since the kernels are fastest with few, long axes.
#pragma once

#include <utility>
#include <vector>

#include "lamina/trace/planning/formula.hpp"
#include "lamina/trace/planning/kernel_call.hpp"

namespace lamina::inline LAMINA_ISA::detail::trace {

// Puts the axes of a kernel's loop in this order, drops those of extent 1, and merges neighbours
// that are evenly spaced in all the places. The places may have more axes, which stay at the end.
// The axis `kept`, if there is one, is neither dropped nor merged, and this returns its new number.
LAMINA_LAZY int arrange_loop(KernelCall& kernel, Order order, bool with_output, int kept = -1) {
  if (kept >= 0) kept = inverse(order)[kept];
  std::vector<Place*> places;
  for (Place& input : kernel.inputs) push_back(places, &input);
  if (with_output) push_back(places, &kernel.output);
  Extents& loop = kernel.loop;
  loop = permuted(loop, order);
  for (Place* place : places) {
    while (order.rank < place->strides.rank) order.push_back(order.rank);
    place->strides = permuted(place->strides, order);
  }
  for (int axis = loop.rank; axis-- > 0;) {
    if (axis == kept) continue;
    bool merges = axis + 1 < loop.rank && axis + 1 != kept;
    for (const Place* place : places) {
      merges = merges && place->strides[axis] == place->strides[axis + 1] * loop[axis + 1];
    }
    if (!merges && loop[axis] != 1) continue;
    if (merges) loop[axis + 1] = loop[axis + 1] * loop[axis];
    loop.erase(axis);
    for (Place* place : places) place->strides.erase(axis);
    if (axis < kept) --kept;
  }
  return kept;
}

LAMINA_LAZY LAMINA_ONE_COPY KernelCall formula_call(Formula&& formula, const Extents& loop) {
  const auto operations = static_cast<Index>(formula.steps.size() - formula.inputs.size());
  return {.loop = loop,
          .inputs = std::move(formula.inputs),
          .program = ElementProgram{formula.steps},
          .flops = product(loop) * operations};
}

// The loop of an elementwise kernel follows its output's order in memory.
LAMINA_LAZY KernelCall map_call(Formula&& formula, const Extents& extents, const Place& to) {
  KernelCall kernel = formula_call(std::move(formula), extents);
  kernel.output = to;
  arrange_loop(kernel, order_in_memory(to, extents), /*with_output=*/true);
  return kernel;
}

// Reduces a formula with the extents `from`. `order` comes in as the operand's order in memory. The
// reduced axes are moved next to the innermost of them, and `order` goes out as that of the result.
LAMINA_LAZY KernelCall reduction_call(Formula&& formula, const TermData& term, const Extents& from,
                                      Order& order) {
  KernelCall kernel = formula_call(std::move(formula), from);
  kernel.primitive = Primitive::reduce;
  kernel.with = term.with;
  kernel.flops = kernel.flops + product(from);
  const auto is_reduced = [&](int axis) { return contains(term.with.axes, axis); };
  const Order given = std::exchange(order, Order{});
  int end = from.rank;
  while (end > 0 && (!is_reduced(given[end - 1]) || from[given[end - 1]] == 1)) --end;
  for (SymInt* size : {&kernel.outer, &kernel.length, &kernel.inner}) {
    for (int place = 0; place < from.rank; ++place) {
      const SymInt* own = is_reduced(given[place]) ? &kernel.length : &kernel.outer;
      if (size != (place < end ? own : &kernel.inner)) continue;
      order.push_back(given[place]);
      *size = *size * from[given[place]];
    }
  }
  arrange_loop(kernel, order, /*with_output=*/false);
  return kernel;
}

// This is for a cumulative sum or a softmax, whose operand and result are contiguous in this order.
LAMINA_LAZY KernelCall axis_call(const TermData& term, const Order& order) {
  const Extents stored = permuted(term.extents, order);
  const int axis = inverse(order)[term.with.axis];
  return {.primitive = term.primitive,
          .outer = product(stored, 0, axis),
          .length = stored[axis],
          .inner = product(stored, axis + 1),
          .flops = product(stored)};
}

// This is for checking indices and for drawing random numbers. Both need to know which sample an
// element belongs to, and count all the elements as one sample if that is not clear.
LAMINA_LAZY KernelCall sample_call(const TermData& term) {
  const SymInt size = product(term.extents);
  KernelCall kernel{.primitive = term.primitive, .with = term.with, .length = size};
  if (batch_axes(term.extents) == only_axis(0) && size.is_per_sample()) {
    kernel.outer = SymInt::batch();
    kernel.length = size.per_sample();
  }
  return kernel;
}

// All three places must be matrices (`is_matrix`). `depth` is the GEMM's K.
LAMINA_LAZY KernelCall gemm_call(const TermData& term, SymInt depth, const Place& a, const Place& b,
                                 const Place& to) {
  const int last = term.extents.rank - 1;
  // A GEMM writes rows, so a result with contiguous columns is computed as b^T a^T.
  const bool transposed = !is_matrix(to, term.extents, last);
  KernelCall kernel{.primitive = Primitive::matmul,
                    .loop = term.extents,
                    .output = to,
                    .outer = term.extents[transposed ? last : last - 1],
                    .length = depth,
                    .inner = term.extents[transposed ? last - 1 : last]};
  push_back(kernel.inputs, transposed ? b : a);
  push_back(kernel.inputs, transposed ? a : b);
  for (Place* place : {&kernel.inputs.front(), &kernel.inputs.back(), &kernel.output}) {
    if (transposed) std::swap(place->strides[last - 1], place->strides[last]);
  }
  const SymInt size = product(term.extents);
  if (size.degree() + depth.degree() <= 2) kernel.flops = 2 * size * depth;
  for (const int axis : {last, last - 1}) kernel.loop.erase(axis);
  arrange_loop(kernel, plain_order(last - 1), /*with_output=*/true);
  return kernel;
}

}  // namespace lamina::inline LAMINA_ISA::detail::trace
