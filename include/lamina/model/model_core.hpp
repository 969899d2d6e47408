// Defines the part of a `Model` that does not depend on its network's type.
//
// `Model<Net, ...>` uses the network's type to check shapes and to build an `OpGraph`. Everything
// after that needs only the graph, so it is here, and is compiled once for each device and scalar
// type. The trainer and the MPI links work on a `ModelCore`, and never see a `Model`.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "lamina/model/data_names.hpp"
#include "lamina/model/pass.hpp"
#include "lamina/plan/inference.hpp"

namespace lamina::inline LAMINA_ISA::detail {

struct Increment {
  LAMINA_HOST_DEVICE void operator()(std::int64_t& count) const { ++count; }
};

// Holds a model's plans and values, and runs its training passes.
template <concepts::Device D, ModelScalar T>
class ModelCore {
  using QueueSource = Queue<D> (*)();

  // The plans never change, so copies of the model and its passes share them. The pointer is null
  // once the model has been moved from.
  std::shared_ptr<const PlanSet> plans_;
  QueueSource queue_source_;

 public:
  // Builds and plans the network's graph, and gives the parameters their initial values.
  ModelCore(GraphSource network, Seed its_seed, QueueSource queue_source);

  // These three throw if the model was moved from.
  const PlanSet& plans() const {
    if (plans_ == nullptr) fail("the model was moved from");
    return *plans_;
  }
  const OpGraph& graph() const { return plans().graph; }
  const std::vector<TensorInfo>& entries() const { return graph().directory.entries; }

  // The pointer changes whenever the model is planned again, so it can serve as a cache's key.
  const std::shared_ptr<const PlanSet>& shared_plans() const { return plans_; }

  // These change the graph and plan it again, so that a pass holds no work that it would skip.
  void revise(OpGraph network);
  void set_frozen(std::string_view pattern, bool frozen, bool with_statistics);
  void set_dropout(std::string_view pattern, double rate);

  Queue<D> queue() const { return queue_source_(); }

  FlatView<D, T> parameters() { return flat<T>(state.parameters); }
  FlatView<D, const T> parameters() const { return flat<const T>(state.parameters); }
  FlatView<D, T> gradients() { return flat<T>(state.gradients); }
  FlatView<D, const T> gradients() const { return flat<const T>(state.gradients); }
  void zero_grad();

  // Runs a training plan forward, and reuses the memory of `pass`. The inputs are on the device,
  // and must stay there until the backward pass has run. If it throws, the model is unchanged and
  // the pass is empty.
  //
  // Reading a device-side error, such as a token that is out of range, waits for the device. If
  // `check_errors` is false, that is left to the caller.
  void forward(PassCore<D>& pass, const Plan& plan, const InputExtents& extents,
               std::span<const void* const> inputs, bool check_errors);

  // Returns the plan that a pass ran. Throws if the pass is empty, is another model's, or is older
  // than the last change to the parameters.
  const Plan& plan_for_backward(const PassCore<D>& pass) const;

  // Adds to the parameters' gradients. The caller has put the gradients of the outputs in the slots
  // `plan_for_backward(pass).output_gradients`.
  void backward(PassCore<D>& pass);

  // Undoes a forward pass's changes to the buffers. These include the count of passes, so the next
  // pass draws the same random numbers.
  void revert(const PassCore<D>& pass) { state.buffers = pass.buffers_before; }

  State<D> state;
  Seed seed;
  DataNames names;

 private:
  PassState training_state(const PassCore<D>& pass) {
    return {.random = {.seed = seed,
                       .pass = pass.buffers_before.template as<std::int64_t>(),
                       .first_sample = pass.shard.first_sample},
            .parameters = state.parameters.data(),
            .gradients = state.gradients.data(),
            .buffers = state.buffers.data(),
            .all_reduce = pass.shard.all_reduce,
            .observer = pass.shard.observer,
            .starts_gradients = pass.shard.starts_gradients};
  }

  template <concepts::ViewElement E>
  static FlatView<D, E> flat(auto& storage) {
    return {storage.template as<T>(), static_cast<Index>(storage.bytes() / sizeof(T))};
  }
};

template <concepts::Device D, ModelScalar T>
ModelCore<D, T>::ModelCore(GraphSource network, Seed its_seed, QueueSource queue_source)
    : plans_(make_plan_set(network)),
      queue_source_(queue_source),
      state(State<D>::template initial<T>(plans_->graph.directory, its_seed)),
      seed(its_seed) {}

template <concepts::Device D, ModelScalar T>
void ModelCore<D, T>::revise(OpGraph network) {
  state.pending_steps.synchronize();
  plans_ = make_plan_set(std::move(network));
}

template <concepts::Device D, ModelScalar T>
void ModelCore<D, T>::set_frozen(std::string_view pattern, bool frozen, bool with_statistics) {
  revise(with_frozen(graph(), pattern, frozen, with_statistics));
}

template <concepts::Device D, ModelScalar T>
void ModelCore<D, T>::set_dropout(std::string_view pattern, double rate) {
  revise(with_dropout(graph(), pattern, rate));
}

template <concepts::Device D, ModelScalar T>
void ModelCore<D, T>::zero_grad() {
  fill_with_zeros(queue(), gradients().size(), gradients().data());
}

template <concepts::Device D, ModelScalar T>
void ModelCore<D, T>::forward(PassCore<D>& pass, const Plan& plan, const InputExtents& extents,
                              std::span<const void* const> inputs, bool check_errors) {
  pass.plans = nullptr;
  pass.executor.prepare(plan, extents, queue());
  pass.executor.bind(plan, inputs);
  pass.plan = &plan;
  pass.owner = state.buffers.data();
  pass.version = state.version;
  pass.has_gradients = false;
  const bool saves_buffers = !pass.shard.caller_saves_buffers;
  if (saves_buffers) pass.buffers_before = state.buffers;
  try {
    // The buffers start with the count of training passes, which keys the random numbers.
    if (saves_buffers) for_each(queue(), 1, Increment{}, state.buffers.template as<std::int64_t>());
    pass.executor.forward(plan, training_state(pass));
    if (check_errors) pass.executor.check(SampleIds{});
  } catch (...) {
    revert(pass);
    throw;
  }
  pass.plans = plans_;
}

template <concepts::Device D, ModelScalar T>
const Plan& ModelCore<D, T>::plan_for_backward(const PassCore<D>& pass) const {
  const Plan& plan = pass.checked_plan();
  if (pass.plans->graph.lineage != graph().lineage || pass.owner != state.buffers.data()) {
    fail("the pass is from another model");
  }
  if (pass.version != state.version) fail("the parameters changed after the pass");
  return plan;
}

template <concepts::Device D, ModelScalar T>
void ModelCore<D, T>::backward(PassCore<D>& pass) {
  pass.executor.backward(*pass.plan, training_state(pass));
  pass.has_gradients = true;
}

// Returns the value that the layer or composition at `path` gives in evaluation mode. Throws unless
// there is exactly one, and it has this type.
LAMINA_LAZY std::size_t named_value(const OpGraph& graph, std::string_view path,
                                    const ValueType& wanted) {
  const bool written_twice = graph.training_nodes < graph.nodes.size();
  const std::size_t first = written_twice ? graph.inputs.size() + graph.training_nodes : 0;
  std::size_t value = no_value;
  for (const NamedOutput& named : graph.named_outputs) {
    const std::size_t found = named.value & ~bypassed_bit;
    if (named.path != path || (found >= graph.inputs.size() && found < first)) continue;
    if (value != no_value && value != found) {
      fail("predict cannot choose among the uses of the layer \"", path, '"');
    }
    value = found;
  }
  if (value == no_value) {
    fail("the model has no layer \"", path, "\" with one output in evaluation mode");
  }
  const ValueType& type = graph.type_of(value);
  if (type.rows != SymInt::batch() || type.size.has_batch()) {
    fail("the output of the layer \"", path, "\" does not have one row for each sample");
  }
  const auto fits = [](Index extent, Index asked) { return asked == extent || asked == dynamic; };
  if (!std::equal(type.shape.begin(), type.shape.end(), wanted.shape.begin(), wanted.shape.end(),
                  fits)) {
    fail("the layer \"", path, "\" gives samples of shape ", type.shape, ", not ", wanted.shape);
  }
  if (type.type != wanted.type) fail("the layer \"", path, "\" gives another element type");
  return value;
}

// Returns a graph that ends, in evaluation mode, at the layer or composition at `path`, whose
// output must have this type.
LAMINA_LAZY OpGraph graph_up_to(const OpGraph& whole, std::string_view path,
                                const ValueType& type) {
  OpGraph graph = whole;
  graph.inference_outputs = {named_value(graph, path, type)};
  return graph;
}

}  // namespace lamina::inline LAMINA_ISA::detail
