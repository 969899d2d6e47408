// Writes built-in layers out as terms, for `grad`. A layer runs with kernels of its own, whose
// backward pass is fast but cannot be differentiated again. Each rule here computes the same result
// as a layer's forward pass, from the same inputs and parameters, and `grad` differentiates that.
#pragma once

#include <cstddef>
#include <string_view>

#include "lamina/trace/graph/derivatives.hpp"
#include "lamina/trace/tracer.hpp"

namespace lamina::inline LAMINA_ISA::detail::trace {

// Returns the terms that compute the output of the layer with this value. The last of them is the
// result. Throws if the layer has no rule.
LAMINA_LAZY Term write_out_layer(Tracer& tracer, std::size_t value) {
  // The node is copied, because the graph grows.
  const OpNode node = tracer.writer.graph().producer_of(value);
  const LayerInfo& layer = *node.layer;
  const Term x = tracer.term_at(node.sources[0]);
  if (layer.traits.kind == Kind::view) return reshape(x, tracer.term_at(value).extents());
  if (layer.traits.activation == Activation::relu) return relu(x);
  if (layer.traits.activation == Activation::tanh) return tanh(x);
  if (layer.traits.activation == Activation::sigmoid) return sigmoid(x);
  if (layer.traits.kind == Kind::add) return x + tracer.term_at(node.sources[1]);
  if (layer.built_in && layer.name == "Linear") {
    const Term weight = tracer.tensor_at(node.slices[0].entry);
    return linear(x, weight,
                  node.slices[1].size > 0 ? tracer.tensor_at(node.slices[1].entry) : Term{});
  }
  fail("grad cannot differentiate through ", layer.name, " (layer \"", node.path, "\")");
}

}  // namespace lamina::inline LAMINA_ISA::detail::trace
