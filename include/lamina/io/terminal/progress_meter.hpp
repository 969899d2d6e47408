// Defines `ProgressMeter`, a progress bar for a program's own loops, like Python's tqdm.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>

#include "lamina/core/error.hpp"
#include "lamina/io/terminal/status_line.hpp"

namespace lamina::inline LAMINA_ISA {

/// Shows a progress bar on standard error, for work that `fit` does not run. If standard error is
/// not a terminal, it prints a plain line every 30 seconds and at the end.
class ProgressMeter {
 public:
  /// Starts timing `total` pieces of work. Throws if `total` is negative.
  ProgressMeter(std::string_view label, Index total) : label_(label), total_(total) {
    if (total < 0) detail::fail("ProgressMeter needs a total of 0 or more, not ", total);
  }

  /// Records that `count` more pieces are done, and finishes the bar when the total is reached. A
  /// note is shown beside the bar until another replaces it. Throws if `count` is negative.
  void advance(Index count = 1, std::string_view note = {}) {
    if (count < 0) detail::fail("ProgressMeter cannot go back, but got a count of ", count);
    if (finished_) return;
    done_ += (std::min)(count, total_ - done_);
    if (!note.empty()) note_ = note;
    if (done_ == total_) {
      finish();
    } else if (done_ > 0 && line_.due(watch_.seconds())) {
      draw();
    }
  }

  /// Draws the bar one last time, with however much work was done, and ends the line. Later calls
  /// do nothing.
  void finish() {
    if (finished_) return;
    finished_ = true;
    draw();
  }

 private:
  LAMINA_LAZY void draw();

  std::string label_;
  std::string note_;
  Index total_;
  Index done_ = 0;
  bool finished_ = false;
  detail::Stopwatch watch_;
  detail::StatusLine line_;
};

LAMINA_LAZY void ProgressMeter::draw() {
  const double spent = watch_.seconds();
  const double left =
      finished_ ? 0 : spent * static_cast<double>(total_ - done_) / static_cast<double>(done_);
  const std::string tail = detail::text(' ', done_, '/', total_, note_.empty() ? "" : "  ", note_,
                                        "  ", detail::time_summary(spent, left, finished_));
  const int columns = detail::terminal_columns();
  const bool bar = columns > 0 && total_ > 0;
  line_.write(bar ? detail::with_bar(detail::text(label_, ' '), done_, total_, tail, columns)
                  : detail::text(label_, tail),
              spent, finished_);
}

}  // namespace lamina::inline LAMINA_ISA
