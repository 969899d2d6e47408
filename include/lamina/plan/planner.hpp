// Turns a OpGraph into the operations of a forward and a backward pass, with their buffers. Nothing
// here is a template, so it is compiled once for all the networks of a program.
#pragma once

#include <utility>

#include "lamina/plan/backward_planner.hpp"
#include "lamina/plan/forward_planner.hpp"

namespace lamina::inline LAMINA_ISA::detail {

inline Plan make_plan(const OpGraph& table, PlanMode use) {
  PlanBuilder draft{.table = table};
  draft.plan.training = trains(use);
  draft.allocate(0);  // no_slot
  const Fusion fusion{table, use};
  ForwardPlanner{draft, use}.run(fusion);
  if (trains(use)) BackwardPlanner{draft}.run();
  draft.plan.arena = place(draft.plan.buffers);
  draft.plan.folds = fusion.folds();
  return std::move(draft.plan);
}

}  // namespace lamina::inline LAMINA_ISA::detail
