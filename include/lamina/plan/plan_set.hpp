#pragma once

#include <cstddef>
#include <string_view>
#include <utility>
#include <vector>

#include "lamina/core/pattern.hpp"
#include "lamina/plan/planner.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Everything about a model but its values. It never changes, so copies of the model and its
// passes share it.
struct PlanSet {
  explicit PlanSet(OpGraph steps)
      : graph(std::move(steps)),
        inference(make_plan(graph, PlanMode::inference)),
        training(make_plan(graph, PlanMode::training)),
        input_gradients(make_plan(graph, PlanMode::input_gradients)) {}

  OpGraph graph;
  Plan inference;
  Plan training;
  Plan input_gradients;
};

// For each entry, how many operations of the backward pass it takes to finish its gradient. That is
// 0 if it gets none, as when no output depends on it.
inline std::vector<std::size_t> gradients_ready(const PlanSet& plans) {
  std::vector<std::size_t> ready(plans.graph.directory.entries.size());
  std::size_t done = 0;
  for (const Operation& operation : plans.training.backward) {
    ++done;
    for (const TensorSlice& slice : operation.bindings.slices) {
      if (slice.size > 0) ready[slice.entry] = done;
    }
  }
  return ready;
}

LAMINA_LAZY OpGraph with_frozen(OpGraph graph, std::string_view pattern, bool frozen,
                                bool statistics) {
  bool found = false;
  for (TensorInfo& entry : graph.directory.entries) {
    if (!matches(pattern, entry.name) || !(entry.trained() || statistics)) continue;
    entry.frozen = frozen;
    found = true;
  }
  if (!found) fail("no parameter of the model matches \"", pattern, '"');
  return graph;
}

LAMINA_LAZY OpGraph with_dropout(OpGraph graph, std::string_view pattern, double rate) {
  if (!(rate >= 0 && rate <= 1)) fail("set_dropout needs a rate from 0 to 1, not ", rate);
  bool found = false;
  for (OpNode& step : graph.nodes) {
    if (step.dropout < 0 || !matches(pattern, step.path)) continue;
    step.dropout = rate;
    found = true;
  }
  if (!found) fail("no layer with dropout matches \"", pattern, '"');
  return graph;
}

// The network as far as one of its marks.
LAMINA_LAZY OpGraph ending_at(OpGraph graph, std::string_view path) {
  for (const NamedOutput& mark : graph.named_outputs) {
    if (mark.path == path) graph.outputs = {mark.value};
  }
  return graph;
}

}  // namespace lamina::inline LAMINA_ISA::detail
