// Defines what a callback and a schedule are, and how the training loop (train/fit.hpp) calls them.
// Both are passed to `Trainer::fit` after its options, and the code calls any such argument an
// "extra".
//
// A callback or schedule is a plain struct with one or more "hooks", which are member functions
// with fixed names such as `on_epoch_end` or `adjust`. Each hook is given an `Event`. Whatever
// changes during a run belongs in a nested type called `State`, which the run owns and a checkpoint
// can save. Hooks are called through `PartAccess`, so that the built-in callbacks can keep theirs
// private.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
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
#include "lamina/train/schedules/scheduling.hpp"

namespace lamina::inline LAMINA_ISA {

template <concepts::Dataset Data, class Held = const Data&>
struct Validation;

namespace detail {

// This stands in for the `State` of a callback that declares none.
struct NoState {};

// `StateOf<C>::Type` is `C::State`, or `NoState` if there is no such type.
template <class C>
struct StateOf {
  using Type = NoState;
};
template <class C>
  requires requires { PartAccess::state<C>(); }
struct StateOf<C> {
  using Type = typename decltype(PartAccess::state<C>())::type;
};

// Lists the functions that a run offers to the built-in callbacks. The concepts below test a hook
// with an event that refers to this class. In a real run the event refers to the training loop
// itself (`Fit`), which has the same functions without deriving from this, so only those that a
// callback uses are compiled. All tensors are on the host, in the layout that files use.
class FitControl {
 public:
  FitControl() = default;
  FitControl(const FitControl&) = delete;
  FitControl& operator=(const FitControl&) = delete;
  virtual ~FitControl() = default;

  // Ends the run after the current step. If `for_good` is false, the run can be resumed from its
  // checkpoint.
  virtual void stop(bool for_good) = 0;
  virtual LogHistory& log_history() = 0;
  // Returns a copy of the parameters and of the buffers, such as running statistics.
  virtual std::vector<NamedTensor> weights() const = 0;
  virtual std::vector<NamedTensor> gradients() const = 0;
  virtual void set_weights(const std::vector<NamedTensor>& tensors) = 0;
};

// The argument of every hook: the run's progress, the callback's own state, and the means to end
// the run. Although the type is in `detail`, its public members are part of the public interface.
template <class State, class Run = FitControl>
struct Event : Progress {
  State& state;

  Event(const Progress& progress, State& callback_state, Run& run)
      : Progress(progress), state(callback_state), run_(run) {}

  // `stop` and `suspend` both end the run after the current step. A suspended run goes on training
  // when it is resumed from its checkpoint, and a stopped one does not.
  void stop() const { run_.stop(/*for_good=*/true); }
  void suspend() const { run_.stop(/*for_good=*/false); }

 private:
  // Gives the built-in callbacks access to the functions of `FitControl`.
  friend Run& run_of(const Event& event) { return event.run_; }

  Run& run_;
};

template <class C>
using EventFor = const Event<typename StateOf<std::remove_cvref_t<C>>::Type>;

// Each of these concepts holds if the hook that it names can be called with an event.
template <class C>
concept HasOnFitBegin =
    requires(C& callback, EventFor<C>& event) { PartAccess::on_fit_begin(callback, event); };
template <class C>
concept HasOnStepEnd =
    requires(C& callback, EventFor<C>& event) { PartAccess::on_step_end(callback, event); };
template <class C>
concept HasOnEpochEnd =
    requires(C& callback, EventFor<C>& event) { PartAccess::on_epoch_end(callback, event); };
template <class C>
concept HasOnCheckpoint =
    requires(C& callback, EventFor<C>& event) { PartAccess::on_checkpoint(callback, event); };
template <class C>
concept HasOnFitEnd =
    requires(C& callback, EventFor<C>& event) { PartAccess::on_fit_end(callback, event); };

// This function is never defined. A call compiles if the argument is a `Validation` or is derived
// from one.
template <concepts::Dataset Data, class Held>
void as_validation(const Validation<Data, Held>& validation);

// Holds if an argument of `fit` is a `Validation`.
template <class C>
concept Validates = requires(const C& extra) { detail::as_validation(extra); };

// Returns whether `count` is a multiple of `period`. A period of 0 means never.
constexpr bool is_multiple(Index count, Index period) { return period > 0 && count % period == 0; }

}  // namespace detail

namespace concepts {

/// A schedule has a function `adjust(optimizer, event)`, which is called before each step. It
/// changes a fresh copy of the optimiser's settings, so its changes last for that step only.
/// Several schedules act on the same copy, in the order in which they were passed to `fit`.
template <class S, class O>
concept Schedule = Optimizer<O> && requires(S& schedule, O& optimizer, detail::EventFor<S>& event) {
  detail::PartAccess::adjust(schedule, optimizer, event);
};

/// A callback has at least one of the functions `on_fit_begin`, `on_step_end`, `on_epoch_end`,
/// `on_checkpoint` and `on_fit_end`. Each takes an event, which is a `Progress` with the functions
/// `stop()` and `suspend()`. Both end the run, but only a suspended run can continue from its
/// checkpoint. If a callback or a schedule has a nested type `State`, the trainer keeps one for the
/// length of the run, and passes it as `event.state`.
template <class C>
concept Callback = detail::HasOnFitBegin<C> || detail::HasOnStepEnd<C> ||
                   detail::HasOnEpochEnd<C> || detail::HasOnCheckpoint<C> || detail::HasOnFitEnd<C>;

}  // namespace concepts

namespace detail {

// This has a member with the name of each hook, for `HookProbe`.
struct HookNames {
  int adjust;
  int on_fit_begin;
  int on_step_end;
  int on_epoch_end;
  int on_checkpoint;
  int on_fit_end;
};

// Detects whether C has a member with a hook's name, whatever its signature:
// `&HookProbe<C>::adjust` is ambiguous, and fails to compile, exactly if C has an `adjust` too. A
// final class cannot be a base class, so it is not checked.
template <class C>
struct HookProbe : std::conditional_t<std::is_final_v<C>, NoState, C>, HookNames {};

// This is true if every member of E that is named like a hook can be called as one. Without this
// check, a hook with the wrong signature would be skipped silently.
template <class E, class O, class Probe = HookProbe<std::remove_const_t<E>>>
inline constexpr bool all_hooks_callable =
    (concepts::Schedule<E, O> || requires { &Probe::adjust; }) &&
    (HasOnFitBegin<E> || requires { &Probe::on_fit_begin; }) &&
    (HasOnStepEnd<E> || requires { &Probe::on_step_end; }) &&
    (HasOnEpochEnd<E> || requires { &Probe::on_epoch_end; }) &&
    (HasOnCheckpoint<E> || requires { &Probe::on_checkpoint; }) &&
    (HasOnFitEnd<E> || requires { &Probe::on_fit_end; });

// Names the function of a callback that the training loop calls, such as `on_step_end`.
enum class Hook : std::uint8_t { fit_begin, step_end, epoch_end, checkpoint, fit_end };

// Says what a run has to serialise of its optimiser, loss and callbacks. The ranks of an MPI run
// compare their `settings`. A checkpoint needs `state`, which includes the settings. Code for
// anything beyond that is not compiled.
enum class Saved : std::uint8_t { nothing, settings, state };

// A schedule or a callback with its type erased, as the training loop sees it. `Run` has the
// functions of `FitControl`.
template <class Run>
class AnyCallback {
 public:
  AnyCallback(const AnyCallback&) = delete;
  AnyCallback& operator=(const AnyCallback&) = delete;

  // Calls one of the callback's functions, if it has that one.
  virtual void call(Hook hook, const Progress& progress, Run& run) = 0;

  // Lets a schedule change one parameter group's settings, which are a value of the optimiser's
  // type.
  virtual void adjust(void* settings, const Progress& progress, Run& run, bool is_last_group) = 0;

  // Writes the callback's settings under `key`. They must be the same on all ranks, and must match
  // the checkpoint's when a run resumes.
  virtual void write_settings(const RecordWriter& keep, const std::string& key) const = 0;

  // These two functions save and restore the callback's `State`.
  virtual void keep_state(const RecordWriter& keep, const std::string& key) = 0;
  virtual void keep_state(const RecordReader& keep, const std::string& key) = 0;

  // This is the name under which a checkpoint lists the callback.
  std::string_view name;
  bool is_schedule;
  // This is false for a callback that has neither settings nor state to save.
  bool is_saved;

 protected:
  AnyCallback(std::string_view callback_name, bool schedules, bool saved)
      : name(callback_name), is_schedule(schedules), is_saved(saved) {}
  ~AnyCallback() = default;
};

// Implements `AnyCallback` for the type `Extra`. It refers to the schedule or callback that was
// passed to `fit`, and owns its `State` for the length of the run.
template <class Extra, concepts::Optimizer O, class Run = FitControl, Saved What = Saved::nothing>
class ActiveCallback final : public AnyCallback<Run> {
  static_assert(all_hooks_callable<Extra, O>,
                "fit cannot call a function of this schedule or callback: write the last parameter "
                "as `const auto&`, and make the function const if the object is");

  using Value = std::remove_const_t<Extra>;
  using State = typename StateOf<Value>::Type;
  using HookEvent = Event<State, Run>;
  static constexpr bool schedules = concepts::Schedule<Extra, O>;
  static constexpr bool has_state = !std::same_as<State, NoState>;

 public:
  explicit ActiveCallback(Extra& extra)
      : AnyCallback<Run>(name_of<Value>("your own"), schedules,
                         schedules || HasFields<Value> || has_state),
        extra_(extra) {}

  const Value& value() const { return extra_; }

  void call([[maybe_unused]] Hook hook, [[maybe_unused]] const Progress& progress,
            [[maybe_unused]] Run& run) override {
    if constexpr (HasOnFitBegin<Extra>) {
      if (hook == Hook::fit_begin) PartAccess::on_fit_begin(extra_, event(progress, run));
    }
    if constexpr (HasOnStepEnd<Extra>) {
      if (hook == Hook::step_end) PartAccess::on_step_end(extra_, event(progress, run));
    }
    if constexpr (HasOnEpochEnd<Extra>) {
      if (hook == Hook::epoch_end) PartAccess::on_epoch_end(extra_, event(progress, run));
    }
    if constexpr (HasOnCheckpoint<Extra>) {
      if (hook == Hook::checkpoint) PartAccess::on_checkpoint(extra_, event(progress, run));
    }
    if constexpr (HasOnFitEnd<Extra>) {
      if (hook == Hook::fit_end) PartAccess::on_fit_end(extra_, event(progress, run));
    }
  }

  // A schedule is called once for each parameter group. So that its state advances only once per
  // step, all groups but the last get a copy of the state, if it can be copied.
  void adjust([[maybe_unused]] void* settings, [[maybe_unused]] const Progress& progress,
              [[maybe_unused]] Run& run, [[maybe_unused]] bool is_last_group) override {
    if constexpr (schedules) {
      O& optimizer = *static_cast<O*>(settings);
      if constexpr (has_state && std::copyable<State>) {
        if (!is_last_group) {
          State copy = state_;
          return PartAccess::adjust(extra_, optimizer, HookEvent{progress, copy, run});
        }
      }
      PartAccess::adjust(extra_, optimizer, event(progress, run));
    }
  }

  void write_settings([[maybe_unused]] const RecordWriter& keep,
                      [[maybe_unused]] const std::string& key) const override {
    if constexpr (What != Saved::nothing && HasFields<Value>) keep(key, value());
    if constexpr (What != Saved::nothing && HasPerAndDrive<Value>) {
      keep(key + "/per", extra_.per);
      keep(key + "/drive", extra_.drive);
    }
  }

  void keep_state(const RecordWriter& keep, const std::string& key) override {
    state_fields(keep, key);
  }
  void keep_state(const RecordReader& keep, const std::string& key) override {
    state_fields(keep, key);
  }

 private:
  // `keep(key, value)` either saves the value in a checkpoint or restores it, depending on the type
  // of `keep`.
  void state_fields([[maybe_unused]] const auto& keep, [[maybe_unused]] const std::string& key) {
    if constexpr (What == Saved::state && has_state) {
      constexpr bool savable =
          HasFields<State> || NumberOrEnum<State> || Sequence<State> || Optional<State>;
      static_assert(savable,
                    "Checkpoint needs a callback's State to be a number, or to list its members in "
                    "`void fields(auto&& keep) { keep(\"best\", best); }`");
      if constexpr (savable) keep(key, state_);
    }
  }

  // Making an event copies the whole `Progress`. This function is not inlined, so that the code for
  // that is compiled once and not for every hook.
  LAMINA_NOINLINE HookEvent event(const Progress& progress, Run& run) {
    return HookEvent{progress, state_, run};
  }

  Extra& extra_;
  State state_{};
};

}  // namespace detail
}  // namespace lamina::inline LAMINA_ISA
