// Adds a forward pass to a draft: the fused steps, changes of layout, and what backward needs kept.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "lamina/plan/padded_inputs.hpp"
#include "lamina/plan/plan_builder.hpp"

namespace lamina::inline LAMINA_ISA::detail {

class ForwardPlanner {
 public:
  ForwardPlanner(PlanBuilder& draft, PlanMode use)
      : draft_(draft), use_(use), placements_(draft.table.value_count()) {}

  void run(const Fusion& fusion) {
    find_pooled(fusion);
    const std::vector<std::vector<PaddedAxis>> padded_axes = find_padded_axes(table_);
    for (std::size_t i = 0; i < table_.inputs.size(); ++i) {
      const bool real = table_.inputs[i].type == table_.scalar;
      placements_[i].plain = draft_.allocate(0, real && use_ == PlanMode::input_gradients);
      plan_.inputs.push_back(placements_[i].plain);
    }
    for (std::size_t value = 0; value < fusion.nodes().size(); ++value) {
      const Fused& node = fusion.nodes()[value];
      if (node.kind() == Kind::view) {
        placements_[value].plain = fetch(node.sources[0], Layout::plain);
      } else if (node.step != nullptr) {
        plan_node(node, value);
      }
      for (std::size_t input = 0; input < table_.inputs.size(); ++input) {
        for (const PaddedAxis& padded : padded_axes[input]) {
          if (padded.padding == value) clear_padding(input, padded);
        }
      }
    }
    for (std::size_t i = 0; i < table_.outputs.size(); ++i) {
      plan_.outputs.push_back(fetch(fusion.output(i), Layout::plain));
      draft_.keep(plan_.outputs.back());
    }
  }

 private:
  // Where a value is in each layout, as far as anything has asked for it.
  struct Placement {
    Slot plain = no_slot;
    Slot channels_last = no_slot;
    bool pooled = false;  // see find_pooled
  };

  // A value in the given layout, converted if need be.
  Slot fetch(std::size_t value, Layout layout) {
    const bool plain = layout == Layout::plain;
    Slot& wanted = plain ? placements_[value].plain : placements_[value].channels_last;
    if (wanted != no_slot) return wanted;
    const Slot other = plain ? placements_[value].channels_last : placements_[value].plain;
    const ValueType& type = table_.type_of(value);
    const Index channels = type.shape.empty() ? 1 : type.shape[0];
    const Index pixels = type.size / channels;
    if (channels == 1 || pixels == 1) return other;  // both layouts are the same
    draft_.origins.push_back(nullptr);
    wanted = draft_.transpose(plan_.forward, other, plain ? pixels : channels,
                              plain ? channels : pixels);
    plan_.forward.back().converts_to = layout;
    return wanted;
  }

  // All the later readers of the input get the copy.
  void clear_padding(std::size_t input, const PaddedAxis& padded) {
    const Slot padding = placements_[padded.padding].plain;
    if (padding == no_slot) return;  // nothing that runs needs it
    // Its gradient passes through unchanged, as that of a term of a sum does.
    static constexpr LayerInfo copy{
        .name = "", .output = {}, .parameters = {}, .traits = {.kind = Kind::add}};
    const ValueType& type = table_.inputs[input];
    const Slot from = placements_[input].plain;
    const Slot to = draft_.allocate(type.bytes(), draft_.gradients[from].wanted);
    draft_.origins.push_back(&copy);
    draft_.emit(plan_.forward, {.run = padded.clear,
                                .wiring = {.inputs = {from, padding},
                                           .output = to,
                                           .lines = lines_in(type.shape, padded.axis)},
                                .clears_padding = true});
    placements_[input] = {.plain = to};
  }

  Layout layout_for(const Fused& node) const {
    const Layout layout = node.step->layer->traits.layout;
    if (layout != Layout::any) return layout;
    const bool plain = placements_[node.sources[0]].channels_last == no_slot;
    return plain ? Layout::plain : Layout::channels_last;
  }

