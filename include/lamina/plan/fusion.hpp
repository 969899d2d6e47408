// Fusion is the planner's first stage. It drops the nodes that have nothing to do, and merges
// neighbouring nodes so that one kernel does the work of several layers. These are all the fusions:
//
// - An activation goes into the Linear, convolution, batch norm or sum before it.
// - In inference on the CPU, so does SiLU, hardswish or ReLU6 after a convolution.
// - The sum of a residual block goes into the batch norm that computes one of its terms.
// - A max pool applies the derivative of a fused ReLU that only the pool reads.
// - In a Predictor, a batch norm is folded into the weights of the Linear or convolution before it.
//
// In training, an activation is fused only if its derivative follows from its output, so the value
// before the activation is never stored. Nothing fuses or folds into a transposed convolution,
// which keeps its weight in the order of the convolution that it reverses so that the two can share
// it.
//
// `relu`, `tanh`, `sigmoid` and `+` in traced code are fused into layers in the same way. The
// functions that remain are fused with each other later (trace/planning/partition.hpp).
//
// The kernels take what is fused into them as run-time arguments, so fusion instantiates no code.
#pragma once

#include <cstddef>
#include <utility>
#include <vector>

#include "lamina/core/vectors.hpp"
#include "lamina/plan/plan.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// A FusedNode is a node of the graph together with whatever was merged into it.
struct FusedNode {
  // The node is null for an input of the model, and for a value that needs no operation of its own.
  const OpNode* node = nullptr;
  // A batch norm adds this value to its result, before any activation.
  std::size_t residual = no_value;
  // This is the output value of the batch norm that is folded into the node's weights.
  std::size_t folded_norm = no_value;
  Activation activation = Activation::none;
  // This says that the activation is a ReLU whose derivative the max pool after it applies.
  bool relu_undone_by_pool = false;

  Kind kind() const { return node == nullptr ? Kind::opaque : node->layer->traits.kind; }
  bool is_function() const { return node != nullptr && node->is_function(); }
};

// A Fusion says what computes each value of a graph, once its nodes have been dropped and merged.
class Fusion {
 public:
  Fusion(const OpGraph& graph, PlanMode mode)
      : graph_(graph),
        outputs_(trains(mode) ? graph.outputs : graph.inference_outputs),
        fused_(graph.value_count()),
        replacements_(vector_of<std::size_t>(graph.value_count())),
        readers_(vector_of<std::size_t>(graph.value_count())) {
    drop_idle_nodes(mode);
    for (std::size_t value = 0; value < fused_.size(); ++value) fuse(value, mode);
  }

  const FusedNode& operator[](std::size_t value) const { return fused_[value]; }

  // Returns the values that the model returns in the plan's mode.
  const std::vector<std::size_t>& outputs() const { return outputs_; }

  // Returns the value to read in place of `value`. It takes two steps, because a dropped node's
  // source may itself have been merged into an earlier node.
  std::size_t resolve(std::size_t value) const { return replacements_[replacements_[value]]; }

  // Returns the value that the node which computes `value` reads as its input number `i`.
  std::size_t source_of(std::size_t value, std::size_t i = 0) const {
    return resolve(fused_[value].node->sources[i]);
  }

 private:
  // Returns 1 for each value that must be computed, and 0 for the others. Inference needs only what
  // the outputs depend on. Training runs every layer, as PyTorch would, since some have statistics.
  std::vector<std::size_t> find_needed_values(PlanMode mode) const {
    auto needed = vector_of<std::size_t>(graph_.value_count());
    for (const std::size_t output : outputs_) needed[output] = 1;
    for (std::size_t value = needed.size(); value-- > graph_.inputs.size();) {
      const OpNode& node = graph_.producer_of(value);
      if (trains(mode) && value - graph_.inputs.size() < graph_.training_nodes &&
          node.layer->origin == NodeOrigin::layer && node.is_source_layer()) {
        needed[value] = 1;
      }
      if (needed[value] == 0) continue;
      for (const std::size_t source : node.sources) needed[source] = 1;
    }
    return needed;
  }

  // Drops identities, dropout that has no effect and the nodes that are not needed, and counts the
  // readers of each value.
  void drop_idle_nodes(PlanMode mode) {
    const std::vector<std::size_t> needed = find_needed_values(mode);
    for (std::size_t value = 0; value < needed.size(); ++value) {
      replacements_[value] = value;
      if (value < graph_.inputs.size()) continue;
      const OpNode& node = graph_.producer_of(value);
      const Kind kind = node.layer->traits.kind;
      const bool idle = kind == Kind::training_only && (!trains(mode) || node.dropout == 0);
      if (kind == Kind::identity || idle) {
        replacements_[value] = replacements_[node.sources[0]];
      } else if (needed[value] != 0) {
        fused_[value].node = &node;
        for (const std::size_t source : node.sources) ++readers_[replacements_[source]];
      }
    }
    for (const std::size_t output : outputs_) ++readers_[replacements_[output]];
  }

