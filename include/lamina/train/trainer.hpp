// Defines `Trainer`, which trains and evaluates a model with a loss and an optimiser.
//
// This class is a thin typed layer. It checks at compile time that the batches, the loss and the
// model fit together, and then erases their types. The loops behind it depend only on the device
// and the scalar type: `step` is in trainer_state.hpp, `fit` in fit.hpp and `evaluate` in
// evaluation.hpp.
#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <span>
#include <tuple>
#include <type_traits>
#include <utility>

#include "lamina/train/callbacks/callback_slot.hpp"
#include "lamina/train/checkpoint/checkpointer.hpp"
#include "lamina/train/parameter_server_loop.hpp"
#include "lamina/train/step/distributed_graph_stepper.hpp"
#include "lamina/train/step/whole_batch_stepper.hpp"
#include "lamina/train/updater.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail {

// Chooses the stepper for a loss, an optimiser and a policy's link.
template <Objective L, concepts::Optimizer O, class AnyLink, concepts::Device D, concepts::Scalar T>
using StepperFor = std::conditional_t<
    Asynchronous<D> && (ScoredOnDevice<L> || is_function_loss<L>) &&
        (std::same_as<AnyLink, Link<D>> || HasGraphLink<AnyLink>),
    CudaGraphStepperFor<O, D, T,
                        std::conditional_t<HasGraphLink<AnyLink>, DistributedGraphStepper<D, T>,
                                           CudaGraphStepper<D, T>>>,
    std::conditional_t<is_per_sample<L>, Stepper<D, T>, WholeBatchStepper<D, T>>>;

}  // namespace detail

/// Returns how many steps `fit` takes over this data set, which helps to place a schedule's
/// milestones. Throws if the data set is empty or `fit` would refuse the options.
template <concepts::Dataset Data>
Index count_steps(const Data& data, const FitOptions& options) {
  return detail::start_of_fit(static_cast<Index>(data.size()), options, /*rank=*/0).steps;
}

/// Trains a model, and owns the optimiser's state. It follows the model when that is moved, and
/// throws once that is destroyed. A step that throws leaves the optimiser's state and the model's
/// parameters, statistics and random counter as they were.
template <concepts::Model M, detail::Objective L, concepts::Optimizer O,
          detail::Distribution<M> P = SingleProcess>
class Trainer : public detail::OptimizerControls<O, typename M::Device, typename M::Scalar> {
  using D = typename M::Device;
  using T = typename M::Scalar;
  using Controls = detail::OptimizerControls<O, D, T>;
  using Link = typename detail::LinkOf<P, M>::Type;
  using Setup = detail::FitSetup<D, T>;
  // These are the targets of a data set as the loss gets them, which is not at all if it takes
  // none.
  template <concepts::Dataset Data>
  using TargetViews =
      std::conditional_t<detail::reads_targets<M, L>(),
                         typename detail::BatcherFor<Data, T>::TargetViews, std::tuple<>>;
  // Passing this to `require_met` causes the compile error if a data set does not suit the model or
  // loss.
  template <concepts::Dataset Data>
  using DataCheck =
      decltype(detail::check_batch<M, L, typename detail::BatcherFor<Data, T>::InputViews,
                                   TargetViews<Data>>());

  static constexpr bool is_distributed = !std::same_as<P, SingleProcess>;

 public:
  /// Throws if the settings of the loss or the optimiser are invalid.
  Trainer(M& model, const L& loss, O optimizer, const P& policy = {})
      : Controls(detail::Access::core(model), optimizer),
        link_(policy, this->runner_.model_ref()),
        losses_(loss),
        stepper_(this->runner_, link_.step_link(), losses_.factors()),
        state_(this->runner_, link_, stepper_) {
    if constexpr (is_distributed) {
      detail::compare_trainers(state_, detail::part_fields<O, detail::Saved::settings>(loss));
    }
  }

