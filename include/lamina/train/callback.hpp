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

/// A value with `adjust(optimizer, event)`, which changes a copy of the optimiser's settings for
/// the next step. Several schedules act on the same copy, in their order.
template <class S, class O>
concept Schedule = Optimizer<O> && requires(S& schedule, O& optimizer, detail::EventFor<S>& event) {
  schedule.adjust(optimizer, event);
};

/// A value with any of `on_fit_begin(event)`, `on_step_end(event)` and `on_epoch_end(event)`. The
/// event is a `Progress`. If a callback or a schedule names a type `State`, the trainer keeps one
/// for the run, as `event.state`.
template <class C>
concept Callback = detail::WatchesStart<C> || detail::WatchesSteps<C> || detail::WatchesEpochs<C>;

}  // namespace concepts

namespace detail {

template <class E, class O>
concept FitExtra = concepts::Callback<E> || concepts::Schedule<E, O>;

struct HookNames {
  int adjust;
  int on_fit_begin;
  int on_step_end;
  int on_epoch_end;
};

// A name is ambiguous here exactly if C has a member of that name, whatever its signature.
template <class C>
struct HookProbe : std::conditional_t<std::is_final_v<C>, NoState, C>, HookNames {};

// Whether E can be called by every hook's name that it has. Otherwise one would be skipped
// silently.
template <class E, class O, class Probe = HookProbe<std::remove_const_t<E>>>
inline constexpr bool hooks_fit = (concepts::Schedule<E, O> || requires { &Probe::adjust; }) &&
                                  (WatchesStart<E> || requires { &Probe::on_fit_begin; }) &&
                                  (WatchesSteps<E> || requires { &Probe::on_step_end; }) &&
                                  (WatchesEpochs<E> || requires { &Probe::on_epoch_end; });

// A schedule or a callback during one run. It does nothing for the functions that it lacks.
template <class Extra, concepts::Optimizer O>
class Running {
  static_assert(hooks_fit<Extra, O>,
                "fit cannot call a function of this schedule or callback: write the last parameter "
                "as `const auto&`, and make the function const if the object is");

 public:
  explicit Running(Extra& extra) : extra_(extra) {}

  void adjust(O& optimizer, const Progress& progress) {
    if constexpr (concepts::Schedule<Extra, O>) extra_.adjust(optimizer, event(progress));
  }
  void begin_fit(const Progress& progress) {
    if constexpr (WatchesStart<Extra>) extra_.on_fit_begin(event(progress));
  }
  void end_step(const Progress& progress) {
    if constexpr (WatchesSteps<Extra>) extra_.on_step_end(event(progress));
  }
  void end_epoch(const Progress& progress) {
    if constexpr (WatchesEpochs<Extra>) extra_.on_epoch_end(event(progress));
  }

 private:
  EventFor<Extra> event(const Progress& progress) { return {progress, state_}; }

  Extra& extra_;
  typename StateOf<std::remove_const_t<Extra>>::Type state_{};
};

}  // namespace detail
}  // namespace lamina
