// Writes `MultiheadAttention` and the node of `scaled_dot_product_attention` out as terms. For
// `grad` the attention itself is terms too. A Generator puts a node of the second kind between the
// projections of the first, so that it can cache the keys and values.
#pragma once

#include <cmath>
#include <cstddef>

#include "lamina/trace/graph/attention.hpp"
#include "lamina/trace/layer_rules/layer_terms.hpp"

namespace lamina::inline LAMINA_ISA::detail::trace {

// Returns the queries, keys and values that a MultiheadAttention projects, and its mask.
LAMINA_LAZY AttentionTerms project_into_heads(const LayerTerms& layer) {
  const bool has_memory = layer.count_inputs() > 1 && layer.input(1).rank() == 3;
  const std::size_t source = has_memory ? 1 : 0;
  const Index heads = layer.definition.number;
  const Index width = layer.input().extent(2).constant;
  const Index depth = width / heads;
  // A Generator can pack or quantise a weight only if it is multiplied whole.
  const Term all = has_memory ? Term{} : linear(layer.input(), layer.tensor(0), layer.tensor(1));
  const auto project = [&](Index third, std::size_t input) {
    const Term x = layer.input(input);
    const auto part_of = [&](Term whole, int axis) {
      return whole.exists() ? slice(whole, axis, third * width, width) : whole;
    };
    const Term y = has_memory ? linear(x, part_of(layer.tensor(0), 0), part_of(layer.tensor(1), 0))
                              : part_of(all, 2);
    return reshape(y, {x.extent(0), x.extent(1), heads, depth});
  };
  AttentionTerms attention{project(0, 0), project(1, source), project(2, source)};
  if (layer.count_inputs() > source + 1) {
    attention.mask = unsqueeze(negation(layer.input(source + 1)), only_axis(1) | only_axis(2));
  }
  attention.scale = 1 / std::sqrt(static_cast<double>(depth));
  attention.causal = layer.definition.computes == Computes::causal_attention;
  return attention;
}

// Applies a MultiheadAttention's output projection to (batch, queries, heads, depth).
LAMINA_LAZY Term project_out_of_heads(const LayerTerms& layer, Term attended) {
  const Term merged = flatten(attended, 2, 3);
  const Term weight = layer.tensor(2);
  return linear(merged, weight, layer.tensor(3));
}

// Attends with terms, and with the dropout mask that the layer's kernel draws.
LAMINA_LAZY Term attend_as_layer(const LayerTerms& layer, const AttentionTerms& attention) {
  if (layer.node().dropout < 0) return attend_with_terms(attention);
  const Extents drawn = attention.drawn_extents();
  return attend_with_terms(
      attention, layer.dropout_mask(*layer.info.dropout_mask, {drawn[0], product(drawn, 1)}));
}

LAMINA_LAZY Term write_out_attention(const LayerTerms& layer) {
  return project_out_of_heads(layer, attend_as_layer(layer, project_into_heads(layer)));
}

LAMINA_LAZY Term write_out_scaled_attention(const LayerTerms& layer) {
  const AttentionCall call = layer.node().attention;
  const Term mask = layer.count_inputs() > 3 ? layer.input(3) : Term{};
  return attend_as_layer(
      layer, {layer.input(0), layer.input(1), layer.input(2), mask, call.scale, call.causal});
}

}  // namespace lamina::inline LAMINA_ISA::detail::trace
