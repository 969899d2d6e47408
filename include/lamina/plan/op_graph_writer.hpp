// An OpGraphWriter fills an OpGraph as a network's layers are visited in order, and gives each
// layer its PyTorch name, such as "3.body.0". The visit itself depends on the network's type, and
// is in network/lowering/op_graph_builder.hpp. Nothing in this file does, so it is compiled only
// once.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lamina/core/vectors.hpp"
#include "lamina/plan/node_sizes.hpp"
#include "lamina/plan/time_axis.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// A WeightSharing says which parameters a child of a composition takes from an earlier child, whose
// name is `from`. `Shared` takes all of them, and `Transposed` takes the first.
struct WeightSharing {
  enum class What : std::uint8_t { nothing, first, all };

  What what = What::nothing;
  std::string_view from{};
};

// A TraceState is what a writer keeps about the traced layers of a network. trace/tracer.hpp
// implements it.
class TraceState {
 public:
  TraceState() = default;
  TraceState(const TraceState&) = delete;
  TraceState& operator=(const TraceState&) = delete;
  virtual ~TraceState() = default;

  // Completes the graph once the whole network has been written. Returns whether it must be written
  // again for evaluation mode, because traced code has asked which mode it is in.
  virtual bool finish() = 0;
};

// The members that a network's code calls are LAMINA_LAZY, so that lamina::precompiled has them.
class OpGraphWriter {
 public:
  explicit OpGraphWriter(OpGraph& graph) : graph_(graph) {}

  OpGraph& graph() const { return graph_; }
  // These return the path of the current layer, and the path that its parameters are named after.
  const std::string& path() const { return path_; }
  const std::string& owner() const { return owner_; }

  // Sets the graph's scalar type, the operation that changes a layout, and the model's inputs.
  LAMINA_LAZY void start(DType scalar, OpFunction transpose,
                         std::initializer_list<ValueType> inputs);

  // Gives each dynamic extent of the inputs a symbol. It follows `start` if there are any.
  LAMINA_LAZY void size_inputs() { detail::size_inputs(graph_, path_); }

  // Sets the operation that sums two gradients. It is needed only if the network branches, which
  // shows as a layer with several inputs or as several outputs.
  void allow_branches(OpFunction add) { graph_.add = add; }

  // Starts a child of the current composition. Its name is a word, or its position.
  LAMINA_LAZY LAMINA_NOINLINE void enter(std::string_view name, const WeightSharing& sharing);
  LAMINA_LAZY LAMINA_NOINLINE void enter(Index position, const WeightSharing& sharing);

  // Adds a node under the current path, and returns its output value.
  LAMINA_LAZY LAMINA_NOINLINE std::size_t append(const LayerInfo& layer,
                                                 std::span<const std::size_t> sources);

  // Returns the random stream for a layer's node that was not added by `append`.
  std::uint32_t take_stream() { return next_stream_++; }

  // Ends the child that was entered last, whose output values are `outputs`.
  LAMINA_LAZY LAMINA_NOINLINE void leave(std::span<const std::size_t> outputs);

  // Sets the values that the model returns.
  LAMINA_LAZY void finish(std::span<const std::size_t> outputs);

  // This is null until the first traced layer.
  std::unique_ptr<TraceState> trace_state;
  // This is false while the network is written a second time, for evaluation mode.
  bool training = true;
  // This counts the traced layers that have been entered and not left. Inside one, a name that is
  // used twice means shared parameters.
  int traced_depth = 0;
  // This is used only for values with dynamic extents.
  PaddingOrigins padding_origins;

 private:
  OpGraph& graph_;
  std::string path_;
  // The current layer's parameters are named after this path. It differs from `path_` only inside a
  // `Shared` node.
  std::string owner_;
  // Inside a `Transposed` node, this is the path of the node whose weight it uses.
  std::string weight_owner_;
  // For each child that has been entered, this holds the earlier lengths of `path_` and `owner_`.
  std::vector<std::size_t> lengths_;
  // This counts the children that have been entered since the outermost `Shared`, including it.
  int shared_depth_ = 0;
  std::uint32_t next_stream_ = 0;
};

LAMINA_LAZY void OpGraphWriter::start(DType scalar, OpFunction transpose,
                                      std::initializer_list<ValueType> inputs) {
  graph_.scalar = scalar;
  graph_.transpose = transpose;
  graph_.inputs = std::vector<ValueType>(inputs);
}

