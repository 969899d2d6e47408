// Defines the cosine and one-cycle schedules, which follow PyTorch's classes of the same names. The
// comments speak of the learning rate, but with `Drive::momentum` a schedule changes the momentum
// instead. scheduling.hpp explains how schedules are applied.
#pragma once

#include <cmath>
#include <cstdint>
#include <string_view>

#include "lamina/core/settings.hpp"
#include "lamina/train/schedules/scheduling.hpp"

namespace lamina::inline LAMINA_ISA {

/// Lowers the learning rate from its initial value to `eta_min` along half a cosine wave. Throws if
/// a setting is negative.
struct CosineAnnealingLR {
  /// This is the number of batches or epochs until the rate reaches `eta_min`. 0 stands for the
  /// length of the whole run. After that the rate rises again, as in PyTorch.
  Index T_max = 0;
  double eta_min = 0;
  Per per = Per::batch;
  Drive drive = Drive::lr;

  void adjust(concepts::Optimizer auto& optimizer, const Progress& progress) const {
    detail::check_count(name, "T_max", T_max, 0);
    detail::check_not_negative(name, "eta_min", eta_min);
    const double t = detail::fraction(detail::elapsed(progress, per),
                                      detail::length_or_whole_run(T_max, progress, per));
    detail::change_setting(optimizer, drive, name, [&](double value) {
      return detail::cosine_interpolate(value, eta_min, t);
    });
  }

 private:
  friend detail::PartAccess;
  static constexpr std::string_view name = "CosineAnnealingLR";

  void fields(auto&& keep) const {
    keep("T_max", T_max);
    keep("eta_min", eta_min);
  }
};

/// Lowers the learning rate to `eta_min` along half a cosine wave, and then restarts from the
/// initial rate, over and over. The first cycle takes `T_0` batches or epochs, and each later one
/// is `T_mult` times as long as the one before. Throws if `T_0` or `T_mult` is below 1, or if
/// `eta_min` is negative.
struct CosineAnnealingWarmRestarts {
  Index T_0 = 0;
  Index T_mult = 1;
  double eta_min = 0;
  Per per = Per::batch;
  Drive drive = Drive::lr;

  void adjust(concepts::Optimizer auto& optimizer, const Progress& progress) const {
    detail::check_count(name, "T_0", T_0, 1);
    detail::check_count(name, "T_mult", T_mult, 1);
    detail::check_not_negative(name, "eta_min", eta_min);
    const Index now = detail::elapsed(progress, per);
    // The loop finds the position in the current cycle, and that cycle's length. Both are doubles,
    // which are exact in any real run and cannot overflow as an integer could.
    auto position = static_cast<double>(T_mult == 1 ? now % T_0 : now);
    auto period = static_cast<double>(T_0);
    while (position >= period) {
      position -= period;
      period *= static_cast<double>(T_mult);
    }
    detail::change_setting(optimizer, drive, name, [&](double value) {
      return detail::cosine_interpolate(value, eta_min, position / period);
    });
  }

 private:
  friend detail::PartAccess;
  static constexpr std::string_view name = "CosineAnnealingWarmRestarts";

  void fields(auto&& keep) const {
    keep("T_0", T_0);
    keep("T_mult", T_mult);
    keep("eta_min", eta_min);
  }
};

/// Says whether each phase of `OneCycleLR` follows half a cosine wave or a straight line.
enum class AnnealStrategy : std::uint8_t { cos = 0, linear = 1 };

/// Follows the one-cycle policy, which raises the learning rate from `max_lr / div_factor` to
/// `max_lr`, and then lowers it to `max_lr / div_factor / final_div_factor`. Meanwhile the momentum
/// falls from `max_momentum` to `base_momentum`, and rises again. Throws if a setting is out of
/// range, if the run is longer than the cycle, or if `cycle_momentum` is set and the optimiser has
/// no momentum.
struct OneCycleLR {
  /// This is the peak rate of all parameter groups. With 0, each group peaks at its own rate.
  double max_lr = 0;
  /// This is the length of the cycle. With 0, the length is `epochs * steps_per_epoch`, or that of
  /// the whole run if those are 0 too.
  Index total_steps = 0;
  Index epochs = 0;
  Index steps_per_epoch = 0;
  /// This is the fraction of the cycle during which the rate rises.
  double pct_start = 0.3;
  AnnealStrategy anneal_strategy = AnnealStrategy::cos;
  bool cycle_momentum = true;
  double base_momentum = 0.85;
  double max_momentum = 0.95;
  double div_factor = 25;
  double final_div_factor = 1e4;
  /// If this is set, the rate falls back to its starting value as fast as it rose, and a third
  /// phase takes it to its final value.
  bool three_phase = false;
  Per per = Per::batch;
  /// `Drive::momentum` cycles the momentum alone, and leaves the rate to other schedules.
  Drive drive = Drive::lr;

