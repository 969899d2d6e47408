// The memory that a plan runs in.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <vector>

#include "lamina/core/platform/denormals.hpp"
#include "lamina/core/storage.hpp"
#include "lamina/model/planner.hpp"

namespace lamina::detail {

template <concepts::Device D>
class Frame {
 public:
  Frame() = default;
  Frame(Frame&&) noexcept = default;
  Frame& operator=(Frame&&) noexcept = default;
  Frame(const Frame&) = delete;  // its addresses would be the original's
  Frame& operator=(const Frame&) = delete;
  ~Frame() = default;

  // Makes room for a batch. The memory only grows, so a batch that fitted once allocates nothing.
  LAMINA_NOINLINE void prepare(const Plan& plan, Index batch, Queue<D> queue) {
    addresses_.assign(plan.buffers.size(), nullptr);
    queue_ = queue;
    batch_ = batch;
    const PassState pass = completed(plan, {});
    std::size_t scratch = 0;
    for (const Operation& operation : plan.forward) {
      if (operation.workspace == nullptr) continue;
      scratch = (std::max)(scratch, operation.workspace({pass, operation.wiring}));
    }

    const std::size_t arena = plan.arena.bytes(to_size(batch));
    memory_.reserve(arena + scratch);
    queue_.workspace = Workspace{memory_.data() + arena};
    for (Slot slot = 0; slot < addresses_.size(); ++slot) {
      const Buffer& buffer = plan.buffers[slot];
      if (buffer.bytes == 0) continue;
      addresses_[slot] = memory_.data() + plan.arena.offset_of(buffer, to_size(batch));
    }
  }

  // Lends the frame the memory of the inputs, which no operation writes.
  void bind(const Plan& plan, std::span<const void* const> inputs) {
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      addresses_[plan.inputs[i]] = const_cast<void*>(inputs[i]);
    }
  }

  void forward(const Plan& plan, const PassState& pass) const {
    run(plan.forward, completed(plan, pass));
  }
  void backward(const Plan& plan, const PassState& pass) const {
    run(plan.backward, completed(plan, pass));
  }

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
    return pass;
  }

  LAMINA_NOINLINE static void run(const std::vector<Operation>& operations, const PassState& pass) {
    if (pass.batch == 0) return;
    const FlushDenormals flush;
    for (const Operation& operation : operations) operation.run({pass, operation.wiring});
  }

  Storage<D> memory_;  // the arena, then the workspace
  std::vector<void*> addresses_;
  Queue<D> queue_{};
  Index batch_ = 0;
};

// What inference needs of a model's state. It only reads the buffers.
template <concepts::Device D>
PassState reading(const State<D>& state) {
  return {.parameters = state.parameters.data(),
          .buffers = const_cast<std::byte*>(state.buffers.data())};
}

}  // namespace lamina::detail
