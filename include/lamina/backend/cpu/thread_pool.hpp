// The process's one pool of threads, which runs the parts of parallel loops.
//
// The caller of a loop offers it to workers that no other loop has reserved. Each thread, the
// caller too, then runs whichever parts it is the first to claim. At the end the caller withdraws
// the offers that were not accepted. So it never waits for a worker that has no core, could not be
// started or was lost in a fork, and a loop that finds no free worker, as a nested one may, still
// runs.
#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <thread>

#include "lamina/core/platform/affinity.hpp"
#include "lamina/core/platform/compiler.hpp"
#include "lamina/core/platform/denormals.hpp"
#include "lamina/core/platform/process_state.hpp"
#include "lamina/core/platform/threading.hpp"
#include "lamina/core/shape.hpp"

namespace lamina::inline LAMINA_ISA::detail::cpu {

using Task = void (*)(const void* body, Range items, Index part);

// A worker that another library started may read this, so a change to its members needs a new
// version of lamina_process.
class ParallelLoop {
 public:
  static constexpr int most_threads = std::tuple_size_v<decltype(lamina_process::workers)> + 1;

  // Calls the task for each of `parts` shares of `count` items. There are no more parts than
  // `threads`, and no more of those than `most_threads`.
  LAMINA_ONE_COPY static void run(int threads, Index count, Index parts, Task task,
                                  const void* body) noexcept {
    ParallelLoop loop{count, parts, task, body};
    for (Index part = 0; part < parts; ++part) {
      if (!loop.claim(part)) continue;
      loop.offer(threads, part);
      loop.run_part(part);
    }
    loop.release_workers();
  }

 private:
  using Worker = lamina_process::Worker;
  using Clock = std::chrono::steady_clock;

  // Waking a thread takes as long as a small loop, so a thread polls before it sleeps. An idle
  // worker polls through the serial work between two loops, but yields its core to any thread that
  // wants it. A caller does not yield, since it could lose a whole time slice in every loop.
  static constexpr std::chrono::microseconds worker_polls_for{1000};
  static constexpr std::chrono::microseconds caller_polls_for{100};

  ParallelLoop(Index count, Index parts, Task task, const void* body)
      : count_(count), parts_(parts), task_(task), body_(body) {}

  // Returns whether this thread is the first to ask for the part.
  bool claim(Index part) {
    std::atomic<std::uint64_t>& word = claimed_[to_size(part / 64)];
    const std::uint64_t bit = std::uint64_t{1} << (part % 64);
    return (word.load(std::memory_order_relaxed) & bit) == 0 &&
           (word.fetch_or(bit, std::memory_order_relaxed) & bit) == 0;
  }

  void run_part(Index part) const { task_(body_, share_of(count_, part, parts_), part); }

  // Looks for a worker for each part after the caller's. Unless loops compete, a worker starts with
  // the same part of every loop, whose data its cache may still hold.
  void offer(int threads, Index callers_part) {
    for (int i = 0; i < threads - 1 && callers_part + offers_ + 1 < parts_; ++i) {
      Worker& worker = lamina_process::workers[to_size(i)];
      if (worker.reserved.load(std::memory_order_relaxed) || worker.reserved.exchange(true)) {
        continue;
      }
      worker.next = reserved_;
      reserved_ = &worker;
      worker.loop = this;
      worker.first_part = callers_part + ++offers_;
      if (worker.state.exchange(Worker::offered) == Worker::asleep) wake_all(worker.state);
      if (!worker.started) start(worker);
    }
  }

  void release_workers() {
    while (reserved_ != nullptr) {
      Worker& worker = *reserved_;
      reserved_ = worker.next;
      if (!change(worker, Worker::offered, Worker::idle)) {
        wait_while(worker, Worker::running, Worker::awaited, caller_polls_for);
      }
      worker.reserved.store(false, std::memory_order_release);
    }
  }

  static bool change(Worker& worker, std::uint32_t from, std::uint32_t to) {
    return worker.state.load(std::memory_order_acquire) == from &&
           worker.state.compare_exchange_strong(from, to);
  }

  // Polls while the worker's state is `polling`, and then sets it to `sleeping` and sleeps.
  static void wait_while(Worker& worker, std::uint32_t polling, std::uint32_t sleeping,
                         Clock::duration patience) {
    const auto changes_soon = [&] {
      for (int i = 0; i < 64; ++i) {
        if (worker.state.load(std::memory_order_acquire) != polling) return true;
        pause_core();
      }
      return false;
    };
    if (changes_soon()) return;
    for (const auto end = Clock::now() + patience; Clock::now() < end;) {
      if (polling == Worker::idle) std::this_thread::yield();
      if (changes_soon()) return;
    }
    if (change(worker, polling, sleeping)) sleep_while(worker.state, sleeping);
  }

  // A worker's thread runs this for as long as the process lasts.
  static void* serve(void* its_worker) {
    Worker& worker = *static_cast<Worker*>(its_worker);
    allow_cores_of_process();
    while (true) {
      wait_while(worker, Worker::idle, Worker::asleep, worker_polls_for);
      if (!change(worker, Worker::offered, Worker::running)) continue;
      static_cast<ParallelLoop*>(worker.loop)->help(worker.first_part);
      if (worker.state.exchange(Worker::idle) == Worker::awaited) wake_all(worker.state);
    }
  }

  // Any thread may get any part, so all must round and flush denormal numbers as the caller does.
  void help(Index first_part) {
    set_float_mode(float_mode_);
    for (Index i = first_part; i < first_part + parts_; ++i) {
      const Index part = i < parts_ ? i : i - parts_;
      if (claim(part)) run_part(part);
    }
  }

  static void start(Worker& worker) {
    // A lock could be held at a fork, and to register the handler twice does no harm.
    if (!lamina_process::has_fork_handler) call_in_forked_children(forget_workers);
    lamina_process::has_fork_handler = true;
    worker.started = true;
    start_detached(serve, &worker);
  }

  // A child has only the thread that forked, so it starts workers of its own.
  static void forget_workers() {
    for (Worker& worker : lamina_process::workers) {
      if (!worker.started && !worker.reserved) continue;
      worker.state = Worker::idle;
      worker.started = false;
      worker.reserved = false;
    }
  }

  Index count_;
  Index parts_;
  Task task_;
  const void* body_;
  FloatMode float_mode_ = float_mode();
  // The list of reserved workers and the count of offers belong to the caller's thread.
  Worker* reserved_ = nullptr;
  Index offers_ = 0;
  std::array<std::atomic<std::uint64_t>, most_threads / 64> claimed_{};
};

}  // namespace lamina::inline LAMINA_ISA::detail::cpu
