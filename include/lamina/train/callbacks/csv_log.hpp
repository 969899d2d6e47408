// Defines `CsvLog`, the callback that writes a run's losses and metrics to a CSV file.
//
// Most of the code decides what to do with a file that is already there. A run that resumes from a
// checkpoint continues its own log, and any other run's log is renamed and never overwritten. A run
// recognises its own log by the losses in it, and by a "tag" that identifies the run's checkpoint
// folder (see log_history.hpp).
#pragma once

#include <cmath>
#include <cstdio>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include "lamina/io/file/atomic_file.hpp"
#include "lamina/io/file/folder.hpp"
#include "lamina/io/file/input_file.hpp"
#include "lamina/io/file/log_file.hpp"
#include "lamina/train/callbacks/callback.hpp"
#include "lamina/train/callbacks/logged_rows.hpp"
#include "lamina/train/progress.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail {

// The state of a `CsvLog` during one call of `fit`. Only rank 0 writes through it.
class CsvLogState {
 public:
  // A checkpoint saves none of this state.
  void fields(auto&& /*keep*/) {}

  // Makes the folder, and throws if the path holds something other than a log. The file is not
  // opened or truncated until there is a row to add. Otherwise a call of `fit` that resumes with
  // nothing left to train would drop the rows that later calls have logged.
  LAMINA_LAZY void begin(const std::filesystem::path& path, const Progress& progress,
                         LogHistory& history) {
    make_folder(path.parent_path());
    LoggedRows::has_header(path);
    path_ = path;
    history_ = &history;
    // The row of an epoch's last step is written when the epoch ends. If a signal stopped the run
    // between the two, the resumed run writes that row, so only earlier rows are kept.
    const bool last_row_is_pending = progress.batch > 0 && progress.batch == progress.batches;
    last_kept_step_ = progress.total_steps - (last_row_is_pending ? 1 : 0);
  }

  // Appends a row with the columns of `log_header`. The epoch's metrics appear only in the row that
  // ends the epoch. A NaN is written as an empty field.
  LAMINA_LAZY void add(const Progress& progress, bool ends_epoch) {
    std::string row = text(progress.total_steps, ',', progress.epoch + 1);
    const Metrics train = ends_epoch ? progress.metrics : Metrics{};
    const Metrics validation = ends_epoch ? progress.validation.value_or(Metrics{}) : Metrics{};
    for (const double value :
         {progress.lr, progress.loss, train.loss, train.accuracy, train.top_k_accuracy,
          validation.loss, validation.accuracy, validation.top_k_accuracy}) {
      row += std::isnan(value) ? "," : text(',', value);
    }
    file().add(row += '\n');
    known_log_->bytes += row.size();
    known_log_->last_row = std::move(row);
  }

  void flush() {
    if (file_) file_->sync();
  }

 private:
  // Returns the log, which the first call opens for appending.
  LAMINA_LAZY LogFile& file() {
    if (file_) return *file_;
    known_log_ = &history_->logs[path_text(resolved(path_.parent_path()) / path_.filename())];
    if (is_unchanged()) {
      write_tag();
    } else {
      prepare_file();
    }
    return file_.emplace(path_);
  }

  // Returns whether the file is as an earlier call of this trainer's `fit` left it, judging by its
  // size and its last row. If so, new rows can simply be appended.
  bool is_unchanged() const {
    std::error_code error;
    if (known_log_->last_row.empty() ||
        std::filesystem::file_size(path_, error) != known_log_->bytes)
      return false;
    InputFile file{path_};
    std::string end = known_log_->last_row;
    file.seek_last(static_cast<long>(end.size()));
    file.read(end.data(), end.size());
    return end == known_log_->last_row;
  }

