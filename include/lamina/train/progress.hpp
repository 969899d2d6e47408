// Defines the options of a `Trainer`'s functions, and the types in which `fit` reports its
// progress.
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
  /// Under MPI this counts the samples of all ranks together.
  Index batch_size = 32;
  /// Whether each epoch takes the samples in a new order, which the model's seed decides.
  bool shuffle = true;
  /// Whether to skip an epoch's last batch if it is short.
  bool drop_last = false;
  /// This has the same meaning as in `StepOptions`.
  Index micro_batches = 1;
  /// Whether each batch gets samples of similar length, so that it needs little padding. It changes
  /// nothing for a data set with static shapes.
  bool group_by_length = false;
};

/// The settings of `Trainer::step`.
struct StepOptions {
  /// A batch's gradient is accumulated over this many passes, each of which needs that much less
  /// memory. Only batch norm's result depends on the number.
  Index micro_batches = 1;
};

/// The settings of `Trainer::evaluate` and of a `Validation`.
struct EvaluateOptions {
  /// This affects only speed and memory, unless the model's results depend on how far a sample is
  /// padded.
  Index batch_size = 256;
  /// If this is positive, `top_k_accuracy` is measured too.
  Index top_k = 0;
};

}  // namespace lamina

namespace lamina::inline LAMINA_ISA {

/// The result of `fit`.
struct History {
  /// The training metrics of each epoch, measured on its batches as they were trained on.
  std::vector<Metrics> train{};
  /// The validation metrics of each epoch. This is empty unless there was a `Validation`.
  std::vector<Metrics> validation{};
  /// Whether the run ended before its last step.
  bool stopped = false;
};

/// Says how far a call of `fit` has come. Schedules and callbacks are given one.
struct Progress {
  /// The current epoch, counted from 0, and the number of epochs in the run.
  Index epoch = 0;
  Index epochs = 0;
  /// The number of batches done in all epochs so far, and the number in the whole run.
  Index step = 0;
  Index steps = 0;
  /// The number of batches done in this epoch, and the number in each epoch.
  Index batch = 0;
  Index batches = 0;
  /// The number of samples done in all epochs so far.
  Index samples = 0;
  /// The training metrics of this epoch so far.
  Metrics metrics{};
  /// The learning rate of the last step.
  double lr = 0;
  /// The MPI rank of this process, or 0 without MPI.
  int rank = 0;
  /// The number of batches done in all of this trainer's calls of `fit`.
  Index total_steps = 0;
  /// The mean loss of the last batch.
  double loss = std::numeric_limits<double>::quiet_NaN();
  /// The validation metrics of the last epoch that ended.
  std::optional<Metrics> validation{};
};

/// The metric that decides which epoch is the best.
enum class Monitor : std::uint8_t { loss = 0, accuracy = 1 };

namespace detail {

// Returns the monitored metric, on the validation set if there is one and else on the training
// data. Throws if that is an accuracy and the loss does not measure one.
inline double monitored(const Progress& progress, Monitor monitor) {
  const Metrics& metrics = progress.validation ? *progress.validation : progress.metrics;
  if (monitor == Monitor::loss) return metrics.loss;
  if (std::isnan(metrics.accuracy) && !std::isnan(metrics.loss)) {
    fail("Monitor::accuracy needs a loss that classifies");
  }
  return metrics.accuracy;
}

// Returns whether `value` improves on `than`, which is NaN if there is no earlier value. A value
// that is not finite never does.
inline bool better(Monitor monitor, double value, double than) {
  if (!std::isfinite(value)) return false;
  return std::isnan(than) || (monitor == Monitor::loss ? value < than : value > than);
}

}  // namespace detail

}  // namespace lamina::inline LAMINA_ISA
