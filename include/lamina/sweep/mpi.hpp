// A sweep over ranks. Rank 0's main thread only hands out experiments and records them, and a
// second thread runs its share, so no rank waits for another's experiment.
//
// A message is a length and then text. An order is an experiment's number, and its answer the CSV
// of that row. An empty order ends the sweep.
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

template <Experiment F>
class Sweeper {
 public:
  // Before anything else, since a grid that only one rank refused would leave the others waiting.
  static void agree(Channel& channel, const SweepGrid& grid) {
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

  Sweeper(Channel& channel, const SweepGrid& grid, F& experiment)
      : channel_(channel), sheet_(grid), experiment_(experiment) {}
  Sweeper(const Sweeper&) = delete;
  Sweeper& operator=(const Sweeper&) = delete;
  ~Sweeper() {
    if (thread_.joinable()) thread_.join();
  }

  std::vector<SweepRow> run(const std::filesystem::path& file, const SweepOptions& options) {
    const bool leading = channel_.rank() == 0;
    channel_.begin();
    leading ? lead(file, options) : follow();
    channel_.end();

    int failed = error_ ? 1 : 0;
    channel_.broadcast(bytes_of(failed));
    if (failed != 0) channel_.spread(error_);
    std::string all = leading ? sheet_.csv() : "";
    channel_.broadcast(all);
    if (!leading) sheet_.read(all, "rank 0's rows");
    return sheet_.grid_rows();
  }

 private:
  void lead(const std::filesystem::path& file, const SweepOptions& options) {
    attempt([&] {
      SweepLog logbook{sheet_, file, options};
      hand_out(logbook);
    });
    // Not before, so that ranks with nothing left to do sleep, and do not spin in a collective.
    for (int rank = 1; rank < channel_.size(); ++rank) send("", rank);
  }

  // After an error it starts nothing more, but still tries to save what was running.
  void hand_out(auto& logbook) {
    std::vector<std::size_t> running(to_size(channel_.size()));  // by rank
    auto next = logbook.due().begin();
    int busy = 0;
    const auto employ = [&](int rank) {
      if (error_ || next == logbook.due().end()) return;
      const std::size_t number = running[to_size(rank)] = *next++;
      attempt([&] {
        rank == 0 ? start_own(number) : send(text(number), rank);
        ++busy;
      });
    };
    for (int rank = 0; rank < channel_.size(); ++rank) employ(rank);
    for (; busy > 0; --busy) {
      const int rank = next_speaker();
      const bool was_well = !error_;
      attempt([&] { logbook.record(running[to_size(rank)], rank == 0 ? own() : receive(rank)); });
      if (was_well && error_ && busy > 1) {
        logbook.show(": stopping after the running experiments: " + message_of(error_));
      }
      employ(rank);
    }
  }

  void follow() {
    for (std::size_t number = 0; parse_cell(receive(next_speaker()), number);) {
      send(sheet_.run(number, experiment_), 0);
    }
  }

  void attempt(const auto& work) {
    try {
      work();
    } catch (...) {
      if (!error_) error_ = std::current_exception();
    }
  }

  void start_own(std::size_t number) {
    thread_ = std::thread{[this, number] {
      outcome_ = sheet_.run(number, experiment_);
      own_ended_ = true;
    }};
  }

  std::string own() {
    thread_.join();
    own_ended_ = false;
    return outcome_;
  }

  // Waits for a rank with something to say. It sleeps, since MPI's own waits would take a core.
  int next_speaker() {
    while (true) {
      if (const std::optional<int> rank = channel_.sender()) return *rank;
      if (own_ended_) return 0;
      std::this_thread::sleep_for(std::chrono::milliseconds{2});
    }
  }

  void send(std::string_view words, int to) {
    std::uint64_t length = words.size();
    channel_.send(bytes_of(length), to);
    channel_.send(std::as_bytes(std::span{words}), to);
  }

  std::string receive(int from) {
    std::uint64_t length = 0;
    channel_.receive(bytes_of(length), from);
    std::string words(length, '\0');
    channel_.receive(std::as_writable_bytes(std::span{words}), from);
    return words;
  }

  Channel& channel_;
  SweepTableFor<F> sheet_;
  F& experiment_;
  std::exception_ptr error_;
  std::thread thread_;
  std::string outcome_;  // the thread's
  std::atomic<bool> own_ended_ = false;
};

}  // namespace detail::mpi

/// The same sweep over the ranks of a world, which all call it. Each experiment runs on whichever
/// rank is free, so it must not use MPI; rank 0 runs its own on a second thread. Only rank 0 shows
/// progress and touches the file. All ranks get all the rows, or all throw, as they do if their
/// grids differ.
template <detail::Experiment F>
std::vector<SweepRow> sweep(const MpiWorld& world, const SweepGrid& grid,
                            const std::filesystem::path& file, F&& experiment,
                            const SweepOptions& options = {}) {
  if (world.size() == 1) return lamina::sweep(grid, file, experiment, options);
  detail::mpi::Channel& channel = detail::mpi::channel_of(world);
  detail::mpi::Sweeper<F>::agree(channel, grid);
  return detail::mpi::Sweeper<F>{channel, grid, experiment}.run(file, options);
}

}  // namespace lamina::inline LAMINA_ISA
