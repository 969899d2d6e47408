// A line of progress on standard error.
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

class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

 private:
  using Clock = std::chrono::steady_clock;

  Clock::time_point start_ = Clock::now();
};

// Seconds as "4:05" or "1:04:05".
LAMINA_LAZY std::string clock_time(double seconds) {
  const auto whole = static_cast<Index>(std::llround(seconds));
  const auto two_digits = [](Index part) { return text(part < 10 ? ":0" : ":", part); };
  if (whole < 3600) return text(whole / 60, two_digits(whole % 60));
  return text(whole / 3600, two_digits(whole / 60 % 60), two_digits(whole % 60));
}

LAMINA_LAZY std::string time_so_far(double spent, double left, bool finished) {
  return finished ? text(clock_time(spent), " in all") : text(clock_time(left), " left");
}

// In at most `columns`, with a bar in the middle if there is room.
LAMINA_LAZY std::string with_bar(const std::string& head, Index done, Index total,
                                 const std::string& tail, int columns) {
  // The last column stays empty, because some terminals wrap as soon as it is written.
  constexpr Index max_width = 30;
  const Index room = columns - 1;
  const Index width = (std::min)(max_width, room - std::ssize(head) - std::ssize(tail) - 2);
  if (width < 4) return text(head, tail).substr(0, to_size(room));
  const Index filled = width * done / total;
  return text(head, '[', std::string(to_size(filled), '#'),
              std::string(to_size(width - filled), '.'), ']', tail);
}

// On a terminal it is redrawn in place. Anywhere else each state is a line of its own, so they are
// rare. Times are in seconds from any one start.
class StatusLine {
 public:
  StatusLine() = default;
  StatusLine(const StatusLine&) = delete;
  StatusLine& operator=(const StatusLine&) = delete;
  // If the run throws, its message starts on a line of its own.
  ~StatusLine() {
    if (drawn_length_ > 0) std::cerr.put('\n');
  }

  bool due(double now) const { return now - last_write_time_ >= (on_terminal_ ? 0.1 : 30); }

  LAMINA_LAZY void write(std::string line, double now, bool last);

 private:
  bool on_terminal_ = terminal_columns() > 0;
  double last_write_time_ = 0;
  std::size_t drawn_length_ = 0;  // the length of a line that is still to be redrawn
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