  void adjust(concepts::Optimizer auto& optimizer, const Progress& progress) const {
    validate();
    const double total = total_length(progress);
    const auto now = static_cast<double>(detail::elapsed(progress, per));
    // Returns the current value in a phase that lasts from time `begin` to time `end`.
    const auto phase = [&](double begin, double end, double from, double to) {
      const double t = end == begin ? 1 : (now - begin) / (end - begin);
      return anneal_strategy == AnnealStrategy::cos ? detail::cosine_interpolate(from, to, t)
                                                    : std::lerp(from, to, t);
    };
    // Returns the current value of a setting that starts at `first`, is `middle` when the rate
    // peaks, and ends at `last`.
    const auto cycle = [&](double first, double middle, double last) {
      const double peak_time = pct_start * total - 1;
      if (now <= peak_time) return phase(0, peak_time, first, middle);
      if (!three_phase) return phase(peak_time, total - 1, middle, last);
      if (now <= 2 * peak_time) return phase(peak_time, 2 * peak_time, middle, first);
      return phase(2 * peak_time, total - 1, first, last);
    };

    if (drive == Drive::lr) {
      detail::change_setting(optimizer, Drive::lr, name, [&](double group_lr) {
        const double peak = max_lr > 0 ? max_lr : group_lr;
        return cycle(peak / div_factor, peak, peak / div_factor / final_div_factor);
      });
    }
    if (cycle_momentum) {
      detail::change_setting(
          optimizer, Drive::momentum, "OneCycleLR with cycle_momentum",
          [&](double /*momentum*/) { return cycle(max_momentum, base_momentum, max_momentum); });
    }
  }

 private:
  friend detail::PartAccess;
  static constexpr std::string_view name = "OneCycleLR";

  void fields(auto&& keep) const {
    keep("max_lr", max_lr);
    keep("total_steps", total_steps);
    keep("epochs", epochs);
    keep("steps_per_epoch", steps_per_epoch);
    keep("pct_start", pct_start);
    keep("anneal_strategy", anneal_strategy);
    keep("cycle_momentum", cycle_momentum);
    keep("base_momentum", base_momentum);
    keep("max_momentum", max_momentum);
    keep("div_factor", div_factor);
    keep("final_div_factor", final_div_factor);
    keep("three_phase", three_phase);
  }

  LAMINA_LAZY void validate() const {
    detail::check_not_negative(name, "max_lr", max_lr);
    detail::check_count(name, "total_steps", total_steps, 0);
    if (epochs != 0 || steps_per_epoch != 0) {
      detail::check_count(name, "epochs", epochs, 1);
      detail::check_count(name, "steps_per_epoch", steps_per_epoch, 1);
      if (per == Per::epoch) detail::fail(name, " that counts epochs takes no steps_per_epoch");
    }
    detail::check_fraction(name, "pct_start", pct_start);
    for (const double momentum : {base_momentum, max_momentum}) {
      if (momentum >= 0 && momentum < 1) continue;
      detail::fail(name, " needs base_momentum and max_momentum of 0 or more and below 1, not ",
                   momentum);
    }
    detail::check_above_zero(name, "div_factor", div_factor);
    detail::check_above_zero(name, "final_div_factor", final_div_factor);
    if (drive == Drive::momentum && (max_lr != 0 || !cycle_momentum)) {
      detail::fail(name, " that drives only the momentum needs cycle_momentum, and no max_lr");
    }
  }

  // Returns the length of the cycle in batches or epochs. Throws if the run is longer.
  LAMINA_LAZY double total_length(const Progress& progress) const {
    const auto run_length = static_cast<double>(detail::length_or_whole_run(0, progress, per));
    const double cycle_length =
        total_steps > 0 ? static_cast<double>(total_steps)
                        : static_cast<double>(epochs) * static_cast<double>(steps_per_epoch);
    if (cycle_length == 0) return run_length;
    if (cycle_length < run_length) {
      detail::fail(name, " has a cycle of ", detail::Decimals{cycle_length, 0},
                   per == Per::batch ? " batches" : " epochs", ", but the run has ",
                   detail::Decimals{run_length, 0});
    }
    return cycle_length;
  }
};

}  // namespace lamina::inline LAMINA_ISA