  // Finds the outputs of fused ReLUs that only a max pool reads. The pool knows which of its
  // winners are zeros, so the layer before it need not keep its output, nor read it again.
  void find_pooled(const Fusion& fusion) {
    const std::vector<Fused>& nodes = fusion.nodes();
    std::vector<std::size_t> readers(nodes.size());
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

  void plan_node(const Fused& node, std::size_t value) {
    const LayerInfo& layer = *node.step->layer;
    const Layout layout = layout_for(node);
    OpBindings wiring{
        .segments = node.segments,
        .activation = node.activation,
        .rectified = node.kind() == Kind::max_pool && placements_[node.sources[0]].pooled,
        .layer = static_cast<std::uint32_t>(node.step - table_.steps.data()),
        .dropout = node.step->dropout};
    if (!layer.built_in) wiring.path = node.step->path;
    bool learns = mark_frozen(layer, wiring);
    for (const std::size_t source : node.sources) {
      wiring.inputs.push_back(fetch(source, layout));
      learns = learns || draft_.gradients[wiring.inputs.back()].wanted;
    }
    wiring.input_gradients.resize(wiring.inputs.size());  // with no_slot
    learns = learns && plan_.training && layer.output.type == table_.scalar;

    wiring.output = draft_.allocate(layer.output.bytes(), learns);
    Placement& placement = placements_[value];
    (layout == Layout::plain ? placement.plain : placement.channels_last) = wiring.output;
    if (layer.traits.in_place)
      draft_.replace(wiring.output, wiring.inputs.front(), wiring.inputs.back());
    draft_.gradients[wiring.output].takes_two = node.kind() == Kind::batch_norm;
    draft_.gradients[wiring.output].undoes = placement.pooled ? Activation::none : node.activation;
    allocate_extras(layer.traits, wiring);
    if (learns) keep_for_backward(*node.step, wiring);
    draft_.origins.push_back(&layer);
    draft_.emit(plan_.forward, {.run = layer.forward,
                                .workspace = layer.workspace,
                                .prepare = layer.prepare,
                                .wiring = wiring,
                                .exchanged = exchanged_by(layer, wiring)});
  }

  // Returns whether a parameter is left to train.
  bool mark_frozen(const LayerInfo& layer, OpBindings& wiring) {
    bool learns = false;
    for (TensorSlice& segment : wiring.segments) {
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

  Slot allocate_fixed(std::size_t bytes) {
    const Slot slot = draft_.allocate(bytes);
    plan_.buffers[slot].per_sample = false;
    return slot;
  }

  bool keeps_signs(const Traits& traits, const OpBindings& wiring) const {
    return traits.signs > 0 && draft_.gradients[wiring.output].undoes == Activation::relu;
  }

  void allocate_extras(const Traits& traits, OpBindings& wiring) {
    const std::size_t width = size_of(table_.scalar);
    const Index scalars = keeps_signs(traits, wiring) ? traits.signs : traits.saved_scalars;
    const std::size_t saved = to_size(scalars) * width + to_size(traits.saved_bytes);
    if (plan_.training && saved > 0) wiring.saved = draft_.allocate(saved);
    if (traits.statistics > 0)
      wiring.statistics = allocate_fixed(to_size(traits.statistics) * width);
    if (traits.reports && plan_.faults == no_slot) plan_.faults = allocate_fixed(2 * sizeof(Fault));
    if (use_ == PlanMode::streaming && traits.carried_scalars > 0) {
      wiring.carried = allocate_fixed(to_size(traits.carried_scalars) * width);
      plan_.carried.push_back(wiring.carried);
    }
  }

  // What backward reads lasts as long as the pass does, so that backward can run twice.
  void keep_for_backward(const OpNode& step, const OpBindings& wiring) {
    const Traits& traits = step.layer->traits;
    if (traits.keeps_input) {
      for (std::size_t i = 0; i < step.sources.size(); ++i) draft_.keep(wiring.inputs[i]);
    }
    const bool undoes = draft_.gradients[wiring.output].undoes != Activation::none;
    if (traits.keeps_output || (undoes && !keeps_signs(traits, wiring))) draft_.keep(wiring.output);
    draft_.keep(wiring.saved);
  }

  PlanBuilder& draft_;
  const OpGraph& table_ = draft_.table;
  Plan& plan_ = draft_.plan;
  PlanMode use_;
  std::vector<Placement> placements_;  // by value
};

}  // namespace lamina::inline LAMINA_ISA::detail
