// Implements the part of `fit` that differs under `MpiParameterServer`, where the link assigns the
// batches. distributed/mpi/parameter_server.hpp describes the messages.
#pragma once

#include <span>

#include "lamina/train/fit.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Trains until the epoch ends, or until the server wants to stop or to save a checkpoint. Only the
// server, rank 0, runs the schedules and the callbacks of each step. It then tells the workers how
// far the run has come.
template <Serves ServerLink, concepts::Device D, concepts::Scalar T>
void serve_batches(Fit<D, T>& fit) {
  auto& link = static_cast<ServerLink&>(fit.trainer.link);
  Stepper<D, T>& stepper = fit.trainer.stepper;
  Progress& progress = fit.progress;

  const auto compute_gradients = [&](Index number) {
    StepInput input = fit.load_batch(number, /*prefetch_next=*/false);
    input.updates = false;
    stepper.train(input);
  };
  const auto update = [&] {
    fit.apply_schedules();
    stepper.choose_plans(fit.setup.losses);
    stepper.update();
  };
  const auto record = [&](Index number) {
    fit.record_step(number, StepFuture{});
    return !fit.stop_flags.stopping && !fit.checkpointer().wants_pause(progress);
  };
  link.run_batches(Range{progress.batch, progress.batches}, stepper.totals().values(),
                   compute_gradients, update, record, fit.callback_error);

  link.announce(progress.step, progress.batch, progress.samples, progress.lr,
                fit.trainer.total_steps);
  link.broadcast(std::as_writable_bytes(fit.epoch_loss.total.values()));
  link.broadcast(std::as_writable_bytes(fit.epoch_loss.last.values()));
  progress.total_steps = fit.trainer.total_steps;
  fit.publish_loss();
}

}  // namespace lamina::inline LAMINA_ISA::detail
