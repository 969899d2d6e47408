// Sums losses over a batch, over a step that a GPU has yet to finish, and over an epoch.
//
// A loss is kept as a sum and a weight, and is divided only when a mean is needed. So the result
// does not depend on how a batch is split among micro-batches and ranks.
#pragma once

#include <cmath>
#include <cstddef>
#include <exception>
#include <limits>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "lamina/plan/pending_steps.hpp"
#include "lamina/train/progress.hpp"

namespace lamina::inline LAMINA_ISA::detail {

inline void check_finite_loss(const LossSum& total, Index step) {
  if (std::isfinite(total.sum)) return;
  fail("the loss is ", std::isnan(total.sum) ? "nan" : "infinite", " at step ", step,
       ", so the model was left as it was");
}

// Returns NaN if nothing was counted.
inline double mean_or_nan(double sum, double weight) {
  return weight != 0 ? sum / weight : std::numeric_limits<double>::quiet_NaN();
}

// A `LossSum` for each of a model's outputs.
class LossTotals {
 public:
  // `factors` has the multiplier of each output's mean loss in the objective, as `Weighted` sets
  // it. It must outlive this object.
  LAMINA_LAZY LAMINA_NOINLINE explicit LossTotals(std::span<const double> factors)
      : factors_(factors), values_(fields * factors.size()) {}

  std::size_t outputs() const { return factors_.size(); }
  std::span<const double> factors() const { return factors_; }

  LossSum operator[](std::size_t output) const {
    const double* value = &values_[fields * output];
    return {.sum = value[0], .weight = value[1], .correct = value[2], .classified = value[3]};
  }

  // Returns all the sums as one array, for an all-reduce or a checkpoint. Their order is part of
  // the checkpoint's format.
  std::span<double> values() { return values_; }

  LAMINA_NOINLINE void clear() {
    for (double& value : values_) value = 0;
  }

  void add(std::size_t output, const LossSum& part) {
    double* value = &values_[fields * output];
    value[0] += part.sum;
    value[1] += part.weight;
    value[2] += part.correct;
    value[3] += part.classified;
  }

  LAMINA_NOINLINE void add(const LossTotals& other) {
    for (std::size_t i = 0; i < values_.size(); ++i) values_[i] += other.values_[i];
  }

  // Returns what the parameters' summed gradients must be divided by, which is 0 if nothing was
  // counted. Several losses have each been divided by their own weight before the backward pass.
  double gradient_divisor() const {
    if (outputs() == 1) return (*this)[0].weight;
    for (std::size_t i = 0; i < outputs(); ++i) {
      if ((*this)[i].weight != 0) return 1;
    }
    return 0;
  }

  // Returns the objective, or NaN if nothing was counted. One of several losses that counted
  // nothing is left out.
  LAMINA_NOINLINE double mean_loss() const {
    if (outputs() == 1 || gradient_divisor() == 0) {
      return mean_or_nan((*this)[0].sum, (*this)[0].weight);
    }
    double loss = 0;
    for (std::size_t i = 0; i < outputs(); ++i) {
      const LossSum one = (*this)[i];
      if (one.weight != 0) loss += factors_[i] * (one.sum / one.weight);
    }
    return loss;
  }

  LAMINA_LAZY LAMINA_NOINLINE Metrics metrics() const {
    Metrics result{.loss = mean_loss()};
    if (outputs() > 1) result.outputs = std::vector<Metrics::OfOutput>(outputs());
    for (std::size_t i = 0; i < outputs(); ++i) {
      const LossSum one = (*this)[i];
      const double accuracy = mean_or_nan(one.correct, one.classified);
      if (std::isnan(result.accuracy)) result.accuracy = accuracy;
      if (outputs() == 1) break;
      result.outputs[i].loss = mean_or_nan(one.sum, one.weight);
      result.outputs[i].accuracy = accuracy;
    }
    return result;
  }

 private:
  static constexpr std::size_t fields = 4;

  std::span<const double> factors_;
  std::vector<double> values_;
};

// The result of a step that was queued on a GPU. It is filled in once the host has read it back.
struct StepReport {
  bool known = false;
  LossSum total{};
  std::exception_ptr error{};
};

// The part of a `StepQueue` that does not depend on the device.
class StepReporter : public StepQueueBase {
 public:
  // Waits for the step and returns its loss. Throws if the step failed.
  virtual LossSum wait_for(const StepReport& report) = 0;
};

// A future for the loss of a step that may still be running. It stays valid after later steps, and
// after the trainer is destroyed. It is empty if the step had finished when the stepper returned.
struct StepFuture {
  std::shared_ptr<StepReporter> queue{};
  std::shared_ptr<const StepReport> report{};

  bool empty() const { return report == nullptr; }
  LossSum get() const { return queue->wait_for(*report); }
};

// Adds up the losses of an epoch's steps. On a GPU each is read one step late, so that the device
// has work while the host waits.
class EpochLoss {
 public:
  LAMINA_LAZY explicit EpochLoss(std::span<const double> factors)
      : total(factors), last(factors), unread_(factors) {}

  // Takes a step's result, which is `future`, or `finished` if that is empty. Unless `read_now` is
  // set, it is only added by the next call of this or of `catch_up`. The caller must not use
  // `future` afterwards.
  LAMINA_LAZY void add(const LossTotals& finished, StepFuture& future, bool read_now) {
    catch_up();
    unread_.clear();
    if (future.empty()) unread_.add(finished);
    future_.queue.swap(future.queue);
    future_.report.swap(future.report);
    has_unread_ = true;
    if (read_now) catch_up();
  }

  // Adds the step that has not been read yet, if there is one. Throws if that step failed.
  LAMINA_LAZY LAMINA_NOINLINE void catch_up() {
    if (!std::exchange(has_unread_, false)) return;
    if (!future_.empty()) unread_.add(0, future_.get());
    // The queue reuses a report that nothing else holds.
    future_.report.reset();
    last.clear();
    last.add(unread_);
    total.add(unread_);
  }

  // These are the sums over all the steps that have been read, and over the latest of them.
  LossTotals total;
  LossTotals last;

 private:
  LossTotals unread_;
  StepFuture future_;
  bool has_unread_ = false;
};

}  // namespace lamina::inline LAMINA_ISA::detail
