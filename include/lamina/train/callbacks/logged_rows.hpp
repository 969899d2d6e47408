// Reads back a file that `CsvLog` wrote, so that a resumed run can check that the log is its own,
// and keep the rows up to its checkpoint.
#pragma once

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "lamina/io/file/input_file.hpp"
#include "lamina/train/callbacks/log_history.hpp"

namespace lamina::inline LAMINA_ISA::detail {

inline constexpr std::string_view log_header =
    "step,epoch,lr,batch_loss,train_loss,train_accuracy,train_top_k_accuracy,validation_loss,"
    "validation_accuracy,validation_top_k_accuracy\n";

// The text of a CSV log, with an index of its rows by step.
class LoggedRows {
 public:
  // Reads the file. One that is absent or empty has no rows. Throws if the file is not a log. Two
  // kinds of damage at the end are ignored: a kill can leave an unfinished line, and a power
  // failure can leave zero bytes in place of the last rows.
  LAMINA_LAZY explicit LoggedRows(const std::filesystem::path& path) {
    if (!has_header(path)) return;
    InputFile file{path};
    content_.resize(static_cast<std::size_t>(file.size()));
    file.read(content_.data(), content_.size());
    content_.resize(content_.rfind('\n', content_.find('\0')) + 1);
    for (std::size_t start = log_header.size(); start < content_.size();) {
      const std::size_t end = content_.find('\n', start);
      Index step = 0;
      const char* rest = std::from_chars(&content_[start], &content_[end], step).ptr;
      if (*rest != ',' || step <= (steps_.empty() ? 0 : steps_.back())) {
        file.refuse(text("line ", steps_.size() + 2,
                         " is not a row that CsvLog wrote, so the file is left alone"));
      }
      steps_.push_back(step);
      starts_.push_back(std::exchange(start, end + 1));
    }
  }

  // Returns true if the file starts with `log_header`, and false if it is absent or empty. Throws
  // if it starts with anything else.
  static bool has_header(const std::filesystem::path& path) {
    std::error_code error;
    if (!std::filesystem::exists(path, error)) return false;
    InputFile file{path};
    std::string start(log_header.size(), '\0');
    if (file.read_up_to(start.data(), start.size()) == 0) return false;
    if (start != log_header) file.refuse("it is not a log that CsvLog wrote, so it is left alone");
    return true;
  }

  // Returns the header and the rows up to and including `step`. The view may refer to this object.
  LAMINA_LAZY std::string_view up_to(Index step) const {
    if (content_.empty()) return log_header;
    const std::size_t count = count_rows_up_to(step);
    return {content_.data(), count < starts_.size() ? starts_[count] : content_.size()};
  }

  // Compares the losses in a file with those of a checkpoint. A file that cannot be read as a log
  // counts as different.
  LAMINA_LAZY static Agreement agreement_of(const std::filesystem::path& path,
                                            const ResumePoint& point) {
    Agreement agreement = Agreement::unknown;
    try {
      const LoggedRows rows{path};
      // These are the columns batch_loss, train_loss and validation_loss.
      rows.compare(3, point.batch, agreement);
      rows.compare(4, point.train, agreement);
      rows.compare(7, point.validation, agreement);
    } catch (const Error&) {
      return Agreement::different;
    }
    return agreement;
  }

 private:
  LAMINA_LAZY std::size_t count_rows_up_to(Index step) const {
    return to_size(std::upper_bound(steps_.begin(), steps_.end(), step) - steps_.begin());
  }

  // Compares `loss` with one column of the row for its step, as text. Does nothing if there is no
  // such row, or if the loss is NaN.
  LAMINA_LAZY void compare(int column, const KnownLoss& loss, Agreement& agreement) const {
    const std::size_t count = count_rows_up_to(loss.step);
    if (count == 0 || steps_[count - 1] != loss.step || std::isnan(loss.value)) return;
    std::string_view row = up_to(loss.step).substr(starts_[count - 1]);
    for (int i = 0; i < column; ++i) row.remove_prefix(row.find(',') + 1);
    add_evidence(agreement, row.starts_with(text(loss.value, ',')));
  }

  std::string content_;
  // These hold each row's step, in increasing order, and its offset in `content_`.
  std::vector<Index> steps_;
  std::vector<std::size_t> starts_;
};

}  // namespace lamina::inline LAMINA_ISA::detail
