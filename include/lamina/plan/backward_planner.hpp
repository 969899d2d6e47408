// Adds a backward pass to a draft: each forward operation in reverse, and the sums of gradients.
#pragma once

#include <cstddef>
#include <utility>

#include "lamina/plan/plan_builder.hpp"

namespace lamina::inline LAMINA_ISA::detail {

class BackwardPlanner {
 public:
  explicit BackwardPlanner(PlanBuilder& builder) : builder_(builder) {}

  void run() {
    for (const std::size_t output : graph_.outputs) {
      plan_.output_gradients.push_back(builder_.allocate(graph_.type_of(output).bytes()));
    }
    for (std::size_t i = 0; i < plan_.outputs.size(); ++i) {
      contribute(plan_.outputs[i], plan_.output_gradients[i]);
    }
    for (std::size_t i = plan_.forward.size(); i-- > 0;) {
      OpBindings bindings = plan_.forward[i].bindings;
      const Slot gradient = builder_.gradients[bindings.output].slot;
      if (gradient == no_slot) continue;
      bindings.other_gradient = builder_.gradients[bindings.output].other;
      bindings.activation = builder_.gradients[bindings.output].undoes;
      const std::size_t first = plan_.backward.size();
      if (builder_.origins[i] == nullptr) {
        contribute(bindings.inputs[0],
                   builder_.transpose(plan_.backward, gradient, bindings.columns, bindings.rows));
      } else if (builder_.origins[i]->traits.kind == Kind::add) {
        reverse_sum(*builder_.origins[i], bindings, gradient);
      } else {
        reverse(*builder_.origins[i], bindings, gradient);
      }
      for (std::size_t j = first; j < plan_.backward.size(); ++j) plan_.backward[j].reverses = i;
    }
    for (const Slot input : plan_.inputs) {
      plan_.input_gradients.push_back(builder_.gradients[input].slot);
      builder_.keep(builder_.gradients[input].slot);
    }
  }

 private:
  // The bytes of one sample of a buffer, whether or not the arena holds it.
  std::size_t bytes_of(Slot slot) const {
    const bool input = slot <= plan_.inputs.size();
    return input ? graph_.inputs[slot - 1].bytes() : plan_.buffers[slot].bytes;
  }

  void emit_backward(const LayerInfo& layer, OpBindings bindings, Slot gradient) {
    bindings.output_gradient = gradient;
    builder_.keep(gradient, builder_.now());
    builder_.keep(bindings.other_gradient, builder_.now());
    for (const Slot result : bindings.input_gradients) {
      if (layer.traits.in_place && result != no_slot)
        builder_.replace(result, gradient, bindings.other_gradient);
    }
    const Index exchanged = exchanged_by(layer, bindings);
    plan_.backward.push_back(
        {.run = layer.backward, .bindings = std::move(bindings), .exchanged = exchanged});
  }

  void reverse(const LayerInfo& layer, OpBindings bindings, Slot gradient) {
    for (std::size_t i = 0; i < bindings.inputs.size(); ++i) {
      const Slot input = bindings.inputs[i];
      if (builder_.gradients[input].wanted)
        bindings.input_gradients[i] = builder_.allocate(bytes_of(input));
    }
    emit_backward(layer, bindings, gradient);
    for (std::size_t i = 0; i < bindings.inputs.size(); ++i) {
      contribute(bindings.inputs[i], bindings.input_gradients[i], /*shared=*/false);
    }
  }

  // Both terms of a sum have the same gradient, which needs no work unless an activation follows.
  void reverse_sum(const LayerInfo& layer, OpBindings bindings, Slot gradient) {
    if (bindings.activation != Activation::none) {
      bindings.input_gradients[0] = builder_.allocate(layer.output.bytes());
      emit_backward(layer, bindings, gradient);
      gradient = bindings.input_gradients[0];
    }
    for (const Slot input : bindings.inputs) contribute(input, gradient);
  }

  // Adds one reader's `term` to the gradient of `slot`, in place if nothing else reads the term.
  void contribute(Slot slot, Slot term, bool shared = true) {
    if (!builder_.gradients[slot].wanted) return;
    const Slot before = builder_.gradients[slot].slot;
    if (before != no_slot && builder_.gradients[slot].takes_two &&
        builder_.gradients[slot].other == no_slot) {
      builder_.gradients[slot].other = term;
      return;
    }
    const Slot sum = before != no_slot && shared ? builder_.allocate(bytes_of(slot)) : term;
    builder_.gradients[slot].slot = sum;
    if (before == no_slot) return;
    const auto size = static_cast<Index>(bytes_of(slot) / size_of(graph_.scalar));
    builder_.emit(plan_.backward,
                  {.run = graph_.add,
                   .bindings = {.inputs = {before, term}, .output = sum, .columns = size}});
  }

  PlanBuilder& builder_;
  const OpGraph& graph_ = builder_.graph;
  Plan& plan_ = builder_.plan;
};

}  // namespace lamina::inline LAMINA_ISA::detail
