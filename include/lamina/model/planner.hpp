// Turns a Table into the operations of a forward and a backward pass, with their buffers. Nothing
// here is a template, so it is compiled once for all the networks of a program.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "lamina/model/plan.hpp"

namespace lamina::detail {

class Planner {
 public:
  LAMINA_COLD static Plan plan(const Table& table, Use use) {
    Planner planner{table, use};
    const Fusion fusion{table, use};
    planner.plan_forward(fusion);
    if (trains(use)) planner.plan_backward();
    planner.plan_.arena = place(planner.plan_.buffers);
    planner.plan_.folds = fusion.folds();
    return std::move(planner.plan_);
  }

 private:
  // Where a value is in each layout, as far as anything has asked for it.
  struct Placement {
    Slot plain = no_slot;
    Slot channels_last = no_slot;
    bool pooled = false;  // see find_pooled
  };

  struct Gradient {
    bool wanted = false;
    Slot slot = no_slot;     // the sum of the contributions so far
    bool takes_two = false;  // whether the operation that reads it adds two terms itself
    Slot other = no_slot;
    Activation undoes = Activation::none;  // what that operation has to undo
  };

  LAMINA_COLD Planner(const Table& table, Use use)
      : table_(table), use_(use), placements_(table.value_count()) {
    plan_.training = trains(use);
    allocate(0);  // no_slot
  }

  std::size_t now() const { return plan_.forward.size() + plan_.backward.size(); }

  // A buffer that the next operation writes.
  LAMINA_COLD Slot allocate(std::size_t bytes, bool wants_gradient = false) {
    plan_.buffers.push_back({.bytes = bytes, .first = now(), .last = now()});
    gradients_.push_back({.wanted = wants_gradient});
    return plan_.buffers.size() - 1;
  }

  void keep(Slot slot, std::size_t until = Buffer::forever) {
    plan_.buffers[slot].last = (std::max)(plan_.buffers[slot].last, until);
  }

  void replace(Slot slot, Slot one, Slot other) { plan_.buffers[slot].replaces = {one, other}; }

  LAMINA_COLD void emit(Vec<Operation>& pass, Operation operation) {
    for (const Slot input : operation.wiring.inputs) keep(input, now());
    pass.push_back(std::move(operation));
  }

  // Transposes each sample of `from` into a new buffer.
  LAMINA_COLD Slot transpose(Vec<Operation>& pass, Slot from, Index rows, Index columns) {
    const Slot to =
        allocate(to_size(rows * columns) * size_of(table_.scalar), gradients_[from].wanted);
    emit(pass, {.run = table_.transpose,
                .wiring = {.inputs = {from}, .output = to, .rows = rows, .columns = columns}});
    return to;
  }

  // A value in the given layout, converted if need be.
  LAMINA_COLD Slot fetch(std::size_t value, Layout layout) {
    const bool plain = layout == Layout::plain;
    Slot& wanted = plain ? placements_[value].plain : placements_[value].channels_last;
    if (wanted != no_slot) return wanted;
    const Slot other = plain ? placements_[value].channels_last : placements_[value].plain;
    const ValueType& type = table_.type_of(value);
    const Index channels = type.shape.empty() ? 1 : type.shape[0];
    const Index pixels = type.size / channels;
    if (channels == 1 || pixels == 1) return other;  // both layouts are the same
    origins_.push_back(nullptr);
    wanted = transpose(plan_.forward, other, plain ? pixels : channels, plain ? channels : pixels);
    plan_.forward.back().converts_to = layout;
    return wanted;
  }

  Layout layout_for(const Fused& node) const {
    const Layout layout = node.step->layer->traits.layout;
    if (layout != Layout::any) return layout;
    const bool plain = placements_[node.sources[0]].channels_last == no_slot;
    return plain ? Layout::plain : Layout::channels_last;
  }

  // Finds the outputs of fused ReLUs that only a max pool reads. The pool knows which of its
  // winners are zeros, so the layer before it need not keep its output, nor read it again.
  LAMINA_COLD void find_pooled(const Fusion& fusion) {
    const Vec<Fused>& nodes = fusion.nodes();
    Vec<std::size_t> readers(nodes.size());
    for (std::size_t i = 0; i < table_.outputs.size(); ++i) ++readers[fusion.output(i)];
    for (const Fused& node : nodes) {
      for (const std::size_t source : node.sources) ++readers[source];
    }
    for (const Fused& node : nodes) {
      if (node.kind() != Kind::max_pool) continue;
      const std::size_t source = node.sources[0];
      placements_[source].pooled =
          readers[source] == 1 && nodes[source].activation == Activation::relu;
    }
  }

  LAMINA_COLD void plan_forward(const Fusion& fusion) {
    find_pooled(fusion);
    for (std::size_t i = 0; i < table_.inputs.size(); ++i) {
      const bool real = table_.inputs[i].type == table_.scalar;
      placements_[i].plain = allocate(0, real && use_ == Use::input_gradients);
      plan_.inputs.push_back(placements_[i].plain);
    }
    for (std::size_t value = 0; value < fusion.nodes().size(); ++value) {
      const Fused& node = fusion.nodes()[value];
      if (node.kind() == Kind::view) {
        placements_[value].plain = fetch(node.sources[0], Layout::plain);
      } else if (node.step != nullptr) {
        plan_node(node, value);
      }
    }
    for (std::size_t i = 0; i < table_.outputs.size(); ++i) {
      plan_.outputs.push_back(fetch(fusion.output(i), Layout::plain));
      keep(plan_.outputs.back());
    }
  }

  LAMINA_COLD void plan_node(const Fused& node, std::size_t value) {
    const Description& layer = *node.step->layer;
    const Layout layout = layout_for(node);
    Wiring wiring{.segments = node.segments,
                  .activation = node.activation,
                  .rectified = node.kind() == Kind::max_pool && placements_[node.sources[0]].pooled,
                  .layer = static_cast<std::uint32_t>(node.step - table_.steps.data()),
                  .dropout = node.step->dropout};
    bool learns = mark_frozen(layer, wiring);
    for (const std::size_t source : node.sources) {
      wiring.inputs.push_back(fetch(source, layout));
      learns = learns || gradients_[wiring.inputs.back()].wanted;
    }
    wiring.input_gradients.resize(wiring.inputs.size());  // with no_slot
    learns = learns && plan_.training && layer.output.type == table_.scalar;

    wiring.output = allocate(layer.output.bytes(), learns);
    Placement& placement = placements_[value];
    (layout == Layout::plain ? placement.plain : placement.channels_last) = wiring.output;
    if (layer.traits.in_place) replace(wiring.output, wiring.inputs.front(), wiring.inputs.back());
    gradients_[wiring.output].takes_two = node.kind() == Kind::batch_norm;
    gradients_[wiring.output].undoes = placement.pooled ? Activation::none : node.activation;
    allocate_extras(layer.traits, wiring);
    if (learns) keep_for_backward(*node.step, wiring);
    origins_.push_back(&layer);
    emit(plan_.forward, {.run = layer.forward,
                         .workspace = layer.workspace,
                         .prepare = layer.prepare,
                         .wiring = wiring,
                         .exchanged = exchanged_by(layer, wiring)});
  }

  // Returns whether a parameter is left to train.
  LAMINA_COLD bool mark_frozen(const Description& layer, Wiring& wiring) {
    bool learns = false;
    for (Segment& segment : wiring.segments) {
      const bool frozen = segment.size > 0 && table_.catalogue.entries[segment.entry].frozen;
      const bool trained = segment.role == Parameter::Role::trained;
      segment.frozen = frozen && layer.built_in;
      if (frozen && trained && !layer.built_in) {
        plan_.discarded.push_back({segment.offset, to_size(segment.size) * size_of(table_.scalar)});
      }
      learns = learns || (trained && !frozen);
    }
    return learns;
  }

  // A layer whose statistics are frozen has nothing to tell its peers.
  static Index exchanged_by(const Description& layer, const Wiring& wiring) {
    for (const Segment& segment : wiring.segments) {
      if (segment.frozen && segment.role == Parameter::Role::buffer) return 0;
    }
    return layer.traits.exchanged;
  }

  Slot allocate_fixed(std::size_t bytes) {
    const Slot slot = allocate(bytes);
    plan_.buffers[slot].per_sample = false;
    return slot;
  }

  bool keeps_signs(const Traits& traits, const Wiring& wiring) const {
    return traits.signs > 0 && gradients_[wiring.output].undoes == Activation::relu;
  }

  LAMINA_COLD void allocate_extras(const Traits& traits, Wiring& wiring) {
    const std::size_t width = size_of(table_.scalar);
    const Index scalars = keeps_signs(traits, wiring) ? traits.signs : traits.saved_scalars;
    const std::size_t saved = to_size(scalars) * width + to_size(traits.saved_bytes);
    if (plan_.training && saved > 0) wiring.saved = allocate(saved);
    if (traits.statistics > 0)
      wiring.statistics = allocate_fixed(to_size(traits.statistics) * width);
    if (traits.reports && plan_.faults == no_slot) plan_.faults = allocate_fixed(2 * sizeof(Fault));
    if (use_ == Use::streaming && traits.carried_scalars > 0) {
      wiring.carried = allocate_fixed(to_size(traits.carried_scalars) * width);
      plan_.carried.push_back(wiring.carried);
    }
  }

