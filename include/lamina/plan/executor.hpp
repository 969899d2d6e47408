// An Executor runs a Plan. It owns one allocation, which holds the plan's arena of buffers and then
// the kernels' scratch memory, and it knows the address of each buffer by its slot. Running a pass
// is a loop over function pointers, and allocates nothing.
//
// Call `prepare` for a batch size, `bind` the inputs, and then call `forward` and perhaps
// `backward`. The executor does not store the plan, so each of those calls must be given the same
// one.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "lamina/core/platform/denormals.hpp"
#include "lamina/core/storage.hpp"
#include "lamina/plan/plan.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Returns the pass as an operation sees it whose operands have this many rows.
LAMINA_NOINLINE inline PassState with_rows(PassState pass, const SymInt& rows) {
  pass.batch = rows.at(pass.batch);
  pass.rows_per_sample = rows == SymInt{0, rows.linear, 0} ? rows.linear : 0;
  pass.random.first_sample *= pass.rows_per_sample;
  // A Predictor's prepared weights suit only a batch of one row.
  pass.prepared = nullptr;
  // Every rank has all the rows of a value with no batch axis, so there is nothing to add up.
  if (rows.is_static()) pass.all_reduce = nullptr;
  return pass;
}

template <concepts::Device D>
class Executor {
 public:
  Executor() = default;
  Executor(Executor&&) noexcept = default;
  // The default would empty `addresses_` if an executor were assigned to itself.
  Executor& operator=(Executor&& other) noexcept {
    memory_ = std::move(other.memory_);
    addresses_ = std::exchange(other.addresses_, {});
    queue_ = other.queue_;
    batch_ = other.batch_;
    device_errors_ = other.device_errors_;
    return *this;
  }
  // A copy's addresses would point into the memory of the original.
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;
  ~Executor() = default;

  // Lays out the plan's buffers for a batch of this size. The memory only grows, so a batch size
  // that has been prepared before allocates nothing.
  LAMINA_NOINLINE void prepare(const Plan& plan, Index batch, Queue<D> queue);

  // Points the plan's inputs at the caller's memory, which must outlive the pass. No operation
  // writes to an input.
  void bind(const Plan& plan, std::span<const void* const> inputs) {
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      addresses_[plan.inputs[i]] = const_cast<void*>(inputs[i]);
    }
  }

  // Runs the forward pass. The observer, if there is one, is called after each operation.
  void forward(const Plan& plan, const PassState& pass, OpObserver* observer = nullptr) const {
    if (device_errors_ != nullptr) Memory<D>::zero(device_errors_, sizeof(DeviceError));
    run(plan.forward, complete_state(plan, pass), observer);
  }

  // Runs the backward pass, which reads the plan's `output_gradients` and adds to the gradients of
  // the parameters.
  void backward(const Plan& plan, const PassState& pass) const {
    run(plan.backward, complete_state(plan, pass), pass.observer);
    for (const TensorSlice& frozen : plan.discarded_gradients) {
      Memory<D>::zero(pass.gradients + frozen.offset, to_size(frozen.size) * size_of(plan.scalar));
    }
  }

  // Returns the device's record of the first bad input in the last forward pass, such as a token
  // that is out of range. It is null if no layer checks its input.
  const DeviceError* device_error() const { return device_errors_; }

  // Throws if the last forward pass met a bad input. `sample_index` maps a row of the batch to the
  // index that the message gives. On a GPU this waits for the pass.
  void check(const std::invocable<Index> auto& sample_index) const {
    if (device_errors_ == nullptr) return;
    DeviceError first;
    transfer<Cpu, D>(&first, device_errors_, sizeof(DeviceError));
    check_device_error(first, sample_index);
  }

  void* address(Slot slot) const { return addresses_[slot]; }

  // Returns the start of the arena.
  const void* memory() const { return memory_.data(); }

  // Returns a view of one buffer as a batch of samples of shape S.
  template <concepts::StaticShape S, concepts::ViewElement T>
  View<Batched<S>, D, T> batch_in(Slot slot) const {
    return {static_cast<T*>(addresses_[slot]), batch_};
  }

 private:
  // Returns `pass` with the members that the executor is responsible for filled in.
  PassState complete_state(const Plan& plan, PassState pass) const {
    pass.batch = batch_;
    pass.training = plan.training;
    pass.addresses = addresses_.data();
    pass.queue = &queue_;
    pass.device_errors = device_errors_;
    return pass;
  }

  LAMINA_NOINLINE static void run(const std::vector<Operation>& operations, const PassState& pass,
                                  OpObserver* observer);

  Storage<D> memory_;
  std::vector<void*> addresses_;
  Queue<D> queue_{};
  Index batch_ = 0;
  DeviceError* device_errors_ = nullptr;
};

template <concepts::Device D>
void Executor<D>::prepare(const Plan& plan, Index batch, Queue<D> queue) {
  if (addresses_.size() < plan.buffers.size()) addresses_ = std::vector<void*>(plan.buffers.size());
  for (void*& address : addresses_) address = nullptr;
  queue_ = queue;
  batch_ = batch;
  device_errors_ = nullptr;
  const PassState pass = complete_state(plan, {});
  std::size_t scratch = 0;
  for (const std::vector<Operation>* operations : {&plan.forward, &plan.backward}) {
    for (const Operation& operation : *operations) {
      if (operation.workspace == nullptr) continue;
      scratch = (std::max)(
          scratch, operation.workspace({with_rows(pass, operation.rows), operation.bindings}));
    }
  }

  const std::size_t arena = plan.arena.bytes(to_size(batch));
  memory_.reserve(arena + scratch);
  queue_.workspace = Workspace{memory_.data() + arena};
  for (Slot slot = 0; slot < plan.buffers.size(); ++slot) {
    const ArenaBuffer& buffer = plan.buffers[slot];
    if (buffer.footprint() == 0) continue;
    addresses_[slot] = memory_.data() + plan.arena.offset_of(buffer, to_size(batch));
  }
  device_errors_ = static_cast<DeviceError*>(addresses_[plan.device_errors]);
}

template <concepts::Device D>
void Executor<D>::run(const std::vector<Operation>& operations, const PassState& pass,
                      OpObserver* observer) {
  if (pass.batch == 0) return;
  const FlushDenormals flush;
  std::size_t done = 0;
  for (const Operation& operation : operations) {
    if (operation.rows == SymInt::batch()) {
      operation.run({pass, operation.bindings});
    } else {
      operation.run({with_rows(pass, operation.rows), operation.bindings});
    }
    if (observer != nullptr) observer->passed(++done);
  }
}

// Returns the PassState that runs a model in evaluation mode. Random functions then see a count of
// passes that is always zero, so a prediction does not depend on how long the model has trained.
// The const_cast is safe, because layers write to their buffers only in training.
template <concepts::Device D>
PassState inference_state(const State<D>& state, Seed seed = {}, Index first_sample = 0) {
  return {.random = {.seed = seed,
                     .pass = state.buffers.template as<std::int64_t>() + 1,
                     .first_sample = first_sample},
          .parameters = state.parameters.data(),
          .buffers = const_cast<std::byte*>(state.buffers.data())};
}

}  // namespace lamina::inline LAMINA_ISA::detail
