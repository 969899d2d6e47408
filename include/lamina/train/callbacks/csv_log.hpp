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

class RowLog {
 public:
  void fields(auto&& /*keep*/) {}

  // The file changes only when there is a row to add. A call of fit that resumes at its end must
  // not drop what later calls have logged.
  LAMINA_LAZY void begin(const std::filesystem::path& path, const Progress& progress,
                         LogHistory& past) {
    make_folder(path.parent_path());
    LoggedRows::has_header(path);
    path_ = path;
    past_ = &past;
    // A signal in an epoch's last step leaves that step's row to the run that resumes.
    const bool row_is_due = progress.batch > 0 && progress.batch == progress.batches;
    last_step_ = progress.total_steps - (row_is_due ? 1 : 0);
  }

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
    log_->bytes += row.size();
    log_->last_row = std::move(row);
  }

  void flush() {
    if (file_) file_->sync();
  }

 private:
  LAMINA_LAZY LogFile& file() {
    if (file_) return *file_;
    log_ = &past_->logs[path_text(resolved(path_.parent_path()) / path_.filename())];
    if (is_as_left()) {
      write_tag();
    } else {
      take_path();
    }
    return file_.emplace(path_);
  }

  // Whether the file is as an earlier call of this trainer's fit left it.
  LAMINA_LAZY bool is_as_left() const {
    std::error_code error;
    if (log_->last_row.empty() || std::filesystem::file_size(path_, error) != log_->bytes)
      return false;
    InputFile file{path_};
    std::string end = log_->last_row;
    file.seek_last(static_cast<long>(end.size()));
    file.read(end.data(), end.size());
    return end == log_->last_row;
  }

  // Leaves at the path this run's rows so far, and moves any other run's aside.
  LAMINA_LAZY void take_path() {
    const bool has_header = LoggedRows::has_header(path_);
    LogChoice choice;
    std::size_t own_bytes = 0;
    if (past_->resumed) {
      own_bytes = LoggedRows{path_}.up_to(last_step_).size();
      const ResumePoint& point = *past_->resumed;
      choice = choose_log(path_, read_tag(), tag_for(point.checkpoints, path_.parent_path()), path_,
                          point, LoggedRows::agreement_of<>);
    }
    std::error_code error;
    if (choice.is_own && has_header) {
      log_->bytes = own_bytes;
      // The rows to drop are the last, so one truncation does it, which no kill can leave half
      // done.
      std::filesystem::resize_file(path_, log_->bytes, error);
      if (error) fail(path_text(path_), ": cannot write it: ", error.message());
      write_tag();
      return;
    }
    if (has_header && std::filesystem::file_size(path_, error) > log_header.size())
      move_aside(path_);
    write_tag();
    const LoggedRows source{choice.source};
    write_whole(path_, source.up_to(last_step_));
    log_->bytes = source.up_to(last_step_).size();
  }

  // The tag is in a hidden file beside the log, since a CSV file has no place for it.
  LAMINA_LAZY std::filesystem::path tag_file() const {
    std::filesystem::path file = path_.parent_path() / ".";
    file += path_.filename();
    file += ".lamina-run";
    return file;
  }

  LAMINA_LAZY std::string read_tag() const {
    std::string tag(checksum_digits, '0');
    const FileHandle file = open_for_reading(tag_file());
    tag.resize(file ? std::fread(tag.data(), 1, tag.size(), file.get()) : 0);
    return tag;
  }

  // Where there has never been a checkpoint, no run can resume, so no tag is needed.
  LAMINA_LAZY void write_tag() const {
    const std::string tag = tag_for(past_->checkpoints, path_.parent_path());
    const std::string found = read_tag();
    if (found != tag && !(found.empty() && past_->checkpoints.empty()))
      write_whole(tag_file(), tag);
  }

  LAMINA_LAZY static void write_whole(const std::filesystem::path& path, std::string_view content) {
    AtomicFile file{path};
    file.write(content.data(), content.size());
    file.commit();
  }

  std::filesystem::path path_;
  LogHistory* past_ = nullptr;
  LogHistory::Log* log_ = nullptr;
  Index last_step_ = 0;  // whose row stays
  std::optional<LogFile> file_;
};

}  // namespace detail

/// Logs a run as a CSV file, from rank 0. A run that resumes drops its own rows after its
/// checkpoint, and another run's log is first renamed. Throws if the file is something else or
/// cannot be written.
struct CsvLog {
  std::filesystem::path path;
  /// How often to write a row within an epoch, or 0 for never. An epoch's last step always has one.
  Index every_steps = 1;

 private:
  friend detail::PartAccess;
  static constexpr std::string_view name = "CsvLog";
  using State = detail::RowLog;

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
