// A PlanBuilder adds buffers and operations to a Plan, for ForwardPlanner and BackwardPlanner. It
// records which operations each buffer must stay live for, so that arena.hpp can reuse memory.
#pragma once

#include <algorithm>
#include <cstddef>
#include <initializer_list>
#include <memory>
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

  // Adds a buffer that the next operation will write. It has `rows` rows of `bytes` each.
  LAMINA_NOINLINE Slot allocate(const SymInt& bytes, const SymInt& rows,
                                bool requires_gradient = false) {
    plan.buffers.push_back({.bytes = bytes,
                            .rows = rows,
                            .first = now(),
                            .last = now(),
                            .gradient = {.required = requires_gradient}});
    return plan.buffers.size() - 1;
  }

  // Adds a buffer whose size does not depend on the batch size, and whose memory is never reused.
  Slot allocate_pinned(std::size_t bytes) {
    const Slot slot = allocate(static_cast<Index>(bytes), 1);
    plan.buffers[slot].pinned = true;
    return slot;
  }

  // Adds a buffer whose address the caller will give to the executor.
  Slot allocate_outside(const SymInt& bytes, const SymInt& rows, bool requires_gradient = false) {
    const Slot slot = allocate(bytes, rows, requires_gradient);
    plan.buffers[slot].in_arena = false;
    return slot;
  }

  Slot allocate_like(Slot other, bool requires_gradient = false) {
    return allocate(plan.buffers[other].bytes, plan.buffers[other].rows, requires_gradient);
  }

  // Adds the buffer for the pass's first device-side error, unless the plan has it already.
  void allow_device_errors() {
    if (plan.device_errors == no_slot) plan.device_errors = allocate_pinned(sizeof(DeviceError));
  }

  // Returns the buffer that has a buffer's memory, which is the same one unless that is an alias.
  Slot owner_of(Slot slot) const {
    return plan.buffers[slot].alias_of == no_slot ? slot : plan.buffers[slot].alias_of;
  }

  // Keeps a buffer live up to and including the operation `until`.
  void keep(Slot slot, std::size_t until = ArenaBuffer::end_of_pass) {
    std::size_t& last = plan.buffers[owner_of(slot)].last;
    last = (std::max)(last, until);
  }

  // Lets `result` take over the memory of either input, if nothing reads that input later.
  LAMINA_NOINLINE void allow_in_place(Slot result, Slot one_input, Slot other_input) {
    ArenaBuffer& buffer = plan.buffers[result];
    buffer.replaces = {owner_of(one_input), owner_of(other_input)};
    for (Slot& input : buffer.replaces) {
      if (plan.buffers[input].size() != buffer.size()) input = no_slot;
    }
  }

  // Adds an operation that is not a layer to `pass`, and returns it for the caller to complete.
  LAMINA_NOINLINE Operation& insert(std::vector<Operation>& pass, OpFunction run,
                                    std::initializer_list<Slot> inputs, Slot output) {
    Operation operation{
        .run = run, .rows = plan.buffers[output].rows, .bindings = {.output = output}};
    for (const Slot input : inputs) {
      keep(input, now());
      push_back(operation.bindings.inputs, input);
    }
    push_back(pass, std::move(operation));
    return pass.back();
  }

  // Adds an operation that transposes `value_rows` matrices of `rows` by `columns` in `from`, and
  // returns the new buffer that holds the result.
  Slot transpose(std::vector<Operation>& pass, Slot from, SymInt value_rows, SymInt rows,
                 SymInt columns) {
    const Slot to = allocate(rows * columns * static_cast<Index>(size_of(graph.scalar)), value_rows,
                             gradient_of(from).required);
    OpBindings& bindings = insert(pass, graph.transpose, {from}, to).bindings;
    bindings.rows = rows;
    bindings.columns = columns;
    return to;
  }

  // Completes the plan, by replacing each alias with its owner.
  LAMINA_NOINLINE void finish() {
    for (std::vector<Operation>* pass : {&plan.forward, &plan.backward}) {
      for (Operation& operation : *pass) {
        for (Slot& input : operation.bindings.inputs) input = owner_of(input);
      }
    }
    for (Slot& output : plan.outputs) output = owner_of(output);
    plan.identity = std::make_shared<char>();
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail
