// Implements reverse-mode differentiation of terms. Every rule is written with terms, so a gradient
// is a term like any other, and can be differentiated again. `grad` uses this while a function is
// traced, and the planner uses it for the backward pass of training.
#pragma once

#include <cstddef>
#include <vector>

#include "lamina/trace/graph/primitives.hpp"

namespace lamina::inline LAMINA_ISA::detail::trace {

// Returns whether a gradient can pass from a term to one of its operands.
LAMINA_ONE_COPY inline bool passes_gradient(const TermGraph& graph, TermId id, int operand) {
  const TermData& term = graph[id];
  if (term.type != ElementType::real || term.primitive == Primitive::detach) return false;
  if (term.primitive == Primitive::element && is_piecewise_constant(term.with.op)) return false;
  return graph[term.operands[to_size(operand)]].type == ElementType::real;
}

// Returns the gradient of the operand of a reshape, a permutation, a broadcast or a slice.
LAMINA_LAZY Term view_gradient(const TermData& view, Term x, Term dy) {
  if (view.primitive == Primitive::reshape) return reshape(dy, x.extents());
  if (view.primitive == Primitive::permute) return permute(dy, inverse(view.with.order));
  if (view.primitive == Primitive::slice) {
    return insert(full_like(x, 0), dy, view.with.axis, view.with.start, view.with.step);
  }
  AxisSet stretched = 0;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.extent(axis) != view.extents[axis]) stretched |= only_axis(axis);
  }
  return stretched == 0 ? dy : sum(dy, stretched);
}

// Returns the gradient of one operand of a product of a convolution, which is another of the three.
LAMINA_LAZY Term convolution_gradient(const Attributes& with, bool first, Term a, Term b, Term dy) {
  using enum ConvolutionProduct;
  const auto& kernels = *static_cast<const ErasedConvolution*>(with.address);
  const auto compute = [&](ConvolutionProduct which, Term image, Term other) {
    return convolve(kernels, which, image, other, (first ? a : b).extents());
  };
  if (with.product == output) {
    return first ? compute(input_gradient, dy, b) : compute(weight_gradient, a, dy);
  }
  if (with.product == input_gradient) {
    return first ? compute(output, dy, b) : compute(weight_gradient, dy, a);
  }
  return first ? compute(input_gradient, b, dy) : compute(output, a, dy);
}

// Returns the gradient of one operand of `node`, given the node's gradient dy. `y` is the node
// itself, or another term with the same value that is cheaper to read.
LAMINA_LAZY Term operand_gradient(Term node, int operand, Term y, Term dy) {
  const TermData term = node.data();
  const Attributes& with = term.with;
  const Term a = node.operand(0);
  const Term b = node.operand(1);
  const int last = term.extents.rank - 1;
  switch (term.primitive) {
    case Primitive::element:
      return element_gradient(node, operand, y, dy);
    case Primitive::insert:
      return operand == 0 ? dy : slice(dy, with.axis, with.start, b.extent(with.axis), with.step);
    case Primitive::reduce: {
      if (with.reduction == ReductionOp::sum) return expand(dy, a.extents());
      // The elements that tie for a maximum or a minimum share its gradient equally.
      const Term chosen = cast(equal(a, y), ElementType::real);
      return dy / sum(chosen, with.axes) * chosen;
    }
    case Primitive::cumsum:
      return flip(cumsum(flip(dy, with.axis), with.axis), with.axis);
    case Primitive::softmax:
      return y * (dy - sum(y * dy, only_axis(with.axis)));
    case Primitive::log_softmax: {
      const Term total = sum(dy, only_axis(with.axis));
      return dy - exp(y) * total;
    }
    case Primitive::gather:
      return scatter_add(full_like(a, 0), with.axis, b, dy);
    case Primitive::scatter_add:
      return operand == 0 ? dy : gather(dy, with.axis, b);
    case Primitive::matmul:
      return operand == 0 ? multiply_stacks(dy, transpose(b, last - 1, last))
                          : multiply_stacks(transpose(a, last - 1, last), dy);
    case Primitive::convolution:
      return convolution_gradient(with, operand == 0, a, b, dy);
    default:
      return view_gradient(term, a, dy);
  }
}

// A Backpropagation holds the state of one differentiation. The caller marks the terms whose
// gradients it needs with `require`, and calls `inherit` on the later terms in order. It then gives
// the results their gradients with `add`, and calls `pass_on` for each term from last to first.
class Backpropagation {
 public:
  explicit Backpropagation(TermGraph& graph) : graph_(graph) {}

  // This is PyTorch's `requires_grad`.
  bool is_required(TermId id) { return state_of(id).required; }
  void require(TermId id) { state_of(id).required = true; }

  // Marks a term as required if a gradient can pass from it to a term that is.
  LAMINA_LAZY LAMINA_ONE_COPY void inherit(TermId id) {
    for (int i = 0; i < graph_[id].count_operands(); ++i) {
      if (is_required(graph_[id].operands[to_size(i)]) && passes_gradient(graph_, id, i)) {
        require(id);
      }
    }
  }

  // Returns the sum of the gradients that a term has got. It does not exist if there are none.
  Term gradient_of(TermId id) { return {&graph_, state_of(id).gradient}; }

  LAMINA_LAZY LAMINA_ONE_COPY void add(TermId id, Term gradient) {
    const Term before = gradient_of(id);
    const Term total = before.exists() ? before + gradient : gradient;
    state_of(id).gradient = total.id;
  }

  // Passes the gradient of a term on to its operands. `value` is as `y` in `operand_gradient`.
  LAMINA_LAZY LAMINA_ONE_COPY void pass_on(TermId id, TermId value) {
    const Term node{&graph_, id};
    const Term dy = gradient_of(id);
    if (!dy.exists()) return;
    for (int i = 0; i < graph_[id].count_operands(); ++i) {
      const TermId operand = node.operand(i).id;
      if (!is_required(operand) || !passes_gradient(graph_, id, i)) continue;
      add(operand, operand_gradient(node, i, Term{&graph_, value}, dy));
    }
  }

 private:
  struct State {
    bool required = false;
    TermId gradient = no_term;
  };

  LAMINA_LAZY LAMINA_ONE_COPY State& state_of(TermId id) {
    while (states_.size() <= id) push_back(states_, State{});
    return states_[id];
  }

  TermGraph& graph_;
  std::vector<State> states_;
};

}  // namespace lamina::inline LAMINA_ISA::detail::trace