  // Merges the node of `value` with a neighbour, if one of the fusions applies.
  LAMINA_NOINLINE void fuse(std::size_t value, PlanMode mode) {
    const Kind kind = fused_[value].kind();
    if (kind == Kind::activation) fuse_activation(value);
    if (!trains(mode) && fused_[value].node != nullptr) fuse_for_inference(value);
    if (kind == Kind::batch_norm && mode < PlanMode::inference) fold_batch_norm(value);
    if (kind == Kind::add) fuse_residual(value);
    if (kind == Kind::max_pool) fuse_relu_into_pool(value);
  }

  // Returns whether the node that computes `value` is of this kind and can take on more work. For
  // that, no activation may be fused into it yet, and only one node may read its present result.
  bool can_absorb(std::size_t value, Kind kind) const {
    const FusedNode& fused = fused_[value];
    return fused.kind() == kind && !fused.node->is_function() &&
           fused.activation == Activation::none && readers_[value] == 1;
  }

  // Removes the node of `value`, whose work the node of `source` has taken on.
  void absorb(std::size_t source, std::size_t value) {
    replacements_[value] = source;
    readers_[source] = readers_[value];
    fused_[value] = {};
  }

  void fuse_activation(std::size_t value) {
    const std::size_t source = source_of(value);
    if (can_absorb(source, Kind::linear_or_conv) || can_absorb(source, Kind::batch_norm) ||
        can_absorb(source, Kind::add)) {
      fused_[source].activation = fused_[value].node->layer->traits.activation;
      absorb(source, value);
    }
  }

  // Merges an activation whose derivative needs its input into the convolution before it. A traced
  // one is several nodes that end with `value`, and nothing else may read their operands.
  LAMINA_NOINLINE void fuse_for_inference(std::size_t value) {
    const OpNode& last = *fused_[value].node;
    const bool is_silu = last.layer->traits.definition.computes == Computes::silu;
    if (!is_silu && last.ends_activation == Activation::none) return;
    const std::size_t first = value - last.activation_parts;
    std::size_t source = value;
    std::size_t own_reads = 0;
    std::size_t all_reads = 0;
    for (std::size_t part = first; part <= value; ++part) {
      if (fused_[part].node == nullptr) continue;
      for (const std::size_t read : fused_[part].node->sources) {
        source = (std::min)(source, resolve(read));
        ++own_reads;
      }
      if (part < value) all_reads += readers_[part];
    }
    FusedNode& before = fused_[source];
    if (before.node == nullptr || !before.node->layer->takes_any_activation) return;
    if (before.activation != Activation::none || all_reads + readers_[source] != own_reads) return;
    before.activation = is_silu ? Activation::silu : last.ends_activation;
    for (std::size_t part = first; part < value; ++part) fused_[part] = {};
    absorb(source, value);
  }

  // Merges the sum `value` with a batch norm that computes one of its terms. The batch norm moves
  // to the position of the sum, because the other term may not be ready any earlier.
  void fuse_residual(std::size_t value) {
    for (std::size_t side = 0; side < 2; ++side) {
      const std::size_t norm = source_of(value, side);
      if (!can_absorb(norm, Kind::batch_norm) || fused_[norm].residual != no_value) continue;
      // A shared batch norm cannot move, since its uses update the running statistics in order.
      if (graph_.shares_tensors(*fused_[norm].node)) continue;
      fused_[norm].residual = source_of(value, 1 - side);
      fused_[value] = std::exchange(fused_[norm], {});
      return;
    }
  }

  // A max pool passes gradients only to its maxima, and it records which of those were zero. So if
  // it alone reads a fused ReLU, the layer before it need neither keep nor reread its output.
  void fuse_relu_into_pool(std::size_t value) {
    const std::size_t source = source_of(value);
    fused_[source].relu_undone_by_pool =
        readers_[source] == 1 && fused_[source].activation == Activation::relu;
  }

  // Marks the batch norm `value` to be folded into the Linear or convolution before it. The
  // Predictor rewrites the weights afterwards, so neither layer may share them with another node.
  void fold_batch_norm(std::size_t value) {
    const std::size_t source = source_of(value);
    if (!can_absorb(source, Kind::linear_or_conv) || fused_[source].folded_norm != no_value) return;
    const OpNode& weighted = *fused_[source].node;
    if (graph_.shares_tensors(weighted) || graph_.shares_tensors(*fused_[value].node)) return;
    const LayerInfo& layer = *weighted.layer;
    // A Linear over several rows has its features last, but a batch norm has its channels first.
    if (layer.traits.layout != Layout::channels_last && layer.output.shape.size() > 1) return;
    fused_[source].folded_norm = value;
    absorb(source, value);
  }

  const OpGraph& graph_;
  const std::vector<std::size_t>& outputs_;
  // These three lists have one element for each value. A value whose node was dropped or merged is
  // replaced by an earlier value, and any other value is its own replacement.
  std::vector<FusedNode> fused_;
  std::vector<std::size_t> replacements_;
  std::vector<std::size_t> readers_;
};

}  // namespace lamina::inline LAMINA_ISA::detail
