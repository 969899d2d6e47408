// Translates between the terms of traced code and the nodes of a model's OpGraph, which describe
// the same values. The planner's fusion, checkpoints and summaries read only the nodes.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "lamina/plan/op_graph.hpp"
#include "lamina/trace/graph/primitives.hpp"

namespace lamina::inline LAMINA_ISA::detail::trace {

constexpr LayerInfo function_info(std::string_view name, const Traits& traits) {
  return {.name = name,
          .output = {},
          .parameters = {},
          .traits = traits,
          .built_in = true,
          .origin = NodeOrigin::function};
}

constexpr LayerInfo activation_info(std::string_view name, Activation activation) {
  return function_info(name,
                       {.kind = Kind::activation, .layout = Layout::any, .activation = activation});
}

// Returns what the planner's fusion must know about a function. Those that a layer can absorb look
// like the layer that does the same.
LAMINA_LAZY const LayerInfo& info_for(const TermGraph& terms, const TermData& term) {
  static constexpr std::array infos{
      function_info("function", {}),
      function_info("Softmax", {}),
      function_info("function", {.layout = Layout::any}),
      function_info("Add", {.kind = Kind::add, .layout = Layout::any}),
      activation_info("ReLU", Activation::relu),
      activation_info("Tanh", Activation::tanh),
      activation_info("Sigmoid", Activation::sigmoid)};
  const auto& [any, softmax, elementwise, add, relu, tanh, sigmoid] = infos;
  if (term.primitive != Primitive::element) {
    return term.primitive == Primitive::softmax ? softmax : any;
  }
  const auto is_whole = [&](TermId operand) {
    const Primitive primitive = terms[operand].primitive;
    return primitive != Primitive::constant && primitive != Primitive::expand;
  };
  const ElementOp op = term.with.op;
  if (op == ElementOp::add && is_whole(term.operands[0]) && is_whole(term.operands[1])) return add;
  if (op == ElementOp::relu) return relu;
  if (op == ElementOp::tanh) return tanh;
  return op == ElementOp::sigmoid ? sigmoid : elementwise;
}

// Returns the term for the first value of the graph that has none yet.
LAMINA_LAZY TermData term_for(const OpGraph& graph, TermGraph& terms) {
  const std::size_t value = terms.size();
  if (value >= graph.inputs.size() &&
      graph.producer_of(value).layer->traits.kind == Kind::identity) {
    return reading(Primitive::reshape, {&terms, graph.producer_of(value).sources[0]});
  }
  const ValueType& type = graph.type_of(value);
  TermData term{.type = element_type_of(type.type), .extents = {type.rows}};
  for (std::size_t axis = 0; axis < type.shape.size(); ++axis)
    term.extents.push_back(type.extent(axis));
  return term;
}

// A NodeShape holds what the ValueType of a function's node points to.
struct NodeShape {
  std::array<Index, max_axes> shape{};
  Extents extents{};

  // Keeps a term's extents, and returns the type of its node.
  LAMINA_LAZY ValueType describe(const Extents& of_term, DType type) {
    extents = of_term;
    for (int axis = 0; axis < extents.rank; ++axis)
      shape[to_size(axis)] = extents[axis].as_extent();
    const std::size_t row_rank = to_size((std::max)(extents.rank - 1, 0));
    return {.shape = {shape.data() + 1, row_rank},
            .size = product(extents, 1),
            .type = type,
            .rows = extents.rank > 0 ? extents[0] : SymInt{1},
            .extents = {extents.begin() + 1, row_rank}};
  }
};

// Adds the node for the first term that has none yet. The node's shape is kept in `kept`.
LAMINA_LAZY void add_function_node(OpGraph& graph, const TermGraph& terms, std::string_view path,
                                   NodeShape& kept) {
  const TermData& term = terms[graph.value_count()];
  OpNode& node = graph.nodes.emplace_back();
  node.layer = &info_for(terms, term);
  assign(node.path, path);
  for (const TermId operand : term.operands) {
    if (operand != no_term) push_back(node.sources, operand);
  }
  node.type = kept.describe(term.extents, storage_of(term.type, graph.scalar));
  if (mixes_samples(terms, term)) node.mixes_samples = term.function;
  if (term.primitive == Primitive::random)
    node.stream = static_cast<std::uint32_t>(term.with.number);
  if (term.primitive == Primitive::parameter) {
    push_back(node.slices, graph.slice_of(graph.directory.entries[to_size(term.with.number)]));
  }
}

// Returns the positions of the nodes from `first` on, so that each comes after what it reads. The
// order follows the operands of the `outputs` from left to right, and unused nodes come last.
LAMINA_LAZY std::vector<std::size_t> order_by_use(const OpGraph& graph, std::size_t first,
                                                  std::span<const std::size_t> outputs) {
  // For each node, this counts the sources that have been visited, and then the node itself.
  auto visits = vector_of<std::size_t>(graph.nodes.size() - first);
  std::vector<std::size_t> order;
  std::vector<std::size_t> path;
  for (std::size_t root = 0; root < outputs.size() + visits.size(); ++root) {
    const std::size_t start = graph.inputs.size() + first;
    push_back(path, root < outputs.size() ? outputs[root] : start + root - outputs.size());
    while (!path.empty()) {
      const std::size_t value = path.back();
      const std::size_t visit = value < start ? no_value : visits[value - start]++;
      const std::size_t sources = value < start ? 0 : graph.producer_of(value).sources.size();
      if (visit < sources) {
        push_back(path, graph.producer_of(value).sources[visit]);
        continue;
      }
      if (visit == sources) push_back(order, value - graph.inputs.size());
      path.pop_back();
    }
  }
  return order;
}

// Numbers the random streams of a traced layer's nodes and new tensors again, in the order of
// `order_by_use`. Compilers evaluate the operands of `f(x) + g(x)` in different orders, and that
// must change neither the initial weights nor any later random number.
LAMINA_LAZY void number_streams(OpGraph& graph, const TermGraph& terms, std::size_t first_node,
                                std::size_t first_tensor, std::span<const std::size_t> outputs) {
  const auto is_random = [&](std::size_t node) {
    return terms[graph.inputs.size() + node].primitive == Primitive::random;
  };
  std::uint32_t next_layer = 0;
  std::uint32_t next_function = 0;
  for (std::size_t node = graph.nodes.size(); node-- > first_node;) {
    if (graph.nodes[node].is_source_layer()) next_layer = graph.nodes[node].stream;
    if (is_random(node)) next_function = graph.nodes[node].stream;
  }
  std::vector<TensorInfo>& tensors = graph.directory.entries;
  auto numbered = vector_of<std::size_t>(tensors.size());
  auto next_tensor = static_cast<std::uint32_t>(first_tensor);
  for (const std::size_t position : order_by_use(graph, first_node, outputs)) {
    OpNode& node = graph.nodes[position];
    if (node.is_source_layer()) node.stream = next_layer++;
    if (is_random(position)) node.stream = next_function++;
    for (const TensorSlice& slice : node.slices) {
      if (slice.size == 0 || slice.entry < first_tensor || numbered[slice.entry]++ > 0) continue;
      tensors[slice.entry].stream = next_tensor++;
    }
  }
  for (std::size_t position = first_node; position < graph.nodes.size(); ++position) {
    OpNode& node = graph.nodes[position];
    if (node.repeats != no_value) node.stream = graph.producer_of(node.repeats).stream;
  }
}

}  // namespace lamina::inline LAMINA_ISA::detail::trace
