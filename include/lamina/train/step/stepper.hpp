// Runs one training step: the forward pass, the loss, the backward pass and the update.
//
// A trainer has one of several steppers. This is the general one, and the base of the others.
// `WholeBatchStepper` is for a loss that may have to see a whole batch at once, and
// `CudaGraphStepper` replays a step as a CUDA graph.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "lamina/distributed/policy.hpp"
#include "lamina/train/step/batch_shapes.hpp"
#include "lamina/train/step/batch_shard.hpp"
#include "lamina/train/step/loss_evaluator.hpp"
#include "lamina/train/step/optimizer_runner.hpp"

namespace lamina::inline LAMINA_ISA::detail {

struct StepInput {
  // These are this rank's samples, on the model's device.
  RawBatch batch;
  BatchShard shard;
  const BoundLosses& losses;
  // This is set if reading the batch, or a schedule, has thrown. The step then computes nothing on
  // this rank, but still takes part in the collectives, and throws on all ranks.
  std::exception_ptr error{};
  // A parameter server's workers only compute the gradients.
  bool updates = true;
};

// Runs each step to its end before it returns.
template <concepts::Device D, concepts::Scalar T>
class Stepper {
 public:
  // `link` connects the ranks that share each batch. `loss_factors` is as for `LossTotals`.
  Stepper(OptimizerRunner<D, T>& optimizer, Link<D>& link, std::span<const double> loss_factors);
  Stepper(const Stepper&) = delete;
  Stepper& operator=(const Stepper&) = delete;
  virtual ~Stepper();

  // Trains on one batch, with the settings of the optimiser's last `schedule`. The loss of all
  // ranks is in the returned future, or in `totals()` if that is empty. If it throws, the
  // parameters, the buffers and the optimiser's state are unchanged.
  virtual StepFuture train(const StepInput& input);

  // Sets `plans_` to the model's plans, or to ones that skip the outputs which the loss ignores.
  // The model keeps its own, since another trainer's loss may need those outputs.
  void choose_plans(const BoundLosses& losses) {
    const ModelCore<D, T>& core = model();
    const OpGraph& graph = core.graph();
    if (models_plans_ == core.shared_plans() && ignored_outputs_ == losses.ignored_outputs) return;
    plans_ = losses.ignored_outputs == 0 ? core.shared_plans()
                                         : losses.replan(graph, losses.ignored_outputs);
    optimizer_.follow(plans_);
    models_plans_ = core.shared_plans();
    ignored_outputs_ = losses.ignored_outputs;
  }

  // Updates the parameters from the model's gradients and from `totals()`. It follows
  // `choose_plans`.
  void update();

  // Waits for all the steps so far, and throws if one failed.
  virtual void synchronize() { model().state.pending_steps.synchronize(); }

  // Returns whether `train` may return before the step has finished.
  virtual bool is_asynchronous() const { return false; }

  LossTotals& totals() { return totals_; }
  LossEvaluator<D>& evaluator() { return evaluator_; }

 protected:
  // Adds this rank's gradients to the model's, and its part of the loss to `totals_`.
  virtual void accumulate_gradients(const StepInput& input, FirstError& first_error);

  ModelCore<D, T>& model() const { return optimizer_.model(); }

  // Returns whether no single pass sees the whole batch.
  bool is_split(const BatchShard& shard) const {
    return shard.micro_batches > 1 || link_.size() > 1;
  }

  // Gives `outputs_` the layout of the model's outputs for some rows of these inputs, and returns
  // the inputs' extents. Throws if those do not suit the model.
  InputExtents size_outputs(RawTensors inputs, Index rows) {
    const OpGraph& graph = plans_->graph;
    const InputExtents extents = shapes_.extents_of(graph, inputs, rows);
    outputs_ = shapes_.layout_of(graph, graph.outputs, extents);
    return extents;
  }

  // Returns the source of the last forward pass's random numbers, from this sample of the batch on.
  RandomSource random_from(Index first_sample) const {
    return RandomSource{.seed = model().seed,
                        .pass = pass_.buffers_before.template as<std::int64_t>(),
                        .first_sample = first_sample};
  }

