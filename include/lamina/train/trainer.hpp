#pragma once

#include <type_traits>
#include <utility>

#include "lamina/train/fit.hpp"
#include "lamina/train/updater.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail {

// What Trainer::step returns. On a GPU, reading it waits for the step.
template <concepts::Scalar T, class Outcome>
class StepResult {
 public:
  explicit StepResult(Outcome outcome) : outcome_(std::move(outcome)) {}

  operator T() const { return static_cast<T>(means_of(outcome_.get()).loss); }

 private:
  Outcome outcome_;
};

}  // namespace detail

/// How many steps `fit` takes over this data set, for placing a schedule's milestones. Throws if
/// `fit` would refuse the options, or an empty data set.
template <concepts::Dataset Data>
Index count_steps(const Data& data, const FitOptions& options) {
  return detail::start_of_fit(static_cast<Index>(data.size()), options, /*rank=*/0).steps;
}

/// Trains a model. It follows the model when that is moved, and throws once that is destroyed. It
/// owns the optimiser's state. A step that throws leaves that state and the model's parameters,
/// statistics and random counter as they were.
template <concepts::Model M, detail::Objective L, concepts::Optimizer O,
          detail::Distribution<M> P = SingleProcess>
class Trainer : public detail::OptimizerControls<M, O> {
  using T = typename M::Scalar;
  using Shop = detail::TrainerState<M, L, O, P>;
  using Outcome = typename Shop::Stepper::Outcome;
  template <concepts::Dataset Data>
  using Batcher = detail::BatcherFor<Data, T>;
  template <concepts::Dataset Data>
  using Verdict = decltype(detail::batch_verdict<M, L, typename Batcher<Data>::InputViews,
                                                 typename Batcher<Data>::TargetViews>());
  using detail::OptimizerControls<M, O>::descent_;

 public:
  /// Throws if the settings of the loss or the optimiser are invalid.
  Trainer(M& model, const L& loss, O optimizer, const P& policy = {})
      : detail::OptimizerControls<M, O>(model, std::move(optimizer)),
        shop_(descent_, loss, policy) {
    if constexpr (!std::same_as<P, SingleProcess>) {
      shop_.link.align({});
      shop_.link.require_same(detail::Settings::as_lines(descent_, loss));
    }
  }

  /// One update from one batch, or from this rank's share of it. The result converts to the mean
  /// loss before the update, and the model keeps the mean gradients. An empty batch updates nothing
  /// and gives NaN. Throws if `x` and `y` differ in length, a target is bad, or the loss or a
  /// gradient is not finite. A GPU finds these later: reading the result or using the model throws.
  template <concepts::Tensors X, concepts::Tensors Y>
  detail::StepResult<T, Outcome> step(const X& x, const Y& y, const StepOptions& options = {}) {
    static_assert(!detail::Serves<typename Shop::Link> || sizeof(X) == 0,
                  "a parameter server hands out the batches itself, so it trains only with fit");
    Outcome outcome;
    if constexpr (!detail::is_refused<M> && detail::holds(detail::batch_verdict<M, L, X, Y>())) {
      detail::OwnStep own{.micro_batches = options.micro_batches, .updates = descent_.updates()};
      detail::FirstError attempt;
      attempt([&] {
        descent_.model();
        detail::check_micro_batches(options.micro_batches);
        own.samples = detail::count_samples(y);
        descent_.schedule();
        own.lr = descent_.scheduled_rate();
      });
      const detail::SharePlace place = shop_.link.sharing().open_step(own, attempt.error());
      portion_.split(own.samples, place.first_sample, place.all_samples, options.micro_batches);
      const auto [inputs, targets] = shop_.uploader.deliver(x, y);
      outcome = shop_.stepper.train(inputs, targets, portion_);
    }
    return detail::StepResult<T, Outcome>{std::move(outcome)};
  }

  /// Trains on a whole data set, with any schedules and callbacks; one that is chosen at run time
  /// may come in a `std::optional` or a `std::variant`. Schedules last for this call only. Throws
  /// as `step` does, and if the data set is empty or an option is out of range.
  template <concepts::Dataset Data, detail::FitExtra<O>... Extras>
  History fit(const Data& data, const FitOptions& options = {}, Extras&&... extras) {
    if constexpr (!detail::is_refused<M> && detail::holds(Verdict<Data>{})) {
      return detail::Fit<Shop, Data, std::remove_reference_t<Extras>...>{shop_, data, options,
                                                                         extras...}
          .run();
    } else {
      return {};
    }
  }

  /// The loss and accuracy over a whole data set, in evaluation mode. Throws if the data set is
  /// empty or a target is bad.
  template <concepts::Dataset Data>
  Metrics evaluate(const Data& data, const EvaluateOptions& options = {}) {
    if constexpr (!detail::is_refused<M> && detail::holds(Verdict<Data>{})) {
      return detail::evaluate(shop_, data, options);
    } else {
      return {};
    }
  }

  /// Counts each label's predictions over a whole data set. Throws as `evaluate` does.
  template <concepts::Dataset Data>
  ConfusionMatrix confusion_matrix(const Data& data, const EvaluateOptions& options = {}) {
    static_assert(detail::Labelled<Data>,
                  "confusion_matrix needs one output, and labels as its targets");
    if constexpr (!detail::is_refused<M> && detail::Labelled<Data> &&
                  detail::holds(Verdict<Data>{})) {
      return detail::confusion_of(shop_, data, options.batch_size);
    } else {
      return {};
    }
  }

 private:
  Shop shop_;
  detail::BatchShard portion_;
};

template <concepts::Model M, detail::Objective L, concepts::Optimizer O, detail::Distribution<M> P>
  requires detail::FixedPoint<typename M::Scalar>
class Trainer<M, L, O, P> : public detail::Untrainable<M> {
 public:
  using detail::Untrainable<M>::Untrainable;
};

}  // namespace lamina::inline LAMINA_ISA
