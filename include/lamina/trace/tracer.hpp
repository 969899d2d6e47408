// A Tracer records the functions that a network's traced layers call. It exists only while a model
// is being constructed, and the thread that runs a `forward` finds it through a thread-local
// pointer, so no function needs a context argument.
//
// The functions append terms to a TermGraph, and layers append nodes to the model's OpGraph. `sync`
// copies the new items of either one to the other, so that term i always describes value i.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lamina/plan/op_graph_writer.hpp"
#include "lamina/trace/function_nodes.hpp"
#include "lamina/trace/planning/functions_planner.hpp"

namespace lamina::inline LAMINA_ISA::detail::trace {

// A Handle is all that a traced value holds at run time. `trace` tells apart the values of
// different traces, and is 0 for a value that was never assigned.
struct Handle {
  std::uint64_t trace = 0;
  TermId term = no_term;
};

// Throws if a layer may update one of these buffers in training. A function is computed as late as
// possible, and again in the backward pass, so it could see either the old values or the new ones.
LAMINA_LAZY void refuse_changing_buffers(const OpGraph& graph,
                                         const std::vector<std::size_t>& entries) {
  for (const OpNode& node : graph.nodes) {
    if (node.layer->built_in && node.layer->traits.kind != Kind::batch_norm) continue;
    for (const TensorSlice& slice : node.slices) {
      for (const std::size_t entry : entries) {
        if (slice.size == 0 || slice.entry != entry) continue;
        fail("buffer cannot read \"", graph.directory.entries[entry].name, "\" in training, where ",
             node.layer->name, " may update it. Read it only if is_training() is false");
      }
    }
  }
}

// The class is a template only so that a program which traces nothing does not compile it.
template <int... Lazy>
class BasicTracer final : public TraceState {
 public:
  // While a Scope exists, the calling thread's traced functions go to the writer's graph.
  class Scope {
   public:
    Scope(OpGraphWriter& writer, const TraceBackend& backend);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

    // Ends the traced layer that `layer` describes, and replaces each of its outputs with the
    // identity node that marks it.
    void finish(const LayerInfo& layer, std::span<const std::size_t> inputs,
                std::span<std::size_t> outputs) const;

   private:
    BasicTracer* outer_;
    // The layer's first node and first new tensor have these positions.
    std::size_t first_node_;
    std::size_t first_tensor_;
  };

  BasicTracer(OpGraphWriter& its_writer, const TraceBackend& backend);

  // Returns the tracer of the `forward` that is running. Throws if there is none.
  static BasicTracer& current(const char* function);

  // Returns the term behind a handle. Throws if that is from another trace.
  Term term_of(Handle handle) const;
  Handle handle_of(Term term) const { return {serial_, term.id}; }

  // Returns the term of a value of the graph, such as an input or a layer's output.
  Term term_at(std::size_t value);

  // Returns a parameter or a buffer, which is named after the present layer and `spec.name`.
  Term tensor(const Parameter& spec, double centre);
  // Returns the tensor at this position of the directory.
  Term tensor_at(std::size_t entry);

  // Returns a constant with a copy of these elements, which are on the host.
  Term constant(const void* elements, DType type, const Extents& extents);

  // Adds the node of a function that runs with a layer's kernels, and whose result is real and has
  // these extents. It counts as a layer, whose name is the function's.
  OpNode& append_kernel(const LayerInfo& layer, std::span<const TermId> sources,
                        const Extents& extents);

  // Tells the planner that the terms from `first` up to `result` compute this activation.
  void mark_activation(Activation activation, TermId first, Term result) {
    sync();
    OpNode& node = writer.graph().nodes[result.id - writer.graph().inputs.size()];
    node.ends_activation = activation;
    node.activation_parts = result.id - first;
  }

  // Notes that `layer<name, L>` is about to be called, where `type` is the name of L. Throws if the
  // same name has been used for another type.
  void declare(std::string_view name, std::string_view type);

  // Returns whether the network is being traced for training. It is then traced again.
  bool is_training() {
    depends_on_mode_ = true;
    return writer.training;
  }

  // Brings the terms and the nodes into step. It must be called before a node is added, and before
  // the writer's path changes.
  void sync();

  bool finish() override;

  TermGraph& terms() const { return code_->terms; }
  const TraceBackend& backend() const { return code_->backend; }

