// A model's training steps that are queued on a device, and may turn out to have failed.
#pragma once

#include <memory>
#include <utility>

#include "lamina/core/platform/compiler.hpp"

namespace lamina::inline LAMINA_ISA::detail {

class StepQueueBase {
 public:
  StepQueueBase() = default;
  StepQueueBase(const StepQueueBase&) = delete;
  StepQueueBase& operator=(const StepQueueBase&) = delete;
  virtual ~StepQueueBase() = default;

  // Waits for the steps, and throws if one failed. Any thread may call it.
  virtual void synchronize() = 0;
};

// Whatever uses a model, other than the trainer that queued the steps, settles them first. A failed
// step changed nothing, so a copy of the model is sound and leaves the error with the original.
class PendingSteps {
 public:
  PendingSteps() = default;
  PendingSteps(const PendingSteps& /*other*/) {}
  // NOLINTNEXTLINE(bugprone-unhandled-self-assignment): it assigns nothing
  PendingSteps& operator=(const PendingSteps& /*other*/) { return *this; }
  PendingSteps(PendingSteps&&) noexcept = default;
  PendingSteps& operator=(PendingSteps&&) noexcept = default;
  ~PendingSteps() = default;

  void synchronize() const {
    if (steps_ != nullptr) steps_->synchronize();
  }

  // Called before each step, by the trainer that queues it.
  void hand_to(std::shared_ptr<StepQueueBase> steps) {
    if (steps == steps_) return;
    synchronize();
    steps_ = std::move(steps);
  }

 private:
  std::shared_ptr<StepQueueBase> steps_;
};

}  // namespace lamina::inline LAMINA_ISA::detail
