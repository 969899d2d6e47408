// The memory that a plan runs in.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <vector>

#include "lamina/core/platform/denormals.hpp"
#include "lamina/core/storage.hpp"
#include "lamina/plan/plan.hpp"

namespace lamina::inline LAMINA_ISA::detail {

template <concepts::Device D>
class Executor {
 public:
  Executor() = default;
  Executor(Executor&&) noexcept = default;
  Executor& operator=(Executor&&) noexcept = default;
  Executor(const Executor&) = delete;  // its addresses would be the original's
  Executor& operator=(const Executor&) = delete;
  ~Executor() = default;

  // Makes room for a batch. The memory only grows, so a batch that fitted once allocates nothing.
  LAMINA_NOINLINE void prepare(const Plan& plan, Index batch, Queue<D> queue) {
    addresses_.clear();
    addresses_.resize(plan.buffers.size());
    queue_ = queue;
    batch_ = batch;
    faults_ = nullptr;
    const PassState pass = completed(plan, {});
    std::size_t scratch = 0;
    for (const Operation& operation : plan.forward) {
      if (operation.workspace == nullptr) continue;
      scratch = (std::max)(scratch, operation.workspace({pass, operation.bindings}));
    }

    const std::size_t arena = plan.arena.bytes(to_size(batch));
    memory_.reserve(arena + scratch);
    queue_.workspace = Workspace{memory_.data() + arena};
    for (Slot slot = 0; slot < addresses_.size(); ++slot) {
      const Buffer& buffer = plan.buffers[slot];
      if (buffer.bytes == 0) continue;
      addresses_[slot] = memory_.data() + plan.arena.offset_of(buffer, to_size(batch));
    }
    faults_ = static_cast<Fault*>(addresses_[plan.faults]);
  }

  // Lends the frame the memory of the inputs, which no operation writes.
  void bind(const Plan& plan, std::span<const void* const> inputs) {
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      addresses_[plan.inputs[i]] = const_cast<void*>(inputs[i]);
    }
  }

  void forward(const Plan& plan, const PassState& pass, OpObserver* observer = nullptr) const {
    if (faults_ != nullptr) Memory<D>::zero(faults_, sizeof(Fault));
    run(plan.forward, completed(plan, pass), observer);
  }
  void backward(const Plan& plan, const PassState& pass) const {
    run(plan.backward, completed(plan, pass), pass.observer);
    for (const Bytes& frozen : plan.discarded) {
      Memory<D>::zero(pass.gradients + frozen.offset, frozen.count);
    }
  }

  // On the device, or null if no layer looks for one.
  const Fault* fault() const { return faults_; }

  // Throws if the last forward pass met a bad value. `number` gives what to call a row.
  void check(const std::invocable<Index> auto& number) const {
    if (faults_ == nullptr) return;
    Fault first;
    transfer<Cpu, D>(&first, faults_, sizeof(Fault));
    check_fault(first, number);
  }

  void* address(Slot slot) const { return addresses_[slot]; }

  const void* memory() const { return memory_.data(); }

  template <concepts::StaticShape S, concepts::ViewElement T>
  View<Batched<S>, D, T> batch_in(Slot slot) const {
    return {static_cast<T*>(addresses_[slot]), batch_};
  }

 private:
  PassState completed(const Plan& plan, PassState pass) const {
    pass.batch = batch_;
    pass.training = plan.training;
    pass.addresses = addresses_.data();
    pass.queue = &queue_;
    pass.faults = faults_;
    return pass;
  }

  LAMINA_NOINLINE static void run(const std::vector<Operation>& operations, const PassState& pass,
                                  OpObserver* observer) {
    if (pass.batch == 0) return;
    const FlushDenormals flush;
    std::size_t done = 0;
    for (const Operation& operation : operations) {
      operation.run({pass, operation.bindings});
      if (observer != nullptr) observer->passed(++done);
    }
  }

  Storage<D> memory_;  // the arena, then the workspace
  std::vector<void*> addresses_;
  Queue<D> queue_{};
  Index batch_ = 0;
  Fault* faults_ = nullptr;
};

// What inference needs of a model's state. It only reads the buffers.
template <concepts::Device D>
PassState reading(const State<D>& state) {
  return {.parameters = state.parameters.data(),
          .buffers = const_cast<std::byte*>(state.buffers.data())};
}

}  // namespace lamina::inline LAMINA_ISA::detail