LAMINA_LAZY void OpGraphWriter::enter(std::string_view name, const WeightSharing& sharing) {
  for (const std::size_t length : {path_.size(), owner_.size()}) push_back(lengths_, length);
  const bool all = sharing.what == WeightSharing::What::all;
  if (all || shared_depth_ > 0) ++shared_depth_;
  if (sharing.what == WeightSharing::What::first) {
    assign(weight_owner_, join_path(owner_, sharing.from));
  }
  assign(path_, join_path(path_, name));
  assign(owner_, join_path(owner_, all ? sharing.from : name));
}

LAMINA_LAZY void OpGraphWriter::enter(Index position, const WeightSharing& sharing) {
  enter(text(position), sharing);
}

LAMINA_LAZY std::size_t OpGraphWriter::append(const LayerInfo& layer,
                                              std::span<const std::size_t> sources) {
  const bool transposed = !weight_owner_.empty();
  const bool may_exist = shared_depth_ > 0 || traced_depth > 0 || !training;
  const std::size_t output = graph_.append(layer, path_, sources,
                                           {.of_first = transposed ? weight_owner_ : owner_,
                                            .of_rest = owner_,
                                            .first_exists = may_exist || transposed,
                                            .rest_exist = may_exist});
  OpNode& node = graph_.nodes.back();
  for (std::size_t& source : node.sources) {
    if ((source & bypassed_bit) == 0) push_back(node.stored_sources, source);
    source &= ~bypassed_bit;
    const SymInt rows = graph_.type_of(source).rows;
    if (&source == node.sources.data()) node.type.rows = rows;
    if (!agree(node.type.rows, rows, layer.name)) {
      fail("the inputs of ", layer.name, " (layer \"", path_, "\") differ in their first extent");
    }
  }
  if (layer.size_node != nullptr) layer.size_node(graph_, node);
  if (graph_.symbols != nullptr) graph_.symbols->path = &path_;
  node.stream = next_stream_++;
  return output;
}

LAMINA_LAZY void OpGraphWriter::leave(std::span<const std::size_t> outputs) {
  if (outputs.size() == 1) {
    NamedOutput& named = graph_.named_outputs.emplace_back();
    assign(named.path, path_);
    named.value = outputs[0];
  }
  owner_.erase(lengths_.back());
  lengths_.pop_back();
  path_.erase(lengths_.back());
  lengths_.pop_back();
  weight_owner_.clear();
  if (shared_depth_ > 0) --shared_depth_;
}

LAMINA_LAZY void OpGraphWriter::finish(std::span<const std::size_t> outputs) {
  graph_.inference_outputs.clear();
  for (const std::size_t output : outputs) {
    if (graph_.type_of(output).rows != SymInt::batch()) {
      fail("each output of a model needs one row for each sample, as its first axis");
    }
    if (graph_.type_of(output).size.has_batch()) {
      fail("each output of a model needs the batch on axis 0, and on no other axis");
    }
    if (training) push_back(graph_.outputs, output);
    push_back(graph_.inference_outputs, output);
  }
  if (training) graph_.training_nodes = graph_.nodes.size();
}

// A GraphSource is a function that writes one network. It is the only part of building a graph that
// is compiled for each type of model.
using GraphSource = void (*)(OpGraphWriter&);

// Returns the graph that write(OpGraphWriter&) writes. If that finds extents which must agree, it
// is called again for a new graph, in which they are the same from the start.
OpGraph build_graph_with(const std::invocable<OpGraphWriter&> auto& write) {
  for (std::shared_ptr<Symbols> symbols;;) {
    OpGraph graph{.symbols = symbols, .lineage = std::make_shared<char>()};
    OpGraphWriter writer{graph};
    for (;; writer.training = false) {
      write(writer);
      if (writer.trace_state == nullptr || !writer.trace_state->finish()) break;
    }
    symbols = graph.symbols;
    if (symbols != nullptr) symbols->path = nullptr;
    if (symbols == nullptr || !std::exchange(symbols->has_replaced, false)) return graph;
  }
}

// Returns the graph that `source` writes. A null source gives an empty graph.
LAMINA_LAZY OpGraph build_graph(GraphSource source) {
  return build_graph_with([source](OpGraphWriter& writer) {
    if (source != nullptr) source(writer);
  });
}

}  // namespace lamina::inline LAMINA_ISA::detail