  // What backward reads lasts as long as the pass does, so that backward can run twice.
  LAMINA_COLD void keep_for_backward(const Step& step, const Wiring& wiring) {
    const Traits& traits = step.layer->traits;
    if (traits.keeps_input) {
      for (std::size_t i = 0; i < step.sources.size(); ++i) keep(wiring.inputs[i]);
    }
    const bool undoes = gradients_[wiring.output].undoes != Activation::none;
    if (traits.keeps_output || (undoes && !keeps_signs(traits, wiring))) keep(wiring.output);
    keep(wiring.saved);
  }

  LAMINA_COLD void plan_backward() {
    for (const std::size_t output : table_.outputs) {
      plan_.output_gradients.push_back(allocate(table_.type_of(output).bytes()));
    }
    for (std::size_t i = 0; i < plan_.outputs.size(); ++i) {
      contribute(plan_.outputs[i], plan_.output_gradients[i]);
    }
    for (std::size_t i = plan_.forward.size(); i-- > 0;) {
      Wiring wiring = plan_.forward[i].wiring;
      const Slot gradient = gradients_[wiring.output].slot;
      if (gradient == no_slot) continue;
      wiring.other_gradient = gradients_[wiring.output].other;
      wiring.activation = gradients_[wiring.output].undoes;
      const std::size_t first = plan_.backward.size();
      if (origins_[i] == nullptr) {
        contribute(wiring.inputs[0],
                   transpose(plan_.backward, gradient, wiring.columns, wiring.rows));
      } else if (origins_[i]->traits.kind == Kind::add) {
        reverse_sum(*origins_[i], wiring, gradient);
      } else {
        reverse(*origins_[i], wiring, gradient);
      }
      for (std::size_t j = first; j < plan_.backward.size(); ++j) plan_.backward[j].reverses = i;
    }
    for (const Slot input : plan_.inputs) {
      plan_.input_gradients.push_back(gradients_[input].slot);
      keep(gradients_[input].slot);
    }
  }

  // The bytes of one sample of a buffer, whether or not the arena holds it.
  std::size_t bytes_of(Slot slot) const {
    const bool input = slot <= plan_.inputs.size();
    return input ? table_.inputs[slot - 1].bytes() : plan_.buffers[slot].bytes;
  }

  LAMINA_COLD void emit_backward(const Description& layer, Wiring wiring, Slot gradient) {
    wiring.output_gradient = gradient;
    keep(gradient, now());
    keep(wiring.other_gradient, now());
    for (const Slot result : wiring.input_gradients) {
      if (layer.traits.in_place && result != no_slot)
        replace(result, gradient, wiring.other_gradient);
    }
    const Index exchanged = exchanged_by(layer, wiring);
    plan_.backward.push_back(
        {.run = layer.backward, .wiring = std::move(wiring), .exchanged = exchanged});
  }

  LAMINA_COLD void reverse(const Description& layer, Wiring wiring, Slot gradient) {
    for (std::size_t i = 0; i < wiring.inputs.size(); ++i) {
      const Slot input = wiring.inputs[i];
      if (gradients_[input].wanted) wiring.input_gradients[i] = allocate(bytes_of(input));
    }
    emit_backward(layer, wiring, gradient);
    for (std::size_t i = 0; i < wiring.inputs.size(); ++i) {
      contribute(wiring.inputs[i], wiring.input_gradients[i], /*shared=*/false);
    }
  }

  // Both terms of a sum have the same gradient, which needs no work unless an activation follows.
  LAMINA_COLD void reverse_sum(const Description& layer, Wiring wiring, Slot gradient) {
    if (wiring.activation != Activation::none) {
      wiring.input_gradients[0] = allocate(layer.output.bytes());
      emit_backward(layer, wiring, gradient);
      gradient = wiring.input_gradients[0];
    }
    for (const Slot input : wiring.inputs) contribute(input, gradient);
  }

  // Adds one reader's `term` to the gradient of `slot`, in place if nothing else reads the term.
  LAMINA_COLD void contribute(Slot slot, Slot term, bool shared = true) {
    if (!gradients_[slot].wanted) return;
    const Slot before = gradients_[slot].slot;
    if (before != no_slot && gradients_[slot].takes_two && gradients_[slot].other == no_slot) {
      gradients_[slot].other = term;
      return;
    }
    const Slot sum = before != no_slot && shared ? allocate(bytes_of(slot)) : term;
    gradients_[slot].slot = sum;
    if (before == no_slot) return;
    const auto size = static_cast<Index>(bytes_of(slot) / size_of(table_.scalar));
    emit(plan_.backward,
         {.run = table_.add, .wiring = {.inputs = {before, term}, .output = sum, .columns = size}});
  }

  const Table& table_;
  Use use_;
  Plan plan_;
  Vec<Placement> placements_;        // by value
  Vec<Gradient> gradients_;          // by slot
  Vec<const Description*> origins_;  // by forward operation; null for a transposition
};

}  // namespace lamina::detail
