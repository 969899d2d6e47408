// Defines the part of a `Trainer` that does not depend on the types of its network, loss and
// optimiser.
#pragma once

#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "lamina/data/batch_uploader.hpp"
#include "lamina/data/dataset.hpp"
#include "lamina/data/order.hpp"
#include "lamina/data/worker_thread.hpp"
#include "lamina/train/callbacks/log_history.hpp"
#include "lamina/train/step/stepper.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// `Trainer::step` returns this, which converts to the step's mean loss. On a GPU the conversion
// waits for the step, and throws if it failed.
template <concepts::Scalar T>
class StepResult {
 public:
  StepResult() = default;
  StepResult(double finished_loss, StepFuture future)
      : finished_loss_(finished_loss), future_(std::move(future)) {}

  operator T() const {
    if (future_.empty()) return static_cast<T>(finished_loss_);
    const LossSum total = future_.get();
    return static_cast<T>(mean_or_nan(total.sum, total.weight));
  }

 private:
  double finished_loss_ = 0;
  StepFuture future_;
};

// Holds what a trainer keeps between calls of `step`, `fit` and `evaluate`.
template <concepts::Device D, concepts::Scalar T>
class TrainerState {
 public:
  // The `Trainer` owns these three, since it chooses their types.
  TrainerState(OptimizerRunner<D, T>& its_optimizer, Link<D>& its_link, Stepper<D, T>& its_stepper);
  TrainerState(const TrainerState&) = delete;
  TrainerState& operator=(const TrainerState&) = delete;
  ~TrainerState();

  ModelCore<D, T>& model() const { return optimizer.model(); }

  // Implements `Trainer::step`. The batch may be on the host or on the device.
  StepResult<T> step(const RawBatch& batch, const BoundLosses& losses, const StepOptions& options);

  // The history is made at the first call, so a program with no log or checkpoint does not compile
  // its containers.
  LogHistory& log_history();

  OptimizerRunner<D, T>& optimizer;
  Link<D>& link;
  Stepper<D, T>& stepper;
  BatchUploader<D> uploader;
  // This thread prefetches batches.
  WorkerThread worker;
  // These count over all calls of `fit`. The epoch keys the shuffle, so each call has new orders.
  Index total_epochs = 0;
  Index total_steps = 0;

 private:
  std::vector<Index> row_indices_;
  std::shared_ptr<LogHistory> log_history_;
};

template <concepts::Device D, concepts::Scalar T>
TrainerState<D, T>::TrainerState(OptimizerRunner<D, T>& its_optimizer, Link<D>& its_link,
                                 Stepper<D, T>& its_stepper)
    : optimizer(its_optimizer), link(its_link), stepper(its_stepper) {}

template <concepts::Device D, concepts::Scalar T>
TrainerState<D, T>::~TrainerState() = default;

template <concepts::Device D, concepts::Scalar T>
StepResult<T> TrainerState<D, T>::step(const RawBatch& batch, const BoundLosses& losses,
                                       const StepOptions& options) {
  LocalStep local{.micro_batches = options.micro_batches, .updates = optimizer.updates()};
  FirstError first_error;
  first_error.try_run([&] {
    // This throws if the model is gone.
    model();
    check_micro_batches(options.micro_batches);
    local.samples = count_rows(batch.targets.empty() ? batch.inputs : batch.targets);
    local.lr = optimizer.schedule();
    check_one_target_each(count_rows(batch.inputs), local.samples);
  });
  const ShardPosition position = link.step_link().open_step(local, first_error.get());
  BatchShard shard{.samples = {position.first_sample, position.first_sample + local.samples},
                   .micro_batches = options.micro_batches,
                   .whole_size = position.all_samples};
  if (options.micro_batches > 1) {
    // An error must give a sample's row in the user's batch, and not in its micro-batch.
    row_indices_.resize(to_size(local.samples));
    fill_sequential(row_indices_);
    shard.indices = row_indices_;
  }
  StepFuture future = stepper.train(StepInput{uploader.upload(batch), shard, losses});
  return StepResult<T>{stepper.totals().mean_loss(), std::move(future)};
}

template <concepts::Device D, concepts::Scalar T>
LogHistory& TrainerState<D, T>::log_history() {
  if (log_history_ == nullptr) log_history_ = std::make_shared<LogHistory>();
  return *log_history_;
}

// Throws unless `function` can make batches of this size from this many samples.
inline void check_batching(std::string_view function, Index samples, Index batch_size) {
  if (samples <= 0) fail(function, " needs a data set with at least one sample");
  if (batch_size <= 0) fail(function, " needs a batch_size of 1 or more, not ", batch_size);
}

}  // namespace lamina::inline LAMINA_ISA::detail
