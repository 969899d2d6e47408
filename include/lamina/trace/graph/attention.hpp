// Writes attention and rotary embeddings with terms. This form of attention stores all its weights,
// so it serves only where the kernel (trace/attention_node.hpp) cannot, as under `grad`.
#pragma once

#include <limits>

#include "lamina/trace/graph/primitives.hpp"

namespace lamina::inline LAMINA_ISA::detail::trace {

// The operands of an attention, which all have the same batch. The queries, keys and values are
// (batch, length, heads, width). The mask, if it exists, is (batch, heads, queries, keys), and any
// of those extents may be 1. It is added if it is real, and otherwise it hides a key where it is 0.
struct AttentionTerms {
  Term q;
  Term k;
  Term v;
  Term mask{};
  double scale = 1;
  bool causal = false;

  // Returns the extents of the weights as their dropout mask is drawn, with the queries last.
  Extents drawn_extents() const { return {q.extent(0), q.extent(2), k.extent(1), q.extent(1)}; }
};

// Returns the keys or the values as (batch, heads, length, width), with each head repeated for all
// the heads of the queries that it serves.
LAMINA_LAZY Term with_repeated_heads(Term x, SymInt heads) {
  const Term stack = transpose(x, 1, 2);
  if (stack.extent(1) == heads) return stack;
  const Term grouped = unsqueeze(stack, only_axis(2));
  Extents extents = grouped.extents();
  extents[2] = heads.constant / extents[1].constant;
  return reshape(expand(grouped, extents), {x.extent(0), heads, x.extent(1), x.extent(3)});
}

// Returns the softmax over the keys of `scores`, which are (batch, head, query, key). A query that
// can see no key gets weights of zero.
LAMINA_LAZY Term attention_weights(const AttentionTerms& attention, Term scores) {
  constexpr double hidden = -std::numeric_limits<double>::infinity();
  Term visible{};
  if (attention.causal) {
    const Extents square{1, 1, scores.extent(2), scores.extent(3)};
    const Term keys = positions(*scores.graph, square, 3);
    visible = keys <= positions(*scores.graph, square, 2);
  }
  const Term mask = attention.mask;
  if (!mask.exists()) return softmax(visible.exists() ? where(visible, scores, hidden) : scores, 3);
  const bool is_added = mask.type() == ElementType::real;
  if (is_added) scores = scores + mask;
  const Term shown = not_equal(mask, is_added ? hidden : 0);
  visible = visible.exists() ? both(visible, shown) : shown;
  const Term sees_any = reduce(ReductionOp::max, visible, only_axis(3));
  const Term masked = where(visible, scores, where(sees_any, hidden, 0));
  return where(sees_any, softmax(masked, 3), 0);
}

// Returns the result as (batch, queries, heads, width). `dropout`, if it exists, has the factors of
// the weights in the order of `drawn_extents`.
LAMINA_LAZY Term attend_with_terms(const AttentionTerms& attention, Term dropout = {}) {
  const SymInt heads = attention.q.extent(2);
  const Term queries = transpose(attention.q, 1, 2);
  const Term keys = transpose(with_repeated_heads(attention.k, heads), 2, 3);
  Term weights = attention_weights(attention, multiply_stacks(queries, keys) * attention.scale);
  if (dropout.exists()) {
    weights = weights * transpose(reshape(dropout, attention.drawn_extents()), 2, 3);
  }
  return transpose(multiply_stacks(weights, with_repeated_heads(attention.v, heads)), 1, 2);
}

// Rotates each pair (a, b) of features to (a cos - b sin, b cos + a sin). The pairs get an axis of
// their own, so that swapping them is a view and the whole rotation is one elementwise kernel. The
// tables depend only on the extents and the base, so the planner computes them once for all layers.
LAMINA_LAZY Term rotate_by_position(Term x, double base, bool interleaved) {
  TermGraph& graph = *x.graph;
  const int last = x.rank() - 1;
  const Index pairs = x.extent(last).constant / 2;
  const auto count = [&](SymInt extent) {
    return cast(positions(graph, {extent}, 0), ElementType::real);
  };
  // The steps are those of Hugging Face's models, so that single precision rounds the same way.
  const Term frequencies = 1 / pow(base, count(pairs) / static_cast<double>(pairs));
  const Term signs = unsqueeze(2 * count(2) - 1, only_axis(interleaved ? 0 : 1));
  const Term speeds = unsqueeze(frequencies, only_axis(interleaved ? 1 : 0)) * signs;
  const Term angles = unsqueeze(count(x.extent(last - 1)), only_axis(1) | only_axis(2)) * speeds;

  Extents extents = x.extents();
  extents[last] = speeds.extent(0);
  extents.push_back(speeds.extent(1));
  const Term paired = reshape(x, extents);
  const Term direct = paired * cos(angles);
  return reshape(direct + flip(paired, interleaved ? last + 1 : last) * sin(angles), x.extents());
}

}  // namespace lamina::inline LAMINA_ISA::detail::trace
