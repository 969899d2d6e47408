// Defines the arguments of one call of `Trainer::fit`, with their types erased.
//
// `Trainer::fit` fills in a `FitSetup`, and the loop in fit.hpp runs it. The loop reaches optional
// features, such as checkpoints and the parameter server, only through the pointers here. So a
// program compiles the code of just those features that it uses.
#pragma once

#include <memory>
#include <span>
#include <string>

#include "lamina/train/callbacks/callback.hpp"
#include "lamina/train/checkpoint/part_fields.hpp"
#include "lamina/train/evaluation.hpp"

namespace lamina::inline LAMINA_ISA::detail {

template <concepts::Device D, concepts::Scalar T>
class Fit;

// The training loop calls a `Checkpointer` through these functions. Their default versions serve a
// run that has none.
template <concepts::Device D, concepts::Scalar T>
class CheckpointHooks {
 public:
  CheckpointHooks() = default;
  CheckpointHooks(const CheckpointHooks&) = delete;
  CheckpointHooks& operator=(const CheckpointHooks&) = delete;
  virtual ~CheckpointHooks() = default;

  // Describes the checkpoint settings as text, so that the ranks can check that theirs are the
  // same.
  virtual std::string settings_text() const { return "no Checkpoint"; }

  // Restores the run from the newest checkpoint, if there is one.
  virtual void resume(Fit<D, T>& /*fit*/) {}

  // The first sets an element to 1 for each kind of signal, SIGINT or SIGTERM, that has arrived.
  // The second is given the sum of those over all ranks, and acts as if they had arrived here too.
  virtual void report_signals(std::span<double, 2> /*received*/) const {}
  virtual void adopt_signals(std::span<const double, 2> /*received*/) {}

  // Returns whether a checkpoint is due, for which a parameter server must first collect the
  // gradients that are outstanding.
  virtual bool wants_pause(const Progress& /*progress*/) const { return false; }

  // Each of these saves a checkpoint if one is due.
  virtual void after_step(Fit<D, T>& /*fit*/) {}
  virtual void after_epoch(Fit<D, T>& /*fit*/) {}
  virtual void finish(Fit<D, T>& /*fit*/) {}
};

template <concepts::Device D, concepts::Scalar T>
struct FitSetup {
  FitSetup(DataSource& training_set, const BoundLosses& its_losses, const FitOptions& its_options)
      : data(training_set), losses(its_losses), options(its_options) {}

  DataSource& data;
  BoundLosses losses;
  FitOptions options;
  // The schedules and callbacks are in the order in which they were passed.
  std::span<AnyCallback<Fit<D, T>>* const> callbacks;

  // These are set if there is a `Validation`.
  std::unique_ptr<DataSource> validation_data;
  EvaluationLoss validation_loss;
  const EvaluateOptions* validation_options = nullptr;
  void (*validate)(Fit<D, T>&) = nullptr;

  // This is set if there is a `Checkpoint`. Destroying it lets a deferred signal end the process,
  // so it must outlive the state of the callbacks, which may have logs to flush.
  std::unique_ptr<CheckpointHooks<D, T>> checkpointer;
  // These are set if there is a `Checkpoint` or an MPI policy.
  PartFields fields;
  // This is set under an MPI policy. It throws unless all ranks have the same settings.
  void (*compare_ranks)(Fit<D, T>&) = nullptr;
  // This is set under a parameter server. It replaces the loop over an epoch's batches.
  void (*serve_batches)(Fit<D, T>&) = nullptr;
  // This is set if the network has a `Standardize` layer.
  void (*measure_statistics)(ModelCore<D, T>&, const DataSource&, Link<D>&) = nullptr;
};

}  // namespace lamina::inline LAMINA_ISA::detail
