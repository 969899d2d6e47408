// A ForwardPlanner adds the forward pass to a plan. It makes one operation for each node that is
// left after fusion, gives each result a buffer, and marks what the backward pass will need.
//
// It also chooses memory layouts. Users, files and users' layers see PyTorch's order (C, H, W),
// which is called "plain" here. Convolution, pooling and batch norm ask for channels last, and
// elementwise layers accept either. A transpose is inserted wherever a layer needs a value in a
// layout that has not been computed yet, so a typical convolutional network has one at each end.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "lamina/core/vectors.hpp"
#include "lamina/plan/fusion.hpp"
#include "lamina/plan/padded_inputs.hpp"
#include "lamina/plan/plan_builder.hpp"

namespace lamina::inline LAMINA_ISA::detail {

class ForwardPlanner {
 public:
  ForwardPlanner(PlanBuilder& builder, const Fusion& fusion, PlanMode mode,
                 FunctionPlanner* functions)
      : builder_(builder),
        fusion_(fusion),
        mode_(mode),
        functions_(functions),
        plain_(vector_of<Slot>(graph_.value_count())),
        channels_last_(vector_of<Slot>(graph_.value_count())) {}

  void run() {
    const std::vector<PaddedAxis> padded_axes = find_padded_axes();
    for (std::size_t input = 0; input < graph_.inputs.size(); ++input) {
      const ValueType& type = graph_.inputs[input];
      const bool has_gradient = type.type == graph_.scalar && mode_ == PlanMode::input_gradients;
      plain_[input] = builder_.allocate_outside(type.bytes(), type.rows, has_gradient);
      push_back(plan_.inputs, plain_[input]);
    }
    for (std::size_t value = 0; value < graph_.value_count(); ++value) {
      if (fusion_[value].kind() == Kind::view) {
        // A reshape needs no operation, since its result is the memory of its input.
        plain_[value] = buffer_of(fusion_.source_of(value), Layout::plain);
      } else if (fusion_[value].kind() == Kind::outside) {
        plan_outside(value);
      } else if (fusion_[value].is_function()) {
        plan_function(value);
      } else if (fusion_[value].node != nullptr) {
        plan_node(value);
      }
      if (!fusion_[value].is_function()) tell_functions(value);
      // An input's padding can be cleared as soon as its lengths or its mask are available.
      for (std::size_t input = 0; input < graph_.inputs.size(); ++input) {
        for (const PaddedAxis& padded : padded_axes) {
          if (padded.value == input && padded.ready == value) clear_padding(padded);
        }
      }
    }
    for (const std::size_t output : fusion_.outputs()) {
      const Slot slot = buffer_of(fusion_.resolve(output), Layout::plain);
      push_back(plan_.outputs, slot);
      builder_.keep(slot);
    }
  }

 private:
  // Returns no axes unless some layer takes lengths or a mask.
  std::vector<PaddedAxis> find_padded_axes() const {
    // A stream's steps read such an input only through what was computed when it started.
    if (mode_ == PlanMode::streaming) return {};
    for (const OpNode& node : graph_.nodes) {
      if (node.layer->find_padded_axes != nullptr) return node.layer->find_padded_axes(graph_);
    }
    return {};
  }

  // Tells traced code where an input or a layer's output is, if it has a buffer.
  LAMINA_NOINLINE void tell_functions(std::size_t value) const {
    const bool plain = plain_[value] != no_slot;
    const Location location{.slot = plain ? plain_[value] : channels_last_[value],
                            .layout = plain ? Layout::plain : Layout::channels_last};
    if (functions_ != nullptr && location.slot != no_slot) functions_->bind(value, location);
  }

  // Has traced code compute the result of a function, if a layer reads it or the model returns it.
  void plan_function(std::size_t value) {
    if (plain_[value] != no_slot) return;
    const Location result = functions_->compute(value);
    (result.layout == Layout::plain ? plain_ : channels_last_)[value] = result.slot;
  }

  // Adds the buffer of a value whose memory a stream owns. If the node has a source, that is copied
  // to the end of the buffer.
  LAMINA_NOINLINE void plan_outside(std::size_t value) {
    const OpNode& node = *fusion_[value].node;
    const Slot slot = plain_[value] = builder_.allocate_outside(node.type.bytes(), node.type.rows);
    if (plan_.outside.empty()) plan_.outside = vector_of<Slot>(graph_.value_count());
    plan_.outside[value] = slot;
    if (node.sources.empty()) return;
    const Slot appended = buffer_of(fusion_.source_of(value), Layout::plain);
    Operation& copy = builder_.insert(plan_.forward, graph_.append_positions, {appended}, slot);
    copy.rows = SymInt::batch();
    copy.bindings.columns = plan_.buffers[appended].size();
    copy.bindings.rows = plan_.buffers[slot].size() - copy.bindings.columns;
  }

