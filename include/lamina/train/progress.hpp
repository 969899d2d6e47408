// What training is asked to do, and what it reports.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>
#include <vector>

#include "lamina/losses/loss.hpp"
#include "lamina/train/metrics.hpp"

namespace lamina {

/// The settings of `Trainer::fit`.
struct FitOptions {
  Index epochs = 1;
  /// Counts the samples of all ranks together.
  Index batch_size = 32;
  /// Whether each epoch has a new order, which the model's seed decides.
  bool shuffle = true;
  /// Whether to skip an epoch's last batch if it is short.
  bool drop_last = false;
  /// As in `StepOptions`.
  Index micro_batches = 1;
};

/// The settings of `Trainer::step`.
struct StepOptions {
  /// Accumulates a batch's gradient over this many passes, which need that much less memory. Only
  /// batch norm gives another result for it.
  Index micro_batches = 1;
};

/// The settings of `Trainer::evaluate` and of a `Validation`.
struct EvaluateOptions {
  /// Affects only speed and memory.
  Index batch_size = 256;
  /// If positive, `top_k_accuracy` is measured too.
  Index top_k = 0;
};

}  // namespace lamina

namespace lamina::inline LAMINA_ISA {

/// What `fit` returns.
struct History {
  /// For each epoch, the metrics of its batches as they were trained on.
  std::vector<Metrics> train{};
  /// For each epoch, if there was a `Validation`.
  std::vector<Metrics> validation{};
  /// Whether the run ended before its last step.
  bool stopped = false;
};

/// How far a call of `fit` has come.
struct Progress {
  Index epoch = 0;  ///< The present one, from 0.
  Index epochs = 0;
  Index step = 0;  ///< Batches done, in all epochs.
  Index steps = 0;
  Index batch = 0;  ///< Batches done in this epoch.
  Index batches = 0;
  Index samples = 0;  ///< Samples done, in all epochs.
  Metrics metrics{};  ///< Of this epoch so far.
  double lr = 0;      ///< Of the last step.
  int rank = 0;
  Index total_steps = 0;  ///< Batches done in all of the trainer's calls of `fit`.
  double loss = std::numeric_limits<double>::quiet_NaN();  ///< Of the last batch.
  std::optional<Metrics> validation{};                     ///< Of the last epoch that ended.
};

/// What decides which epoch is the best.
enum class Monitor : std::uint8_t { loss = 0, accuracy = 1 };

namespace detail {

// Of the validation, or else of the training. Throws if there is no such thing.
inline double monitored(const Progress& progress, Monitor monitor) {
  const Metrics& metrics = progress.validation ? *progress.validation : progress.metrics;
  if (monitor == Monitor::loss) return metrics.loss;
  if (std::isnan(metrics.accuracy) && !std::isnan(metrics.loss)) {
    fail("Monitor::accuracy needs a loss that classifies");
  }
  return metrics.accuracy;
}

// Any finite value is better than a NaN, which stands for none yet.
inline bool better(Monitor monitor, double value, double than) {
  if (!std::isfinite(value)) return false;
  return std::isnan(than) || (monitor == Monitor::loss ? value < than : value > than);
}

}  // namespace detail

}  // namespace lamina::inline LAMINA_ISA
