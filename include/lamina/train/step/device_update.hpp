// Defines the kernels that end a step on a GPU without the host's help: they check the step, and
// then either update the parameters or undo the step. step_queue.hpp explains the status that they
// share.
#pragma once

#include <array>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>
#include <vector>

#include "lamina/train/step/group_optimizer.hpp"
#include "lamina/train/step/step_queue.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Decides whether the step failed or was empty, and computes the scale of its gradients.
template <concepts::Scalar T>
struct CheckStep {
  StepStatus* status;
  const StepRules* rules;
  // These are the records of a bad input to the model and to the loss. Either may be null.
  const DeviceError* device_error;
  const DeviceError* loss_error;

  LAMINA_HOST_DEVICE void operator()(Index /*position*/) const {
    const bool finite = std::isfinite(status->score.loss) && std::isfinite(status->norm.value);
    status->device_error = device_error != nullptr ? *device_error : DeviceError{};
    if (loss_error != nullptr && status->device_error.kind == DeviceErrorKind::none) {
      status->device_error = *loss_error;
    }
    if (!finite || status->score.bad_sample >= 0 ||
        status->device_error.kind != DeviceErrorKind::none) {
      status->blocked = true;
    }
    status->scale = scale_to_mean<T>(status->score.weight, status->norm, rules->max_norm);
    status->miscounted = status->empty_steps - rules->empty_steps;
    if (status->score.weight == 0) ++status->empty_steps;
  }
};

// Lowers the step number in the rule of Adam or Adagrad by the empty steps that the host counted.
template <RuleWithStepCount Rule>
struct CorrectStepNumber {
  const StepStatus* status;
  Rule* rule;

  LAMINA_HOST_DEVICE void operator()(Index /*position*/) const {
    if (status->miscounted > 0 && rule->step > status->miscounted) {
      rule->set_step(rule->step - status->miscounted);
    }
  }
};

// Restores the model's buffers, 8 bytes at a time, if the step failed.
struct RevertIfBlocked {
  const StepStatus* status;

  LAMINA_HOST_DEVICE void operator()(std::int64_t& buffer, std::int64_t before) const {
    if (status->blocked) buffer = before;
  }
};

template <class Rule, concepts::Scalar T>
struct UpdateUnlessBlocked {
  const StepStatus* status;
  const Rule* rule;

  template <std::same_as<T>... State>
  LAMINA_HOST_DEVICE void operator()(T& parameter, T& gradient, State&... state) const {
    if (status->blocked || status->score.weight == 0) return;
    WithMeanGradient<Rule, T>{*rule, status->scale}(parameter, gradient, state...);
  }
};

// One launch of an optimiser's kernel, with all its arguments. Launches can be compared, so they
// are part of a CUDA graph's key.
template <concepts::Device D, concepts::Scalar T>
struct UpdateLaunch {
  void (*launch)(const UpdateLaunch&, const StepStatus*) = nullptr;
  // The rule is in device memory, so its settings can change without a new graph.
  void* rule = nullptr;
  Index size = 0;
  // These are the parameters, the gradients, and then the arrays of state.
  std::array<T*, 8> arrays{};

  bool operator==(const UpdateLaunch&) const = default;

  template <class Rule, std::size_t... N>
  static void update(const UpdateLaunch& self, const StepStatus* status) {
    for_each(Queue<D>::current(), self.size,
             UpdateUnlessBlocked<Rule, T>{status, static_cast<const Rule*>(self.rule)},
             self.arrays[N]...);
  }
  template <class Rule, std::size_t... N>
  static auto update_function(std::index_sequence<N...> /*arrays*/) {
    return update<Rule, N...>;
  }

  template <RuleWithStepCount Rule>
  static void correct_step_number(const UpdateLaunch& self, const StepStatus* status) {
    for_each_position(Queue<D>::current(), 1,
                      CorrectStepNumber<Rule>{status, static_cast<Rule*>(self.rule)});
  }
};

// Says where the rule of one `UpdateGroup` goes, and which list its launches are added to.
template <concepts::Device D, concepts::Scalar T>
struct RuleDestination {
  StepRules::Rule* on_host;
  StepRules::Rule* on_device;
  std::vector<UpdateLaunch<D, T>>* launches;
};

// Has an optimiser of the type O build its rule, copies the rule's bytes to `to->on_host`, and adds
// the launches that apply it. If `to` is null, it only finds out what the rule depends on.
template <concepts::Optimizer O, concepts::Device D, concepts::Scalar T>
RuleDependencies stage_rule(const GroupOptimizer<D, T>& optimizer,
                            const UpdateOperands<T>& operands, const RuleDestination<D, T>* to) {
  using Launch = UpdateLaunch<D, T>;
  bool applied = false;
  const auto stage = [&]<class Rule>(const Rule& rule, auto*... state) {
    static_assert(std::is_trivially_copyable_v<Rule> && sizeof(Rule) <= sizeof(StepRules::Rule),
                  "on a GPU, an optimiser's rule must be plain data of at most 256 bytes");
    static_assert(sizeof...(state) <= 6, "on a GPU, a rule takes at most 6 arrays of state");
    if (to == nullptr) return;
    if (std::exchange(applied, true)) fail("an optimiser's update may call apply only once");
    std::memcpy(to->on_host, &rule, sizeof(Rule));
    if constexpr (RuleWithStepCount<Rule>) {
      to->launches->push_back(Launch{Launch::template correct_step_number<Rule>, to->on_device});
    }
    for (const Range& range : *operands.ranges) {
      to->launches->push_back(Launch{
          Launch::template update_function<Rule>(std::make_index_sequence<2 + sizeof...(state)>{}),
          to->on_device,
          range.size(),
          {operands.parameters + range.begin, operands.gradients + range.begin,
           (state + range.begin)...}});
    }
  };
  return static_cast<const TypedOptimizer<O, D, T>&>(optimizer).with_rule(operands, stage);
}

}  // namespace lamina::inline LAMINA_ISA::detail
