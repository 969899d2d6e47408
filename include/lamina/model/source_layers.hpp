// Lists the layers that a user wrote, for whatever describes a network: checkpoints, the comparison
// of MPI ranks, and the summary.
//
// A graph with traced layers has more nodes than that. It has one for each function, those that
// `grad` adds, and a second copy of the network if it calls `is_training`. Its nodes are also in
// the order in which the compiler happened to evaluate operands. Nothing that this file returns
// depends on any of those, or on the name of a traced layer's type, which compilers spell
// differently.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "lamina/plan/op_graph.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Returns the values of the layers that run in training, or with `training` false, those of the
// second copy of the network. Each comes after what it reads. A traced layer has one for each
// output.
LAMINA_LAZY std::vector<std::size_t> source_layers(const OpGraph& graph, bool training = true) {
  // The layers' random streams are numbered in the wanted order, and there are no more of them than
  // there are nodes.
  auto by_stream = vector_of<std::size_t>(graph.nodes.size());
  for (std::size_t i = 0; i < graph.nodes.size(); ++i) {
    const OpNode& node = graph.nodes[i];
    if (!node.is_source_layer() || (i < graph.training_nodes) != training) continue;
    by_stream[node.stream] = graph.inputs.size() + i;
  }
  std::vector<std::size_t> values;
  for (const std::size_t value : by_stream) {
    if (value >= graph.inputs.size()) push_back(values, value);
  }
  return values;
}

// A LayerDescriber gives the text with which checkpoints and MPI ranks identify each layer. That
// text is part of the file format.
LAMINA_LAZY class LayerDescriber {
 public:
  explicit LayerDescriber(const OpGraph& graph)
      : layers(source_layers(graph)), graph_(graph), labels_(graph.value_count()) {
    for (std::size_t i = 0; i < layers.size(); ++i) {
      const std::string& path = graph.producer_of(layers[i]).path;
      int use = 1;
      for (std::size_t j = 0; j < i; ++j) use += int{graph.producer_of(layers[j]).path == path};
      labels_[layers[i]] = use == 1 ? path : text(path, " *", use);
    }
  }

  // Returns a layer's path. Later layers with the same path get " *2" and so on, which no path has.
  const std::string& label(std::size_t layer) const { return labels_[layer]; }

  // Returns the name of a layer's type, or "forward" for a traced layer.
  std::string_view kind(std::size_t layer) const {
    return is_traced(layer) ? "forward" : graph_.producer_of(layer).layer->name;
  }

  // Returns text such as ` from "0"`. `sources` are those of the layer's inputs to mention. For a
  // traced layer it lists all the inputs, and then what `forward` returns.
  std::string origin(std::size_t layer, const std::vector<std::size_t>& sources) const {
    const OpNode& node = graph_.producer_of(layer);
    std::string words = " from";
    for (const std::size_t source : is_traced(layer) ? node.stored_sources : sources) {
      append(words, name_of(source));
    }
    if (is_traced(layer)) append(words, text(" through", name_of(node.sources[0])));
    return words;
  }

  // Returns what a checkpoint stores of a layer, such as `Linear from "0" to [8]`.
  std::string stored_text(std::size_t layer) const {
    const OpNode& node = graph_.producer_of(layer);
    return text(kind(layer), origin(layer, node.stored_sources), " to ", node.type.shape);
  }

  // These are the values of the layers that run in training.
  std::vector<std::size_t> layers;

 private:
  bool is_traced(std::size_t layer) const {
    return graph_.producer_of(layer).layer->origin == NodeOrigin::traced_layer;
  }

  // Returns a value's name, after a space. A function's result is named after what it reads.
  std::string name_of(std::size_t value) const {
    if (value < graph_.inputs.size())
      return text(" input ", value, ' ', graph_.inputs[value].shape);
    if (graph_.producer_of(value).is_source_layer()) return text(" \"", labels_[value], '"');
    return text(" (", graph_.type_of(value).shape, " of", operands_of(value), ')');
  }

  // Lists the inputs, layers and tensors that reach a value through functions alone. What `grad`
  // reads is left out, since that depends on how the derivative rules are written.
  std::string operands_of(std::size_t result) const {
    auto reached = vector_of<std::size_t>(graph_.value_count());
    auto tensors = vector_of<const TensorInfo*>(graph_.directory.entries.size());
    bool has_derivative = false;
    reached[result] = 1;
    for (std::size_t value = result + 1; value-- > graph_.inputs.size();) {
      const OpNode& node = graph_.producer_of(value);
      if (reached[value] == 0 || !node.is_function()) continue;
      if (graph_.traced->describe(value).is_derivative) {
        has_derivative = true;
        continue;
      }
      for (const std::size_t source : node.sources) reached[source] = 1;
      for (const TensorSlice& slice : node.slices) {
        const TensorInfo& entry = graph_.directory.entries[slice.entry];
        tensors[entry.stream] = &entry;
      }
    }
    std::string words = has_derivative ? " grad" : "";
    for (std::size_t input = 0; input < graph_.inputs.size(); ++input) {
      if (reached[input] != 0) append(words, name_of(input));
    }
    for (const std::size_t layer : layers) {
      if (reached[layer] != 0) append(words, name_of(layer));
    }
    for (const TensorInfo* entry : tensors) {
      if (entry == nullptr) continue;
      append(words, text(entry->trained() ? " parameter \"" : " buffer \"", entry->name, '"'));
    }
    return words;
  }

  const OpGraph& graph_;
  std::vector<std::string> labels_;
};

}  // namespace lamina::inline LAMINA_ISA::detail
