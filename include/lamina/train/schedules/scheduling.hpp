// What the built-in schedules share: the clock that they read, and the setting that they change.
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

/// What a schedule counts, from the start of the call of `fit`.
enum class Per : std::uint8_t { batch = 0, epoch = 1 };

/// What a schedule changes. Momentum is the optimiser's `momentum`, or else the first of its
/// `betas`; with neither, the schedule throws.
enum class Drive : std::uint8_t { lr = 0, momentum = 1 };

namespace detail {

// The two fields that every built-in schedule ends with. A checkpoint holds them with its `fields`.
template <class S>
concept Steered = std::same_as<decltype(S::per), Per> && std::same_as<decltype(S::drive), Drive>;

constexpr Index elapsed(const Progress& progress, Per per) {
  return per == Per::batch ? progress.step : progress.epoch;
}

// `length`, or that of the whole run if it is 0.
constexpr Index length_or_run(Index length, const Progress& progress, Per per) {
  if (length > 0) return length;
  return per == Per::batch ? progress.steps : progress.epochs;
}

constexpr double fraction(Index part, Index whole) {
  return static_cast<double>(part) / static_cast<double>(whole);
}

// The way from `from` to `to` along half a cosine wave, as `share` goes from 0 to 1.
inline double along_cosine(double from, double to, double share) {
  return to + (from - to) * (1 + std::cos(std::numbers::pi * share)) / 2;
}

// Replaces the rate or the momentum by what `change` makes of it.
template <concepts::Optimizer O>
void steer(O& optimizer, Drive drive, std::string_view schedule, const auto& change) {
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

void scale_setting(concepts::Optimizer auto& optimizer, Drive drive, std::string_view schedule,
                   double factor) {
  steer(optimizer, drive, schedule, [&](double value) { return value * factor; });
}

}  // namespace detail
}  // namespace lamina::inline LAMINA_ISA
