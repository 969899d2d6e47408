#pragma once

#include <cmath>
#include <numbers>

#include "lamina/train/callback.hpp"

namespace lamina {

/// Lowers the rate to `eta_min` along half a cosine wave, a little before each batch. Throws if a
/// setting is negative.
struct CosineAnnealingLR {
  /// The batches that the descent takes, or 0 for all those of the run. After them the rate rises
  /// again, as PyTorch's does.
  Index T_max = 0;
  double eta_min = 0;

  void adjust(concepts::Optimizer auto& optimizer, const Progress& progress) const {
    detail::check_not_negative("CosineAnnealingLR", "T_max", static_cast<double>(T_max));
    detail::check_not_negative("CosineAnnealingLR", "eta_min", eta_min);
    const auto period = static_cast<double>(T_max > 0 ? T_max : progress.steps);
    const double angle = std::numbers::pi * static_cast<double>(progress.step) / period;
    optimizer.lr = eta_min + (optimizer.lr - eta_min) * (1 + std::cos(angle)) / 2;
  }
};

}  // namespace lamina
