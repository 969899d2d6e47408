// Defines the schedules that multiply the learning rate by a factor which depends only on the
// number of batches or epochs so far. The comments speak of the learning rate, but with
// `Drive::momentum` a schedule changes the momentum instead. scheduling.hpp explains how schedules
// are applied.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <string_view>
#include <vector>

#include "lamina/core/settings.hpp"
#include "lamina/train/schedules/scheduling.hpp"

namespace lamina::inline LAMINA_ISA {

/// Multiplies the learning rate by `gamma` after every `step_size` batches or epochs. Throws unless
/// `step_size` and `gamma` are positive.
struct StepLR {
  Index step_size = 0;
  double gamma = 0.1;
  Per per = Per::batch;
  Drive drive = Drive::lr;

  void adjust(concepts::Optimizer auto& optimizer, const Progress& progress) const {
    detail::check_count(name, "step_size", step_size, 1);
    detail::check_above_zero(name, "gamma", gamma);
    const Index drops = detail::elapsed(progress, per) / step_size;
    detail::scale_setting(optimizer, drive, name, std::pow(gamma, static_cast<double>(drops)));
  }

 private:
  friend detail::PartAccess;
  static constexpr std::string_view name = "StepLR";

  void fields(auto&& keep) const {
    keep("step_size", step_size);
    keep("gamma", gamma);
  }
};

/// Multiplies the learning rate by `gamma` each time that the count of batches or epochs reaches a
/// milestone. A milestone that is listed twice applies twice. Throws if there are no milestones, if
/// one is negative, or if `gamma` is not positive.
struct MultiStepLR {
  std::vector<Index> milestones{};
  double gamma = 0.1;
  Per per = Per::batch;
  Drive drive = Drive::lr;

  void adjust(concepts::Optimizer auto& optimizer, const Progress& progress) const {
    detail::check_above_zero(name, "gamma", gamma);
    if (milestones.empty()) detail::fail(name, " needs one or more milestones");
    double factor = 1;
    for (const Index milestone : milestones) {
      detail::check_count(name, "each milestone", milestone, 0);
      if (milestone <= detail::elapsed(progress, per)) factor *= gamma;
    }
    detail::scale_setting(optimizer, drive, name, factor);
  }

 private:
  friend detail::PartAccess;
  static constexpr std::string_view name = "MultiStepLR";

  void fields(auto&& keep) const {
    keep("milestones", milestones);
    keep("gamma", gamma);
  }
};

/// Multiplies the learning rate by `gamma` after each batch or epoch. Throws unless `gamma` is
/// positive.
struct ExponentialLR {
  double gamma = 0;
  Per per = Per::batch;
  Drive drive = Drive::lr;

  void adjust(concepts::Optimizer auto& optimizer, const Progress& progress) const {
    detail::check_above_zero(name, "gamma", gamma);
    const auto done = static_cast<double>(detail::elapsed(progress, per));
    detail::scale_setting(optimizer, drive, name, std::pow(gamma, done));
  }

 private:
  friend detail::PartAccess;
  static constexpr std::string_view name = "ExponentialLR";

  void fields(auto&& keep) const { keep("gamma", gamma); }
};

/// Multiplies the learning rate by (1 - t / total_iters) ^ power, where t counts batches or epochs
/// and stops at `total_iters`. Throws if a setting is negative.
struct PolynomialLR {
  /// This is the number of batches or epochs until the rate reaches zero. 0 stands for the length
  /// of the whole run.
  Index total_iters = 5;
  double power = 1;
  Per per = Per::batch;
  Drive drive = Drive::lr;

  void adjust(concepts::Optimizer auto& optimizer, const Progress& progress) const {
    detail::check_count(name, "total_iters", total_iters, 0);
    detail::check_not_negative(name, "power", power);
    const Index length = detail::length_or_whole_run(total_iters, progress, per);
    const Index left = length - (std::min)(detail::elapsed(progress, per), length);
    detail::scale_setting(optimizer, drive, name, std::pow(detail::fraction(left, length), power));
  }

 private:
  friend detail::PartAccess;
  static constexpr std::string_view name = "PolynomialLR";

  void fields(auto&& keep) const {
    keep("total_iters", total_iters);
    keep("power", power);
  }
};

/// Multiplies the learning rate by a factor that goes linearly from `start_factor` to `end_factor`
/// in `total_iters` batches or epochs, and then stays there. This is the usual way to warm up.
/// Throws unless both factors are from 0 to 1 and `total_iters` is positive.
struct LinearLR {
  double start_factor = 1.0 / 3;
  double end_factor = 1;
  Index total_iters = 5;
  Per per = Per::batch;
  Drive drive = Drive::lr;

  void adjust(concepts::Optimizer auto& optimizer, const Progress& progress) const {
    detail::check_fraction(name, "start_factor", start_factor);
    detail::check_fraction(name, "end_factor", end_factor);
    detail::check_count(name, "total_iters", total_iters, 1);
    const Index done = (std::min)(detail::elapsed(progress, per), total_iters);
    detail::scale_setting(optimizer, drive, name,
                          std::lerp(start_factor, end_factor, detail::fraction(done, total_iters)));
  }

 private:
  friend detail::PartAccess;
  static constexpr std::string_view name = "LinearLR";

  void fields(auto&& keep) const {
    keep("start_factor", start_factor);
    keep("end_factor", end_factor);
    keep("total_iters", total_iters);
  }
};

/// Multiplies the learning rate by `factors[i]` when the count of batches or epochs is
/// `milestones[i]`. The factor is interpolated linearly between milestones, and is constant before
/// the first and after the last. Throws unless there is at least one milestone, the milestones
/// increase, each has a factor, and nothing is negative.
struct PiecewiseLinearLR {
  std::vector<Index> milestones{};
  std::vector<double> factors{};
  Per per = Per::batch;
  Drive drive = Drive::lr;

  void adjust(concepts::Optimizer auto& optimizer, const Progress& progress) const {
    if (milestones.empty() || milestones.size() != factors.size()) {
      detail::fail(name, " needs one or more milestones and a factor for each, not ",
                   milestones.size(), " and ", factors.size());
    }
    detail::check_count(name, "each milestone", milestones[0], 0);
    for (const double factor : factors) detail::check_not_negative(name, "factor", factor);

    const Index now = detail::elapsed(progress, per);
    double factor = factors[0];
    for (std::size_t i = 1; i < milestones.size(); ++i) {
      const Index begin = milestones[i - 1];
      const Index end = milestones[i];
      if (end <= begin)
        detail::fail(name, " needs rising milestones, but ", end, " follows ", begin);
      if (now <= begin) continue;
      factor = std::lerp(factors[i - 1], factors[i],
                         detail::fraction((std::min)(now, end) - begin, end - begin));
    }
    detail::scale_setting(optimizer, drive, name, factor);
  }

 private:
  friend detail::PartAccess;
  static constexpr std::string_view name = "PiecewiseLinearLR";

  void fields(auto&& keep) const {
    keep("milestones", milestones);
    keep("factors", factors);
  }
};

}  // namespace lamina::inline LAMINA_ISA
