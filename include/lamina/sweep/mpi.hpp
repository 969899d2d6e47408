// Runs a hyperparameter sweep over the ranks of an MPI job.
//
// Rank 0's main thread is the coordinator: it only assigns experiments and records their results. A
// second thread runs rank 0's own experiments, so no rank has to wait for another's experiment.
//
// Each message is a length followed by text. The coordinator sends an experiment's number, or empty
// text to end the sweep. A worker answers with that experiment's row, in the CSV format of the
// sweep's file, so that one writer and one reader serve both purposes.
#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "lamina/distributed/mpi/mpi_link.hpp"
#include "lamina/sweep/sweep.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail::mpi {

// Runs one rank's part of a distributed sweep. `F` is the user's experiment function.
template <Experiment F>
class MpiSweep {
 public:
  // Throws on all ranks unless they have the same grid. It must be called before the constructor
  // validates the grid, because a grid that only one rank rejected would leave the others waiting.
  static void require_same_grid(Channel& channel, const SweepGrid& grid) {
    std::string lines = "a sweep\n";
    for (const SweepAxis& axis : grid) {
      std::vector<std::string> cells;
      cells.reserve(axis.values.size());
      for (const Setting& value : axis.values) {
        cells.push_back(value.is_number ? value.cell : '\'' + value.cell + '\'');
      }
      lines += text("the axis ", axis.name, " = ");
      append_csv(lines, cells);
    }
    require_same(channel, lines);
  }

  MpiSweep(Channel& channel, const SweepGrid& grid, F& experiment)
      : channel_(channel), table_(grid), experiment_(experiment) {}
  MpiSweep(const MpiSweep&) = delete;
  MpiSweep& operator=(const MpiSweep&) = delete;
  ~MpiSweep() {
    if (thread_.joinable()) thread_.join();
  }

  // Runs the sweep and returns all the rows on every rank. If the coordinator fails, all ranks
  // throw.
  std::vector<SweepRow> run(const std::filesystem::path& file, const SweepOptions& options) {
    const bool is_coordinator = channel_.rank() == 0;
    channel_.begin_collective();
    is_coordinator ? run_coordinator(file, options) : run_worker();
    channel_.end_collective();

    int failed = error_ ? 1 : 0;
    channel_.broadcast(bytes_of(failed));
    if (failed != 0) channel_.throw_on_all_ranks(error_);
    std::string all = is_coordinator ? table_.csv() : "";
    channel_.broadcast(all);
    if (!is_coordinator) table_.read(all, "rank 0's rows");
    return table_.grid_rows();
  }

 private:
  void run_coordinator(const std::filesystem::path& file, const SweepOptions& options) {
    attempt([&] {
      SweepLog log{table_, file, options};
      assign_experiments(log);
    });
    // The workers are released only now. Until then an idle worker sleeps, whereas a released one
    // would spin in the next collective and take up a core.
    for (int rank = 1; rank < channel_.size(); ++rank) send("", rank);
  }

  // Gives each rank a new experiment whenever it finishes one. After an error it starts no more,
  // but still tries to save the results of those that are running.
  void assign_experiments(auto& log) {
    // `running` holds the number of the experiment that each rank is running.
    std::vector<std::size_t> running(to_size(channel_.size()));
    auto next = log.pending().begin();
    int busy = 0;
    const auto assign_next = [&](int rank) {
      if (error_ || next == log.pending().end()) return;
      const std::size_t number = running[to_size(rank)] = *next++;
      attempt([&] {
        rank == 0 ? start_local(number) : send(text(number), rank);
        ++busy;
      });
    };
    for (int rank = 0; rank < channel_.size(); ++rank) assign_next(rank);
    for (; busy > 0; --busy) {
      const int rank = next_sender();
      const bool had_no_error = !error_;
      attempt(
          [&] { log.record(running[to_size(rank)], rank == 0 ? join_local() : receive(rank)); });
      if (had_no_error && error_ && busy > 1) {
        log.show(": stopping after the running experiments: " + message_of(error_));
      }
      assign_next(rank);
    }
  }

  void run_worker() {
    for (std::size_t number = 0; parse_cell(receive(next_sender()), number);) {
      send(table_.run(number, experiment_), 0);
    }
  }

  // Runs `work` even if there has been an error, and keeps only the first exception.
  void attempt(const auto& work) {
    try {
      work();
    } catch (...) {
      if (!error_) error_ = std::current_exception();
    }
  }

  void start_local(std::size_t number) {
    thread_ = std::thread{[this, number] {
      local_csv_ = table_.run(number, experiment_);
      local_finished_ = true;
    }};
  }

  std::string join_local() {
    thread_.join();
    local_finished_ = false;
    return local_csv_;
  }

  // Waits for a message and returns its sender. On rank 0, it returns 0 when the local experiment
  // has finished. It sleeps between polls, because MPI's own waits would keep a core busy.
  int next_sender() {
    while (true) {
      if (const std::optional<int> rank = channel_.pending_sender()) return *rank;
      if (local_finished_) return 0;
      std::this_thread::sleep_for(std::chrono::milliseconds{2});
    }
  }

  void send(std::string_view message, int to) {
    std::uint64_t length = message.size();
    channel_.send(bytes_of(length), to);
    channel_.send(std::as_bytes(std::span{message}), to);
  }

  std::string receive(int from) {
    std::uint64_t length = 0;
    channel_.receive(bytes_of(length), from);
    std::string message(length, '\0');
    channel_.receive(std::as_writable_bytes(std::span{message}), from);
    return message;
  }

  Channel& channel_;
  SweepTableFor<F> table_;
  F& experiment_;
  std::exception_ptr error_;
  std::thread thread_;
  // The second thread writes its experiment's row to `local_csv_`, and then sets `local_finished_`.
  std::string local_csv_;
  std::atomic<bool> local_finished_ = false;
};

}  // namespace detail::mpi

/// Runs a sweep over the ranks of a world, all of which must call it. Each experiment runs on
/// whichever rank is free, so it must not use MPI. Rank 0 runs its experiments on a second thread,
/// and only rank 0 shows progress and uses the file. Either every rank returns all the rows, or
/// every rank throws, as happens if their grids differ.
template <detail::Experiment F>
std::vector<SweepRow> sweep(const MpiWorld& world, const SweepGrid& grid,
                            const std::filesystem::path& file, F&& experiment,
                            const SweepOptions& options = {}) {
  if (world.size() == 1) return lamina::sweep(grid, file, experiment, options);
  detail::mpi::Channel& channel = detail::mpi::channel_of(world);
  const detail::mpi::Channel::Untimed untimed{channel};
  detail::mpi::MpiSweep<F>::require_same_grid(channel, grid);
  return detail::mpi::MpiSweep<F>{channel, grid, experiment}.run(file, options);
}

}  // namespace lamina::inline LAMINA_ISA
