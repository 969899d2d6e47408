#pragma once

#include <algorithm>
#include <span>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "lamina/data/courier.hpp"
#include "lamina/data/dataset.hpp"
#include "lamina/data/order.hpp"
#include "lamina/train/callback.hpp"
#include "lamina/train/replay.hpp"

namespace lamina {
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

// Adds up an epoch's losses. Each that may have to be waited for is read one step late, so that the
// device has work meanwhile.
template <class Outcome>
class Tally {
 public:
  const LossSum& add(Outcome outcome, bool at_once) {
    total_ += std::exchange(unread_, std::move(outcome)).get();
    if (at_once || !Outcome::may_wait) total_ += std::exchange(unread_, {}).get();
    return total_;
  }

 private:
  LossSum total_;
  Outcome unread_;
};

inline void check_run(std::string_view function, Index samples, Index batch_size) {
  if (samples <= 0) fail(function, " needs a data set with at least one sample");
  if (batch_size <= 0) fail(function, " needs a batch_size of 1 or more, not ", batch_size);
}

// The progress before the first step. Throws if the options allow no run.
inline Progress start_of_fit(Index samples, const FitOptions& options, int rank) {
  check_run("fit", samples, options.batch_size);
  if (options.epochs < 0) fail("fit needs 0 or more epochs, not ", options.epochs);
  const bool short_batch = samples % options.batch_size > 0 && !options.drop_last;
  const Index batches = samples / options.batch_size + (short_batch ? 1 : 0);
  if (batches == 0) {
    fail("with drop_last, ", samples, " samples make no batch of ", options.batch_size);
  }
  return {.epochs = options.epochs,
          .steps = options.epochs * batches,
          .batches = batches,
          .rank = rank};
}

}  // namespace detail

/// Trains a model, which must outlive it. It owns the optimiser's state. A step that throws leaves
/// that state and the model's parameters, statistics and random counter as they were.
template <concepts::Model M, concepts::Loss L, concepts::Optimizer O,
          detail::Distribution<M> P = SingleProcess>
class Trainer {
  using T = typename M::Scalar;
  using Stepper = detail::StepperFor<M, L, P>;
  using Outcome = typename Stepper::Outcome;
  template <concepts::Dataset Data>
  using Batcher = detail::BatcherFor<Data, T>;
  template <concepts::Dataset Data>
  using Verdict = decltype(detail::batch_verdict<M, L, typename Batcher<Data>::InputViews,
                                                 typename Batcher<Data>::TargetView>());

 public:
  /// Throws if the optimiser's settings are invalid.
  Trainer(M& model, L loss, O optimizer, P policy = {})
      : optimizer_(std::move(optimizer)),
        stepper_(model, std::move(loss), std::move(policy), std::ssize(O::state)) {
    detail::validate(optimizer_);
  }
  Trainer(const Trainer&) = delete;
  Trainer& operator=(const Trainer&) = delete;

  /// The optimiser's settings, which may be changed between steps.
  O& optimizer() { return optimizer_; }
  const O& optimizer() const { return optimizer_; }

  /// One update from one batch, or from this rank's share of it. The result converts to the mean
  /// loss before the update, and the model keeps the mean gradients. An empty batch updates nothing
  /// and gives NaN. Throws if `x` and `y` differ in length, a target is bad, or the loss or a
  /// gradient is not finite. A GPU finds these later: reading the result or using the model throws.
  template <concepts::Tensors X, concepts::Tensor Y>
  detail::StepResult<T, Outcome> step(const X& x, const Y& y) {
    Outcome outcome;
    if constexpr (detail::holds(detail::batch_verdict<M, L, X, Y>())) {
      const auto [inputs, targets] = courier_.deliver(x, y);
      outcome = stepper_.train(optimizer_, inputs, targets,
                               {.first_sample = stepper_.samples_before(y.extent(0))});
    }
    return detail::StepResult<T, Outcome>{std::move(outcome)};
  }