  // Returns the buffer that holds `value` in this layout, and adds a transpose if there is none.
  LAMINA_ONE_COPY Slot buffer_of(std::size_t value, Layout layout) {
    const bool plain = layout == Layout::plain;
    Slot& wanted = plain ? plain_[value] : channels_last_[value];
    if (wanted != no_slot) return wanted;
    const Slot other = plain ? channels_last_[value] : plain_[value];
    const ValueType& type = graph_.type_of(value);
    const SymInt channels = type.shape.empty() ? 1 : type.extent(0);
    SymInt pixels = 1;
    for (std::size_t axis = 1; axis < type.shape.size(); ++axis)
      pixels = pixels * type.extent(axis);
    // With one channel or one pixel, the two layouts are the same.
    if (channels == 1 || pixels == 1) return other;
    wanted = builder_.transpose(plan_.forward, other, type.rows, plain ? pixels : channels,
                                plain ? channels : pixels);
    plan_.forward.back().converts_to = layout;
    return wanted;
  }

  // Adds an operation that copies one of the model's inputs, with zeros in place of any NaN,
  // infinity or huge value in its padding. All later readers of the input get the copy.
  void clear_padding(const PaddedAxis& padded) {
    if (fusion_[padded.padding].is_function()) plan_function(padded.padding);
    const Slot padding = plain_[padded.padding];
    // The lengths or the mask have no buffer if no layer that runs needs them.
    if (padding == no_slot) return;
    const Slot from = plain_[padded.value];
    const Slot to = builder_.allocate_like(from, builder_.gradient_of(from).required);
    Operation& copy = builder_.insert(plan_.forward, padded.clear, {from, padding}, to);
    for (const SymInt& number : {graph_.inputs[padded.value].size, padded.length, padded.stride}) {
      push_back(copy.bindings.extents, number);
    }
    copy.clears_padding = true;
    plain_[padded.value] = to;
    channels_last_[padded.value] = no_slot;
    tell_functions(padded.value);
  }

  // Returns the layout that a node runs in. An elementwise layer follows its first input.
  Layout layout_for(std::size_t value) const {
    const Layout layout = fusion_[value].node->layer->traits.layout;
    if (layout != Layout::any) return layout;
    const bool plain = channels_last_[fusion_.source_of(value)] == no_slot;
    return plain ? Layout::plain : Layout::channels_last;
  }

  // Adds the operation that computes `value`.
  void plan_node(std::size_t value) {
    const FusedNode& fused = fusion_[value];
    const OpNode& node = *fused.node;
    const LayerInfo& layer = *node.layer;
    const Layout layout = layout_for(value);
    Operation operation{.run = layer.forward,
                        .layer = &layer,
                        .workspace = layer.workspace,
                        .node = to_size(&node - graph_.nodes.data()),
                        .rows = node.type.rows,
                        .bindings = {.slices = copy_of(node.slices),
                                     .activation = fused.activation,
                                     .stream = node.stream,
                                     .dropout = node.dropout,
                                     .attention = node.attention},
                        .folded_norm = fused.folded_norm};
    OpBindings& bindings = operation.bindings;
    bindings.rectified =
        fused.kind() == Kind::max_pool && fusion_[fusion_.source_of(value)].relu_undone_by_pool;
    if (!layer.built_in) assign(bindings.path, node.path);
    if (layer.size_node != nullptr) {
      list_extents(node.type, bindings);
      for (const std::size_t source : node.sources) list_extents(graph_.type_of(source), bindings);
    }
    // A folded bias is stored in the batch norm's bias, because the layer may have none of its own.
    if (fused.folded_norm != no_value) {
      bindings.slices[1] = graph_.producer_of(fused.folded_norm).slices[1];
    }

    bool needs_backward = mark_frozen(layer, bindings);
    operation.exchanged = operation.rows.has_batch() ? all_reduce_size(layer, bindings) : 0;
    const std::size_t own_inputs = node.sources.size();
    for (std::size_t i = 0; i < own_inputs + (fused.residual != no_value ? 1 : 0); ++i) {
      const std::size_t source = i < own_inputs ? fusion_.source_of(value, i) : fused.residual;
      const Slot input = buffer_of(source, layout);
      push_back(bindings.inputs, input);
      push_back(bindings.input_gradients, no_slot);
      needs_backward = needs_backward || builder_.gradient_of(input).required;
    }
    needs_backward = needs_backward && plan_.training && layer.output.type == graph_.scalar;

    bindings.output = builder_.allocate(node.type.bytes(), node.type.rows, needs_backward);
    (layout == Layout::plain ? plain_ : channels_last_)[value] = bindings.output;
    if (layer.traits.in_place) {
      builder_.allow_in_place(bindings.output, bindings.inputs.front(), bindings.inputs.back());
    }
    BufferGradient& gradient = builder_.gradient_of(bindings.output);
    gradient.accepts_second_term = fused.kind() == Kind::batch_norm;
    gradient.activation = fused.relu_undone_by_pool ? Activation::none : fused.activation;
    allocate_extra_buffers(node, bindings);
    if (needs_backward) keep_for_backward(node, bindings);
    for (const Slot input : bindings.inputs) builder_.keep(input, builder_.now());
    push_back(plan_.forward, std::move(operation));
  }

