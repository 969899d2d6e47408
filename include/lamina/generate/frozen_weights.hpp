// Defines `FrozenWeights`, the weights of a `Predictor` or a `Generator`, and `freeze_weights`,
// which makes them. Nothing else sees these weights and they never change, so they can be rewritten
// for speed: each batch norm is folded into the layer before it, and on the CPU each layer's
// weights are packed for its kernel.
#pragma once

#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "lamina/generate/options.hpp"
#include "lamina/io/weights/weight_source.hpp"
#include "lamina/plan/executor.hpp"

namespace lamina::inline LAMINA_ISA::detail {

template <concepts::Device D>
struct FrozenWeights {
  Storage<D> parameters;
  Storage<D> buffers;
  // This holds what the layers' `prepare` functions wrote. It is empty on a GPU.
  Storage<D> prepared;

  // Returns the state of a pass that reads these weights, as `inference_state` does for a model's.
  PassState pass_state(Seed seed, Index first_sample) const {
    return PassState{.random = {.seed = seed,
                                .pass = buffers.template as<std::int64_t>() + 1,
                                .first_sample = first_sample},
                     .parameters = parameters.data(),
                     .buffers = const_cast<std::byte*>(buffers.data()),
                     .prepared = prepared.data()};
  }
};

template <concepts::Scalar T>
void fold_norm(const OpNode& layer, const OpNode& norm, FrozenWeights<Cpu>& state) {
  const auto elements = [](Storage<Cpu>& array, const TensorSlice& slice) {
    return std::span<T>{array.as<T>() + slice.offset / sizeof(T), to_size(slice.size)};
  };
  const std::span<T> w = elements(state.parameters, layer.slices[0]);
  const std::span<T> b = elements(state.parameters, layer.slices[1]);
  const std::span<T> weight = elements(state.parameters, norm.slices[0]);
  const std::span<T> bias = elements(state.parameters, norm.slices[1]);
  const std::span<T> mean = elements(state.buffers, norm.slices[2]);
  const std::span<T> variance = elements(state.buffers, norm.slices[3]);
  const auto eps = static_cast<T>(norm.layer->traits.eps);

  for (std::size_t c = 0; c < weight.size(); ++c) {
    const T scale = weight[c] / std::sqrt(variance[c] + eps);
    // The weights are stored with the output channel innermost.
    for (std::size_t i = c; i < w.size(); i += weight.size()) w[i] *= scale;
    bias[c] += ((b.empty() ? T(0) : b[c]) - mean[c]) * scale;
  }
}

LAMINA_LAZY void prepare_layers(std::span<Plan* const> plans, FrozenWeights<Cpu>& weights) {
  const Queue<Cpu> queue = Queue<Cpu>::serial();
  PassState pass = weights.pass_state({}, 0);
  pass.batch = 1;
  pass.queue = &queue;
  std::vector<Operation*> operations;
  std::size_t bytes = 0;
  for (Plan* plan : plans) {
    for (Operation& operation : plan->forward) {
      if (operation.layer == nullptr || operation.layer->prepare == nullptr) continue;
      if (operation.rows != SymInt::batch()) continue;
      operations.push_back(&operation);
      operation.bindings.prepared = bytes;
      bytes += aligned(operation.layer->prepare({pass, operation.bindings}, nullptr));
    }
  }
  // The memory is never empty, because a null address tells a layer that it is not in a Predictor.
  weights.prepared = Storage<Cpu>{bytes + alignment};
  for (const Operation* operation : operations) {
    operation->layer->prepare({pass, operation->bindings},
                              weights.prepared.data() + operation->bindings.prepared);
  }
}

// Reads the tensors of `graph` from `source`, and rewrites the bindings of the plans so that they
// use the result. The plans must be of that graph, in the mode `frozen` or `streaming`, and must
// from now on run only with the result's `pass_state`.
template <concepts::Device D, ModelScalar T>
std::shared_ptr<const FrozenWeights<D>> freeze_weights(const OpGraph& graph,
                                                       std::span<Plan* const> plans,
                                                       const WeightSource& source,
                                                       const PredictorOptions& options) {
  if (options.quantization != Quantization::none) fail("Quantization::int8 is not available");
  FrozenWeights<Cpu> host{Storage<Cpu>::zeros(graph.directory.parameter_bytes),
                          Storage<Cpu>::zeros(graph.directory.buffer_bytes),
                          {}};
  for (const TensorInfo& entry : graph.directory.entries) {
    read_in_layer_order(source, entry,
                        (entry.trained() ? host.parameters : host.buffers).data() + entry.offset);
  }
  if constexpr (concepts::Scalar<T>) {
    std::vector<bool> folded(graph.nodes.size());
    for (const Plan* plan : plans) {
      for (const Operation& operation : plan->forward) {
        if (operation.folded_norm == no_value || folded[operation.node]) continue;
        folded[operation.node] = true;
        fold_norm<T>(graph.nodes[operation.node], graph.producer_of(operation.folded_norm), host);
      }
    }
  }
  if constexpr (std::same_as<D, Cpu>) {
    prepare_layers(plans, host);
    return std::make_shared<const FrozenWeights<D>>(std::move(host));
  } else {
    const auto upload = [](const Storage<Cpu>& array) {
      Storage<D> copy{array.bytes()};
      transfer<D, Cpu>(copy.data(), array.data(), array.bytes());
      return copy;
    };
    return std::make_shared<const FrozenWeights<D>>(
        FrozenWeights<D>{upload(host.parameters), upload(host.buffers), {}});
  }
}

}  // namespace lamina::inline LAMINA_ISA::detail