  OpGraphWriter& writer;
  // Each pair is a result of `grad`, and the value that was differentiated.
  std::vector<std::pair<TermId, TermId>> derivatives;

 private:
  static BasicTracer*& running() {
    thread_local BasicTracer* tracer = nullptr;
    return tracer;
  }

  static std::uint64_t new_serial() {
    static std::atomic<std::uint64_t> count = 0;
    return ++count;
  }

  std::shared_ptr<TracedTerms<Lazy...>> code_;
  std::uint64_t serial_ = new_serial();
  bool depends_on_mode_ = false;
  // This has the term of each of the directory's tensors that a function has asked for.
  std::vector<TermId> tensors_;
  // These are the positions in the directory of the buffers that `buffer<>` has named in training.
  std::vector<std::size_t> read_in_training_;
  // Each pair is the path and the type of a layer that traced code has called.
  std::vector<std::pair<std::string, std::string_view>> layers_;
};

using Tracer = BasicTracer<>;

// The members are defined outside their class, so that lamina::precompiled can supply them.

template <int... Lazy>
BasicTracer<Lazy...>::Scope::Scope(OpGraphWriter& writer, const TraceBackend& backend)
    : outer_(running()) {
  if (writer.trace_state == nullptr) {
    writer.trace_state = std::make_unique<BasicTracer>(writer, backend);
  }
  auto& tracer = static_cast<BasicTracer&>(*writer.trace_state);
  tracer.sync();
  first_node_ = writer.graph().nodes.size();
  first_tensor_ = writer.graph().directory.entries.size();
  running() = &tracer;
  ++writer.traced_depth;
}

template <int... Lazy>
BasicTracer<Lazy...>::Scope::~Scope() {
  --std::exchange(running(), outer_)->writer.traced_depth;
}

template <int... Lazy>
void BasicTracer<Lazy...>::Scope::finish(const LayerInfo& layer,
                                         std::span<const std::size_t> inputs,
                                         std::span<std::size_t> outputs) const {
  BasicTracer& tracer = *running();
  OpGraph& graph = tracer.writer.graph();
  tracer.sync();
  for (std::size_t& output : outputs) {
    const ValueType type = graph.type_of(output);
    output = tracer.writer.append(layer, {&output, 1});
    OpNode& marker = graph.nodes.back();
    marker.type = type;
    marker.stored_sources.clear();
    for (const std::size_t input : inputs) push_back(marker.stored_sources, input & ~bypassed_bit);
  }
  tracer.sync();
  if (tracer.writer.traced_depth == 1) {
    number_streams<Lazy...>(graph, tracer.terms(), first_node_, first_tensor_, outputs);
  }
}

template <int... Lazy>
BasicTracer<Lazy...>::BasicTracer(OpGraphWriter& its_writer, const TraceBackend& backend)
    : writer(its_writer), code_(std::make_shared<TracedTerms<Lazy...>>(backend)) {
  // A graph that is complete can be added to, as a Generator does. It then keeps its terms.
  if (const std::shared_ptr<const TracedCode>& earlier = writer.graph().traced) {
    const TermGraph& old = static_cast<const TracedTerms<Lazy...>&>(*earlier).terms;
    for (TermId id = 0; id < old.size(); ++id) {
      terms().function = old[id].function;
      terms().add(old[id]);
    }
    push_back(code_->stored, earlier);
  }
  writer.graph().traced = code_;
  // The streams of layers count from 0, and can never reach those of random functions.
  terms().next_stream = std::uint32_t{1} << 31U;
}

template <int... Lazy>
BasicTracer<Lazy...>& BasicTracer<Lazy...>::current(const char* function) {
  if (running() == nullptr) {
    fail(function, " was called after its trace had ended, or outside one. Traced values exist ",
         "only in a layer's forward or a FunctionLoss, while Lamina is running that");
  }
  running()->terms().function = function;
  return *running();
}

template <int... Lazy>
Term BasicTracer<Lazy...>::term_of(Handle handle) const {
  if (handle.trace == 0) fail(terms().function, " got a traced value that was never assigned");
  if (handle.trace != serial_) {
    fail(terms().function,
         " got a traced value whose trace has ended. A value cannot be kept from ",
         "one call of forward for another, as in a static variable");
  }
  return {&terms(), handle.term};
}

template <int... Lazy>
Term BasicTracer<Lazy...>::term_at(std::size_t value) {
  sync();
  const Term term{&terms(), value & ~bypassed_bit};
  // An input may hold the other floating-point type, which a layer must not be given as it is.
  const OpGraph& graph = writer.graph();
  const bool is_stored_as_usual =
      graph.type_of(term.id).type == storage_of(term.type(), graph.scalar);
  return is_stored_as_usual ? term : reshape(term, term.extents());
}

template <int... Lazy>
Term BasicTracer<Lazy...>::tensor(const Parameter& spec, double centre) {
  OpGraph& graph = writer.graph();
  const std::size_t known = graph.directory.entries.size();
  const std::string name = join_path(writer.owner(), spec.name);
  TensorInfo& entry =
      graph.directory.use(name, spec, graph.scalar, /*may_exist=*/true, /*any_order=*/true);
  if (graph.directory.entries.size() > known) entry.centre = centre;
  // Which of two calls comes first can depend on the compiler, so neither initialiser can win.
  const Parameter& first = entry.spec;
  const bool same_values = first.value == spec.value && first.deviation == spec.deviation &&
                           first.gain == spec.gain && first.fan_in == spec.fan_in &&
                           entry.centre == centre;
  if (entry.any_order && !same_values)
    fail("the name \"", name, "\" is used with two initialisers");
  if (writer.training && !entry.trained())
    push_back(read_in_training_, graph.slice_of(entry).entry);
  entry.add_alias(join_path(writer.path(), spec.name));
  return tensor_at(graph.slice_of(entry).entry);
}

template <int... Lazy>
Term BasicTracer<Lazy...>::tensor_at(std::size_t entry) {
  sync();
  TensorInfo& info = writer.graph().directory.entries[entry];
  // A Predictor must not fold a batch norm into weights that a function reads too.
  info.shared = true;
  while (tensors_.size() <= entry) push_back(tensors_, no_term);
  if (tensors_[entry] == no_term) {
    TermData term{.primitive = Primitive::parameter};
    for (const Index extent : info.shape()) term.extents.push_back(extent);
    term.with.number = static_cast<std::int64_t>(entry);
    tensors_[entry] = terms().add(term);
  }
  return {&terms(), tensors_[entry]};
}

template <int... Lazy>
Term BasicTracer<Lazy...>::constant(const void* elements, DType type, const Extents& extents) {
  const std::size_t bytes = size_of(type) * to_size(product(extents).constant);
  push_back(code_->stored, code_->backend.store(elements, bytes));
  return stored_at(terms(), code_->stored.back().get(), type, extents);
}

template <int... Lazy>
OpNode& BasicTracer<Lazy...>::append_kernel(const LayerInfo& layer, std::span<const TermId> sources,
                                            const Extents& extents) {
  sync();
  OpGraph& graph = writer.graph();
  graph.append(layer, join_path(writer.path(), layer.name), sources, {});
  OpNode& node = graph.nodes.back();
  node.type = code_->shapes.emplace_front().describe(extents, graph.scalar);
  node.stream = writer.take_stream();
  node.stored_sources = copy_of(node.sources);
  return node;
}

template <int... Lazy>
void BasicTracer<Lazy...>::declare(std::string_view name, std::string_view type) {
  sync();
  std::string path = join_path(writer.owner(), name);
  for (const auto& [other, other_type] : layers_) {
    if (other != path) continue;
    if (other_type == type) return;
    fail("the name \"", path, "\" is used for two types of layer, ", other_type, " and ", type);
  }
  layers_.emplace_back(std::move(path), type);
}

template <int... Lazy>
void BasicTracer<Lazy...>::sync() {
  OpGraph& graph = writer.graph();
  while (terms().size() < graph.value_count()) terms().add(term_for<Lazy...>(graph, terms()));
  while (graph.value_count() < terms().size()) {
    add_function_node<Lazy...>(graph, terms(), writer.path(), code_->shapes.emplace_front());
  }
}

template <int... Lazy>
bool BasicTracer<Lazy...>::finish() {
  sync();
  if (writer.training) refuse_changing_buffers(writer.graph(), read_in_training_);
  serial_ = new_serial();
  for (TensorInfo& entry : writer.graph().directory.entries) entry.used = false;
  return depends_on_mode_ && writer.training;
}

}  // namespace lamina::inline LAMINA_ISA::detail::trace
