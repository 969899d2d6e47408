// Formats a line of progress and keeps it up to date on standard error. `ProgressBar`,
// `ProgressMeter` and sweeps share these pieces.
#pragma once

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstddef>
#include <iostream>
#include <string>

#include "lamina/core/platform/terminal.hpp"
#include "lamina/core/shape.hpp"
#include "lamina/core/text.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Measures the time since its construction.
class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

 private:
  using Clock = std::chrono::steady_clock;

  Clock::time_point start_ = Clock::now();
};

// Formats a number of seconds as "4:05" or "1:04:05".
LAMINA_LAZY std::string clock_time(double seconds) {
  const auto whole = static_cast<Index>(std::llround(seconds));
  const auto two_digits = [](Index part) { return text(part < 10 ? ":0" : ":", part); };
  if (whole < 3600) return text(whole / 60, two_digits(whole % 60));
  return text(whole / 3600, two_digits(whole / 60 % 60), two_digits(whole % 60));
}

// Returns the total time, as in "4:05 in all", if the work has finished, and otherwise "0:30 left".
LAMINA_LAZY std::string time_summary(double spent, double left, bool finished) {
  return finished ? text(clock_time(spent), " in all") : text(clock_time(left), " left");
}

// Returns `head`, a bar such as "[###.....]" and `tail`, fitted to a terminal of `columns`
// characters. If there is no room, the bar is left out and the text is cut.
LAMINA_LAZY std::string with_bar(const std::string& head, Index done, Index total,
                                 const std::string& tail, int columns) {
  constexpr Index max_width = 30;
  // The last column stays empty, because some terminals wrap as soon as it is written.
  const Index room = columns - 1;
  const Index width = (std::min)(max_width, room - std::ssize(head) - std::ssize(tail) - 2);
  if (width < 4) return text(head, tail).substr(0, to_size(room));
  const Index filled = width * done / total;
  return text(head, '[', std::string(to_size(filled), '#'),
              std::string(to_size(width - filled), '.'), ']', tail);
}

// Shows a line that changes. On a terminal it is redrawn in place, up to ten times a second.
// Anywhere else each update is a new line, so one is due only every 30 seconds. Times are in
// seconds from any fixed start.
class StatusLine {
 public:
  StatusLine() = default;
  StatusLine(const StatusLine&) = delete;
  StatusLine& operator=(const StatusLine&) = delete;
  // Ends an unfinished line, so that the message of an exception starts on a line of its own.
  ~StatusLine() {
    if (drawn_length_ > 0) std::cerr.put('\n');
  }

  // Returns whether enough time has passed since the last `write` for another.
  bool due(double now) const { return now - last_write_time_ >= (on_terminal_ ? 0.1 : 30); }

  // Shows `line` in place of the previous one. If `last` is true, the line stays on the screen.
  LAMINA_LAZY void write(std::string line, double now, bool last);

 private:
  bool on_terminal_ = terminal_columns() > 0;
  double last_write_time_ = 0;
  // This is the length of the line that the next `write` must overwrite, or 0 if there is none.
  std::size_t drawn_length_ = 0;
};

LAMINA_LAZY void StatusLine::write(std::string line, double now, bool last) {
  last_write_time_ = now;
  const std::size_t length = line.size();
  if (on_terminal_)
    line = text('\r', line, std::string(drawn_length_ - (std::min)(drawn_length_, length), ' '));
  const bool redrawn = on_terminal_ && !last;
  if (!redrawn) line += '\n';
  drawn_length_ = redrawn ? length : 0;
  std::cerr.write(line.data(), std::ssize(line));
}

}  // namespace lamina::inline LAMINA_ISA::detail
