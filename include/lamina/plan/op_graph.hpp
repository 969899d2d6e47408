// A network with its types erased: one flat list of nodes, which is all that the planner sees.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "lamina/layers/context.hpp"
#include "lamina/plan/arguments.hpp"
#include "lamina/plan/state.hpp"

namespace lamina::inline LAMINA_ISA::detail {

inline std::string joined(std::string_view path, std::string_view name) {
  return text(path, path.empty() ? "" : ".", name);
}

// One sample of a tensor that flows through the network.
struct ValueType {
  std::span<const Index> shape;
  Index size = 1;
  DType type = DType::f32;

  std::size_t bytes() const { return to_size(size) * size_of(type); }
};

using Function = void (*)(const Call&);
using WorkspaceFunction = std::size_t (*)(const Call&);
// Rearranges a layer's weights for a Predictor, once, and returns their bytes. Null only counts.
using PrepareFunction = std::size_t (*)(const Call&, void* memory);

// A layer bound to its inputs, a device and a scalar.
struct LayerInfo {
  std::string_view name;
  Arguments arguments{};
  ValueType output;
  std::span<const Parameter> parameters;
  Traits traits;
  bool built_in = false;  // so its functions only queue work, which a device may record
  Function forward = nullptr;
  Function backward = nullptr;
  WorkspaceFunction workspace = nullptr;
  PrepareFunction prepare = nullptr;
  Function clear_padding = nullptr;  // if it takes lengths or a mask; see padded_inputs.hpp
};

struct OpNode {
  const LayerInfo* layer;
  std::string path;                  // as in "3.body.0"
  std::vector<std::size_t> sources;  // numbers of values
  std::vector<TensorSlice> slices;   // one for each of the layer's parameters
  double dropout = -1;               // its rate, if it has one
  // The sources without any padding that was handed on to it. A checkpoint lists only these.
  std::vector<std::size_t> given{};
};

// The output of a layer or of a composition.
struct NamedOutput {
  std::string path;
  std::size_t value;
};

// Whose parameters a node uses. It adds those that the catalogue lacks.
struct Owners {
  std::string_view of_first;
  std::string_view of_rest;
  bool first_exists = false;
  bool rest_exist = false;
};

// The values are the model's inputs, and then the output of each node.
struct OpGraph {
  DType scalar = DType::f32;
  Function transpose = nullptr;  // the operations that the planner inserts
  Function add = nullptr;
  std::vector<ValueType> inputs{};
  std::vector<OpNode> nodes{};
  std::vector<std::size_t> outputs{};
  std::vector<NamedOutput> named_outputs{};
  TensorDirectory directory{};
  // Stays the same when a copy is revised.
  std::shared_ptr<const void> lineage = std::make_shared<char>();

  std::size_t value_count() const { return inputs.size() + nodes.size(); }

  const ValueType& type_of(std::size_t value) const {
    return value < inputs.size() ? inputs[value] : nodes[value - inputs.size()].layer->output;
  }

  // Returns the number of the node's output.
  std::size_t append(const LayerInfo& layer, const std::string& path,
                     std::span<const std::size_t> sources, const Owners& owners) {
    OpNode& node = nodes.emplace_back(OpNode{&layer, path, {}, {}, layer.traits.dropout});
    node.sources.assign(sources.begin(), sources.end());
    for (const Parameter& parameter : layer.parameters) {
      const bool first = node.slices.empty();
      TensorSlice& slice = node.slices.emplace_back();
      if (parameter.role == Parameter::Role::absent) continue;
      const std::string name = joined(first ? owners.of_first : owners.of_rest, parameter.name);
      const bool exists = first ? owners.first_exists : owners.rest_exist;
      TensorInfo& entry = exists ? directory.at(name) : directory.add(name, parameter, scalar);
      entry.shared = exists;
      // A matrix in a file under a Transposed node's name could be either way round.
      const bool transposed =
          first && owners.of_first != owners.of_rest && entry.shape().size() == 2;
      if (exists && !transposed) entry.aliases.push_back(joined(path, parameter.name));
      slice = {.offset = entry.offset,
               .size = entry.size(),
               .role = parameter.role,
               .entry = to_size(&entry - directory.entries.data())};
    }
    return value_count() - 1;
  }

  // Whether another node uses one of this one's tensors.
  bool shares(const OpNode& node) const {
    return std::any_of(node.slices.begin(), node.slices.end(), [&](const TensorSlice& one) {
      return one.size > 0 && directory.entries[one.entry].shared;
    });
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail
