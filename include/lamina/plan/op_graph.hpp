// An OpGraph is a network with its C++ types erased: a flat list of nodes, one for each layer, in
// the order in which they run. A traced layer has a node for each function and each layer that it
// calls, and then an identity node for itself. Lowering (network/lowering/) builds it when a model
// is constructed, and it is all that the planner (planner.hpp) knows about the network.
//
// A "value" is a tensor that flows through the network, and it is identified by a number. The
// model's inputs are numbered first. The output of each node follows, in the order of the nodes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "lamina/core/sym_int.hpp"
#include "lamina/core/vectors.hpp"
#include "lamina/layers/context.hpp"
#include "lamina/plan/arguments.hpp"
#include "lamina/plan/function_planner.hpp"
#include "lamina/plan/state.hpp"

namespace lamina::inline LAMINA_ISA::detail {

inline constexpr std::size_t no_value = (std::numeric_limits<std::size_t>::max)();

// This bit is set in the value number of lengths or a mask that bypassed an earlier layer. Such a
// source is left out of `OpNode::stored_sources`.
inline constexpr std::size_t bypassed_bit = ~(~std::size_t{0} >> 1U);

// Returns "path.name", or only the name if the path is empty.
LAMINA_ONE_COPY inline std::string join_path(std::string_view path, std::string_view name) {
  return text(path, std::string_view{path.empty() ? "" : "."}, name);
}

// A ValueType gives the shape and the element type of one sample of a value.
struct ValueType {
  std::span<const Index> shape;
  SymInt size = 1;
  DType type = DType::f32;
  // This is the extent of the leading axis. Only traced code makes it differ from the batch size.
  SymInt rows = SymInt::batch();
  // These are the extents of the shape. They may be left out if the shape is static.
  std::span<const SymInt> extents{};
  // This tells booleans from bytes. It is set only for the builders that run at compile time.
  bool is_boolean = false;

  SymInt bytes() const { return size * static_cast<Index>(size_of(type)); }
  std::size_t bytes(const Sizes& sizes) const { return to_size(size.at(sizes)) * size_of(type); }
  SymInt extent(std::size_t axis) const { return extents.empty() ? shape[axis] : extents[axis]; }

  // Returns how many elements apart the positions along an axis are.
  LAMINA_LAZY SymInt stride(std::size_t axis) const {
    SymInt apart = 1;
    while (++axis < shape.size()) apart = apart * extent(axis);
    return apart;
  }

  LAMINA_LAZY LAMINA_ONE_COPY std::vector<SymInt> all_extents() const {
    auto all = vector_of<SymInt>(shape.size());
    for (std::size_t axis = 0; axis < all.size(); ++axis) all[axis] = extent(axis);
    return all;
  }
};

// An OpFunction runs one operation, such as a layer's forward pass, on a whole batch.
using OpFunction = void (*)(const Call&);
// A WorkspaceFunction returns the bytes of scratch memory that a layer needs, in either pass.
using WorkspaceFunction = std::size_t (*)(const Call&);
// A PrepareFunction packs or transforms a layer's weights into `memory` and returns the bytes that
// they take. If `memory` is null, it only returns the size. A Predictor does this once.
using PrepareFunction = std::size_t (*)(const Call&, void* memory);

struct ErasedConvolution;
struct OpGraph;
struct OpNode;
struct PaddedAxis;

// This says where a node comes from.
enum class NodeOrigin : std::uint8_t {
  // The node is a layer with kernels of its own, or one that needs none.
  layer,
  // The node is a function that traced code calls. The graph's TracedCode says which.
  function,
  // The node is an identity that marks an output of a traced layer.
  traced_layer,
};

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
  // This is true if the layer can take a sequence along a sample's first axis a step at a time.
  bool streams = false;
  // This is true if the layer's forward pass can apply every `Activation`.
  bool takes_any_activation = false;
  NodeOrigin origin = NodeOrigin::layer;
  // An identity or a reshape has no forward or backward function, since the planner drops it.
  OpFunction forward = nullptr;
  OpFunction backward = nullptr;
  WorkspaceFunction workspace = nullptr;
  PrepareFunction prepare = nullptr;
  ParameterUse (*parameter_use)(std::size_t parameter) = nullptr;
  // A layer that takes lengths or a mask has these two functions, which padded_inputs.hpp explains.
  // The planner reaches them only through the layer, so a program without such layers compiles
  // neither.
  std::vector<PaddedAxis> (*find_padded_axes)(const OpGraph&) = nullptr;
  OpFunction clear_padding = nullptr;
  // These are the kernels of a convolution or a transposed convolution, for `grad`.
  const ErasedConvolution* convolution = nullptr;
  // If the layer applies dropout inside its kernel, this layer draws the same mask, for `grad`.
  const LayerInfo* dropout_mask = nullptr;
  // A layer with a dynamic extent has these: the shapes that it was bound to, `size_node`
  // (node_sizes.hpp), and perhaps a `sizes` function of its own (layers/sizes.hpp).
  const std::span<const Index>* input_shapes = nullptr;
  void (*size_node)(OpGraph&, OpNode&) = nullptr;
  SizesFunction sizes = nullptr;
};

// An OpNode is one use of a layer or a function in the network.
struct OpNode {
  const LayerInfo* layer = nullptr;
  ValueType type{};
  LayerCounts counts{};
  // This keys the node's random numbers. It counts the layers before this one, and no functions, so
  // it depends neither on what is fused nor on which nodes a layer is lowered to.
  std::uint32_t stream = 0;
  // If `grad` added this node to draw another node's dropout mask again, this is that one's value.
  std::size_t repeats = no_value;
  // If the node ends a call of a function that is an `Activation`, these are that activation and
  // the number of the call's nodes before this one.
  Activation ends_activation = Activation::none;
  std::size_t activation_parts = 0;
  // If the node is a function whose result depends on the whole batch, this is the function's name.
  const char* mixes_samples = nullptr;
  // The path is the layer's name as PyTorch would give it, such as "3.body.0".
  std::string path{};
  // These are the values that the layer reads.
  std::vector<std::size_t> sources{};
  // These say where each of the layer's parameters and buffers is stored.
  std::vector<TensorSlice> slices{};
  // The dropout rate is negative if the layer has none.
  double dropout = -1;
  AttentionCall attention{};
  // This is true for a recurrent layer in a stream that runs along another axis than the stream's.
  bool restarts = false;
  // These are the sources that a checkpoint lists. They leave out lengths and masks that reached
  // the layer by bypassing an earlier layer, because version 1 of the format omits those.
  std::vector<std::size_t> stored_sources{};

  bool is_function() const { return layer->origin == NodeOrigin::function; }
  // Returns whether the node stands for a layer of the user's source code.
  bool is_source_layer() const { return !is_function() && repeats == no_value; }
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
  // These say that the parameters may be in the directory already.
  bool first_exists = false;
  bool rest_exist = false;
};

struct OpGraph {
  DType scalar = DType::f32;
  // The planner inserts these two operations, to change a layout and to sum two gradients. The
  // second is null if the network has no branches.
  OpFunction transpose = nullptr;
  OpFunction add = nullptr;
  // This appends to a stream's cache.
  OpFunction append_positions = nullptr;
  std::vector<ValueType> inputs{};
  std::vector<OpNode> nodes{};
  // These are the values that the model returns in training, and in evaluation mode. They differ
  // if traced code calls `is_training`. The network is then written a second time, and only the
  // first `training_nodes` belong to training.
  std::vector<std::size_t> outputs{};
  std::vector<std::size_t> inference_outputs{};
  std::size_t training_nodes = 0;
  // This has a bit for each output that a training plan takes no gradient for.
  std::uint64_t ignored_outputs = 0;
  // This is null unless the network has a traced layer.
  std::shared_ptr<const TracedCode> traced{};
  // This is null unless the network has a dynamic extent.
  std::shared_ptr<Symbols> symbols{};
  std::vector<NamedOutput> named_outputs{};
  TensorDirectory directory{};
  // This token is shared by a graph and all of its copies, including those with other layers frozen
  // or other dropout rates. `Model::backward` uses it to recognise a pass from an unrelated model.
  std::shared_ptr<const void> lineage{};

  std::size_t value_count() const { return inputs.size() + nodes.size(); }

  // Returns the node that computes `value`, which must not be an input.
  const OpNode& producer_of(std::size_t value) const { return nodes[value - inputs.size()]; }

  const ValueType& type_of(std::size_t value) const {
    return value < inputs.size() ? inputs[value] : producer_of(value).type;
  }

  // Returns whether a training plan takes a gradient for output number `i`.
  bool has_gradient(std::size_t i) const { return i >= 64 || (ignored_outputs >> i & 1U) == 0; }

  // Returns where a node finds one of the directory's tensors.
  TensorSlice slice_of(const TensorInfo& entry) const {
    return {.offset = entry.offset,
            .size = entry.size(),
            .role = entry.spec.role,
            .entry = to_size(&entry - directory.entries.data())};
  }

  // Adds a node that reads `sources`, adds its new parameters to the directory, and returns the
  // node's output value.
  LAMINA_LAZY std::size_t append(const LayerInfo& layer, std::string_view path,
                                 std::span<const std::size_t> sources,
                                 const ParameterOwners& owners) {
    OpNode& node = nodes.emplace_back();
    node.layer = &layer;
    node.type = layer.output;
    node.counts = counts_of(layer.traits);
    assign(node.path, path);
    node.dropout = layer.traits.dropout;
    for (const std::size_t source : sources) push_back(node.sources, source);
    for (const Parameter& parameter : layer.parameters) {
      const bool first = node.slices.empty();
      push_back(node.slices, {});
      if (parameter.role == Parameter::Role::absent) continue;
      const std::string name = join_path(first ? owners.of_first : owners.of_rest, parameter.name);
      const bool exists = first ? owners.first_exists : owners.rest_exist;
      TensorInfo& entry = directory.use(name, parameter, scalar, exists);
      // The matrix of a Transposed node gets no alias, because a matrix that a file has under that
      // node's name could be either way round.
      const bool transposed =
          first && owners.of_first != owners.of_rest && entry.shape().size() == 2;
      if (!transposed) entry.add_alias(join_path(path, parameter.name));
      node.slices.back() = slice_of(entry);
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
