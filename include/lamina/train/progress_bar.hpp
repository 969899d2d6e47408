#pragma once

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstddef>
#include <iostream>
#include <string>

#include "lamina/core/platform/terminal.hpp"
#include "lamina/train/callback.hpp"

namespace lamina {
namespace detail {

// Seconds as "4:05" or "1:04:05".
LAMINA_COLD inline std::string clock_time(double seconds) {
  const auto whole = static_cast<Index>(std::llround(seconds));
  const auto two_digits = [](Index part) { return text(part < 10 ? ":0" : ":", part); };
  if (whole < 3600) return text(whole / 60, two_digits(whole % 60));
  return text(whole / 3600, two_digits(whole / 60 % 60), two_digits(whole % 60));
}

// A run that has taken `seconds` so far, in at most `columns`. With no limit there is no bar.
LAMINA_COLD inline std::string progress_line(const Progress& now, double seconds, int columns) {
  const Metrics& metrics = now.metrics;
  const double speed = seconds > 0 ? static_cast<double>(now.samples) / seconds : 0;
  const double left =
      seconds * static_cast<double>(now.steps - now.step) / static_cast<double>(now.step);

  const std::string head = text("epoch ", now.epoch + 1, '/', now.epochs, ' ');
  std::string tail = text(" loss ", Decimals{metrics.loss, 4});
  if (!std::isnan(metrics.accuracy)) {
    tail += text("  accuracy ", Decimals{100 * metrics.accuracy, 1}, '%');
  }
  tail += text("  ", Decimals{speed, speed < 100 ? 1 : 0}, " samples/s  ");
  tail +=
      now.step < now.steps ? text(clock_time(left), " left") : text(clock_time(seconds), " in all");
  if (columns == 0) return text(head, " batch ", now.batch, '/', now.batches, ' ', tail);

  // The last column stays empty, because some terminals wrap as soon as it is written.
  constexpr Index widest = 30;
  const Index room = columns - 1;
  const Index width = (std::min)(widest, room - std::ssize(head) - std::ssize(tail) - 2);
  if (width < 4) return (head + tail).substr(0, to_size(room));
  const Index filled = width * now.batch / now.batches;
  return text(head, '[', std::string(to_size(filled), '#'),
              std::string(to_size(width - filled), '.'), ']', tail);
}

class ProgressDisplay {
 public:
  ProgressDisplay() = default;
  ProgressDisplay(const ProgressDisplay&) = delete;
  ProgressDisplay& operator=(const ProgressDisplay&) = delete;
  // If the run throws, its message starts on a line of its own.
  ~ProgressDisplay() {
    if (drawn_ > 0) std::cerr.put('\n');
  }

  void show(const Progress& progress) {
    if (progress.rank != 0) return;
    const double seconds = std::chrono::duration<double>(Clock::now() - start_).count();
    const double interval = on_terminal_ ? 0.1 : 30;
    if (progress.batch == progress.batches || seconds - shown_ >= interval) draw(progress, seconds);
  }

 private:
  using Clock = std::chrono::steady_clock;

  LAMINA_COLD void draw(const Progress& progress, double seconds) {
    shown_ = seconds;
    std::string line = progress_line(progress, seconds, terminal_columns());
    const std::size_t length = line.size();
    if (on_terminal_)
      line = text('\r', line, std::string(drawn_ - (std::min)(drawn_, length), ' '));
    const bool redrawn = on_terminal_ && progress.batch < progress.batches;
    if (!redrawn) line += '\n';
    drawn_ = redrawn ? length : 0;
    std::cerr.write(line.data(), std::ssize(line));
  }

  Clock::time_point start_ = Clock::now();
  bool on_terminal_ = terminal_columns() > 0;
  double shown_ = 0;
  std::size_t drawn_ = 0;  // the length of a line that is still to be redrawn
};

}  // namespace detail

/// Shows the loss, accuracy, speed and time left on standard error. If that is not a terminal, it
/// prints a plain line after each epoch, and every 30 seconds within one. Only rank 0 prints.
struct ProgressBar {
  using State = detail::ProgressDisplay;

  static void on_step_end(const auto& event) { event.state.show(event); }
};

}  // namespace lamina