  /// Makes one update from one batch, or from this rank's shard of it. The result converts to the
  /// mean loss before the update, and the model keeps the mean gradients. An empty batch updates
  /// nothing and gives NaN. Throws if `x` and `y` differ in length, a dynamic extent does not fit,
  /// a target is bad, or the loss or a gradient is not finite. A GPU finds the last two kinds of
  /// error later, so they are thrown when the result is read or the model is next used.
  template <concepts::Tensors X, concepts::Tensors Y>
  detail::StepResult<T> step(const X& x, const Y& y, const StepOptions& options = {}) {
    static_assert(!detail::Serves<Link> || sizeof(X) == 0,
                  "a parameter server hands out the batches itself, so it trains only with fit");
    if constexpr (!detail::has_invalid_network<M> &&
                  detail::require_met(detail::check_batch<M, L, X, Y>())) {
      const auto inputs = detail::raw_tensors(x);
      const auto targets = detail::raw_tensors(y);
      return state_.step(detail::RawBatch{inputs, targets}, bind_losses<Y>(/*masked=*/false),
                         options);
    } else {
      return {};
    }
  }

  /// Makes one update as the other overload does, for a `FunctionLoss` that takes no target.
  template <concepts::Tensors X>
  detail::StepResult<T> step(const X& x, const StepOptions& options = {}) {
    return step(x, std::tuple<>{}, options);
  }

  /// Trains on a whole data set, with any schedules and callbacks. One that is chosen at run time
  /// may come in a `std::optional` or a `std::variant`. Schedules last for this call only. Throws
  /// as `step` does, and if the data set is empty or an option is out of range.
  template <concepts::Dataset Data, detail::FitExtra<O>... Extras>
  History fit(const Data& data, const FitOptions& options = {}, Extras&&... extras) {
    using detail::Saved;
    constexpr int checkpoints = (0 + ... + int{detail::is_checkpoint<Extras>});
    static_assert(checkpoints <= 1 && (0 + ... + int{detail::Validates<Extras>}) <= 1,
                  "fit takes one Checkpoint and one Validation at most");
    if constexpr (!detail::has_invalid_network<M> && detail::require_met(DataCheck<Data>{})) {
      constexpr Saved without_checkpoint = is_distributed ? Saved::settings : Saved::nothing;
      constexpr Saved saved = checkpoints > 0 ? Saved::state : without_checkpoint;
      detail::DatasetSource<Data, T> source{data, detail::reads_targets<M, L>()};
      Setup setup{source, bind_losses_to(source), options};
      setup.fields = detail::part_fields<O, saved>(losses_.loss());
      if constexpr (is_distributed) setup.compare_ranks = &detail::compare_runs<D, T>;
      if constexpr (detail::Serves<Link>) setup.serve_batches = &detail::serve_batches<Link, D, T>;
      if constexpr (detail::has_standardize<M>) {
        setup.measure_statistics = &detail::measure_statistics<D, T>;
      }
      return fit_with(
          setup, detail::CallbackSlot<std::remove_reference_t<Extras>, O, detail::Fit<D, T>, saved>{
                     extras}...);
    } else {
      return {};
    }
  }

  /// Returns the loss and the accuracy over a whole data set, in evaluation mode. Throws if the
  /// data set is empty or a target is bad.
  template <concepts::Dataset Data>
  Metrics evaluate(const Data& data, const EvaluateOptions& options = {}) {
    if constexpr (!detail::has_invalid_network<M> && detail::require_met(DataCheck<Data>{})) {
      detail::DatasetSource<Data, T> source{data, needs_targets(options)};
      return detail::evaluate(state_, source, evaluation_loss(source), options);
    } else {
      return {};
    }
  }

  /// Counts each label's predictions over a whole data set. Throws as `evaluate` does.
  template <concepts::Dataset Data>
  ConfusionMatrix confusion_matrix(const Data& data, const EvaluateOptions& options = {}) {
    static_assert(detail::Classifies<M, Data>,
                  "confusion_matrix needs one output, and labels as its targets");
    if constexpr (!detail::has_invalid_network<M> && detail::Classifies<M, Data> &&
                  detail::require_met(DataCheck<Data>{})) {
      detail::DatasetSource<Data, T> source{data};
      return detail::count_confusions(state_, source, evaluation_loss(source), options.batch_size);
    } else {
      return {};
    }
  }