  // Runs some rows of the inputs forward, and points `outputs_` at the results.
  void forward(RawTensors inputs, Range rows, const ShardContext& context) {
    ModelCore<D, T>& core = model();
    const Plan& plan = plans_->training;
    pass_.shard = context;
    core.forward(pass_, plan, size_outputs(inputs, rows.size()),
                 row_addresses(inputs, rows.begin, input_addresses_),
                 /*check_errors=*/false);
    for (std::size_t i = 0; i < outputs_.size(); ++i) {
      outputs_[i].data = static_cast<std::byte*>(pass_.executor.address(plan.outputs[i]));
    }
  }

  // Runs the backward pass of the last `forward`. Its samples start at `first_row` of the gradients
  // that the evaluator holds.
  void backward(Index first_row) {
    ModelCore<D, T>& core = model();
    const Plan& plan = core.plan_for_backward(pass_);
    for (std::size_t i = 0; i < outputs_.size(); ++i) {
      if (!plans_->graph.has_gradient(i)) continue;
      Memory<D>::copy(pass_.executor.address(plan.output_gradients[i]),
                      evaluator_.gradients()[i].row(first_row), outputs_[i].bytes());
    }
    core.backward(pass_);
  }

  // Runs a micro-batch forward, together with the other ranks. `last` says that the backward pass
  // that follows it completes the gradients.
  void forward_micro_batch(const StepInput& input, const MicroBatch& micro_batch, bool last,
                           FirstError& first_error) {
    ShardContext context = link_.open_pass(plans_, last);
    context.first_sample = micro_batch.first_sample;
    context.starts_gradients = overwrites_gradients(input);
    first_error.try_run([&] {
      // The buffers start with the count of passes, which keys the random numbers. It is wound back
      // for each later micro-batch, so that they draw what a single pass would.
      if (micro_batch.number > 0) {
        Memory<D>::copy(model().state.buffers.data(), buffers_before_.data(), sizeof(std::int64_t));
      }
      forward(input.batch.inputs, micro_batch.rows, context);
      pass_.executor.check(SampleIds{input.shard.indices_of(micro_batch)});
    });
    link_.close_forward();
  }

  // Calls visit(first, count) for each run of the gradients that the step adds to, and that must
  // therefore start as zeros. `overwrites` is the pass's `starts_gradients`.
  void for_each_summed_gradient(bool overwrites, const std::invocable<T*, Index> auto& visit) {
    const FlatView<D, T> gradients = model().gradients();
    Index done = 0;
    const auto visit_up_to = [&](Index end) {
      if (end > done) visit(gradients.data() + done, end - done);
    };
    for (const TensorSlice& weight : plans_->training.overwritten_gradients) {
      if (!overwrites) break;
      const auto first = static_cast<Index>(weight.offset / sizeof(T));
      visit_up_to(first);
      done = first + weight.size;
    }
    visit_up_to(gradients.size());
  }

  OptimizerRunner<D, T>& optimizer_;
  Link<D>& link_;
  LossEvaluator<D> evaluator_;
  std::shared_ptr<const PlanSet> plans_;
  PassCore<D> pass_;
  std::span<RawTensor> outputs_;
  LossTotals totals_;
  // This is a copy of the model's buffers from the start of the step.
  Storage<D> buffers_before_;

 private:
  // Returns whether the step has exactly one backward pass. That can then overwrite the gradients
  // of large weights, which saves writing zeros to them and reading those again.
  bool overwrites_gradients(const StepInput& input) const {
    return !Asynchronous<D> && !is_split(input.shard) && !input.error && input.batch.rows() > 0;
  }

  void clear_gradients(const StepInput& input) {
    for_each_summed_gradient(overwrites_gradients(input), [&](T* first, Index count) {
      fill_with_zeros(model().queue(), count, first);
    });
  }

