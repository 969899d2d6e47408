// Adds a backward pass to a draft: each forward operation in reverse, and the sums of gradients.
#pragma once

#include <cstddef>
#include <utility>

#include "lamina/plan/plan_builder.hpp"

namespace lamina::inline LAMINA_ISA::detail {

class BackwardPlanner {
 public:
  explicit BackwardPlanner(PlanBuilder& draft) : draft_(draft) {}

  void run() {
    for (const std::size_t output : table_.outputs) {
      plan_.output_gradients.push_back(draft_.allocate(table_.type_of(output).bytes()));
    }
    for (std::size_t i = 0; i < plan_.outputs.size(); ++i) {
      contribute(plan_.outputs[i], plan_.output_gradients[i]);
    }
    for (std::size_t i = plan_.forward.size(); i-- > 0;) {
      OpBindings wiring = plan_.forward[i].wiring;
      const Slot gradient = draft_.gradients[wiring.output].slot;
      if (gradient == no_slot) continue;
      wiring.other_gradient = draft_.gradients[wiring.output].other;
      wiring.activation = draft_.gradients[wiring.output].undoes;
      const std::size_t first = plan_.backward.size();
      if (draft_.origins[i] == nullptr) {
        contribute(wiring.inputs[0],
                   draft_.transpose(plan_.backward, gradient, wiring.columns, wiring.rows));
      } else if (draft_.origins[i]->traits.kind == Kind::add) {
        reverse_sum(*draft_.origins[i], wiring, gradient);
      } else {
        reverse(*draft_.origins[i], wiring, gradient);
      }
      for (std::size_t j = first; j < plan_.backward.size(); ++j) plan_.backward[j].reverses = i;
    }
    for (const Slot input : plan_.inputs) {
      plan_.input_gradients.push_back(draft_.gradients[input].slot);
      draft_.keep(draft_.gradients[input].slot);
    }
  }

 private:
  // The bytes of one sample of a buffer, whether or not the arena holds it.
  std::size_t bytes_of(Slot slot) const {
    const bool input = slot <= plan_.inputs.size();
    return input ? table_.inputs[slot - 1].bytes() : plan_.buffers[slot].bytes;
  }

  void emit_backward(const LayerInfo& layer, OpBindings wiring, Slot gradient) {
    wiring.output_gradient = gradient;
    draft_.keep(gradient, draft_.now());
    draft_.keep(wiring.other_gradient, draft_.now());
    for (const Slot result : wiring.input_gradients) {
      if (layer.traits.in_place && result != no_slot)
        draft_.replace(result, gradient, wiring.other_gradient);
    }
    const Index exchanged = exchanged_by(layer, wiring);
    plan_.backward.push_back(
        {.run = layer.backward, .wiring = std::move(wiring), .exchanged = exchanged});
  }

  void reverse(const LayerInfo& layer, OpBindings wiring, Slot gradient) {
    for (std::size_t i = 0; i < wiring.inputs.size(); ++i) {
      const Slot input = wiring.inputs[i];
      if (draft_.gradients[input].wanted)
        wiring.input_gradients[i] = draft_.allocate(bytes_of(input));
    }
    emit_backward(layer, wiring, gradient);
    for (std::size_t i = 0; i < wiring.inputs.size(); ++i) {
      contribute(wiring.inputs[i], wiring.input_gradients[i], /*shared=*/false);
    }
  }

  // Both terms of a sum have the same gradient, which needs no work unless an activation follows.
  void reverse_sum(const LayerInfo& layer, OpBindings wiring, Slot gradient) {
    if (wiring.activation != Activation::none) {
      wiring.input_gradients[0] = draft_.allocate(layer.output.bytes());
      emit_backward(layer, wiring, gradient);
      gradient = wiring.input_gradients[0];
    }
    for (const Slot input : wiring.inputs) contribute(input, gradient);
  }

  // Adds one reader's `term` to the gradient of `slot`, in place if nothing else reads the term.
  void contribute(Slot slot, Slot term, bool shared = true) {
    if (!draft_.gradients[slot].wanted) return;
    const Slot before = draft_.gradients[slot].slot;
    if (before != no_slot && draft_.gradients[slot].takes_two &&
        draft_.gradients[slot].other == no_slot) {
      draft_.gradients[slot].other = term;
      return;
    }
    const Slot sum = before != no_slot && shared ? draft_.allocate(bytes_of(slot)) : term;
    draft_.gradients[slot].slot = sum;
    if (before == no_slot) return;
    const auto size = static_cast<Index>(bytes_of(slot) / size_of(table_.scalar));
    draft_.emit(
        plan_.backward,
        {.run = table_.add, .wiring = {.inputs = {before, term}, .output = sum, .columns = size}});
  }

  PlanBuilder& draft_;
  const OpGraph& table_ = draft_.table;
  Plan& plan_ = draft_.plan;
};

}  // namespace lamina::inline LAMINA_ISA::detail
