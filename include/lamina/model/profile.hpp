// `profile` shows where the time of a training pass goes. It times each operation of the model's
// training plan (plan/plan.hpp), and profile_rows.hpp makes a table of the results.
#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "lamina/backend/timeline.hpp"
#include "lamina/model/model.hpp"
#include "lamina/model/profile_rows.hpp"
#include "lamina/model/standardized.hpp"

namespace lamina::inline LAMINA_ISA {

/// These are the settings of `profile`.
struct ProfileOptions {
  /// Each time is the median of this many passes. One more pass runs first, and is not timed.
  Index repeats = 11;
};

namespace detail {

// Calling a DeviceWait waits until the device has finished its queued work. The CPU never has any.
template <concepts::Device D>
struct DeviceWait {
  void operator()() const {}
};
template <concepts::Device D>
  requires Asynchronous<D>
struct DeviceWait<D> {
  void operator()() const {
    event.record();
    event.wait();
  }
  typename Timeline<D>::Event event;
};

// An OperationTimer is called after each operation of a pass. It waits for the device each time, so
// it measures an operation from an idle device until the device is idle again.
template <concepts::Device D>
class OperationTimer final : public OpObserver {
 public:
  void start() {
    wait_();
    since_ = Clock::now();
  }
  void passed(std::size_t /*operations*/) override {
    wait_();
    times_.push_back(std::chrono::duration<double>(Clock::now() - since_).count());
    since_ = Clock::now();
  }

  // Returns the median time of each operation, given how many operations one round has. The first
  // round is only a warm-up, and is left out.
  std::vector<double> medians(std::size_t operations) const {
    std::vector<double> result;
    for (std::size_t i = 0; i < operations; ++i) {
      std::vector<double> own;
      for (std::size_t j = operations + i; j < times_.size(); j += operations)
        own.push_back(times_[j]);
      std::sort(own.begin(), own.end());
      result.push_back(own[own.size() / 2]);
    }
    return result;
  }

 private:
  using Clock = std::chrono::steady_clock;

  DeviceWait<D> wait_;
  Clock::time_point since_;
  std::vector<double> times_;
};

// Times a copy of the model on a batch with these extents, whose inputs are at these addresses on
// the device Home.
template <concepts::Device Home, concepts::Device D, concepts::Scalar T>
std::vector<ProfileRow> time_operations(const ModelCore<D, T>& model, const InputExtents& batch,
                                        std::span<const void*> inputs,
                                        const ProfileOptions& options) {
  if (batch.samples == 0) fail("profile needs a batch with at least one sample");
  if (options.repeats < 1) fail("profile needs 1 or more repeats, not ", options.repeats);
  model.state.pending_steps.synchronize();
  ModelCore<D, T> copy = model;
  invent_missing_statistics(copy);
  const OpGraph& graph = copy.graph();
  const Plan& plan = copy.plans().training;

  // An ordinary forward pass checks the inputs, and sets up the executor that the timed passes use.
  std::vector<Storage<D>> input_copies(inputs.size());
  copy_inputs<D, Home>(graph, BatchSizes{graph, batch}, inputs, input_copies);
  PassCore<D> pass;
  copy.forward(pass, plan, batch, inputs, /*check_errors=*/true);
  const Executor<D>& executor = pass.executor;

  OperationTimer<D> timer;
  const PassState work{
      .random = {.seed = copy.seed, .pass = pass.buffers_before.template as<std::int64_t>()},
      .parameters = copy.state.parameters.data(),
      .gradients = copy.state.gradients.data(),
      .buffers = copy.state.buffers.data(),
      .observer = &timer};
  for (Index round = 0; round <= options.repeats; ++round) {
    timer.start();
    executor.forward(plan, work, &timer);
    // The outputs serve as their own gradients, as under a loss of half their squares.
    for (std::size_t i = 0; i < plan.outputs.size(); ++i) {
      Memory<D>::copy(
          executor.address(plan.output_gradients[i]), executor.address(plan.outputs[i]),
          graph.type_of(graph.outputs[i]).bytes(executor.sizes()) * to_size(batch.samples));
    }
    timer.start();
    executor.backward(plan, work);
  }
  return profile_rows(graph, plan, executor.sizes(),
                      timer.medians(plan.forward.size() + plan.backward.size()).data());
}

// Checks the batch `x` at compile time, and returns the model's rows for it.
template <concepts::Model M, concepts::Tensors X>
std::vector<ProfileRow> measure_layers(const M& model, const X& x, const ProfileOptions& options) {
  if constexpr (check_trainable<typename M::Scalar>() && require_met(check_input<M, X>())) {
    auto inputs = unpack(x, [](const auto&... part) {
      return std::array<const void*, sizeof...(part)>{part.data()...};
    });
    const auto lengths = lengths_of(FieldsOf<typename M::Input, typename M::Scalar>{}, x);
    return time_operations<FirstDeviceOf<X>>(Access::core(model), {count_samples(x), lengths},
                                             inputs, options);
  } else {
    return {};
  }
}

}  // namespace detail

/// Returns a table of the time and the GFLOP/s of each layer's forward and backward pass over the
/// batch `x`, in training mode. It runs a copy of the model, which is left unchanged. Throws as
/// `Model::forward` does, and also if the batch is empty or `repeats` is below 1.
template <concepts::Model M, concepts::Tensors X>
std::string profile(const M& model, const X& x, const ProfileOptions& options = {}) {
  return detail::profile_text(detail::measure_layers(model, x, options));
}

}  // namespace lamina::inline LAMINA_ISA
