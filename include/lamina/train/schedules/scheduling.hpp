// Defines what the built-in schedules share: whether they count batches or epochs (`Per`), and
// which setting they change (`Drive`).
//
// Unlike PyTorch's schedulers, a schedule has no `step()` and does not modify the optimiser for
// good. Before each step, `fit` copies the settings of each parameter group and passes the copy to
// every schedule's `adjust`, which computes the current value from the initial one and the run's
// progress.
//
// Each built-in schedule also has a private `name`, for messages and checkpoints, and a private
// `fields`, which lists the settings that must match when a run resumes.
#pragma once

#include <cmath>
#include <concepts>
#include <cstdint>
#include <numbers>
#include <string_view>

#include "lamina/core/access.hpp"
#include "lamina/optim/optimizer.hpp"
#include "lamina/train/progress.hpp"

namespace lamina::inline LAMINA_ISA {

/// Says whether a schedule counts batches or epochs. The count starts from 0 in each call of `fit`,
/// unless the call resumes from a checkpoint.
enum class Per : std::uint8_t { batch = 0, epoch = 1 };

/// Says whether a schedule changes the learning rate or the momentum. The momentum is the
/// optimiser's `momentum`, or else the first of its `betas`. If it has neither, the schedule
/// throws.
enum class Drive : std::uint8_t { lr = 0, momentum = 1 };

namespace detail {

// Holds for a schedule with the members `per` and `drive`, as all the built-in ones have. A
// checkpoint saves these two in addition to what the schedule's `fields` lists.
template <class S>
concept HasPerAndDrive =
    std::same_as<decltype(S::per), Per> && std::same_as<decltype(S::drive), Drive>;

// Returns the number of batches or epochs that the run has finished.
constexpr Index elapsed(const Progress& progress, Per per) {
  return per == Per::batch ? progress.step : progress.epoch;
}

// Returns `length`, or the number of batches or epochs in the whole run if `length` is 0.
constexpr Index length_or_whole_run(Index length, const Progress& progress, Per per) {
  if (length > 0) return length;
  return per == Per::batch ? progress.steps : progress.epochs;
}

constexpr double fraction(Index part, Index whole) {
  return static_cast<double>(part) / static_cast<double>(whole);
}

// Interpolates along half a cosine wave. The result is `from` at t = 0 and `to` at t = 1.
inline double cosine_interpolate(double from, double to, double t) {
  return to + (from - to) * (1 + std::cos(std::numbers::pi * t)) / 2;
}

// Replaces the optimiser's learning rate or momentum with `change(value)`. Throws if it is to
// change the momentum and there is none. `schedule` is the name to use in that message.
template <concepts::Optimizer O>
void change_setting(O& optimizer, Drive drive, std::string_view schedule, const auto& change) {
  const auto apply = [&]<class T>(T& setting) { setting = static_cast<T>(change(setting)); };
  if (drive == Drive::lr) {
    apply(optimizer.lr);
  } else if constexpr (requires { optimizer.momentum *= 1; }) {
    apply(optimizer.momentum);
  } else if constexpr (requires { optimizer.betas[0] *= 1; }) {
    apply(optimizer.betas[0]);
  } else {
    fail(schedule, " is set to change the momentum, but the optimiser has no momentum or betas");
  }
}

// Multiplies the optimiser's learning rate or momentum by `factor`.
void scale_setting(concepts::Optimizer auto& optimizer, Drive drive, std::string_view schedule,
                   double factor) {
  change_setting(optimizer, drive, schedule, [&](double value) { return value * factor; });
}

}  // namespace detail
}  // namespace lamina::inline LAMINA_ISA