 private:
  static bool needs_targets(const EvaluateOptions& options) {
    return detail::reads_targets<M, L>() || options.top_k > 0;
  }

  template <concepts::Tensors Y>
  detail::BoundLosses bind_losses(bool masked) {
    using Outputs = detail::FieldsIn<typename M::Output>;
    detail::BoundLosses bound = losses_.bind(Outputs{}, detail::SamplesOf<Y>{}, masked);
    bound.is_dynamic =
        detail::has_dynamic_field<Outputs> || detail::has_dynamic_field<detail::SamplesOf<Y>>;
    return bound;
  }

  // Binds the losses to a data set's targets, and tells the data set how they want those padded.
  template <concepts::Dataset Data>
  detail::BoundLosses bind_losses_to([[maybe_unused]] detail::DatasetSource<Data, T>& source) {
    if constexpr (detail::Ragged<Data>) {
      detail::RaggedLosses ragged;
      losses_.describe_padding(detail::FieldsIn<typename M::Output>{},
                               detail::SamplesOf<TargetViews<Data>>{}, ragged);
      source.follow(ragged);
    }
    return bind_losses<TargetViews<Data>>(detail::Ragged<Data>);
  }

  template <concepts::Dataset Data>
  detail::EvaluationLoss evaluation_loss(detail::DatasetSource<Data, T>& source) {
    detail::EvaluationLoss loss;
    loss.losses = bind_losses_to(source);
    if constexpr (detail::Classifies<M, Data>) {
      loss.labels = detail::label_layout<typename M::Output, typename Data::Target>(losses_.loss());
    }
    return loss;
  }

  // Adds each further argument of `fit` to the setup, and runs the loop. Each `slot` holds the
  // state of one of those arguments.
  template <class... Slot>
  History fit_with(Setup& setup, Slot&&... slot) {
    std::array<detail::AnyCallback<detail::Fit<D, T>>*, sizeof...(Slot)> callbacks{};
    std::size_t count = 0;
    [[maybe_unused]] const auto add = [&](auto& callback) {
      callbacks[count++] = &callback;
      this->add_to(setup, callback.value());
    };
    (slot.visit(add), ...);
    setup.callbacks = {callbacks.data(), count};
    return detail::Fit<D, T>::run(state_, setup);
  }

  // The loop treats a `Checkpoint` and a `Validation` specially.
  template <class Extra>
  void add_to([[maybe_unused]] Setup& setup, [[maybe_unused]] const Extra& extra) {
    if constexpr (detail::is_checkpoint<Extra>) {
      setup.checkpointer = detail::make_checkpointer<D, T>(extra);
    } else if constexpr (detail::Validates<Extra>) {
      using Data = std::remove_cvref_t<decltype(extra.data)>;
      if constexpr (detail::require_met(DataCheck<Data>{})) {
        auto source = std::make_unique<detail::DatasetSource<Data, T>>(
            extra.data, needs_targets(extra.options));
        setup.validation_loss = evaluation_loss(*source);
        setup.validation_data = std::move(source);
        setup.validation_options = &extra.options;
        setup.validate = &detail::Fit<D, T>::validate;
      }
    }
  }

  Link link_;
  detail::LossSet<L, D, T> losses_;
  detail::StepperFor<L, O, Link, D, T> stepper_;
  detail::TrainerState<D, T> state_;
};

template <concepts::Model M, detail::Objective L, concepts::Optimizer O, detail::Distribution<M> P>
  requires detail::FixedPoint<typename M::Scalar>
class Trainer<M, L, O, P> : public detail::Untrainable<M> {
 public:
  using detail::Untrainable<M>::Untrainable;
};

}  // namespace lamina::inline LAMINA_ISA
