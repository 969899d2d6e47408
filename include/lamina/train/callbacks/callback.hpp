// The contracts of what `fit` takes after its options: schedules and callbacks.
#pragma once

#include <concepts>
#include <cstddef>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "lamina/core/access.hpp"
#include "lamina/data/dataset.hpp"
#include "lamina/io/checkpoint/record.hpp"
#include "lamina/optim/optimizer.hpp"
#include "lamina/train/callbacks/log_history.hpp"
#include "lamina/train/checkpoint/checkpoint.hpp"
#include "lamina/train/progress.hpp"

namespace lamina::inline LAMINA_ISA {

template <concepts::Dataset Data, class Held = const Data&>
struct Validation;

namespace detail {

struct NoState {};

template <class C>
struct StateOf {
  using Type = NoState;
};
template <class C>
  requires requires { PartAccess::state<C>(); }
struct StateOf<C> {
  using Type = typename decltype(PartAccess::state<C>())::type;
};

// What a run offers its callbacks, which are checked against this. They are given the run's own
// type, so that only what they use of it is compiled. Tensors are on the host, as files have them.
class FitControl {
 public:
  FitControl() = default;
  FitControl(const FitControl&) = delete;
  FitControl& operator=(const FitControl&) = delete;
  virtual ~FitControl() = default;

  virtual void stop(bool for_good) = 0;
  virtual LogHistory& past() = 0;
  virtual std::vector<NamedTensor> weights() const = 0;  // and buffers
  virtual std::vector<NamedTensor> gradients() const = 0;
  virtual void set_weights(const std::vector<NamedTensor>& tensors) = 0;
};

// What a callback's functions are given. Its public members are part of the public contract.
template <class State, class ItsRun = FitControl>
struct Event : Progress {
  State& state;

  Event(const Progress& progress, State& its_state, ItsRun& run)
      : Progress(progress), state(its_state), run_(run) {}

  void stop() const { run_.stop(/*for_good=*/true); }
  void suspend() const { run_.stop(/*for_good=*/false); }

 private:
  // For the built-in callbacks.
  friend ItsRun& run_of(const Event& event) { return event.run_; }

  ItsRun& run_;
};

template <class C>
using EventFor = const Event<typename StateOf<std::remove_cvref_t<C>>::Type>;

template <class C>
concept WatchesStart =
    requires(C& callback, EventFor<C>& event) { PartAccess::on_fit_begin(callback, event); };
template <class C>
concept WatchesSteps =
    requires(C& callback, EventFor<C>& event) { PartAccess::on_step_end(callback, event); };
template <class C>
concept WatchesEpochs =
    requires(C& callback, EventFor<C>& event) { PartAccess::on_epoch_end(callback, event); };
template <class C>
concept WatchesSaves =
    requires(C& callback, EventFor<C>& event) { PartAccess::on_checkpoint(callback, event); };
template <class C>
concept WatchesEnd =
    requires(C& callback, EventFor<C>& event) { PartAccess::on_fit_end(callback, event); };

template <concepts::Dataset Data, class Held>
void as_validation(const Validation<Data, Held>& validation);

template <class C>
concept Validates = requires(const C& extra) { detail::as_validation(extra); };

// Whether something that happens at every `period`th count, or never if that is 0, happens now.
constexpr bool is_multiple(Index count, Index period) { return period > 0 && count % period == 0; }

}  // namespace detail

namespace concepts {

/// A value with `adjust(optimizer, event)`, which changes a copy of the optimiser's settings for
/// the next step. Several schedules act on the same copy, in their order.
template <class S, class O>
concept Schedule = Optimizer<O> && requires(S& schedule, O& optimizer, detail::EventFor<S>& event) {
  detail::PartAccess::adjust(schedule, optimizer, event);
};

/// A value with any of `on_fit_begin`, `on_step_end`, `on_epoch_end`, `on_checkpoint` and
/// `on_fit_end`. Each takes an event, which is a `Progress` with `stop()` and `suspend()`; a
/// checkpoint resumes only after the second. If a callback or a schedule names a type `State`, the
/// trainer keeps one for the run, as `event.state`.
template <class C>
concept Callback = detail::WatchesStart<C> || detail::WatchesSteps<C> || detail::WatchesEpochs<C> ||
                   detail::WatchesSaves<C> || detail::WatchesEnd<C>;

}  // namespace concepts

namespace detail {

struct HookNames {
  int adjust;
  int on_fit_begin;
  int on_step_end;
  int on_epoch_end;
  int on_checkpoint;
  int on_fit_end;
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
                                  (WatchesEpochs<E> || requires { &Probe::on_epoch_end; }) &&
                                  (WatchesSaves<E> || requires { &Probe::on_checkpoint; }) &&
                                  (WatchesEnd<E> || requires { &Probe::on_fit_end; });

// A schedule or a callback during one run. It does nothing for the functions that it lacks.
template <class Extra, concepts::Optimizer O>
class ActiveCallback {
  static_assert(hooks_fit<Extra, O>,
                "fit cannot call a function of this schedule or callback: write the last parameter "
                "as `const auto&`, and make the function const if the object is");

 public:
  using Value = std::remove_const_t<Extra>;
  using State = typename StateOf<Value>::Type;
  static constexpr bool schedules = concepts::Schedule<Extra, O>;
  static constexpr bool validates = Validates<Extra>;
  // To a checkpoint.
  static constexpr bool matters = schedules || HasFields<Value> || !std::same_as<State, NoState>;

  explicit ActiveCallback(Extra& extra) : extra_(extra) {}

  const Value& value() const { return extra_; }

  // Every group finds the same state, and only what the last one leaves is kept.
  void adjust(O& optimizer, const Progress& progress, auto& run, [[maybe_unused]] bool last_group) {
    if constexpr (schedules && std::copyable<State> && !std::same_as<State, NoState>) {
      if (!last_group) {
        State copy = state_;
        return PartAccess::adjust(extra_, optimizer, Event{progress, copy, run});
      }
    }
    if constexpr (schedules) PartAccess::adjust(extra_, optimizer, event(progress, run));
  }
  void begin_fit(const Progress& progress, auto& run) {
    if constexpr (WatchesStart<Extra>) PartAccess::on_fit_begin(extra_, event(progress, run));
  }
  void end_step(const Progress& progress, auto& run) {
    if constexpr (WatchesSteps<Extra>) PartAccess::on_step_end(extra_, event(progress, run));
  }
  void end_epoch(const Progress& progress, auto& run) {
    if constexpr (WatchesEpochs<Extra>) PartAccess::on_epoch_end(extra_, event(progress, run));
  }
  void before_checkpoint(const Progress& progress, auto& run) {
    if constexpr (WatchesSaves<Extra>) PartAccess::on_checkpoint(extra_, event(progress, run));
  }
  void end_fit(const Progress& progress, auto& run) {
    if constexpr (WatchesEnd<Extra>) PartAccess::on_fit_end(extra_, event(progress, run));
  }

  // Calls use(data, options), if this is a Validation.
  void validate([[maybe_unused]] const auto& use) const {
    if constexpr (validates) use(extra_.data, extra_.options);
  }

  void keep_state([[maybe_unused]] const auto& keep, [[maybe_unused]] std::string_view key) {
    constexpr bool savable = HasFields<State> || Plain<State> || Sequence<State> || Optional<State>;
    static_assert(savable || std::same_as<State, NoState>,
                  "Checkpoint needs a callback's State to be a number, or to list its members in "
                  "`void fields(auto&& keep) { keep(\"best\", best); }`");
    if constexpr (savable) keep(key, state_);
  }

 private:
  template <class ItsRun>
  using Given = const Event<State, ItsRun>;

  template <class ItsRun>
  LAMINA_NOINLINE Given<ItsRun> event(const Progress& progress, ItsRun& run) {
    return Given<ItsRun>{progress, state_, run};
  }

  Extra& extra_;
  State state_{};
};

}  // namespace detail
}  // namespace lamina::inline LAMINA_ISA
