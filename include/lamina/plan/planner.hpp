// Turns a OpGraph into the operations of a forward and a backward pass, with their buffers. Nothing
// here is a template, so it is compiled once for all the networks of a program.
#pragma once

#include <utility>

#include "lamina/plan/backward_planner.hpp"
#include "lamina/plan/forward_planner.hpp"

namespace lamina::inline LAMINA_ISA::detail {

inline Plan make_plan(const OpGraph& graph, PlanMode use) {
  PlanBuilder builder{.graph = graph};
  builder.plan.training = trains(use);
  builder.allocate(0);  // no_slot
  const Fusion fusion{graph, use};
  ForwardPlanner{builder, use}.run(fusion);
  if (trains(use)) BackwardPlanner{builder}.run();
  builder.plan.arena = place(builder.plan.buffers);
  builder.plan.folds = fusion.folds();
  return std::move(builder.plan);
}

}  // namespace lamina::inline LAMINA_ISA::detail
