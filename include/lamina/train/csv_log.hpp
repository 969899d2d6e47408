#pragma once

#include <charconv>
#include <cmath>
#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>

#include "lamina/io/file/atomic_file.hpp"
#include "lamina/io/file/folder.hpp"
#include "lamina/io/file/input_file.hpp"
#include "lamina/io/file/log_file.hpp"
#include "lamina/train/callback.hpp"
#include "lamina/train/progress.hpp"

namespace lamina {
namespace detail {

class RowLog {
 public:
  void fields(auto&& /*keep*/) {}

  // The steps of a trainer that has not resumed have nothing to do with a log that it did not
  // write.
  LAMINA_RARE void join(const std::filesystem::path& path, const Progress& progress, Past& past) {
    make_folder(path.parent_path());
    std::error_code error;
    const std::filesystem::path folder = std::filesystem::absolute(path, error).parent_path();
    const std::string name =
        path_text(std::filesystem::weakly_canonical(folder, error) / path.filename());
    past_ = &past;
    entry_ = 0;
    while (entry_ < past.logs.size() && past.logs[entry_].path != name) ++entry_;
    if (entry_ == past.logs.size()) past.logs.push_back({.path = name});
    const bool is_own = std::filesystem::file_size(path, error) == past.logs[entry_].bytes;
    begin(path, past.resumed || is_own ? progress : Progress{});
  }

  // The file changes only when there is a row to add. A call of fit that resumes at its end must
  // not drop what later calls have logged.
  LAMINA_RARE void begin(const std::filesystem::path& path, const Progress& progress) {
    path_ = path;
    // A signal in an epoch's last step leaves that step's row to the run that resumes.
    const bool row_is_due = progress.batch > 0 && progress.batch == progress.batches;
    last_step_ = progress.total_steps - (row_is_due ? 1 : 0);
    std::error_code error;
    if (!std::filesystem::exists(path, error)) return;
    InputFile file{path};
    std::string content(header.size(), '\0');
    content.resize(file.read_up_to(content.data(), content.size()));
    if (content.empty()) return;
    if (content != header) file.refuse("it is not a log that CsvLog wrote, so it is left alone");
    content.resize(static_cast<std::size_t>(file.size()));
    file.read(content.data() + header.size(), content.size() - header.size());
    const bool is_new = progress.total_steps == 0;
    displaces_ = is_new && content.size() > header.size();
    kept_ = is_new ? 0 : bytes_to_keep(content, file);
  }

  LAMINA_RARE void add(const Progress& progress, bool ends_epoch) {
    std::string row = text(progress.total_steps, ',', progress.epoch + 1);
    const Metrics train = ends_epoch ? progress.metrics : Metrics{};
    const Metrics validation = ends_epoch ? progress.validation.value_or(Metrics{}) : Metrics{};
    for (const double value :
         {progress.lr, progress.loss, train.loss, train.accuracy, train.top_k_accuracy,
          validation.loss, validation.accuracy, validation.top_k_accuracy}) {
      row += std::isnan(value) ? "," : text(',', value);
    }
    file().add(row += '\n');
    kept_ += row.size();
    if (past_ != nullptr) past_->logs[entry_].bytes = kept_;
  }

  void flush() {
    if (file_) file_->sync();
  }

 private:
  static constexpr std::string_view header =
      "step,epoch,lr,batch_loss,train_loss,train_accuracy,train_top_k_accuracy,validation_loss,"
      "validation_accuracy,validation_top_k_accuracy\n";

  // A kill can leave a last line with no end, and a power failure zeros in place of the last rows.
  LAMINA_RARE std::size_t bytes_to_keep(std::string_view content, const InputFile& file) const {
    content = content.substr(0, content.find('\0'));
    std::size_t kept = header.size();
    std::size_t start = kept;
    Index before = 0;
    for (Index line = 2;; ++line) {
      const std::size_t end = content.find('\n', start);
      if (end == std::string_view::npos) return kept;
      Index step = 0;
      if (*std::from_chars(&content[start], &content[end], step).ptr != ',' || step <= before) {
        file.refuse(
            text("line ", line, " is not a row that CsvLog wrote, so the file is left alone"));
      }
      before = step;
      start = end + 1;
      if (step <= last_step_) kept = start;
    }
  }

  // log.csv becomes log.1.csv, or the first such name that is free.
  LAMINA_RARE void move_aside(std::error_code& error) const {
    for (int number = 1;; ++number) {
      std::filesystem::path other = path_.parent_path() / path_.stem();
      other += text('.', number);
      other += path_.extension();
      if (std::filesystem::exists(std::filesystem::symlink_status(other, error))) continue;
      std::filesystem::rename(path_, other, error);
      return;
    }
  }

  LAMINA_RARE LogFile& file() {
    if (file_) return *file_;
    std::error_code error;
    if (displaces_) move_aside(error);
    // The rows to drop are the last, so one truncation does it, which no kill can leave half done.
    if (kept_ > 0) std::filesystem::resize_file(path_, kept_, error);
    if (error) fail(path_text(path_), ": cannot write it: ", error.message());
    if (kept_ == 0) {
      AtomicFile start{path_};
      start.write(header.data(), header.size());
      start.commit();
      kept_ = header.size();
    }
    return file_.emplace(path_);
  }

  std::filesystem::path path_;
  Past* past_ = nullptr;
  std::size_t entry_ = 0;  // among its logs
  Index last_step_ = 0;    // whose row stays
  std::size_t kept_ = 0;   // bytes of the file that stay
  bool displaces_ = false;
  std::optional<LogFile> file_;
};

}  // namespace detail

/// Logs a run as a CSV file, from rank 0. A trainer that has resumed from a checkpoint drops the
/// rows after its step, and any other first renames a log that it did not write. Throws if the file
/// is something else or cannot be written.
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
    if (event.rank == 0) event.state.join(path, event, run_of(event).past());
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

}  // namespace lamina
