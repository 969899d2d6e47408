// Writes built-in layers out as terms, for `grad`. A layer runs with kernels of its own, whose
// backward pass is fast but cannot be differentiated again. A rule computes the same result as a
// layer's forward pass, from the same inputs and parameters, and `grad` differentiates that.
//
// A bound layer chooses its rule with the `Definition` in its traits (layers/layer.hpp). A user's
// layer has no traits, so it never gets a rule, whatever its name is.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "lamina/trace/graph/activations.hpp"
#include "lamina/trace/graph/interpolation.hpp"
#include "lamina/trace/graph/joining.hpp"
#include "lamina/trace/layer_rules/attention.hpp"
#include "lamina/trace/layer_rules/norms.hpp"
#include "lamina/trace/layer_rules/products.hpp"
#include "lamina/trace/layer_rules/windows.hpp"

namespace lamina::inline LAMINA_ISA::detail::trace {

LAMINA_LAZY Term write_out_merge(const LayerTerms& layer) {
  const bool adds = layer.definition.computes == Computes::sum;
  Term y = layer.input();
  for (std::size_t i = 1; i < layer.count_inputs(); ++i) {
    y = apply(adds ? ElementOp::add : ElementOp::multiply, y, layer.input(i));
  }
  return y;
}

LAMINA_LAZY Term write_out_permute(const LayerTerms& layer) {
  Order order{0};
  for (const int axis : layer.info.traits.permutation) order.push_back(axis + 1);
  return permute(layer.input(), order);
}

LAMINA_LAZY Term write_out_concat(const LayerTerms& layer) {
  std::vector<Term> pieces;
  for (std::size_t i = 0; i < layer.count_inputs(); ++i) push_back(pieces, layer.input(i));
  return cat(pieces, layer.definition.axis + 1);
}

LAMINA_LAZY Term write_out_upsample(const LayerTerms& layer) {
  const Computes mode = layer.definition.computes;
  Term y = layer.input();
  for (int axis = y.rank() - 1; axis >= 2; --axis) {
    const SymInt size = layer.output().extent(axis);
    y = mode == Computes::nearest_upsample
            ? resize_nearest(y, axis, size)
            : resize_linear(y, axis, size, mode == Computes::aligned_bilinear_upsample);
  }
  return y;
}

// Returns a term with the same value as the output of a layer. Throws if the layer has no rule.
LAMINA_LAZY Term write_out_layer(const LayerTerms& layer) {
  const Definition& definition = layer.definition;
  const Activation activation = layer.info.traits.activation;
  const Term x = layer.input();
  switch (definition.computes) {
    case Computes::activation:
      if (activation == Activation::relu) return relu(x);
      return activation == Activation::tanh ? tanh(x) : sigmoid(x);
    case Computes::leaky_relu:
      return leaky_relu(x, definition.alpha);
    case Computes::elu:
      return elu(x, definition.alpha);
    case Computes::gelu:
      return gelu(x);
    case Computes::tanh_gelu:
      return tanh_gelu(x);
    case Computes::silu:
      return silu(x);
    case Computes::softplus:
      return softplus(x, definition.beta, definition.threshold);
    case Computes::nearest_upsample:
    case Computes::bilinear_upsample:
    case Computes::aligned_bilinear_upsample:
      return write_out_upsample(layer);
    case Computes::dropout:
      return x * layer.dropout_mask(layer.info, x.extents());
    case Computes::sum:
    case Computes::product:
      return write_out_merge(layer);
    case Computes::reshape:
      return reshape(x, layer.output().extents());
    case Computes::permute:
      return write_out_permute(layer);
    case Computes::concat:
      return write_out_concat(layer);
    case Computes::linear:
      return with_bias(linear(x, layer.tensor(0)), layer.tensor(1));
    case Computes::tied_linear:
      return with_bias(matmul(x, layer.tensor(0)), layer.tensor(1));
    case Computes::convolution:
    case Computes::transposed_convolution:
      return write_out_convolution(layer);
    case Computes::locally_connected:
      return write_out_locally_connected(layer);
    case Computes::embedding:
      return write_out_embedding(layer);
    case Computes::position_embedding:
      return write_out_position_embedding(layer);
    case Computes::attention:
    case Computes::causal_attention:
      return write_out_attention(layer);
    case Computes::scaled_attention:
      return write_out_scaled_attention(layer);
    case Computes::softmax:
      return softmax(x, definition.axis + 1);
    case Computes::log_softmax:
      return log_softmax(x, definition.axis + 1);
    case Computes::standardize:
      return write_out_standardize(layer);
    case Computes::batch_norm:
      return write_out_batch_norm(layer);
    case Computes::layer_norm:
      return write_out_layer_norm(layer);
    case Computes::rms_norm:
      return write_out_rms_norm(layer);
    case Computes::group_norm:
      return write_out_group_norm(layer);
    case Computes::response_norm:
    case Computes::response_norm_within_map:
      return response_norm(x, definition);
    case Computes::max_pool:
    case Computes::average_pool:
      return write_out_pool(layer);
    case Computes::unknown:
      break;
  }
  const std::string& path = layer.node().path;
  fail("grad cannot differentiate through ", layer.info.name,
       path.empty() ? "" : text(" (layer \"", path, "\")"),
       ", whose backward pass is a kernel of its own. Write the layer as a forward function, or ",
       "detach its output if it should count as a constant");
}

}  // namespace lamina::inline LAMINA_ISA::detail::trace
