// Implements the process's single thread pool, which runs the parts of each `parallel_for`
// (parallel.hpp).
//
// The thread that calls a loop reserves some free workers and offers the loop to them. Every
// thread, including the caller, then runs each part that it is the first to claim, starting with
// its own. At the end, the caller withdraws the offers that were not accepted, and waits only for
// workers that did accept. So it never waits for a worker that has no core, could not be started or
// was lost in a fork. A loop that finds no free worker, as a nested one may, runs on the caller
// alone.
//
// Workers are started on first use and are never joined. A loop has at most 1,024 threads. The
// workers' states are in core/platform/process_state.hpp, so that all the shared libraries of a
// process use the same pool.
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

// Runs one part of a loop whose body's type has been erased.
using Task = void (*)(const void* body, Range items, Index part);

// One parallel loop in progress, which lives on its caller's stack. A worker that another shared
// library started may read it, so any change to its members needs a new version of the namespace
// `lamina_process`.
class ParallelLoop {
 public:
  static constexpr int most_threads = std::tuple_size_v<decltype(lamina_process::workers)> + 1;

  // Splits `count` items into `parts` ranges, calls the task for each, and returns when all are
  // done. It requires parts <= threads <= most_threads.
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

  // Waking a thread takes as long as a small loop, so a waiting thread polls before it sleeps. An
  // idle worker polls for long enough to span the serial work between two loops, but yields its
  // core to any thread that wants it. A caller does not yield, since it could lose a whole time
  // slice in every loop.
  static constexpr std::chrono::microseconds worker_polls_for{1000};
  static constexpr std::chrono::microseconds caller_polls_for{100};

  ParallelLoop(Index count, Index parts, Task task, const void* body)
      : count_(count), parts_(parts), task_(task), body_(body) {}

  // Tries to claim a part, and returns whether this thread was the first to do so.
  bool claim(Index part) {
    std::atomic<std::uint64_t>& word = claimed_[to_size(part / 64)];
    const std::uint64_t bit = std::uint64_t{1} << (part % 64);
    return (word.load(std::memory_order_relaxed) & bit) == 0 &&
           (word.fetch_or(bit, std::memory_order_relaxed) & bit) == 0;
  }

  void run_part(Index part) const { task_(body_, share_of(count_, part, parts_), part); }

  // Tries to reserve a worker for each part after the caller's. Unless several loops compete, a
  // worker starts with the same part of every loop, whose data may still be in its cache.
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

  // Withdraws the offers that were not accepted, and waits for the workers that are running.
  void release_workers() {
    while (reserved_ != nullptr) {
      Worker& worker = *reserved_;
      reserved_ = worker.next;
      if (!try_transition(worker, Worker::offered, Worker::idle)) {
        wait_while(worker, Worker::running, Worker::awaited, caller_polls_for);
      }
      worker.reserved.store(false, std::memory_order_release);
    }
  }

  static bool try_transition(Worker& worker, std::uint32_t from, std::uint32_t to) {
    return worker.state.load(std::memory_order_acquire) == from &&
           worker.state.compare_exchange_strong(from, to);
  }

  // Waits until the worker's state is not `polling`. It polls for `poll_time`, and then sets the
  // state to `sleeping` and sleeps.
  static void wait_while(Worker& worker, std::uint32_t polling, std::uint32_t sleeping,
                         Clock::duration poll_time) {
    const auto changes_soon = [&] {
      for (int i = 0; i < 64; ++i) {
        if (worker.state.load(std::memory_order_acquire) != polling) return true;
        pause_core();
      }
      return false;
    };
    if (changes_soon()) return;
    for (const auto end = Clock::now() + poll_time; Clock::now() < end;) {
      if (polling == Worker::idle) std::this_thread::yield();
      if (changes_soon()) return;
    }
    if (try_transition(worker, polling, sleeping)) sleep_while(worker.state, sleeping);
  }

  // Runs on a worker's thread, and accepts offers until the process ends.
  static void* worker_main(void* argument) {
    Worker& worker = *static_cast<Worker*>(argument);
    allow_cores_of_process();
    while (true) {
      wait_while(worker, Worker::idle, Worker::asleep, worker_polls_for);
      if (!try_transition(worker, Worker::offered, Worker::running)) continue;
      static_cast<ParallelLoop*>(worker.loop)->run_unclaimed_parts(worker.first_part);
      if (worker.state.exchange(Worker::idle) == Worker::awaited) wake_all(worker.state);
    }
  }

  // Runs every part that this worker can claim. Any thread may get any part, so the worker first
  // adopts the caller's floating-point mode for rounding and for flushing denormals.
  void run_unclaimed_parts(Index first_part) {
    set_float_mode(float_mode_);
    for (Index i = first_part; i < first_part + parts_; ++i) {
      const Index part = i < parts_ ? i : i - parts_;
      if (claim(part)) run_part(part);
    }
  }

  static void start(Worker& worker) {
    // No lock guards this flag, because a lock might be held during a fork. Registering the handler
    // twice does no harm.
    if (!lamina_process::has_fork_handler) call_in_forked_children(forget_workers);
    lamina_process::has_fork_handler = true;
    worker.started = true;
    start_detached(worker_main, &worker);
  }

  // Resets the pool after a fork. The child process has only the thread that forked, so it must
  // start workers of its own.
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
  // Only the caller's thread uses the list of reserved workers and the count of offers.
  Worker* reserved_ = nullptr;
  Index offers_ = 0;
  // This has a bit for each part, which is set once a thread has claimed it.
  std::array<std::atomic<std::uint64_t>, most_threads / 64> claimed_{};
};

}  // namespace lamina::inline LAMINA_ISA::detail::cpu
