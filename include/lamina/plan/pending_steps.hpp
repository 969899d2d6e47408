// On a GPU, `Trainer::step` returns as soon as it has queued its work, so a step may fail after the
// call has returned. The model therefore keeps a pointer to the trainer's queue of steps. Whatever
// uses that model next waits for the queue, and throws if a step failed. Other models are not
// affected.
#pragma once

#include <memory>
#include <utility>

#include "lamina/core/platform/compiler.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// This is the interface of the trainer's StepQueue, which this folder cannot include.
class StepQueueBase {
 public:
  StepQueueBase() = default;
  StepQueueBase(const StepQueueBase&) = delete;
  StepQueueBase& operator=(const StepQueueBase&) = delete;
  virtual ~StepQueueBase() = default;

  // Waits for the queued steps, and throws if one of them failed. Any thread may call this.
  virtual void synchronize() = 0;
};

// A PendingSteps is a model's pointer to the queue that holds its unfinished steps. Anything that
// uses the model, other than the trainer that queued those steps, must call `synchronize` first.
//
// Copying a model does not copy the pointer. A failed step changes nothing, so the copy is valid,
// and the error stays with the original.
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

  // Makes `steps` the model's queue, after waiting for any other queue that it had. A trainer calls
  // this before it queues each step.
  void attach(std::shared_ptr<StepQueueBase> steps) {
    if (steps == steps_) return;
    synchronize();
    steps_ = std::move(steps);
  }

 private:
  std::shared_ptr<StepQueueBase> steps_;
};

}  // namespace lamina::inline LAMINA_ISA::detail
