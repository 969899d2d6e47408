// Defines `freeze_weights`, which makes the weights of a `Predictor` or a `Generator`. Nothing else
// sees these weights and they never change, so they can be rewritten for speed. Each batch norm is
// folded into the layer before it (folded_weights.hpp), and on the CPU each layer's weights are
// packed for its kernel (weight_freezer.hpp).
#pragma once

#include <concepts>
#include <memory>
#include <span>
#include <utility>

#include "lamina/generate/folded_weights.hpp"
#include "lamina/generate/options.hpp"
#include "lamina/generate/weight_freezer.hpp"

namespace lamina::inline LAMINA_ISA::detail {

template <concepts::Device D>
Storage<D> uploaded(const Storage<Cpu>& array) {
  Storage<D> copy{array.bytes()};
  transfer<D, Cpu>(copy.data(), array.data(), array.bytes());
  return copy;
}

// Reads the tensors of `graph` from `source`, and rewrites the plans so that they use the result.
// The plans must be of that graph, in the mode `frozen` or `streaming`, and must from now on run
// only with the result's `pass_state`. Throws if the source does, or if the quantisation is not
// available for this device and scalar type.
template <concepts::Device D, ModelScalar T>
std::shared_ptr<const FrozenWeights<D>> freeze_weights(const OpGraph& graph,
                                                       std::span<Plan* const> plans,
                                                       const WeightSource& source,
                                                       const PredictorOptions& options) {
  constexpr bool on_cpu = std::same_as<D, Cpu>;
  if (options.quantization != Quantization::none && !(on_cpu && std::same_as<T, float>)) {
    fail("Quantization::int8 ", on_cpu ? "needs a model of float" : "runs only on the CPU");
  }
  FrozenWeights<Cpu> host;
  if constexpr (concepts::Scalar<T>) {
    const FoldedWeights<T> folded{graph, plans, source};
    host = WeightFreezer<T, on_cpu>{graph.directory, plans, folded, options}.run();
  } else {
    host = WeightFreezer<T, false>{graph.directory, plans, source, options}.run();
  }
  if constexpr (on_cpu) {
    return std::make_shared<const FrozenWeights<D>>(std::move(host));
  } else {
    return std::make_shared<const FrozenWeights<D>>(
        FrozenWeights<D>{uploaded<D>(host.parameters), uploaded<D>(host.buffers)});
  }
}

}  // namespace lamina::inline LAMINA_ISA::detail
