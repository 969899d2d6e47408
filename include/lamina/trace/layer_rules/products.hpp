// Writes the convolutions, the embedding and attention out as terms, for `grad`.
#pragma once

#include <cmath>
#include <limits>

#include "lamina/trace/layer_rules/layer_terms.hpp"

namespace lamina::inline LAMINA_ISA::detail::trace {

// The terms run the layer's own kernels, which take a one-dimensional input as an image of one row.
LAMINA_LAZY Term write_out_convolution(const LayerTerms& layer) {
  const AxisSet height = layer.output().rank() == 3 ? only_axis(2) : 0;
  const auto which = layer.definition.computes == Computes::convolution
                         ? ConvolutionProduct::output
                         : ConvolutionProduct::input_gradient;
  const Term images = unsqueeze(layer.input(), height);
  const Term filters = unsqueeze(layer.tensor(0), height);
  Extents result = layer.output().extents();
  if (height != 0) result.insert(2, 1);
  const Term y = squeeze(convolve(*layer.info.convolution, which, images, filters, result), height);
  return with_bias(y, layer.tensor_along(1, 1));
}

// The padding token is -1 if there is none. Its row gets no gradient.
LAMINA_LAZY Term write_out_embedding(const LayerTerms& layer) {
  const Term table = layer.tensor(0);
  const Term given = check_range(layer.input(), table.extent(0));
  const Term tokens = reshape(given, {product(given.extents())});
  const Term rows = index_select(table, 0, tokens);
  const Term is_padding =
      equal(unsqueeze(tokens, only_axis(1)), static_cast<double>(layer.definition.number));
  return reshape(where(is_padding, detach(rows), rows), layer.output().extents());
}

// The rows are chosen by `positions`, which a Generator shifts to those of the new steps.
LAMINA_LAZY Term write_out_position_embedding(const LayerTerms& layer) {
  const Term x = layer.input();
  const Term table = layer.tensor(0);
  if (x.extent(1) == table.extent(0)) return x + table;
  return x + index_select(table, 0, positions(*x.graph, {x.extent(1)}, 0));
}

// Returns the softmax over the keys of `scores`, which are (batch, head, query, key). A query that
// can see no key gets weights of zero.
LAMINA_LAZY Term attention_weights(const LayerTerms& layer, Term scores) {
  constexpr double hidden_score = -std::numeric_limits<double>::infinity();
  const SymInt length = scores.extent(3);
  Term visible{};
  if (layer.definition.computes == Computes::causal_attention) {
    const Term keys = positions(*scores.graph, {1, 1, length, length}, 3);
    visible = keys <= positions(*scores.graph, {1, 1, length, length}, 2);
  }
  if (layer.count_inputs() == 1) {
    return softmax(visible.exists() ? where(visible, scores, hidden_score) : scores, 3);
  }
  const Term unpadded = unsqueeze(negation(layer.input(1)), only_axis(1) | only_axis(2));
  visible = visible.exists() ? both(visible, unpadded) : unpadded;
  const Term sees_any = reduce(ReductionOp::max, visible, only_axis(3));
  const Term masked = where(visible, scores, where(sees_any, hidden_score, 0));
  return where(sees_any, softmax(masked, 3), 0);
}

LAMINA_LAZY Term write_out_attention(const LayerTerms& layer) {
  const Term x = layer.input();
  const Index heads = layer.definition.number;
  const Index depth = x.extent(2).constant / heads;
  const Term in_weight = layer.tensor(0);
  const Term projected = linear(x, in_weight, layer.tensor(1));
  const Term all_heads =
      transpose(reshape(projected, {x.extent(0), x.extent(1), 3 * heads, depth}), 1, 2);
  const Term queries = slice(all_heads, 1, 0, heads);
  const Term keys = slice(all_heads, 1, heads, heads);
  const Term values = slice(all_heads, 1, 2 * heads, heads);

  const Term scores = multiply_stacks(queries, transpose(keys, 2, 3));
  Term weights = attention_weights(layer, scores * (1 / std::sqrt(static_cast<double>(depth))));
  if (layer.info.dropout_mask != nullptr) {
    // The layer's mask has the keys before the queries.
    const Term mask = reshape(layer.dropout_mask(*layer.info.dropout_mask), weights.extents());
    weights = weights * transpose(mask, 2, 3);
  }
  const Term attended = reshape(transpose(multiply_stacks(weights, values), 1, 2), x.extents());
  const Term out_weight = layer.tensor(2);
  return linear(attended, out_weight, layer.tensor(3));
}

}  // namespace lamina::inline LAMINA_ISA::detail::trace
