// Splits a parameter's gradient into terms that kernels can add straight to the model's gradients,
// so that a GEMM or a scatter needs no temporary as large as the parameter.
#pragma once

#include <cstddef>
#include <vector>

#include "lamina/trace/graph/views.hpp"
#include "lamina/trace/planning/place.hpp"

namespace lamina::inline LAMINA_ISA::detail::trace {

// An Update is a term to be added to a parameter's gradient, or to a part of it.
struct Update {
  Place to{};
  TermId term = no_term;
  // This links the updates that run at the same point of the backward pass.
  std::size_t next = 0;
};

// Appends updates that together do the same as `whole`. A sum gives two of them, and a view or an
// insert is applied to the destination instead.
LAMINA_LAZY void split_into_updates(const TermGraph& terms, const Update& whole,
                                    std::vector<Update>& updates) {
  std::vector<Update> parts;
  push_back(parts, whole);
  // Sums that share their operands could be split an exponential number of times.
  std::size_t sums = 0;
  while (!parts.empty()) {
    const Update part = parts.back();
    parts.pop_back();
    const TermData& term = terms[part.term];
    Update inner{.term = term.operands[0]};
    if (term.primitive == Primitive::reshape) {
      inner.to = reshaped(part.to, term.extents, terms[inner.term].extents);
    } else if (term.primitive == Primitive::permute) {
      inner.to = part.to;
      inner.to.strides = permuted(part.to.strides, inverse(term.with.order));
    } else if (term.primitive == Primitive::insert && is_constant(terms[inner.term], 0)) {
      inner = Update{window_of(part.to, term.with), term.operands[1]};
    } else if (term.primitive == Primitive::element && term.with.op == ElementOp::add &&
               ++sums < terms.size()) {
      inner.to = part.to;
      push_back(parts, Update{part.to, term.operands[1]});
    }
    const bool is_split = inner.to.base != Base::nowhere;
    push_back(is_split ? parts : updates, is_split ? inner : part);
  }
}

}  // namespace lamina::inline LAMINA_ISA::detail::trace