  // Makes the file hold the header and the rows that this run logged up to its checkpoint, if it
  // has resumed from one. Another run's log is first moved aside to a numbered name.
  LAMINA_LAZY void prepare_file() {
    const bool has_header = LoggedRows::has_header(path_);
    LogChoice choice;
    std::size_t own_bytes = 0;
    if (history_->resumed) {
      own_bytes = LoggedRows{path_}.up_to(last_kept_step_).size();
      const ResumePoint& point = *history_->resumed;
      choice = choose_log(path_, read_tag(), tag_for(point.checkpoints, path_.parent_path()), path_,
                          point, LoggedRows::agreement_of<>);
    }
    std::error_code error;
    if (choice.is_own && has_header) {
      known_log_->bytes = own_bytes;
      // The rows after the checkpoint are at the end of the file, so one truncation drops them. A
      // kill cannot leave that half done.
      std::filesystem::resize_file(path_, known_log_->bytes, error);
      if (error) fail(path_text(path_), ": cannot write it: ", error.message());
      write_tag();
      return;
    }
    if (has_header && std::filesystem::file_size(path_, error) > log_header.size())
      move_aside(path_);
    write_tag();
    const LoggedRows source{choice.source};
    write_atomically(path_, source.up_to(last_kept_step_));
    known_log_->bytes = source.up_to(last_kept_step_).size();
  }

  // Returns the path of the hidden file that holds the log's tag, since a CSV file has no place for
  // it.
  std::filesystem::path tag_file() const {
    std::filesystem::path file = path_.parent_path() / ".";
    file += path_.filename();
    file += ".lamina-run";
    return file;
  }

  // Returns the log's tag, or an empty string if it has none.
  std::string read_tag() const {
    std::string tag(checksum_digits, '0');
    const FileHandle file = open_for_reading(tag_file());
    tag.resize(file ? std::fread(tag.data(), 1, tag.size(), file.get()) : 0);
    return tag;
  }

  // Tags the log as this run's. A run without checkpoints cannot be resumed, so it makes no tag
  // file, and only overwrites one that exists.
  void write_tag() const {
    const std::string tag = tag_for(history_->checkpoints, path_.parent_path());
    const std::string found = read_tag();
    if (found != tag && !(found.empty() && history_->checkpoints.empty()))
      write_atomically(tag_file(), tag);
  }

  static void write_atomically(const std::filesystem::path& path, std::string_view content) {
    AtomicFile file{path};
    file.write(content.data(), content.size());
    file.commit();
  }

  std::filesystem::path path_;
  LogHistory* history_ = nullptr;
  // This is the entry of `history_` for this file. It is null until the file is opened.
  LogHistory::Log* known_log_ = nullptr;
  // A resumed run keeps the rows up to and including this step.
  Index last_kept_step_ = 0;
  std::optional<LogFile> file_;
};

}  // namespace detail

/// Logs a run's learning rate, losses and accuracies to a CSV file. Only rank 0 writes. A run that
/// resumes from a checkpoint continues its own log, after dropping the rows that follow the
/// checkpoint. If the file is another run's log, it is first renamed, as from log.csv to log.1.csv.
/// `fit` throws if the path is empty, `every_steps` is negative, or the file is not such a log or
/// cannot be written.
struct CsvLog {
  std::filesystem::path path;
  /// A row is written after every this many steps, and always at the end of an epoch. With 0, only
  /// the ends of epochs are logged.
  Index every_steps = 1;

 private:
  friend detail::PartAccess;
  static constexpr std::string_view name = "CsvLog";
  using State = detail::CsvLogState;

  void on_fit_begin(const auto& event) const {
    if (path.empty()) detail::fail("CsvLog needs a path");
    if (every_steps < 0) detail::fail("CsvLog needs every_steps of 0 or more, not ", every_steps);
    if (event.rank == 0) event.state.begin(path, event, run_of(event).log_history());
  }

  void on_step_end(const auto& event) const {
    const bool due = detail::is_multiple(event.total_steps, every_steps);
    if (event.rank == 0 && due && event.batch < event.batches) event.state.add(event, false);
  }

  static void on_epoch_end(const auto& event) {
    if (event.rank == 0) event.state.add(event, true);
  }

  static void on_checkpoint(const auto& event) { event.state.flush(); }
  static void on_fit_end(const auto& event) { event.state.flush(); }
};

}  // namespace lamina::inline LAMINA_ISA
