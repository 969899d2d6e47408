// Defines `Validation`, `EarlyStopping`, and the two callbacks that wrap a user's function. All are
// passed to `Trainer::fit` after its options. callback.hpp explains hooks, events and `State`.
#pragma once

#include <cmath>
#include <limits>
#include <string_view>
#include <vector>

#include "lamina/data/dataset.hpp"
#include "lamina/train/callbacks/callback.hpp"

namespace lamina::inline LAMINA_ISA {

/// Makes `fit` evaluate a data set after each epoch, before it calls any `on_epoch_end`. Callbacks
/// find the result in `event.validation`, and it is added to the `History`. A `Validation` keeps a
/// reference to a data set that is an lvalue, and takes ownership of a temporary one.
template <concepts::Dataset Data, class Held>
struct Validation {
  Held data;
  EvaluateOptions options{};
};

template <concepts::Dataset Data>
Validation(const Data&) -> Validation<Data>;
template <concepts::Dataset Data>
Validation(const Data&, EvaluateOptions) -> Validation<Data>;
template <concepts::Dataset Data>
Validation(const Data&&) -> Validation<Data, Data>;
template <concepts::Dataset Data>
Validation(const Data&&, EvaluateOptions) -> Validation<Data, Data>;

/// Ends the run once `patience` epochs in a row have not improved on the best one by more than
/// `min_delta`. It watches the validation metric, or the training metric if there is no
/// `Validation`. With `restore_best`, the model gets the best epoch's weights back when the run
/// ends, whether or not it stopped early. `fit` throws if a setting is out of range, or if
/// `monitor` is the accuracy and the loss measures none.
struct EarlyStopping {
  Monitor monitor = Monitor::loss;
  Index patience = 3;
  double min_delta = 0;
  bool restore_best = true;

 private:
  friend detail::PartAccess;
  static constexpr std::string_view name = "EarlyStopping";

  struct State {
    // This is the best value of the monitored metric so far, or NaN before there is one.
    double best = std::numeric_limits<double>::quiet_NaN();
    // This counts the epochs since the best one.
    Index bad_epochs = 0;
    // These are the best epoch's weights, if `restore_best` is set.
    std::vector<detail::NamedTensor> weights{};

    void fields(auto&& keep) {
      keep("best", best);
      keep("waited", bad_epochs);
      keep("weights", weights);
    }
  };

  // Only `monitor` has to match when a run resumes, so a run that stopped early can be continued
  // with more patience. For the same reason, this callback suspends the run and does not stop it.
  void fields(auto&& keep) { keep("monitor", monitor); }

  void on_fit_begin(const auto& event) const {
    if (patience < 1) detail::fail("EarlyStopping needs a patience of 1 or more, not ", patience);
    detail::check_not_negative("EarlyStopping", "min_delta", min_delta);
    // A resumed run may have used up its patience already.
    if (event.state.bad_epochs >= patience) event.suspend();
  }

  void on_epoch_end(const auto& event) const {
    State& state = event.state;
    const double value = detail::monitored(event, monitor);
    const double margin = monitor == Monitor::loss ? -min_delta : min_delta;
    if (detail::better(monitor, value, state.best + margin)) {
      state.best = value;
      state.bad_epochs = 0;
      if (restore_best) state.weights = run_of(event).weights();
    } else if (++state.bad_epochs >= patience) {
      event.suspend();
    }
  }

  void on_fit_end(const auto& event) const {
    if (restore_best && !event.state.weights.empty())
      run_of(event).set_weights(event.state.weights);
  }
};

/// Calls `function(event)` after each step.
template <class Function>
struct OnStepEnd {
  Function function;

 private:
  friend detail::PartAccess;

  void on_step_end(const auto& event) { function(event); }
  void on_step_end(const auto& event) const { function(event); }
};

template <class Function>
OnStepEnd(Function) -> OnStepEnd<Function>;

/// Calls `function(event)` after each epoch.
template <class Function>
struct OnEpochEnd {
  Function function;

 private:
  friend detail::PartAccess;

  void on_epoch_end(const auto& event) { function(event); }
  void on_epoch_end(const auto& event) const { function(event); }
};

template <class Function>
OnEpochEnd(Function) -> OnEpochEnd<Function>;

}  // namespace lamina::inline LAMINA_ISA
