// Gives the inputs and the nodes of a network with dynamic extents their symbolic sizes.
// layers/sizes.hpp has the rules. Only a network with such extents compiles this file's functions.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "lamina/core/symbol_table.hpp"
#include "lamina/plan/op_graph.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Returns the graph's symbols, which it gets now if it has none. `path` is as in `Symbols`.
LAMINA_LAZY Symbols& symbols_for(OpGraph& graph, const std::string& path) {
  if (graph.symbols == nullptr) graph.symbols = std::make_shared<SymbolTable<>>();
  graph.symbols->path = &path;
  return *graph.symbols;
}

// Gives a type these extents for one sample.
LAMINA_LAZY void set_extents(ValueType& type, Symbols& symbols,
                             const std::vector<SymInt>& extents) {
  type.extents = symbols.keep(extents);
  type.size = 1;
  for (const SymInt& extent : extents) type.size = type.size * extent;
}

// Gives each dynamic extent of the graph's inputs a symbol.
LAMINA_LAZY void size_inputs(OpGraph& graph, const std::string& path) {
  Symbols& symbols = symbols_for(graph, path);
  std::size_t position = 0;
  for (ValueType& input : graph.inputs) {
    std::vector<SymInt> extents;
    for (const Index extent : input.shape) {
      push_back(extents, extent == dynamic ? symbols.length(position++) : extent);
    }
    set_extents(input, symbols, extents);
  }
}

// Returns those of the extents that a layer's shape declares as dynamic.
LAMINA_LAZY std::vector<SymInt> dynamic_among(const std::vector<SymInt>& extents,
                                              std::span<const Index> declared) {
  std::vector<SymInt> found;
  for (std::size_t axis = 0; axis < declared.size(); ++axis) {
    if (declared[axis] == dynamic) push_back(found, extents[axis]);
  }
  return found;
}

// Sets the type and the counts of a layer's node from the types of its sources. Throws if the
// extents can never suit the layer.
LAMINA_LAZY void size_node(OpGraph& graph, OpNode& node) {
  const LayerInfo& layer = *node.layer;
  Symbols& symbols = symbols_for(graph, node.path);
  LayerSizes sizes{counts_of(layer.traits), layer.name};
  for (const std::size_t source : node.sources) {
    const ValueType& type = graph.type_of(source);
    if (type.size.has_batch()) {
      fail(layer.name, " (layer \"", node.path, "\") needs the batch on axis 0 and no other axis");
    }
    push_back(sizes.inputs, type.all_extents());
  }
  const std::vector<SymInt> first = dynamic_among(sizes.inputs[0], layer.input_shapes[0]);
  for (const SymInt& extent : first) {
    for (SymInt* count :
         {&sizes.saved_scalars, &sizes.saved_bytes, &sizes.relu_mask_scalars, &sizes.flops}) {
      *count = *count * extent;
    }
  }
  std::size_t used = 0;
  for (const Index extent : layer.output.shape) {
    push_back(sizes.output, extent == dynamic && used < first.size() ? first[used++] : extent);
  }
  if (layer.sizes != nullptr) layer.sizes(sizes);
  for (std::size_t i = 1; layer.sizes == nullptr && i < sizes.inputs.size(); ++i) {
    const std::vector<SymInt> other = dynamic_among(sizes.inputs[i], layer.input_shapes[i]);
    for (std::size_t j = 0; j < other.size() && j < first.size(); ++j) {
      sizes.require_equal(first[j], other[j]);
    }
  }
  if (std::count(sizes.output.begin(), sizes.output.end(), SymInt{dynamic}) > 0) {
    fail(layer.name, " has more dynamic extents in its output than in its first input");
  }
  set_extents(node.type, symbols, sizes.output);
  node.counts = sizes;
}

}  // namespace lamina::inline LAMINA_ISA::detail
