// The planner's first stage: drops the steps that do nothing, and merges neighbours.
#pragma once

#include <cstddef>
#include <cstdint>
#include <numeric>
#include <utility>
#include <vector>

#include "lamina/plan/op_graph.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// What a plan is for.
enum class PlanMode : std::uint8_t {
  frozen,     // inference with a copy of the weights, which may be rewritten
  streaming,  // the same, with recurrent layers that keep their state between calls
  inference,
  training,
  input_gradients,  // training that also finds the gradients of the inputs
};

constexpr bool trains(PlanMode use) { return use >= PlanMode::training; }

// A step, with whatever was merged into it. One with no step was dropped.
struct Fused {
  const OpNode* step = nullptr;
  std::vector<std::size_t> sources{};  // the step's own, then any residual
  std::vector<TensorSlice> slices{};
  Activation activation = Activation::none;

  Kind kind() const { return step == nullptr ? Kind::opaque : step->layer->traits.kind; }
};

// A batch norm whose work goes into the weights of the product before it. The product then uses
// the batch norm's bias in place of its own, since it may have none.
struct Fold {
  const OpNode* product;
  const OpNode* norm;
};

class Fusion {
 public:
  Fusion(const OpGraph& graph, PlanMode use)
      : graph_(graph),
        nodes_(graph.value_count()),
        same_(graph.value_count()),
        readers_(graph.value_count()) {
    std::iota(same_.begin(), same_.end(), std::size_t{0});
    drop_identities(use);
    for (std::size_t value = 0; value < nodes_.size(); ++value) {
      Fused& node = nodes_[value];
      for (std::size_t& source : node.sources) source = same_[source];
      if (node.kind() == Kind::activation) fuse_activation(value);
      if (node.kind() == Kind::batch_norm && use < PlanMode::inference) fold(value);
      if (node.kind() == Kind::add) fuse_residual(value);
    }
  }

  // What computes each value.
  const std::vector<Fused>& nodes() const { return nodes_; }
  std::size_t output(std::size_t number) const { return same_[same_[graph_.outputs[number]]]; }
  const std::vector<Fold>& folds() const { return folds_; }

 private:
  // Whether the outputs need each value.
  std::vector<char> needed() const {
    std::vector<char> flags(graph_.value_count());
    for (const std::size_t output : graph_.outputs) flags[output] = 1;
    for (std::size_t i = graph_.nodes.size(); i-- > 0;) {
      if (flags[graph_.inputs.size() + i] == 0) continue;
      for (const std::size_t source : graph_.nodes[i].sources) flags[source] = 1;
    }
    return flags;
  }

  void drop_identities(PlanMode use) {
    const std::vector<char> runs = needed();
    std::size_t value = graph_.inputs.size();
    for (const OpNode& step : graph_.nodes) {
      const Kind kind = step.layer->traits.kind;
      const bool idle = kind == Kind::training_only && (!trains(use) || step.dropout == 0);
      if (kind == Kind::identity || idle) {
        same_[value] = same_[step.sources[0]];
      } else if (runs[value] != 0 || trains(use)) {  // training runs every step, as PyTorch would
        nodes_[value] = {.step = &step, .sources = step.sources, .slices = step.slices};
        for (std::size_t& source : nodes_[value].sources) ++readers_[source = same_[source]];
      }
      ++value;
    }
    for (const std::size_t output : graph_.outputs) ++readers_[same_[output]];
  }

  // Whether a value's node is of this kind, has nothing fused after it, and has only one reader.
  bool open(std::size_t value, Kind kind) const {
    const Fused& node = nodes_[value];
    return node.kind() == kind && node.activation == Activation::none && readers_[value] == 1;
  }

  // The node of `source` now computes `value` too.
  void absorb(std::size_t source, std::size_t value) {
    same_[value] = source;
    readers_[source] = readers_[value];
    nodes_[value] = {};
  }

  void fuse_activation(std::size_t value) {
    const std::size_t source = nodes_[value].sources[0];
    if (open(source, Kind::product) || open(source, Kind::batch_norm) || open(source, Kind::add)) {
      nodes_[source].activation = nodes_[value].step->layer->traits.activation;
      absorb(source, value);
    }
  }

  // The batch norm moves to the place of the sum, where the other term is ready.
  void fuse_residual(std::size_t value) {
    for (std::size_t side = 0; side < 2; ++side) {
      const std::size_t norm = nodes_[value].sources[side];
      if (!open(norm, Kind::batch_norm) || nodes_[norm].sources.size() > 1) continue;
      if (graph_.shares(*nodes_[norm].step)) continue;  // its uses must stay in order
      nodes_[norm].sources.push_back(nodes_[value].sources[1 - side]);
      nodes_[value] = std::exchange(nodes_[norm], {});
      return;
    }
  }

  void fold(std::size_t value) {
    const std::size_t source = nodes_[value].sources[0];
    if (!open(source, Kind::product)) return;
    Fused& product = nodes_[source];
    if (graph_.shares(*product.step) || graph_.shares(*nodes_[value].step)) return;
    const LayerInfo& layer = *product.step->layer;
    // A Linear over several rows has its outputs on another axis than the batch norm's channels.
    if (layer.traits.layout != Layout::channels_last && layer.output.shape.size() > 1) return;
    if (product.slices[1].offset != product.step->slices[1].offset) return;  // has one already
    folds_.push_back({.product = product.step, .norm = nodes_[value].step});
    product.slices[1] = nodes_[value].slices[1];
    absorb(source, value);
  }

  const OpGraph& graph_;
  std::vector<Fused> nodes_;
  std::vector<std::size_t> same_;  // for a value that is no longer computed, the one to read
  std::vector<std::size_t> readers_;
  std::vector<Fold> folds_;
};

}  // namespace lamina::inline LAMINA_ISA::detail
