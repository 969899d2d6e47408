// Reads and writes the statistics of a model's `Standardize` layers. Each has two buffers, the mean
// and the standard deviation of every feature, which train/preparation.hpp measures from data.
#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

#include "lamina/model/concept.hpp"
#include "lamina/model/model_core.hpp"
#include "lamina/network/lowering/lowering.hpp"
#include "lamina/network/lowering/signature.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// This says at compile time whether the model's network may have a `Standardize` layer. Any traced
// layer may.
template <concepts::Model M>
inline constexpr bool has_standardize =
    parameters_in<typename M::Network, InputValuesOf<typename M::Input, typename M::Scalar>>()
        .standardizes;

inline bool is_standardize(const OpNode& node) {
  return node.layer->traits.definition.computes == Computes::standardize;
}

// Returns how many consecutive elements of a Standardize layer's input belong to one feature.
LAMINA_LAZY SymInt standardized_run(const OpNode& node) {
  return node.type.stride(to_size(node.layer->traits.definition.axis));
}

// Returns whether a `Standardize` node still has its initial deviations, which are all zero.
template <concepts::Device D, ModelScalar T>
bool is_unmeasured(const ModelCore<D, T>& model, const OpNode& node) {
  const TensorInfo& entry = model.entries()[node.slices[1].entry];
  std::vector<T> deviations(to_size(entry.size()));
  model.state.read(entry, deviations.data());
  return std::all_of(deviations.begin(), deviations.end(), [](T one) { return one == 0; });
}

// Sets each element of one of a `Standardize` node's buffers to `statistic(feature)`. Buffer 0 is
// the mean, and buffer 1 is the deviation.
template <concepts::Device D, ModelScalar T>
void set_statistic(ModelCore<D, T>& model, const OpNode& node, std::size_t buffer,
                   const auto& statistic) {
  const TensorInfo& entry = model.entries()[node.slices[buffer].entry];
  std::vector<T> values(to_size(entry.size()));
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = static_cast<T>(statistic(i));
  model.state.write(entry, values.data());
}

// Gives arbitrary deviations to the `Standardize` layers that have not been measured. That lets a
// copy of a new model run, so that it can be profiled or have its gradients checked.
template <concepts::Device D, ModelScalar T>
void invent_missing_statistics(ModelCore<D, T>& model) {
  for (const OpNode& node : model.graph().nodes) {
    if (!is_standardize(node) || !is_unmeasured(model, node)) continue;
    set_statistic(model, node, 1, [](std::size_t i) { return 2 + static_cast<double>(i % 3); });
  }
}

}  // namespace lamina::inline LAMINA_ISA::detail
