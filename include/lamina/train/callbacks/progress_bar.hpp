// Defines `ProgressBar`, the callback that shows the progress of `fit` on standard error.
#pragma once

#include <cmath>
#include <iostream>
#include <string>
#include <string_view>

#include "lamina/core/platform/terminal.hpp"
#include "lamina/io/terminal/status_line.hpp"
#include "lamina/train/callbacks/callback.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail {

// Returns text such as "loss 0.4413  accuracy 84.4%".
LAMINA_LAZY std::string metrics_text(const Metrics& metrics) {
  const auto percentage = [](std::string_view name, double fraction) {
    return std::isnan(fraction) ? "" : text("  ", name, ' ', Decimals{100 * fraction, 1}, '%');
  };
  return text("loss ", Decimals{metrics.loss, 4}, percentage("accuracy", metrics.accuracy),
              percentage("top-k", metrics.top_k_accuracy));
}

// The work that this process has done, from which its speed is computed. After a resume, that is
// less than the whole run's.
struct RunTotals {
  Index steps = 0;
  Index samples = 0;
  double seconds = 0;
};

// Returns the status line in at most `columns` characters. If `columns` is 0, there is no limit,
// and the line has the batch's number in place of a bar.
LAMINA_LAZY std::string progress_line(const Progress& now, const RunTotals& done, int columns) {
  const double seconds = done.seconds;
  const double speed = seconds > 0 ? static_cast<double>(done.samples) / seconds : 0;
  const double left =
      seconds * static_cast<double>(now.steps - now.step) / static_cast<double>(done.steps);

  const std::string head = text("epoch ", now.epoch + 1, '/', now.epochs, ' ');
  std::string tail = text(' ', metrics_text(now.metrics));
  tail += text("  ", Decimals{speed, speed < 100 ? 1 : 0}, " samples/s  ");
  tail += time_summary(seconds, left, now.step >= now.steps);
  if (columns == 0) return text(head, " batch ", now.batch, '/', now.batches, ' ', tail);

  return with_bar(head, now.batch, now.batches, tail, columns);
}

// The state of a `ProgressBar` during one run.
class ProgressDisplay {
 public:
  // A checkpoint saves none of this state.
  void fields(auto&& /*keep*/) {}

  LAMINA_LAZY void begin(const Progress& progress);
  LAMINA_LAZY void show(const Progress& progress);
  LAMINA_LAZY static void show_validation(const Progress& progress);
  // If the run stops within an epoch, this shows how far it came.
  LAMINA_LAZY void end(const Progress& progress);

 private:
  LAMINA_LAZY void draw(const Progress& progress, bool last) {
    const RunTotals done{progress.step - first_step_, progress.samples - first_sample_,
                         watch_.seconds()};
    line_.write(progress_line(progress, done, terminal_columns()), done.seconds, last);
  }

  Stopwatch watch_;
  Index first_step_ = 0;
  Index first_sample_ = 0;
  StatusLine line_;
};

LAMINA_LAZY void ProgressDisplay::begin(const Progress& progress) {
  watch_ = {};
  first_step_ = progress.step;
  first_sample_ = progress.samples;
  if (progress.rank != 0 || progress.step == 0) return;
  const std::string line =
      text("resumed after step ", progress.step, " of ", progress.steps,
           progress.step < progress.steps ? "" : ", so nothing is left to train", '\n');
  std::cerr.write(line.data(), std::ssize(line));
}

LAMINA_LAZY void ProgressDisplay::show(const Progress& progress) {
  if (progress.rank != 0) return;
  const bool last = progress.batch == progress.batches;
  if (last || line_.due(watch_.seconds())) draw(progress, last);
}

LAMINA_LAZY void ProgressDisplay::show_validation(const Progress& progress) {
  if (progress.rank != 0 || !progress.validation) return;
  const std::string line = text("epoch ", progress.epoch + 1, '/', progress.epochs, "  validation ",
                                metrics_text(*progress.validation), '\n');
  std::cerr.write(line.data(), std::ssize(line));
}

LAMINA_LAZY void ProgressDisplay::end(const Progress& progress) {
  if (progress.rank != 0) return;
  if (progress.step == first_step_ && 0 < progress.step && progress.step < progress.steps) {
    std::cerr << "the run had stopped early, so no step was taken\n";
  }
  if (progress.batch == 0 || progress.step == first_step_) return;
  Progress finished = progress;
  finished.steps = progress.step;
  draw(finished, /*last=*/true);
}

}  // namespace detail

/// Shows the loss, accuracy, speed and time left on standard error, and each validation's metrics.
/// If standard error is not a terminal, it prints a plain line after each epoch, and every 30
/// seconds within one. It says when a run has resumed from a checkpoint. Only rank 0 prints.
struct ProgressBar {
 private:
  friend detail::PartAccess;
  static constexpr std::string_view name = "ProgressBar";
  using State = detail::ProgressDisplay;

  static void on_fit_begin(const auto& event) { event.state.begin(event); }
  static void on_step_end(const auto& event) { event.state.show(event); }
  static void on_epoch_end(const auto& event) { State::show_validation(event); }
  static void on_fit_end(const auto& event) { event.state.end(event); }
};

}  // namespace lamina::inline LAMINA_ISA
