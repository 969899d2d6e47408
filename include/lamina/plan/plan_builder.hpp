// A PlanBuilder adds buffers and operations to a Plan, for ForwardPlanner and BackwardPlanner. It
// records which operations each buffer must stay live for, so that arena.hpp can reuse memory.
#pragma once

#include <algorithm>
#include <cstddef>
#include <initializer_list>
#include <utility>
#include <vector>

#include "lamina/core/vectors.hpp"
#include "lamina/plan/plan.hpp"

namespace lamina::inline LAMINA_ISA::detail {

struct PlanBuilder {
  const OpGraph& graph;
  Plan& plan;

  // Returns the index that the next operation will have, counted through both passes.
  std::size_t now() const { return plan.forward.size() + plan.backward.size(); }

  BufferGradient& gradient_of(Slot slot) { return plan.buffers[slot].gradient; }

  // Adds a buffer that the next operation will write. `bytes` is the size of one sample.
  LAMINA_NOINLINE Slot allocate(std::size_t bytes, bool requires_gradient = false) {
    plan.buffers.push_back({.bytes = bytes,
                            .first = now(),
                            .last = now(),
                            .gradient = {.required = requires_gradient}});
    return plan.buffers.size() - 1;
  }

  // Keeps a buffer live up to and including the operation `until`.
  void keep(Slot slot, std::size_t until = ArenaBuffer::end_of_pass) {
    plan.buffers[slot].last = (std::max)(plan.buffers[slot].last, until);
  }

  // Lets `result` take over the memory of either input, if nothing reads that input later.
  void allow_in_place(Slot result, Slot one_input, Slot other_input) {
    plan.buffers[result].replaces = {one_input, other_input};
  }

  // Adds an operation that is not a layer to `pass`, and returns it for the caller to complete.
  LAMINA_NOINLINE Operation& insert(std::vector<Operation>& pass, OpFunction run,
                                    std::initializer_list<Slot> inputs, Slot output) {
    Operation operation{.run = run, .bindings = {.output = output}};
    for (const Slot input : inputs) {
      keep(input, now());
      push_back(operation.bindings.inputs, input);
    }
    push_back(pass, std::move(operation));
    return pass.back();
  }

  // Adds an operation that transposes each sample of `from`, a matrix of `rows` by `columns`, and
  // returns the new buffer that holds the result.
  Slot transpose(std::vector<Operation>& pass, Slot from, Index rows, Index columns) {
    const Slot to =
        allocate(to_size(rows * columns) * size_of(graph.scalar), gradient_of(from).required);
    OpBindings& bindings = insert(pass, graph.transpose, {from}, to).bindings;
    bindings.rows = rows;
    bindings.columns = columns;
    return to;
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail
