// Defines the graph that a planner copies terms into, and derives the backward pass in. It
// simplifies each term as it is added, and merges it with any equal term. Derivative rules repeat
// many expressions, so this removes much of the work of a nested `grad`.
//
// No simplification changes a result, for any input.
#pragma once

#include <utility>
#include <vector>

#include "lamina/trace/graph/primitives.hpp"

namespace lamina::inline LAMINA_ISA::detail::trace {

class SimplifyingGraph final : public TermGraph {
 public:
  TermId add(const TermData& given) override {
    TermData term = given;
    const TermId simpler = simplify(term);
    if (simpler != no_term) return simpler;
    // Equal terms have the same last operand, so only the terms in that operand's list can match.
    const int count = term.count_operands();
    const std::size_t list = count == 0 ? 0 : term.operands[to_size(count - 1)] + 1;
    for (TermId id = newest_[list]; id != no_term; id = older_[id]) {
      const TermData& old = (*this)[id];
      if (old.primitive == term.primitive && old.operands == term.operands &&
          old.type == term.type && old.extents == term.extents && old.with == term.with) {
        return id;
      }
    }
    push_back(older_, std::exchange(newest_[list], size()));
    push_back(newest_, no_term);
    return append(term);
  }

 private:
  // Returns another term with the same value, or else rewrites `term` in place if it can.
  TermId simplify(TermData& term) {
    if (is_view(term.primitive)) return simplify_view(term);
    if (term.primitive == Primitive::element) return simplify_element(term);
    const Term a{this, term.operands[0]};
    if (term.primitive != Primitive::matmul || a.extent(a.rank() - 1) != 1) return no_term;
    // An outer product is elementwise, so it can be fused with its readers.
    return (a * Term{this, term.operands[1]}).id;
  }

  TermId simplify_view(TermData& view) {
    TermData from = (*this)[view.operands[0]];
    if (from.primitive == Primitive::constant) {
      from.extents = view.extents;
      return add(from);
    }
    if (view.primitive == Primitive::slice || view.primitive == Primitive::detach) return no_term;
    if (from.primitive == view.primitive) {
      view.operands[0] = from.operands[0];
      view.with.order = permuted(from.with.order, view.with.order);
    }
    const bool same = view.primitive == Primitive::permute
                          ? view.with.order == plain_order(view.extents.rank)
                          : view.extents == (*this)[view.operands[0]].extents;
    return same ? view.operands[0] : no_term;
  }

  TermId simplify_element(TermData& term) const {
    auto& [a, b, c] = term.operands;
    const ElementOp op = term.with.op;
    if ((op == ElementOp::add || op == ElementOp::multiply) && a > b) std::swap(a, b);
    const TermData& first = (*this)[a];
    if (op == ElementOp::where && first.primitive == Primitive::constant) {
      return first.with.number != 0 ? b : c;
    }
    if (op == ElementOp::multiply && is_constant(first, 1)) return b;
    if ((op == ElementOp::multiply || op == ElementOp::divide) && is_constant((*this)[b], 1)) {
      return a;
    }
    const bool negated = first.primitive == Primitive::element && first.with.op == op;
    return op == ElementOp::negate && negated ? first.operands[0] : no_term;
  }

  // These link the terms that have the same last operand, from the newest to the oldest. List 0 is
  // for the terms that have no operands, and list i + 1 is for the operand i.
  std::vector<TermId> newest_{no_term};
  std::vector<TermId> older_;
};

}  // namespace lamina::inline LAMINA_ISA::detail::trace
