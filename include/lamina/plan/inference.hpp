// Runs a plan in evaluation mode over a batch of any length.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <vector>

#include "lamina/plan/executor.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// The place of a batch's row in its data set, if `numbers` says.
struct SampleIds {
  std::span<const Index> numbers{};
  Index first = 0;

  Index operator()(Index row) const {
    return numbers.empty() ? first + row : numbers[to_size(first + row)];
  }
};

// Where some batches are.
struct InferenceBatch {
  Index samples = 0;
  std::span<const void* const> inputs;
  std::span<void* const> outputs;
  std::span<const Index> numbers;
};

// Copies the inputs to the device D, and changes their addresses to the copies'.
template <concepts::Device D, concepts::Device From>
void copy_inputs(const OpGraph& graph, Index samples, std::span<const void*> inputs,
                 std::span<Storage<D>> copies) {
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const std::size_t bytes = graph.inputs[i].bytes() * to_size(samples);
    copies[i].reserve(bytes);
    transfer<D, From>(copies[i].data(), inputs[i], bytes);
    inputs[i] = copies[i].data();
  }
}

// The batches are on `Home`. Working through them in parts bounds the memory.
template <concepts::Device Home, concepts::Device D>
void infer(const OpGraph& graph, const Plan& plan, const State<D>& state, Queue<D> queue,
           const InferenceBatch& batch) {
  state.pending_steps.synchronize();
  const Index chunk = Queue<D>::samples_at_once(plan.arena.per_sample);
  Executor<D> executor;
  std::vector<const void*> inputs(batch.inputs.size());
  std::vector<Storage<D>> uploads(std::same_as<Home, D> ? 0 : inputs.size());
  for (Index first = 0; first < batch.samples; first += chunk) {
    const Index count = (std::min)(chunk, batch.samples - first);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      inputs[i] =
          static_cast<const std::byte*>(batch.inputs[i]) + graph.inputs[i].bytes() * to_size(first);
    }
    if constexpr (!std::same_as<Home, D>) copy_inputs<D, Home>(graph, count, inputs, uploads);
    executor.prepare(plan, count, queue);
    executor.bind(plan, inputs);
    executor.forward(plan, reading(state));
    executor.check(SampleIds{.numbers = batch.numbers, .first = first});
    for (std::size_t i = 0; i < plan.outputs.size(); ++i) {
      const std::size_t bytes = graph.type_of(graph.outputs[i]).bytes();
      transfer<Home, D>(static_cast<std::byte*>(batch.outputs[i]) + bytes * to_size(first),
                        executor.address(plan.outputs[i]), bytes * to_size(count));
    }
  }
}

}  // namespace lamina::inline LAMINA_ISA::detail
