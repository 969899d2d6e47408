// The contracts of what `fit` takes after its options: schedules and callbacks.
#pragma once

#include <type_traits>

#include "lamina/optim/optimizer.hpp"
#include "lamina/train/progress.hpp"

namespace lamina {
namespace detail {

struct NoState {};

template <class C>
struct StateOf {
  using Type = NoState;
};
template <class C>
  requires requires { typename C::State; }
struct StateOf<C> {
  using Type = typename C::State;
};

// What a callback's functions are given.
template <class State>
struct Event : Progress {
  State& state;
};

template <class C>
using EventFor = const Event<typename StateOf<std::remove_cvref_t<C>>::Type>;

template <class C>
concept WatchesStart = requires(C& callback, EventFor<C>& event) { callback.on_fit_begin(event); };
template <class C>
concept WatchesSteps = requires(C& callback, EventFor<C>& event) { callback.on_step_end(event); };
template <class C>
concept WatchesEpochs = requires(C& callback, EventFor<C>& event) { callback.on_epoch_end(event); };

}  // namespace detail

namespace concepts {

/// A value with `adjust(optimizer, progress)`, which changes a copy of the optimiser's settings for
/// the next step. Several schedules act on the same copy, in their order.
template <class S, class O>
concept Schedule = Optimizer<O> && requires(const S& schedule, O& optimizer, Progress progress) {
  schedule.adjust(optimizer, progress);
};

/// A value with any of `on_fit_begin(event)`, `on_step_end(event)` and `on_epoch_end(event)`. The
/// event is a `Progress`. If the callback names a type `State`, the trainer keeps one for the run,
/// as `event.state`.
template <class C>
concept Callback = detail::WatchesStart<C> || detail::WatchesSteps<C> || detail::WatchesEpochs<C>;

}  // namespace concepts

namespace detail {

template <class E, class O>
concept FitExtra = concepts::Callback<E> || concepts::Schedule<E, O>;

// A schedule or a callback during one run. It does nothing for the functions that it lacks.
template <class Extra>
class Running {
 public:
  explicit Running(Extra& extra) : extra_(extra) {}

  template <concepts::Optimizer O>
  void adjust(O& optimizer, const Progress& progress) const {
    if constexpr (concepts::Schedule<Extra, O>) extra_.adjust(optimizer, progress);
  }
  void begin_fit(const Progress& progress) {
    if constexpr (WatchesStart<Extra>) extra_.on_fit_begin(EventFor<Extra>{progress, state_});
  }
  void end_step(const Progress& progress) {
    if constexpr (WatchesSteps<Extra>) extra_.on_step_end(EventFor<Extra>{progress, state_});
  }
  void end_epoch(const Progress& progress) {
    if constexpr (WatchesEpochs<Extra>) extra_.on_epoch_end(EventFor<Extra>{progress, state_});
  }

 private:
  Extra& extra_;
  typename StateOf<std::remove_const_t<Extra>>::Type state_{};
};

}  // namespace detail
}  // namespace lamina
