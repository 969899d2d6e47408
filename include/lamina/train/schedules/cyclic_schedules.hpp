// Schedules that take a setting down, or up and down, along a wave.
#pragma once

#include <cmath>
#include <cstdint>
#include <string_view>

#include "lamina/core/settings.hpp"
#include "lamina/train/schedules/scheduling.hpp"

namespace lamina::inline LAMINA_ISA {

/// Lowers the rate to `eta_min` along half a cosine wave. Throws if a setting is negative.
struct CosineAnnealingLR {
  /// The batches or epochs that the descent takes, or 0 for all those of the run. After them the
  /// rate rises again, as PyTorch's does.
  Index T_max = 0;
  double eta_min = 0;
  Per per = Per::batch;
  Drive drive = Drive::lr;

  void adjust(concepts::Optimizer auto& optimizer, const Progress& progress) const {
    detail::check_count(name, "T_max", T_max, 0);
    detail::check_not_negative(name, "eta_min", eta_min);
    const double share = detail::fraction(detail::elapsed(progress, per),
                                          detail::length_or_run(T_max, progress, per));
    detail::steer(optimizer, drive, name,
                  [&](double value) { return detail::along_cosine(value, eta_min, share); });
  }

 private:
  friend detail::PartAccess;
  static constexpr std::string_view name = "CosineAnnealingLR";

  void fields(auto&& keep) const {
    keep("T_max", T_max);
    keep("eta_min", eta_min);
  }
};

/// Lowers the rate to `eta_min` along half a cosine wave, again and again. The first descent takes
/// `T_0` batches or epochs, and each takes `T_mult` times as many as the last. Throws if one of
/// those is below 1, or `eta_min` is negative.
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
    // As doubles these are exact in any real run, and cannot overflow.
    auto place = static_cast<double>(T_mult == 1 ? now % T_0 : now);
    auto period = static_cast<double>(T_0);
    while (place >= period) {
      place -= period;
      period *= static_cast<double>(T_mult);
    }
    detail::steer(optimizer, drive, name, [&](double value) {
      return detail::along_cosine(value, eta_min, place / period);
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

/// The curve of each phase of `OneCycleLR`.
enum class AnnealStrategy : std::uint8_t { cos = 0, linear = 1 };

/// Raises the rate from `max_lr / div_factor` to `max_lr`, and lowers it to its start over
/// `final_div_factor`, while the momentum goes down and up again. Throws if a setting is out of
/// range, or if the run is longer than the cycle.
struct OneCycleLR {
  /// 0 stands for each parameter group's own rate. Any other value replaces them all.
  double max_lr = 0;
  /// If this is 0 the cycle takes `epochs * steps_per_epoch`, or without those the whole run.
  Index total_steps = 0;
  Index epochs = 0;
  Index steps_per_epoch = 0;
  double pct_start = 0.3;
  AnnealStrategy anneal_strategy = AnnealStrategy::cos;
  bool cycle_momentum = true;
  double base_momentum = 0.85;
  double max_momentum = 0.95;
  double div_factor = 25;
  double final_div_factor = 1e4;
  bool three_phase = false;
  Per per = Per::batch;
  /// `Drive::momentum` cycles the momentum alone, and leaves the rate to other schedules.
  Drive drive = Drive::lr;

  void adjust(concepts::Optimizer auto& optimizer, const Progress& progress) const {
    validate();
    const double total = length(progress);
    const auto now = static_cast<double>(detail::elapsed(progress, per));
    const auto phase = [&](double begin, double end, double from, double to) {
      const double share = end == begin ? 1 : (now - begin) / (end - begin);
      return anneal_strategy == AnnealStrategy::cos ? detail::along_cosine(from, to, share)
                                                    : std::lerp(from, to, share);
    };
    const auto cycle = [&](double first, double middle, double last) {
      const double turn = pct_start * total - 1;
      if (now <= turn) return phase(0, turn, first, middle);
      if (!three_phase) return phase(turn, total - 1, middle, last);
      if (now <= 2 * turn) return phase(turn, 2 * turn, middle, first);
      return phase(2 * turn, total - 1, first, last);
    };

    if (drive == Drive::lr) {
      detail::steer(optimizer, Drive::lr, name, [&](double own) {
        const double peak = max_lr > 0 ? max_lr : own;
        return cycle(peak / div_factor, peak, peak / div_factor / final_div_factor);
      });
    }
    if (cycle_momentum) {
      detail::steer(
          optimizer, Drive::momentum, "OneCycleLR with cycle_momentum",
          [&](double /*own*/) { return cycle(max_momentum, base_momentum, max_momentum); });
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

  LAMINA_LAZY double length(const Progress& progress) const {
    const auto run = static_cast<double>(detail::length_or_run(0, progress, per));
    const double given = total_steps > 0
                             ? static_cast<double>(total_steps)
                             : static_cast<double>(epochs) * static_cast<double>(steps_per_epoch);
    if (given == 0) return run;
    if (given < run) {
      detail::fail(name, " has a cycle of ", detail::Decimals{given, 0},
                   per == Per::batch ? " batches" : " epochs", ", but the run has ",
                   detail::Decimals{run, 0});
    }
    return given;
  }
};

}  // namespace lamina::inline LAMINA_ISA
