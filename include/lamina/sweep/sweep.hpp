// Defines `sweep`, a grid search over hyperparameters that saves its results to a CSV file and can
// resume from it. The version for several ranks is in sweep/mpi.hpp.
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
  /// Whether to write a line to standard error at the start, and after each experiment.
  bool progress = true;
};

namespace detail {

template <class F>
concept Experiment = std::is_invocable_r_v<SweepResults, F&, const SweepSettings&>;

// Keeps a sweep's table of results saved in its file, lists the experiments that remain, and prints
// progress. It is a template so that only a program with a sweep compiles it.
template <class Unused = void>
class SweepLog {
 public:
  // Locks the file, and reads it into `table` if it exists. Throws if the file belongs to a
  // different sweep or is in use, or if experiments remain and it cannot be written.
  LAMINA_LAZY SweepLog(SweepTable<Unused>& table, std::filesystem::path file,
                       const SweepOptions& options)
      : table_(table), file_(std::move(file)), options_(options) {
    if (!lock_.take(file_)) fail(path_text(file_), ": another sweep is using it");
    std::error_code ignored;
    if (std::filesystem::status(file_, ignored).type() != std::filesystem::file_type::not_found) {
      InputFile input{file_};
      std::string contents(static_cast<std::size_t>(input.size()), '\0');
      input.read(contents.data(), contents.size());
      table_.read(contents, input.name());
    }
    for (std::size_t number = 0; number < table_.size(); ++number) {
      if (!table_.done(number)) pending_.push_back(number);
    }
    // Opening the file for writing finds a problem before any time is spent on an experiment.
    if (!pending_.empty()) const AtomicFile trial{file_};

    std::string line = text(": ", pending_.size(), " of ", table_.size(), " experiments to run");
    if (table_.rows_outside_grid() > 0)
      line += text("; rows kept from other grids: ", table_.rows_outside_grid());
    show(line);
  }

  // Returns the numbers of the experiments that were not done when the sweep started.
  const std::vector<std::size_t>& pending() const { return pending_; }

  // Adds an experiment's row to the table and rewrites the file. `outcome` is the CSV text that
  // `SweepTable::run` returned.
  LAMINA_LAZY void record(std::size_t number, std::string_view outcome) {
    table_.read(outcome, "an experiment's outcome");
    const double seconds = watch_.seconds();
    const std::size_t left = pending_.size() - ++finished_;
    const double seconds_left =
        seconds * static_cast<double>(left) / static_cast<double>(finished_);
    // The result is printed first, so that it is not lost if the file cannot be written.
    show(text(' ', table_.size() - left, '/', table_.size(), "  ", table_.summary(number), "  ",
              time_summary(seconds, seconds_left, left == 0)));
    const std::string contents = table_.csv();
    AtomicFile output{file_};
    output.write(contents.data(), contents.size());
    output.commit();
  }

  LAMINA_LAZY void show(std::string_view line) const {
    if (options_.progress) std::cerr << text("sweep", line, '\n');
  }

 private:
  SweepTable<Unused>& table_;
  std::filesystem::path file_;
  SweepOptions options_;
  std::vector<std::size_t> pending_;
  std::size_t finished_ = 0;
  Stopwatch watch_;
  FileLock<> lock_;
};

// This is `SweepTable<void>`, spelled as a dependent type. A function template that uses it does
// not instantiate the table until the function itself is instantiated.
template <class Dependent>
using SweepTableFor = SweepTable<std::conditional_t<true, void, Dependent>>;

}  // namespace detail

/// Calls `experiment(settings)` for each point of the grid that the CSV `file` does not list as
/// done, and saves the file after each call. An experiment that throws is recorded as failed, and
/// the next sweep tries it again. Returns a row for each point, in the grid's order. Throws if the
/// grid is invalid, or if the file belongs to a different sweep, is in use or cannot be written.
template <detail::Experiment F>
std::vector<SweepRow> sweep(const SweepGrid& grid, const std::filesystem::path& file,
                            F&& experiment, const SweepOptions& options = {}) {
  detail::SweepTableFor<F> table{grid};
  detail::SweepLog log{table, file, options};
  for (const std::size_t number : log.pending()) {
    log.record(number, table.run(number, experiment));
  }
  return table.grid_rows();
}

}  // namespace lamina::inline LAMINA_ISA
