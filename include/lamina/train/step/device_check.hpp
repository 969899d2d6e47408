// Defines what a GPU decides at the end of a step, without the host's help: whether the step failed
// or was empty, and how it updates the parameters. step_queue.hpp explains the status.
#pragma once

#include <cmath>
#include <cstdint>

#include "lamina/train/step/step_queue.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Completes the status of a step, and copies it to `rules->report`. It restores the buffers if the
// step failed, and otherwise counts the pass. All that it points to is in device memory.
template <concepts::Scalar T>
struct StepCheck {
  using Reducer = NormReducer<T>;

  StepStatus* status;
  const StepRules* rules;
  // These are the records of a bad input to the model and to the loss. Either may be null.
  const DeviceError* device_error;
  const DeviceError* loss_error;
  // The buffers start with the count of training passes.
  std::int64_t* buffers;
  const std::int64_t* buffers_before;
  Index buffer_words;

  struct Findings {
    StepStatus status;
    double max_norm;
    StepStatus* report;
    std::int64_t passes;
  };

  // Finds whether the step was empty, or has failed for any reason but its gradients.
  LAMINA_HOST_DEVICE Findings read() const {
    StepStatus next = *status;
    next.miscounted = next.empty_steps - rules->empty_steps;
    if (next.score.weight == 0) ++next.empty_steps;
    const DeviceError* error = device_error;
    if (error == nullptr || (loss_error != nullptr && error->kind == DeviceErrorKind::none)) {
      error = loss_error;
    }
    next.device_error = error != nullptr ? *error : DeviceError{};
    if (!std::isfinite(next.score.loss) || next.score.bad_sample >= 0 ||
        next.device_error.kind != DeviceErrorKind::none) {
      next.blocked = true;
    }
    return Findings{next, rules->max_norm, rules->report, buffers_before[0]};
  }

  LAMINA_HOST_DEVICE void decide(GradientNorm norm, Findings& findings) const {
    StepStatus& next = findings.status;
    next.norm = norm;
    next.scale = scale_to_mean<T>(next.score.weight, norm, findings.max_norm);
    if (!std::isfinite(norm.value)) next.blocked = true;
    if (!next.blocked) buffers[0] = findings.passes + 1;
    next.updates = !next.blocked && next.score.weight != 0;
  }

  // Adjacent threads store adjacent bytes, so the status crosses the bus in a few packets.
  LAMINA_HOST_DEVICE void conclude(const Findings& findings, int thread, int threads) const {
    for (int i = thread; i < int{sizeof(StepStatus)}; i += threads) {
      const auto byte = reinterpret_cast<const unsigned char*>(&findings.status)[i];
      reinterpret_cast<unsigned char*>(findings.report)[i] = byte;
      reinterpret_cast<unsigned char*>(status)[i] = byte;
    }
    if (!findings.status.blocked) return;
    for (Index i = thread; i < buffer_words; i += threads) buffers[i] = buffers_before[i];
  }
};

// Applies an optimiser's rule, which is in device memory, unless the step failed or was empty.
template <class Rule, concepts::Scalar T>
struct StepUpdate {
  const StepStatus* status;
  const Rule* rule;

  LAMINA_HOST_DEVICE bool is_due() const { return status->updates; }

  LAMINA_HOST_DEVICE WithMeanGradient<Rule, T> functor() const {
    WithMeanGradient<Rule, T> update{*rule, status->scale};
    // The step number of Adam or Adagrad is lowered by the empty steps that the host counted.
    if constexpr (RuleWithStepCount<Rule>) {
      const Index miscounted = status->miscounted;
      if (miscounted > 0 && update.rule.step > miscounted) {
        update.rule.set_step(update.rule.step - miscounted);
      }
    }
    return update;
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail
