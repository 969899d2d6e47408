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
      : table(std::move(steps)),
        inference(make_plan(table, PlanMode::inference)),
        training(make_plan(table, PlanMode::training)),
        input_gradients(make_plan(table, PlanMode::input_gradients)) {}

  OpGraph table;
  Plan inference;
  Plan training;
  Plan input_gradients;
};

// For each entry, how many operations of the backward pass it takes to finish its gradient. That is
// 0 if it gets none, as when no output depends on it.
inline std::vector<std::size_t> gradients_ready(const PlanSet& program) {
  std::vector<std::size_t> ready(program.table.catalogue.entries.size());
  std::size_t done = 0;
  for (const Operation& operation : program.training.backward) {
    ++done;
    for (const TensorSlice& segment : operation.wiring.segments) {
      if (segment.size > 0) ready[segment.entry] = done;
    }
  }
  return ready;
}

LAMINA_LAZY OpGraph with_frozen(OpGraph table, std::string_view pattern, bool frozen,
                                bool statistics) {
  bool found = false;
  for (TensorInfo& entry : table.catalogue.entries) {
    if (!matches(pattern, entry.name) || !(entry.trained() || statistics)) continue;
    entry.frozen = frozen;
    found = true;
  }
  if (!found) fail("no parameter of the model matches \"", pattern, '"');
  return table;
}

LAMINA_LAZY OpGraph with_dropout(OpGraph table, std::string_view pattern, double rate) {
  if (!(rate >= 0 && rate <= 1)) fail("set_dropout needs a rate from 0 to 1, not ", rate);
  bool found = false;
  for (OpNode& step : table.steps) {
    if (step.dropout < 0 || !matches(pattern, step.path)) continue;
    step.dropout = rate;
    found = true;
  }
  if (!found) fail("no layer with dropout matches \"", pattern, '"');
  return table;
}

// The network as far as one of its marks.
LAMINA_LAZY OpGraph ending_at(OpGraph table, std::string_view path) {
  for (const NamedOutput& mark : table.marks) {
    if (mark.path == path) table.outputs = {mark.value};
  }
  return table;
}

}  // namespace lamina::inline LAMINA_ISA::detail
