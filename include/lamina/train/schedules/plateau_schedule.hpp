// Defines `ReduceLROnPlateau`, which is both a schedule and a callback. Its callback hooks watch a
// metric and count the reductions that are due, and `adjust` applies them before each step.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <string_view>

#include "lamina/core/settings.hpp"
#include "lamina/train/schedules/scheduling.hpp"

namespace lamina::inline LAMINA_ISA {

/// Says whether the threshold of `ReduceLROnPlateau` is a fraction of the best value so far
/// (`rel`), or a difference from it (`abs`).
enum class ThresholdMode : std::uint8_t { rel = 0, abs = 1 };

/// Multiplies the learning rate by `factor` whenever the monitored metric has not improved for more
/// than `patience` epochs. It watches the validation metric, or the training metric if there is no
/// `Validation`. Throws if a setting is negative, if `factor` is 1 or more, or if it is to watch
/// the accuracy with `Per::batch`.
struct ReduceLROnPlateau {
  /// This also takes the place of PyTorch's `mode`, since a loss should fall and an accuracy should
  /// rise.
  Monitor monitor = Monitor::loss;
  double factor = 0.1;
  Index patience = 10;
  /// The metric must beat its best value by more than this to count as an improvement.
  double threshold = 1e-4;
  ThresholdMode threshold_mode = ThresholdMode::rel;
  /// This many epochs after a reduction do not count against the patience.
  Index cooldown = 0;
  /// No reduction takes a parameter group's rate below this.
  double min_lr = 0;
  /// A reduction by this much or less is skipped.
  double eps = 1e-8;
  /// With `Per::batch`, the schedule watches each batch's loss, and `patience` and `cooldown` count
  /// batches.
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

    // `adjust` always starts from a group's initial rate. It replays the reductions one by one,
    // because each group reaches the limits `min_lr` and `eps` after a different number of them.
    detail::change_setting(optimizer, drive, name, [&](double value) {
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

  bool improves(double metric, const std::optional<double>& best) const {
    if (!best) return std::isfinite(metric);
    const double margin = monitor == Monitor::loss ? -threshold : threshold;
    return detail::better(
        monitor, metric,
        threshold_mode == ThresholdMode::rel ? *best * (1 + margin) : *best + margin);
  }

  // Takes the metric of one more epoch or batch, and counts a reduction if the patience has run
  // out.
  void observe(double metric, State& state) const {
    if (improves(metric, state.best)) {
      state.best = metric;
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
