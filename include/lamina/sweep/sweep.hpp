#pragma once

#include <concepts>
#include <cstddef>
#include <filesystem>
#include <iostream>
#include <string>
#include <string_view>
#include <system_error>
#include <type_traits>
#include <utility>
#include <vector>

#include "lamina/core/platform/file_lock.hpp"
#include "lamina/io/file/atomic_file.hpp"
#include "lamina/io/file/input_file.hpp"
#include "lamina/io/terminal/status_line.hpp"
#include "lamina/sweep/sweep_table.hpp"

namespace lamina::inline LAMINA_ISA {

/// The settings of `sweep`.
struct SweepOptions {
  /// Whether to write a line to standard error at the start, and for each experiment that ends.
  bool progress = true;
};

namespace detail {

template <class F>
concept Experiment = std::is_invocable_r_v<SweepResults, F&, const SweepSettings&>;

// Keeps a sheet in its file, and knows what is left to do. A template, as SweepTable is.
template <class Unused = void>
class SweepLog {
 public:
  // Throws if the file is not this sweep's or is in use, or if there is work and it cannot be
  // written.
  LAMINA_LAZY SweepLog(SweepTable<Unused>& sheet, std::filesystem::path file,
                       const SweepOptions& options)
      : sheet_(sheet), file_(std::move(file)), options_(options) {
    if (!lock_.take(file_)) fail(path_text(file_), ": another sweep is using it");
    std::error_code ignored;
    if (std::filesystem::status(file_, ignored).type() != std::filesystem::file_type::not_found) {
      InputFile input{file_};
      std::string contents(static_cast<std::size_t>(input.size()), '\0');
      input.read(contents.data(), contents.size());
      sheet_.read(contents, input.name());
    }
    for (std::size_t number = 0; number < sheet_.size(); ++number) {
      if (!sheet_.done(number)) due_.push_back(number);
    }
    if (!due_.empty()) const AtomicFile trial{file_};

    std::string line = text(": ", due_.size(), " of ", sheet_.size(), " experiments to run");
    if (sheet_.strangers() > 0) line += text("; rows kept from other grids: ", sheet_.strangers());
    show(line);
  }

  // The experiments that were not done at the start.
  const std::vector<std::size_t>& due() const { return due_; }

  // `outcome` is what SweepTable::run returned.
  LAMINA_LAZY void record(std::size_t number, std::string_view outcome) {
    sheet_.read(outcome, "an experiment's outcome");
    const double seconds = watch_.seconds();
    const std::size_t left = due_.size() - ++ended_;
    const double to_go = seconds * static_cast<double>(left) / static_cast<double>(ended_);
    // First, so that the result is not lost if the file cannot be written.
    show(text(' ', sheet_.size() - left, '/', sheet_.size(), "  ", sheet_.summary(number), "  ",
              time_so_far(seconds, to_go, left == 0)));
    const std::string contents = sheet_.csv();
    AtomicFile output{file_};
    output.write(contents.data(), contents.size());
    output.commit();
  }

  LAMINA_LAZY void show(std::string_view line) const {
    if (options_.progress) std::cerr << text("sweep", line, '\n');
  }

 private:
  SweepTable<Unused>& sheet_;
  std::filesystem::path file_;
  SweepOptions options_;
  std::vector<std::size_t> due_;
  std::size_t ended_ = 0;
  Stopwatch watch_;
  FileLock lock_;
};

// Naming the sheet through this keeps a function template from compiling it before it is called.
template <class Dependent>
using SweepTableFor = SweepTable<std::conditional_t<true, void, Dependent>>;

}  // namespace detail

/// Calls `experiment(settings)` for each point of the grid that the CSV `file` does not have as
/// done, and saves the file after each. One that throws is recorded, and tried again by the next
/// sweep. Returns a row for each point, in the grid's order. Throws if the grid is invalid, or the
/// file is not this sweep's, is in use by another, or cannot be written.
template <detail::Experiment F>
std::vector<SweepRow> sweep(const SweepGrid& grid, const std::filesystem::path& file,
                            F&& experiment, const SweepOptions& options = {}) {
  detail::SweepTableFor<F> sheet{grid};
  detail::SweepLog logbook{sheet, file, options};
  for (const std::size_t number : logbook.due()) {
    logbook.record(number, sheet.run(number, experiment));
  }
  return sheet.grid_rows();
}

}  // namespace lamina::inline LAMINA_ISA
