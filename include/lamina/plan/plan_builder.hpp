// A plan while it is being made, which the planners of the two passes both add to.
#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>
#include <vector>

#include "lamina/plan/plan.hpp"

namespace lamina::inline LAMINA_ISA::detail {

struct PlanBuilder {
  struct Gradient {
    bool wanted = false;
    Slot slot = no_slot;     // the sum of the contributions so far
    bool takes_two = false;  // whether the operation that reads it adds two terms itself
    Slot other = no_slot;
    Activation undoes = Activation::none;  // what that operation has to undo
  };

  std::size_t now() const { return plan.forward.size() + plan.backward.size(); }

  // A buffer that the next operation writes.
  Slot allocate(std::size_t bytes, bool wants_gradient = false) {
    plan.buffers.push_back({.bytes = bytes, .first = now(), .last = now()});
    gradients.push_back({.wanted = wants_gradient});
    return plan.buffers.size() - 1;
  }

  void keep(Slot slot, std::size_t until = Buffer::forever) {
    plan.buffers[slot].last = (std::max)(plan.buffers[slot].last, until);
  }

  void replace(Slot slot, Slot one, Slot other) { plan.buffers[slot].replaces = {one, other}; }

  void emit(std::vector<Operation>& pass, Operation operation) {
    for (const Slot input : operation.bindings.inputs) keep(input, now());
    pass.push_back(std::move(operation));
  }

  // Transposes each sample of `from` into a new buffer.
  Slot transpose(std::vector<Operation>& pass, Slot from, Index rows, Index columns) {
    const Slot to =
        allocate(to_size(rows * columns) * size_of(graph.scalar), gradients[from].wanted);
    emit(pass, {.run = graph.transpose,
                .bindings = {.inputs = {from}, .output = to, .rows = rows, .columns = columns}});
    return to;
  }

  const OpGraph& graph;
  Plan plan{};
  std::vector<Gradient> gradients{};        // by slot
  std::vector<const LayerInfo*> origins{};  // by forward operation; null for a transposition
};

// A layer whose statistics are frozen has nothing to tell its peers.
inline Index exchanged_by(const LayerInfo& layer, const OpBindings& bindings) {
  for (const TensorSlice& slice : bindings.slices) {
    if (slice.frozen && slice.role == Parameter::Role::buffer) return 0;
  }
  return layer.traits.exchanged;
}

}  // namespace lamina::inline LAMINA_ISA::detail
