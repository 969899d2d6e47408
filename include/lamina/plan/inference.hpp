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
void copy_inputs(const OpGraph& table, Index samples, std::span<const void*> inputs,
                 std::span<Storage<D>> copies) {
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const std::size_t bytes = table.inputs[i].bytes() * to_size(samples);
    copies[i].reserve(bytes);
    transfer<D, From>(copies[i].data(), inputs[i], bytes);
    inputs[i] = copies[i].data();
  }
}

// The batches are on `Home`. Working through them in parts bounds the memory.
template <concepts::Device Home, concepts::Device D>
void infer(const OpGraph& table, const Plan& plan, const State<D>& state, Queue<D> queue,
           const InferenceBatch& traffic) {
  state.pending_steps.synchronize();
  const Index chunk = Queue<D>::samples_at_once(plan.arena.per_sample);
  Executor<D> frame;
  std::vector<const void*> inputs(traffic.inputs.size());
  std::vector<Storage<D>> uploads(std::same_as<Home, D> ? 0 : inputs.size());
  for (Index first = 0; first < traffic.samples; first += chunk) {
    const Index count = (std::min)(chunk, traffic.samples - first);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      inputs[i] = static_cast<const std::byte*>(traffic.inputs[i]) +
                  table.inputs[i].bytes() * to_size(first);
    }
    if constexpr (!std::same_as<Home, D>) copy_inputs<D, Home>(table, count, inputs, uploads);
    frame.prepare(plan, count, queue);
    frame.bind(plan, inputs);
    frame.forward(plan, reading(state));
    frame.check(SampleIds{.numbers = traffic.numbers, .first = first});
    for (std::size_t i = 0; i < plan.outputs.size(); ++i) {
      const std::size_t bytes = table.type_of(table.outputs[i]).bytes();
      transfer<Home, D>(static_cast<std::byte*>(traffic.outputs[i]) + bytes * to_size(first),
                        frame.address(plan.outputs[i]), bytes * to_size(count));
    }
  }
}

}  // namespace lamina::inline LAMINA_ISA::detail
