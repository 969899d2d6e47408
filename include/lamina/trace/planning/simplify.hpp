// Defines the graph that a planner copies terms into, and derives the backward pass in. It
// simplifies each term as it is added, and merges it with any equal term. Derivative rules repeat
// many expressions, so this removes much of the work of a nested `grad`.
//
// A simplification changes no value, except perhaps the sign of a zero.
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
    std::size_t list = count == 0 ? 0 : term.operands[to_size(count - 1)] + 1;
    // These terms are never equal to another, so each is put in its own list.
    if (term.primitive == Primitive::external || term.primitive == Primitive::random) {
      list = size() + 1;
    }
    if (newest_.size() == size() + 1) push_back(newest_, no_term);
    for (TermId id = newest_[list]; id != no_term; id = older_[id]) {
      const TermData& old = (*this)[id];
      if (old.primitive == term.primitive && old.operands == term.operands &&
          old.type == term.type && old.extents == term.extents && old.with == term.with) {
        return id;
      }
    }
    push_back(older_, std::exchange(newest_[list], size()));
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

  TermId simplify_element(TermData& term) {
    auto& [a, b, c] = term.operands;
    const ElementOp op = term.with.op;
    if ((op == ElementOp::add || op == ElementOp::multiply) && a > b) std::swap(a, b);
    if (op == ElementOp::add) return fills_gap(a, b) || fills_gap(b, a) ? join(a, b) : no_term;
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

  // Returns whether `one` is a single piece inserted into zeros, and `many` is any number of pieces
  // inserted into zeros, elsewhere along the same axis. The gradients of slices have this form.
  LAMINA_NOINLINE bool fills_gap(TermId many, TermId one) const {
    const TermData& piece = (*this)[one];
    if (piece.primitive != Primitive::insert || !is_constant((*this)[piece.operands[0]], 0)) {
      return false;
    }
    const auto ends_before = [&](const TermData& left, const TermData& right) {
      const SymInt length = (*this)[left.operands[1]].extents[left.with.axis];
      const SymInt gap = right.with.start - left.with.start - length;
      return left.with.step == 1 && right.with.step == 1 && gap.is_static() && gap.constant >= 0;
    };
    for (; (*this)[many].primitive == Primitive::insert; many = (*this)[many].operands[0]) {
      const TermData& other = (*this)[many];
      if (other.with.axis != piece.with.axis) return false;
      if (!ends_before(other, piece) && !ends_before(piece, other)) return false;
    }
    return is_constant((*this)[many], 0);
  }

  // Turns such a sum into one more insert. The gradient of a sequence that is read step by step
  // then costs as much as the sequence, and not that for every step.
  TermId join(TermId a, TermId b) {
    if (!fills_gap(a, b)) std::swap(a, b);
    TermData piece = (*this)[b];
    piece.operands[0] = a;
    return add(piece);
  }

  // These link the terms that have the same last operand, from the newest to the oldest. List 0 is
  // for the terms that have no operands, and list i + 1 is for the operand i.
  std::vector<TermId> newest_{no_term};
  std::vector<TermId> older_;
};

}  // namespace lamina::inline LAMINA_ISA::detail::trace
