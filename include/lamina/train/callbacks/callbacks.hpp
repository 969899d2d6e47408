// The callbacks that steer a run.
#pragma once

#include <cmath>
#include <limits>
#include <string_view>
#include <vector>

#include "lamina/data/dataset.hpp"
#include "lamina/train/callbacks/callback.hpp"

namespace lamina::inline LAMINA_ISA {

/// Evaluates a data set after each epoch, before any other callback hears of it. The result is
/// `event.validation`, and goes into the history. It refers to a data set that has a name, and
/// owns a temporary one.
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

/// Ends the run once `patience` epochs in a row have not improved on the best by more than
/// `min_delta`. It watches the validation's metrics, or without one the training's. However the run
/// ends, the model then gets the best epoch's weights back. Throws if a setting is out of range, or
/// if it watches an accuracy that there is not.
struct EarlyStopping {
  Monitor monitor = Monitor::loss;
  Index patience = 3;
  double min_delta = 0;
  bool restore_best = true;

 private:
  friend detail::PartAccess;
  static constexpr std::string_view name = "EarlyStopping";

  struct State {
    double best = std::numeric_limits<double>::quiet_NaN();
    Index waited = 0;
    std::vector<detail::NamedTensor> weights{};

    void fields(auto&& keep) {
      keep("best", best);
      keep("waited", waited);
      keep("weights", weights);
    }
  };

  // More patience is a good reason to resume a run.
  void fields(auto&& keep) { keep("monitor", monitor); }

  void on_fit_begin(const auto& event) const {
    if (patience < 1) detail::fail("EarlyStopping needs a patience of 1 or more, not ", patience);
    detail::check_not_negative("EarlyStopping", "min_delta", min_delta);
    if (event.state.waited >= patience) event.suspend();
  }

  void on_epoch_end(const auto& event) const {
    State& state = event.state;
    const double value = detail::monitored(event, monitor);
    const double margin = monitor == Monitor::loss ? -min_delta : min_delta;
    if (detail::better(monitor, value, state.best + margin)) {
      state.best = value;
      state.waited = 0;
      if (restore_best) state.weights = run_of(event).weights();
    } else if (++state.waited >= patience) {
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