  /// Trains on a whole data set, with any schedules and callbacks. Schedules last for this call
  /// only. Throws as `step` does, and if the data set is empty or an option is out of range.
  template <concepts::Dataset Data, detail::FitExtra<O>... Extras>
  History fit(const Data& data, const FitOptions& options = {}, Extras&&... extras) {
    if constexpr (detail::holds(Verdict<Data>{})) {
      return run(data, options, detail::Running<std::remove_reference_t<Extras>, O>{extras}...);
    } else {
      return {};
    }
  }

  /// The loss and accuracy over a whole data set, in evaluation mode. Throws if the data set is
  /// empty or a target is bad.
  template <concepts::Dataset Data>
  Metrics evaluate(const Data& data, const EvaluateOptions& options = {}) {
    LossSum total;
    if constexpr (detail::holds(Verdict<Data>{})) {
      const auto samples = static_cast<Index>(data.size());
      detail::check_run("evaluate", samples, options.batch_size);
      total = stepper_.over_ranks([&] { return score_my_share(data, options.batch_size); });
    }
    return detail::means_of(total);
  }

 private:
  // Removes the next batch from the front of `left`.
  static std::span<const Index> take(std::span<const Index>& left, Index batch_size) {
    const auto batch = left.first((std::min)(left.size(), detail::to_size(batch_size)));
    left = left.subspan(batch.size());
    return batch;
  }

  detail::Origin my_share(std::span<const Index> batch) const {
    const P& policy = stepper_.policy();
    const detail::Range mine = detail::share_of(std::ssize(batch), policy.rank(), policy.size());
    return {.first_sample = mine.begin,
            .numbers = batch.subspan(detail::to_size(mine.begin), detail::to_size(mine.size()))};
  }

  template <concepts::Dataset Data>
  LossSum score_my_share(const Data& data, Index batch_size) {
    std::vector<Index> order(detail::to_size(static_cast<Index>(data.size())));
    detail::put_in_order(order);
    Batcher<Data> batch{(std::min)(std::ssize(order), batch_size)};
    LossSum total;
    for (std::span<const Index> left = order; !left.empty();) {
      const detail::Origin origin = my_share(take(left, batch_size));
      batch.gather(data, origin.numbers);
      const auto [inputs, targets] = courier_.deliver(batch.inputs(), batch.targets());
      total += stepper_.score(stepper_.model().predict(inputs), targets, origin);
    }
    return total;
  }

  template <concepts::Dataset Data>
  History run(const Data& data, const FitOptions& options, auto&&... extras) {
    const auto samples = static_cast<Index>(data.size());
    Progress progress = detail::start_of_fit(samples, options, stepper_.policy().rank());
    std::vector<Index> order(detail::to_size(samples));
    detail::put_in_order(order);
    Batcher<Data> batch{(std::min)(samples, options.batch_size)};
    History history;

    (extras.begin_fit(progress), ...);
    for (; progress.epoch < progress.epochs; ++progress.epoch) {
      if (options.shuffle) detail::shuffle(order, stepper_.model().seed(), epochs_);
      std::span<const Index> left = order;
      detail::Tally<Outcome> tally;
      for (progress.batch = 0; progress.batch < progress.batches;) {
        const std::span<const Index> numbers = take(left, options.batch_size);
        const detail::Origin origin = my_share(numbers);
        batch.gather(data, origin.numbers);
        O scheduled = optimizer_;
        (extras.adjust(scheduled, progress), ...);
        const auto [inputs, targets] = courier_.deliver(batch.inputs(), batch.targets());
        Outcome outcome = stepper_.train(scheduled, inputs, targets, origin);

        ++progress.step;
        ++progress.batch;
        const bool at_an_end = progress.batch == 1 || progress.batch == progress.batches;
        progress.samples += std::ssize(numbers);
        progress.metrics = detail::means_of(tally.add(std::move(outcome), at_an_end));
        progress.lr = scheduled.lr;
        (extras.end_step(progress), ...);
      }
      ++epochs_;
      history.train.push_back(progress.metrics);
      (extras.end_epoch(progress), ...);
    }
    return history;
  }

  O optimizer_;
  Stepper stepper_;
  detail::Courier<typename M::Device> courier_;
  Index epochs_ = 0;  // over all calls of fit, so that each has an order of its own
};

}  // namespace lamina