  LAMINA_NOINLINE static void list_extents(const ValueType& type, OpBindings& bindings) {
    for (std::size_t axis = 0; axis < type.shape.size(); ++axis) {
      push_back(bindings.extents, type.extent(axis));
    }
  }

  // Marks which of a layer's tensors are frozen, and returns whether any parameter is left to
  // train. A built-in layer skips the gradient of a frozen parameter, but a user's layer is not
  // told.
  bool mark_frozen(const LayerInfo& layer, OpBindings& bindings) {
    bool trainable = false;
    for (TensorSlice& slice : bindings.slices) {
      const bool frozen = slice.size > 0 && graph_.directory.entries[slice.entry].frozen;
      const bool trained = slice.role == Parameter::Role::trained;
      slice.frozen = frozen && layer.built_in;
      if (frozen && trained && !layer.built_in) push_back(plan_.discarded_gradients, slice);
      trainable = trainable || (trained && !frozen);
    }
    return trainable;
  }

  // Returns how many numbers a layer all-reduces with the other ranks in each pass. A batch norm
  // whose running statistics are frozen computes no batch statistics, and so has none to exchange.
  static Index all_reduce_size(const LayerInfo& layer, const OpBindings& bindings) {
    for (const TensorSlice& slice : bindings.slices) {
      if (slice.frozen && slice.role == Parameter::Role::buffer) return 0;
    }
    return layer.traits.all_reduce_count;
  }

  // Returns whether a layer saves only the signs of its fused ReLU for the backward pass, in place
  // of its whole output. A batch norm does so.
  bool saves_relu_mask(const Traits& traits, const OpBindings& bindings) const {
    return traits.relu_mask_scalars > 0 &&
           builder_.gradient_of(bindings.output).activation == Activation::relu;
  }

  // Adds the buffers that a layer needs besides its output: what it saves for the backward pass
  // (such as dropout's mask), batch statistics, a record of bad inputs, and recurrent state.
  void allocate_extra_buffers(const OpNode& node, OpBindings& bindings) {
    const Traits& traits = node.layer->traits;
    const std::size_t width = size_of(graph_.scalar);
    const LayerCounts& counts = node.counts;
    const SymInt scalars =
        saves_relu_mask(traits, bindings) ? counts.relu_mask_scalars : counts.saved_scalars;
    const SymInt saved = scalars * static_cast<Index>(width) + counts.saved_bytes;
    if (plan_.training && saved != 0) bindings.saved = builder_.allocate(saved, node.type.rows);
    if (traits.statistics > 0) {
      bindings.statistics = builder_.allocate_pinned(to_size(traits.statistics) * width);
    }
    if (traits.reports) builder_.allow_device_errors();
    if (mode_ == PlanMode::streaming && traits.carried_scalars > 0 && !node.restarts) {
      bindings.carried =
          builder_.allocate_outside(traits.carried_scalars * static_cast<Index>(width), 1);
      push_back(plan_.carried, bindings.carried);
    }
  }

  // Keeps what a layer's backward pass reads until the end of the whole pass, and not only until it
  // has been read, so that `backward` can be called twice.
  void keep_for_backward(const OpNode& node, const OpBindings& bindings) {
    const Traits& traits = node.layer->traits;
    if (traits.keeps_input) {
      for (std::size_t i = 0; i < node.sources.size(); ++i) builder_.keep(bindings.inputs[i]);
    }
    // The derivative of a fused activation is computed from the output.
    const bool activated = builder_.gradient_of(bindings.output).activation != Activation::none;
    if (traits.keeps_output || (activated && !saves_relu_mask(traits, bindings))) {
      builder_.keep(bindings.output);
    }
    builder_.keep(bindings.saved);
  }

  PlanBuilder& builder_;
  const OpGraph& graph_ = builder_.graph;
  Plan& plan_ = builder_.plan;
  const Fusion& fusion_;
  PlanMode mode_;
  // This is null unless the network has a traced layer.
  FunctionPlanner* functions_;
  // For each value, these give the buffer that holds it in each layout, or `no_slot` if none does.
  std::vector<Slot> plain_;
  std::vector<Slot> channels_last_;
};

}  // namespace lamina::inline LAMINA_ISA::detail
