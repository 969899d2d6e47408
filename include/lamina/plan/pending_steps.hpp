// A model's training steps that are queued on a device, and may turn out to have failed.
#pragma once

#include <memory>
#include <utility>

#include "lamina/core/platform/compiler.hpp"

namespace lamina::inline LAMINA_ISA::detail {

class Unsettled {
 public:
  Unsettled() = default;
  Unsettled(const Unsettled&) = delete;
  Unsettled& operator=(const Unsettled&) = delete;
  virtual ~Unsettled() = default;

  // Waits for the steps, and throws if one failed. Any thread may call it.
  virtual void settle() = 0;
};

// Whatever uses a model, other than the trainer that queued the steps, settles them first. A failed
// step changed nothing, so a copy of the model is sound and leaves the error with the original.
class Backlog {
 public:
  Backlog() = default;
  Backlog(const Backlog& /*other*/) {}
  // NOLINTNEXTLINE(bugprone-unhandled-self-assignment): it assigns nothing
  Backlog& operator=(const Backlog& /*other*/) { return *this; }
  Backlog(Backlog&&) noexcept = default;
  Backlog& operator=(Backlog&&) noexcept = default;
  ~Backlog() = default;

  void settle() const {
    if (steps_ != nullptr) steps_->settle();
  }

  // Called before each step, by the trainer that queues it.
  void hand_to(std::shared_ptr<Unsettled> steps) {
    if (steps == steps_) return;
    settle();
    steps_ = std::move(steps);
  }

 private:
  std::shared_ptr<Unsettled> steps_;
};

}  // namespace lamina::inline LAMINA_ISA::detail
