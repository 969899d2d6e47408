// A PlanSet holds a model's OpGraph and the plans that run it, which is everything about the model
// except the values of its tensors. This file also has the edits that a model can make to its
// graph. Freezing a layer or setting a dropout rate edits a copy of the graph and plans it again,
// so a pass never contains work that it has to skip.
#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "lamina/core/pattern.hpp"
#include "lamina/core/vectors.hpp"
#include "lamina/plan/op_graph_writer.hpp"
#include "lamina/plan/planner.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// A PlanSet never changes, so the copies of a model and its passes share one.
struct PlanSet {
  LAMINA_LAZY explicit PlanSet(OpGraph&& network)
      : graph(std::move(network)), plans(plan_all(graph)) {}
  LAMINA_LAZY explicit PlanSet(GraphSource source)
      : graph(build_graph(source)), plans(plan_all(graph)) {}
  PlanSet(const PlanSet&) = delete;
  PlanSet& operator=(const PlanSet&) = delete;

  OpGraph graph;
  // The plans are in an array so that a plan's destructor is compiled once and not three times.
  std::array<Plan, 3> plans;
  const Plan& inference = plans[0];
  const Plan& training = plans[1];
  const Plan& input_gradients = plans[2];

 private:
  LAMINA_LAZY static std::array<Plan, 3> plan_all(const OpGraph& network) {
    return {make_plan(network, PlanMode::inference), make_plan(network, PlanMode::training),
            make_plan(network, PlanMode::input_gradients)};
  }
};

LAMINA_LAZY std::shared_ptr<const PlanSet> make_plan_set(OpGraph&& graph) {
  return std::make_shared<const PlanSet>(std::move(graph));
}

LAMINA_LAZY std::shared_ptr<const PlanSet> make_plan_set(GraphSource source) {
  return std::make_shared<const PlanSet>(source);
}

// Returns, for each tensor in the graph's directory, how many operations of the backward pass must
// run before its gradient is complete. The count is 0 for a tensor that no backward operation
// touches, as when no output depends on it.
LAMINA_LAZY std::vector<std::size_t> gradients_ready(const PlanSet& plans) {
  auto ready = vector_of<std::size_t>(plans.graph.directory.entries.size());
  std::size_t done = 0;
  for (const Operation& operation : plans.training.backward) {
    ++done;
    for (const TensorSlice& slice : operation.bindings.slices) {
      if (slice.size > 0) ready[slice.entry] = done;
    }
  }
  return ready;
}

// Returns a copy of the graph in which the parameters that match `pattern` are frozen or unfrozen.
// With `statistics`, the buffers that match are too. Throws if nothing matches.
LAMINA_LAZY OpGraph with_frozen(const OpGraph& original, std::string_view pattern, bool frozen,
                                bool statistics) {
  OpGraph graph = original;
  bool found = false;
  for (TensorInfo& entry : graph.directory.entries) {
    if (!matches(pattern, entry.name) || !(entry.trained() || statistics)) continue;
    entry.frozen = frozen;
    found = true;
  }
  if (!found) fail("no parameter of the model matches \"", pattern, '"');
  return graph;
}

// Returns a copy of the graph in which the layers that match `pattern` have this dropout rate.
// Throws if the rate is out of range, or if no layer with dropout matches.
LAMINA_LAZY OpGraph with_dropout(const OpGraph& original, std::string_view pattern, double rate) {
  if (!(rate >= 0 && rate <= 1)) fail("set_dropout needs a rate from 0 to 1, not ", rate);
  OpGraph graph = original;
  bool found = false;
  for (OpNode& node : graph.nodes) {
    if (node.dropout < 0 || !matches(pattern, node.path)) continue;
    node.dropout = rate;
    found = true;
  }
  if (!found) fail("no layer with dropout matches \"", pattern, '"');
  return graph;
}

}  // namespace lamina::inline LAMINA_ISA::detail
