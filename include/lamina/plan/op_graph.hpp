// An OpGraph is a network with its C++ types erased: a flat list of nodes, one for each layer, in
// the order in which they run. Lowering (network/lowering/) builds it when a model is constructed,
// and it is all that the planner (planner.hpp) knows about the network.
//
// A "value" is a tensor that flows through the network, and it is identified by a number. The
// model's inputs are numbered first. The output of each node follows, in the order of the nodes.
#pragma once

#include <cstddef>
#include <limits>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "lamina/core/vectors.hpp"
#include "lamina/layers/context.hpp"
#include "lamina/plan/arguments.hpp"
#include "lamina/plan/state.hpp"

namespace lamina::inline LAMINA_ISA::detail {

inline constexpr std::size_t no_value = (std::numeric_limits<std::size_t>::max)();

// Returns "path.name", or only the name if the path is empty.
LAMINA_ONE_COPY inline std::string join_path(std::string_view path, std::string_view name) {
  return text(path, std::string_view{path.empty() ? "" : "."}, name);
}

// A ValueType gives the shape and the element type of one sample of a value.
struct ValueType {
  std::span<const Index> shape;
  Index size = 1;
  DType type = DType::f32;

  std::size_t bytes() const { return to_size(size) * size_of(type); }
};

// An OpFunction runs one operation, such as a layer's forward pass, on a whole batch.
using OpFunction = void (*)(const Call&);
// A WorkspaceFunction returns the bytes of scratch memory that a layer needs, in either pass.
using WorkspaceFunction = std::size_t (*)(const Call&);
// A PrepareFunction packs or transforms a layer's weights into `memory` and returns the bytes that
// they take. If `memory` is null, it only returns the size. A Predictor does this once.
using PrepareFunction = std::size_t (*)(const Call&, void* memory);

struct OpGraph;
struct PaddedAxis;

// A LayerInfo describes a layer for particular input shapes, a device and a scalar type. It is a
// compile-time constant, and all nodes with the same layer and inputs point to the same one.
struct LayerInfo {
  std::string_view name;
  // A checkpoint stores these template arguments, to detect that the network has changed.
  Arguments arguments{};
  ValueType output;
  std::span<const Parameter> parameters;
  Traits traits;
  // A built-in layer's functions only queue work on the device, so a CUDA graph can capture them.
  // A user's layer may do anything.
  bool built_in = false;
  // An identity or a reshape has no forward or backward function, since the planner drops it.
  OpFunction forward = nullptr;
  OpFunction backward = nullptr;
  WorkspaceFunction workspace = nullptr;
  PrepareFunction prepare = nullptr;
  // A layer that takes lengths or a mask has these two functions, which padded_inputs.hpp explains.
  // The planner reaches them only through the layer, so a program without such layers compiles
  // neither.
  std::vector<PaddedAxis> (*find_padded_axes)(const OpGraph&) = nullptr;
  OpFunction clear_padding = nullptr;
};

// An OpNode is one use of a layer in the network.
struct OpNode {
  const LayerInfo* layer = nullptr;
  // The path is the layer's name as PyTorch would give it, such as "3.body.0".
  std::string path{};
  // These are the values that the layer reads.
  std::vector<std::size_t> sources{};
  // These say where each of the layer's parameters and buffers is stored.
  std::vector<TensorSlice> slices{};
  // The dropout rate is negative if the layer has none.
  double dropout = -1;
  // These are the sources that a checkpoint lists. They leave out lengths and masks that reached
  // the layer by bypassing an earlier layer, because version 1 of the format omits those.
  std::vector<std::size_t> stored_sources{};
};

// A NamedOutput records which value the layer or composition with this path produces, so that
// `predict<"path">` can stop there.
struct NamedOutput {
  std::string path;
  std::size_t value = 0;
};

// A ParameterOwners gives the paths that a new node's parameters are named after. Both are normally
// the node's own path. A `Shared` node takes all of its parameters from an earlier node, and a
// `Transposed` node takes only the first, its weight.
struct ParameterOwners {
  std::string_view of_first;
  std::string_view of_rest;
  // These say that the parameters are in the directory already, and must not be added again.
  bool first_exists = false;
  bool rest_exist = false;
};

struct OpGraph {
  DType scalar = DType::f32;
  // The planner inserts these two operations, to change a layout and to sum two gradients. The
  // second is null if the network has no branches.
  OpFunction transpose = nullptr;
  OpFunction add = nullptr;
  std::vector<ValueType> inputs{};
  std::vector<OpNode> nodes{};
  // These are the values that the model returns.
  std::vector<std::size_t> outputs{};
  std::vector<NamedOutput> named_outputs{};
  TensorDirectory directory{};
  // This token is shared by a graph and all of its copies, including those with other layers frozen
  // or other dropout rates. `Model::backward` uses it to recognise a pass from an unrelated model.
  std::shared_ptr<const void> lineage{};

  std::size_t value_count() const { return inputs.size() + nodes.size(); }

  // Returns the node that computes `value`, which must not be an input.
  const OpNode& producer_of(std::size_t value) const { return nodes[value - inputs.size()]; }

  const ValueType& type_of(std::size_t value) const {
    return value < inputs.size() ? inputs[value] : producer_of(value).layer->output;
  }

  // Adds a node that reads `sources`, adds its new parameters to the directory, and returns the
  // node's output value.
  LAMINA_LAZY std::size_t append(const LayerInfo& layer, std::string_view path,
                                 std::span<const std::size_t> sources,
                                 const ParameterOwners& owners) {
    OpNode& node = nodes.emplace_back();
    node.layer = &layer;
    assign(node.path, path);
    node.dropout = layer.traits.dropout;
    for (const std::size_t source : sources) push_back(node.sources, source);
    for (const Parameter& parameter : layer.parameters) {
      const bool first = node.slices.empty();
      push_back(node.slices, {});
      if (parameter.role == Parameter::Role::absent) continue;
      const std::string name = join_path(first ? owners.of_first : owners.of_rest, parameter.name);
      const bool exists = first ? owners.first_exists : owners.rest_exist;
      TensorInfo& entry = exists ? directory.at(name) : directory.add(name, parameter, scalar);
      entry.shared = exists;
      // The matrix of a Transposed node gets no alias, because a matrix that a file has under that
      // node's name could be either way round.
      const bool transposed =
          first && owners.of_first != owners.of_rest && entry.shape().size() == 2;
      if (exists && !transposed) push_back(entry.aliases, join_path(path, parameter.name));
      node.slices.back() = {.offset = entry.offset,
                            .size = entry.size(),
                            .role = parameter.role,
                            .entry = to_size(&entry - directory.entries.data())};
    }
    return value_count() - 1;
  }

  // Returns whether another node uses any of this node's parameters or buffers.
  LAMINA_ONE_COPY bool shares_tensors(const OpNode& node) const {
    bool shares = false;
    for (const TensorSlice& slice : node.slices) {
      shares = shares || (slice.size > 0 && directory.entries[slice.entry].shared);
    }
    return shares;
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail
