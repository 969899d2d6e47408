// The contracts of what `fit` takes after its options: schedules and callbacks.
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
  virtual LogHistory& log_history() = 0;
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

// Names the function of a callback that the training loop calls, such as `on_step_end`.
enum class Hook : std::uint8_t { fit_begin, step_end, epoch_end, checkpoint, fit_end };

// Says how much of its parts a run has to write down. The ranks of an MPI run compare their
// settings, and a checkpoint holds the settings and the state. The rest is not compiled.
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

  virtual void write_settings(const RecordWriter& keep, const std::string& key) const = 0;

  // These save and restore the callback's `State`.
  virtual void keep_state(const RecordWriter& keep, const std::string& key) = 0;
  virtual void keep_state(const RecordReader& keep, const std::string& key) = 0;

  // This is the name under which a checkpoint lists the callback.
  std::string_view name;
  bool is_schedule;
  // This is false for a callback that has neither settings nor state to save.
  bool is_saved;

 protected:
  AnyCallback(std::string_view its_name, bool schedules, bool saved)
      : name(its_name), is_schedule(schedules), is_saved(saved) {}
  ~AnyCallback() = default;
};

// Refers to one of the arguments of `fit`, and owns its `State` for the length of the run.
template <class Extra, concepts::Optimizer O, class Run = FitControl, Saved What = Saved::nothing>
class ActiveCallback final : public AnyCallback<Run> {
  static_assert(hooks_fit<Extra, O>,
                "fit cannot call a function of this schedule or callback: write the last parameter "
                "as `const auto&`, and make the function const if the object is");

  using Value = std::remove_const_t<Extra>;
  using State = typename StateOf<Value>::Type;
  using Given = Event<State, Run>;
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
    if constexpr (WatchesStart<Extra>) {
      if (hook == Hook::fit_begin) PartAccess::on_fit_begin(extra_, event(progress, run));
    }
    if constexpr (WatchesSteps<Extra>) {
      if (hook == Hook::step_end) PartAccess::on_step_end(extra_, event(progress, run));
    }
    if constexpr (WatchesEpochs<Extra>) {
      if (hook == Hook::epoch_end) PartAccess::on_epoch_end(extra_, event(progress, run));
    }
    if constexpr (WatchesSaves<Extra>) {
      if (hook == Hook::checkpoint) PartAccess::on_checkpoint(extra_, event(progress, run));
    }
    if constexpr (WatchesEnd<Extra>) {
      if (hook == Hook::fit_end) PartAccess::on_fit_end(extra_, event(progress, run));
    }
  }

  // A schedule is called once for each group. Every call finds the same state, and only the changes
  // that the last one makes are kept.
  void adjust([[maybe_unused]] void* settings, [[maybe_unused]] const Progress& progress,
              [[maybe_unused]] Run& run, [[maybe_unused]] bool is_last_group) override {
    if constexpr (schedules) {
      O& optimizer = *static_cast<O*>(settings);
      if constexpr (has_state && std::copyable<State>) {
        if (!is_last_group) {
          State copy = state_;
          return PartAccess::adjust(extra_, optimizer, Given{progress, copy, run});
        }
      }
      PartAccess::adjust(extra_, optimizer, event(progress, run));
    }
  }

  void write_settings([[maybe_unused]] const RecordWriter& keep,
                      [[maybe_unused]] const std::string& key) const override {
    if constexpr (What != Saved::nothing && HasFields<Value>) keep(key, value());
    if constexpr (What != Saved::nothing && Steered<Value>) {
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
  void state_fields([[maybe_unused]] const auto& keep, [[maybe_unused]] const std::string& key) {
    if constexpr (What == Saved::state && has_state) {
      constexpr bool savable =
          HasFields<State> || Plain<State> || Sequence<State> || Optional<State>;
      static_assert(savable,
                    "Checkpoint needs a callback's State to be a number, or to list its members in "
                    "`void fields(auto&& keep) { keep(\"best\", best); }`");
      if constexpr (savable) keep(key, state_);
    }
  }

  // An event holds a copy of the progress. One copy of that code serves all the hooks.
  LAMINA_NOINLINE Given event(const Progress& progress, Run& run) {
    return Given{progress, state_, run};
  }

  Extra& extra_;
  State state_{};
};

}  // namespace detail
}  // namespace lamina::inline LAMINA_ISA
