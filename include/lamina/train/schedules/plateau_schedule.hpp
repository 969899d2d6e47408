#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <string_view>

#include "lamina/core/settings.hpp"
#include "lamina/train/schedules/scheduling.hpp"

namespace lamina::inline LAMINA_ISA {

/// Whether a threshold is a share of the best figure, or a difference from it.
enum class ThresholdMode : std::uint8_t { rel = 0, abs = 1 };

/// Multiplies the rate by `factor` whenever the monitored figure has not improved for more than
/// `patience` epochs. That is the validation figure if there is one, and else the training one.
/// Throws if a setting is negative, or `factor` is 1 or more.
struct ReduceLROnPlateau {
  /// A loss should fall and an accuracy rise, so this also stands for PyTorch's `mode`.
  Monitor monitor = Monitor::loss;
  double factor = 0.1;
  Index patience = 10;
  double threshold = 1e-4;
  ThresholdMode threshold_mode = ThresholdMode::rel;
  /// The epochs after a reduction that do not count against the patience.
  Index cooldown = 0;
  /// No reduction takes a group's rate below this.
  double min_lr = 0;
  /// A reduction by this much or less is skipped.
  double eps = 1e-8;
  /// `Per::batch` watches each batch's loss, and counts batches.
  Per per = Per::epoch;
  Drive drive = Drive::lr;

 private:
  friend detail::PartAccess;
  static constexpr std::string_view name = "ReduceLROnPlateau";

  struct State {
    std::optional<double> best{};
    Index num_bad_epochs = 0;
    Index cooldown_counter = 0;
    Index reductions = 0;

    void fields(auto&& keep) {
      keep("best", best);
      keep("num_bad_epochs", num_bad_epochs);
      keep("cooldown_counter", cooldown_counter);
      keep("reductions", reductions);
    }
  };

  void fields(auto&& keep) const {
    keep("monitor", monitor);
    keep("factor", factor);
    keep("patience", patience);
    keep("threshold", threshold);
    keep("threshold_mode", threshold_mode);
    keep("cooldown", cooldown);
    keep("min_lr", min_lr);
    keep("eps", eps);
  }

  void adjust(concepts::Optimizer auto& optimizer, const auto& event) const {
    if (!(factor >= 0 && factor < 1)) {
      detail::fail(name, " needs a factor of 0 or more and below 1, not ", factor);
    }
    detail::check_count(name, "patience", patience, 0);
    detail::check_not_negative(name, "threshold", threshold);
    detail::check_count(name, "cooldown", cooldown, 0);
    detail::check_not_negative(name, "min_lr", min_lr);
    detail::check_not_negative(name, "eps", eps);
    if (per == Per::batch && monitor != Monitor::loss) {
      detail::fail(name, " that counts batches can monitor only the loss");
    }

    // Each group meets min_lr and eps at a time of its own, so each repeats the reductions.
    detail::steer(optimizer, drive, name, [&](double value) {
      for (Index i = 0; i < event.state.reductions; ++i) {
        const double lower = (std::max)(value * factor, min_lr);
        if (value - lower <= eps) break;
        value = lower;
      }
      return value;
    });
  }

  void on_step_end(const auto& event) const {
    if (per == Per::batch) observe(event.loss, event.state);
  }

  void on_epoch_end(const auto& event) const {
    if (per == Per::epoch) observe(detail::monitored(event, monitor), event.state);
  }

  bool improves(double figure, const std::optional<double>& best) const {
    if (!best) return std::isfinite(figure);
    const double margin = monitor == Monitor::loss ? -threshold : threshold;
    return detail::better(
        monitor, figure,
        threshold_mode == ThresholdMode::rel ? *best * (1 + margin) : *best + margin);
  }

  void observe(double figure, State& state) const {
    if (improves(figure, state.best)) {
      state.best = figure;
      state.num_bad_epochs = 0;
    } else {
      ++state.num_bad_epochs;
    }
    if (state.cooldown_counter > 0) {
      --state.cooldown_counter;
      state.num_bad_epochs = 0;
    }
    if (state.num_bad_epochs > patience) {
      ++state.reductions;
      state.cooldown_counter = cooldown;
      state.num_bad_epochs = 0;
    }
  }
};

}  // namespace lamina::inline LAMINA_ISA
