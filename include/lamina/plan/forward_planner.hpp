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
  ForwardPlanner(PlanBuilder& builder, PlanMode use)
      : builder_(builder), use_(use), placements_(builder.graph.value_count()) {}

  void run(const Fusion& fusion) {
    find_pooled(fusion);
    const std::vector<std::vector<PaddedAxis>> padded_axes = find_padded_axes(graph_);
    for (std::size_t i = 0; i < graph_.inputs.size(); ++i) {
      const bool real = graph_.inputs[i].type == graph_.scalar;
      placements_[i].plain = builder_.allocate(0, real && use_ == PlanMode::input_gradients);
      plan_.inputs.push_back(placements_[i].plain);
    }
    for (std::size_t value = 0; value < fusion.nodes().size(); ++value) {
      const Fused& node = fusion.nodes()[value];
      if (node.kind() == Kind::view) {
        placements_[value].plain = fetch(node.sources[0], Layout::plain);
      } else if (node.step != nullptr) {
        plan_node(node, value);
      }
      for (std::size_t input = 0; input < graph_.inputs.size(); ++input) {
        for (const PaddedAxis& padded : padded_axes[input]) {
          if (padded.padding == value) clear_padding(input, padded);
        }
      }
    }
    for (std::size_t i = 0; i < graph_.outputs.size(); ++i) {
      plan_.outputs.push_back(fetch(fusion.output(i), Layout::plain));
      builder_.keep(plan_.outputs.back());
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
    const ValueType& type = graph_.type_of(value);
    const Index channels = type.shape.empty() ? 1 : type.shape[0];
    const Index pixels = type.size / channels;
    if (channels == 1 || pixels == 1) return other;  // both layouts are the same
    builder_.origins.push_back(nullptr);
    wanted = builder_.transpose(plan_.forward, other, plain ? pixels : channels,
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
    const ValueType& type = graph_.inputs[input];
    const Slot from = placements_[input].plain;
    const Slot to = builder_.allocate(type.bytes(), builder_.gradients[from].wanted);
    builder_.origins.push_back(&copy);
    builder_.emit(plan_.forward, {.run = padded.clear,
                                  .bindings = {.inputs = {from, padding},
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
    for (std::size_t i = 0; i < graph_.outputs.size(); ++i) ++readers[fusion.output(i)];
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
    OpBindings bindings{
        .slices = node.slices,
        .activation = node.activation,
        .rectified = node.kind() == Kind::max_pool && placements_[node.sources[0]].pooled,
        .layer = static_cast<std::uint32_t>(node.step - graph_.nodes.data()),
        .dropout = node.step->dropout};
    if (!layer.built_in) bindings.path = node.step->path;
    bool learns = mark_frozen(layer, bindings);
    for (const std::size_t source : node.sources) {
      bindings.inputs.push_back(fetch(source, layout));
      learns = learns || builder_.gradients[bindings.inputs.back()].wanted;
    }
    bindings.input_gradients.resize(bindings.inputs.size());  // with no_slot
    learns = learns && plan_.training && layer.output.type == graph_.scalar;

    bindings.output = builder_.allocate(layer.output.bytes(), learns);
    Placement& placement = placements_[value];
    (layout == Layout::plain ? placement.plain : placement.channels_last) = bindings.output;
    if (layer.traits.in_place)
      builder_.replace(bindings.output, bindings.inputs.front(), bindings.inputs.back());
    builder_.gradients[bindings.output].takes_two = node.kind() == Kind::batch_norm;
    builder_.gradients[bindings.output].undoes =
        placement.pooled ? Activation::none : node.activation;
    allocate_extras(layer.traits, bindings);
    if (learns) keep_for_backward(*node.step, bindings);
    builder_.origins.push_back(&layer);
    builder_.emit(plan_.forward, {.run = layer.forward,
                                  .workspace = layer.workspace,
                                  .prepare = layer.prepare,
                                  .bindings = bindings,
                                  .exchanged = exchanged_by(layer, bindings)});
  }

  // Returns whether a parameter is left to train.
  bool mark_frozen(const LayerInfo& layer, OpBindings& bindings) {
    bool learns = false;
    for (TensorSlice& slice : bindings.slices) {
      const bool frozen = slice.size > 0 && graph_.directory.entries[slice.entry].frozen;
      const bool trained = slice.role == Parameter::Role::trained;
      slice.frozen = frozen && layer.built_in;
      if (frozen && trained && !layer.built_in) {
        plan_.discarded.push_back({slice.offset, to_size(slice.size) * size_of(graph_.scalar)});
      }
      learns = learns || (trained && !frozen);
    }
    return learns;
  }

  Slot allocate_fixed(std::size_t bytes) {
    const Slot slot = builder_.allocate(bytes);
    plan_.buffers[slot].per_sample = false;
    return slot;
  }

  bool keeps_signs(const Traits& traits, const OpBindings& bindings) const {
    return traits.signs > 0 && builder_.gradients[bindings.output].undoes == Activation::relu;
  }

  void allocate_extras(const Traits& traits, OpBindings& bindings) {
    const std::size_t width = size_of(graph_.scalar);
    const Index scalars = keeps_signs(traits, bindings) ? traits.signs : traits.saved_scalars;
    const std::size_t saved = to_size(scalars) * width + to_size(traits.saved_bytes);
    if (plan_.training && saved > 0) bindings.saved = builder_.allocate(saved);
    if (traits.statistics > 0)
      bindings.statistics = allocate_fixed(to_size(traits.statistics) * width);
    if (traits.reports && plan_.faults == no_slot) plan_.faults = allocate_fixed(2 * sizeof(Fault));
    if (use_ == PlanMode::streaming && traits.carried_scalars > 0) {
      bindings.carried = allocate_fixed(to_size(traits.carried_scalars) * width);
      plan_.carried.push_back(bindings.carried);
    }
  }

  // What backward reads lasts as long as the pass does, so that backward can run twice.
  void keep_for_backward(const OpNode& step, const OpBindings& bindings) {
    const Traits& traits = step.layer->traits;
    if (traits.keeps_input) {
      for (std::size_t i = 0; i < step.sources.size(); ++i) builder_.keep(bindings.inputs[i]);
    }
    const bool undoes = builder_.gradients[bindings.output].undoes != Activation::none;
    if (traits.keeps_output || (undoes && !keeps_signs(traits, bindings)))
      builder_.keep(bindings.output);
    builder_.keep(bindings.saved);
  }

  PlanBuilder& builder_;
  const OpGraph& graph_ = builder_.graph;
  Plan& plan_ = builder_.plan;
  PlanMode use_;
  std::vector<Placement> placements_;  // by value
};

}  // namespace lamina::inline LAMINA_ISA::detail