  // Finds each loss's weight over the whole batch before any pass has run. A weight, such as the
  // number of labels that are not ignored, depends only on the targets, so zeros stand in for the
  // predictions.
  void find_batch_weights(const StepInput& input) {
    batch_weights_.clear();
    FirstError first_error{input.error};
    first_error.try_run([&] {
      size_outputs(input.batch.inputs, input.batch.rows());
      const RawTensors zeros = zeros_.arrange(input.batch.rows(), outputs_);
      zeros_.zero();
      evaluator_.score(input.losses,
                       {zeros, input.batch.targets, 0, input.shard.indices, {}, LossUse::weight},
                       batch_weights_);
    });
    link_.sum(batch_weights_.values(), first_error.get());
  }

  // `plans_` were chosen for these two.
  std::shared_ptr<const PlanSet> models_plans_;
  std::uint64_t ignored_outputs_ = 0;
  // These are members so that a step allocates nothing.
  BatchShapes shapes_;
  std::vector<void*> input_addresses_;
  LossTotals micro_batch_totals_;
  LossTotals batch_weights_;
  BatchBuffer<D> zeros_;
};

template <concepts::Device D, concepts::Scalar T>
Stepper<D, T>::Stepper(OptimizerRunner<D, T>& optimizer, Link<D>& link,
                       std::span<const double> loss_factors)
    : optimizer_(optimizer),
      link_(link),
      totals_(loss_factors),
      micro_batch_totals_(loss_factors),
      batch_weights_(loss_factors) {}

template <concepts::Device D, concepts::Scalar T>
Stepper<D, T>::~Stepper() = default;

template <concepts::Device D, concepts::Scalar T>
StepFuture Stepper<D, T>::train(const StepInput& input) {
  model().state.pending_steps.synchronize();
  choose_plans(input.losses);
  // All ranks have the same network, so all of them throw here.
  if (const std::string& mixer = plans_->training.mixes_samples;
      !mixer.empty() && is_split(input.shard)) {
    fail("the model cannot be trained ",
         std::string_view{link_.size() > 1 ? "on several ranks" : "with micro_batches"},
         ", because the result of ", mixer,
         " depends on the whole batch. A FunctionLoss may mix samples, so move it there");
  }
  buffers_before_ = model().state.buffers;
  try {
    FirstError first_error{input.error};
    first_error.try_run([&] { clear_gradients(input); });
    totals_.clear();
    accumulate_gradients(input, first_error);
    const Index samples = input.error ? 0 : input.batch.rows();
    link_.close_step(samples, buffers_before_, totals_.values(), first_error.get());
    if (input.updates) update();
  } catch (...) {
    // The update checks everything before it writes, so only the buffers can have changed.
    model().state.buffers = buffers_before_;
    throw;
  }
  return {};
}

template <concepts::Device D, concepts::Scalar T>
void Stepper<D, T>::update() {
  for (std::size_t i = 0; i < totals_.outputs(); ++i) {
    check_finite_loss(totals_[i], optimizer_.updates() + 1);
  }
  optimizer_.update(totals_.gradient_divisor());
}

template <concepts::Device D, concepts::Scalar T>
void Stepper<D, T>::accumulate_gradients(const StepInput& input, FirstError& first_error) {
  const BatchShard& shard = input.shard;
  const bool needs_weights = totals_.outputs() > 1 && is_split(shard);
  if (needs_weights) find_batch_weights(input);
  shard.for_each_micro_batch([&](const MicroBatch& micro_batch) {
    forward_micro_batch(input, micro_batch, shard.is_last(micro_batch), first_error);
    first_error.try_run([&] {
      micro_batch_totals_.clear();
      evaluator_.score(input.losses,
                       {outputs_, input.batch.targets, micro_batch.rows.begin,
                        shard.indices_of(micro_batch), random_from(micro_batch.first_sample)},
                       micro_batch_totals_);
      evaluator_.normalize_gradients(input.losses,
                                     needs_weights ? batch_weights_ : micro_batch_totals_);
      backward(0);
      totals_.add(micro_batch_totals_);
    });
    link_.close_pass(micro_batch.rows.size(), /*backward=*/true);
  });
}

}  // namespace lamina::inline LAMINA_ISA::detail
