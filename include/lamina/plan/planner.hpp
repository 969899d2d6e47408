// The planner turns a network's OpGraph into a Plan, which lists the operations of the forward and
// the backward pass and the buffers that they use. It works in three stages:
//
// 1. fusion.hpp drops the nodes that do nothing, and merges neighbours.
// 2. forward_planner.hpp lists the forward operations, and chooses their memory layouts.
// 3. backward_planner.hpp lists the backward operations, if the plan is for training.
//
// Stages 2 and 3 leave the functions of traced layers to a FunctionPlanner (function_planner.hpp).
// The planner is ordinary run-time code, so it is compiled once for all the networks of a program.
#pragma once

#include <memory>

#include "lamina/plan/backward_planner.hpp"
#include "lamina/plan/forward_planner.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Returns the plan that runs `graph` in this mode. The plan does not refer to the graph.
LAMINA_LAZY Plan make_plan(const OpGraph& graph, PlanMode mode) {
  Plan plan{.training = trains(mode),
            .scalar = graph.scalar,
            .symbols = graph.symbols,
            .traced = graph.traced};
  PlanBuilder builder{.graph = graph, .plan = plan};
  // Slot 0 is `no_slot`, an empty buffer whose address is always null.
  builder.allocate(0, 0);
  const Fusion fusion{graph, mode};
  const std::unique_ptr<FunctionPlanner> functions =
      graph.traced == nullptr ? nullptr : graph.traced->planner(builder, fusion);
  ForwardPlanner{builder, fusion, mode, functions.get()}.run();
  if (plan.training) BackwardPlanner{builder, functions.get()}.run();
  builder.finish();
  return plan;
}

}  // namespace lamina::inline LAMINA_ISA::detail
