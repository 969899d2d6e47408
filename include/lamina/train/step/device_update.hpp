// Turns an optimiser's update into plain data: the bytes of its rule, which the host sends to the
// GPU for each step, and a launch that reads the rule there, which a CUDA graph can replay.
#pragma once

#include <array>
#include <cstddef>
#include <cstring>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

#include "lamina/train/step/device_check.hpp"
#include "lamina/train/step/group_optimizer.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// The launch of an optimiser's kernel for one `UpdateGroup`.
template <concepts::Device D, concepts::Scalar T>
struct UpdateLaunch {
  void (*launch)(const UpdateLaunch&, const StepStatus*, std::span<const Range>) = nullptr;
  // The rule is in device memory, so its settings can change without a new graph.
  const void* rule = nullptr;
  std::size_t range_count = 0;
  // These are the parameters, the gradients, and then the arrays of state.
  std::array<T*, 8> arrays{};

  bool operator==(const UpdateLaunch&) const = default;

  template <class Rule, std::size_t... N>
  static void update(const UpdateLaunch& self, const StepStatus* status,
                     std::span<const Range> ranges) {
    StepKernels<D>::update(StepUpdate<Rule, T>{status, static_cast<const Rule*>(self.rule)}, ranges,
                           self.arrays[N]...);
  }
  template <class Rule, std::size_t... N>
  static auto update_function(std::index_sequence<N...> /*arrays*/) {
    return update<Rule, N...>;
  }
};

// The launches of a step's update. They can be compared, so they are part of a CUDA graph's key.
template <concepts::Device D, concepts::Scalar T>
struct UpdateLaunches {
  std::vector<UpdateLaunch<D, T>> launches{};
  // Each launch has the next `range_count` of these.
  std::vector<Range> ranges{};

  bool operator==(const UpdateLaunches&) const = default;

  void clear() {
    launches.clear();
    ranges.clear();
  }

  void launch(const StepStatus* status) const {
    std::span<const Range> rest{ranges};
    for (const UpdateLaunch<D, T>& update : launches) {
      update.launch(update, status, rest.first(update.range_count));
      rest = rest.subspan(update.range_count);
    }
  }
};

// Says where the rules of a step go, and which list their launches are added to.
template <concepts::Device D, concepts::Scalar T>
struct RuleDestination {
  StepRules* on_host;
  const StepRules* on_device;
  UpdateLaunches<D, T>* update;
  // The rules so far take this many bytes.
  std::size_t used = 0;
};

// Has an optimiser of the type O build its rule, appends the rule's bytes to `to->on_host`, and
// adds the launch that applies it. If `to` is null, it only finds out what the rule depends on.
template <concepts::Optimizer O, concepts::Device D, concepts::Scalar T>
RuleDependencies stage_rule(const GroupOptimizer<D, T>& optimizer,
                            const UpdateOperands<T>& operands, RuleDestination<D, T>* to) {
  using Launch = UpdateLaunch<D, T>;
  bool applied = false;
  const auto stage = [&]<class Rule>(const Rule& rule, auto*... state) {
    static_assert(std::is_trivially_copyable_v<Rule> && sizeof(Rule) <= StepRules::most_rule_bytes,
                  "on a GPU, an optimiser's rule must be plain data of at most 256 bytes");
    static_assert(sizeof...(state) <= 6, "on a GPU, a rule takes at most 6 arrays of state");
    if (to == nullptr) return;
    if (std::exchange(applied, true)) fail("an optimiser's update may call apply only once");
    std::memcpy(to->on_host->rules + to->used, &rule, sizeof(Rule));
    to->update->launches.push_back(Launch{
        Launch::template update_function<Rule>(std::make_index_sequence<2 + sizeof...(state)>{}),
        reinterpret_cast<const std::byte*>(to->on_device) + offsetof(StepRules, rules) + to->used,
        operands.ranges->size(),
        {operands.parameters, operands.gradients, state...}});
    std::vector<Range>& ranges = to->update->ranges;
    ranges.insert(ranges.end(), operands.ranges->begin(), operands.ranges->end());
    to->used += aligned(sizeof(Rule));
  };
  return static_cast<const TypedOptimizer<O, D, T>&>(optimizer).with_rule(operands, stage);
}

}  // namespace lamina::inline LAMINA_ISA::detail
