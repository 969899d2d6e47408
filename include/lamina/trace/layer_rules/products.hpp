// Writes the convolutions and the embedding out as terms, for `grad`.
#pragma once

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

}  // namespace lamina::inline LAMINA_ISA::detail::trace
