// The buffers of a model's Standardize layers.
#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

#include "lamina/model/concept.hpp"
#include "lamina/network/lowering/lowering.hpp"
#include "lamina/network/lowering/signature.hpp"
#include "lamina/plan/op_graph.hpp"

namespace lamina::inline LAMINA_ISA::detail {

template <concepts::Model M>
inline constexpr bool has_standardize =
    count_parameters<typename M::Network, StartOf<typename M::Input, typename M::Scalar>>()
        .standardizes;

inline bool is_standardize(const OpNode& step) { return step.layer->traits.standardized_run > 0; }

// Whether a Standardize still has the deviations of zero that it started with.
template <concepts::Model M>
bool is_unmeasured(const M& model, const OpNode& step) {
  const TensorInfo& entry = Access::entries(model)[step.slices[1].entry];
  std::vector<typename M::Scalar> deviations(to_size(entry.size()));
  Access::state(model).read(entry, deviations.data());
  return std::all_of(deviations.begin(), deviations.end(), [](auto one) { return one == 0; });
}

// `statistic(feature)` gives a value of the buffer: 0 is the mean, and 1 the deviation.
template <concepts::Model M>
void set_statistic(M& model, const OpNode& step, std::size_t buffer, const auto& statistic) {
  using T = typename M::Scalar;
  const TensorInfo& entry = Access::entries(model)[step.slices[buffer].entry];
  std::vector<T> values(to_size(entry.size()));
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = static_cast<T>(statistic(i));
  Access::state(model).write(entry, values.data());
}

// Lets a copy of a new model run, to be timed or to have its gradients checked.
template <concepts::Model M>
void invent_missing_statistics([[maybe_unused]] M& model) {
  if constexpr (has_standardize<M>) {
    for (const OpNode& step : Access::plans(model).graph.nodes) {
      if (!is_standardize(step) || !is_unmeasured(model, step)) continue;
      set_statistic(model, step, 1, [](std::size_t i) { return 2 + static_cast<double>(i % 3); });
    }
  }
}

}  // namespace lamina::inline LAMINA_ISA::detail
