// Defines the background thread that prefetches the next batch while the current one trains.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <thread>

#include "lamina/core/platform/threading.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Runs one job at a time on a background thread, for a single owner. The thread starts with the
// first job. It does not survive a fork, so in the child process `wait` runs an unfinished job
// again from its start, and the next job starts a new thread.
class WorkerThread {
 public:
  using Job = void (*)(void*) noexcept;

  WorkerThread() = default;
  WorkerThread(const WorkerThread&) = delete;
  WorkerThread& operator=(const WorkerThread&) = delete;

  ~WorkerThread() {
    if (!has_thread()) return;
    sleep_while(state_, busy);
    set_state(closing);
    thread_.join();
  }

  // Waits for the previous job, and then starts `job(argument)` in the background.
  void start(Job job, void* argument) {
    wait();
    if (!thread_.joinable()) {
      process_ = process_id();
      thread_ = std::thread{&WorkerThread::thread_main, this};
    }
    job_ = job;
    argument_ = argument;
    set_state(busy);
  }

  // Returns once the last job has finished.
  LAMINA_NOINLINE void wait() {
    if (!has_thread() && state_ == busy) run_job();
    sleep_while(state_, busy);
  }

 private:
  enum State : std::uint32_t { idle, busy, closing };

  // Returns whether the thread exists in this process. After a fork, the parent's thread can be
  // neither joined nor detached, so its handle is overwritten without running its destructor.
  bool has_thread() {
    if (thread_.joinable() && process_ != process_id()) std::construct_at(&thread_);
    return thread_.joinable();
  }

  void set_state(State state) {
    state_ = state;
    wake_all(state_);
  }

  void run_job() {
    job_(argument_);
    set_state(idle);
  }

  void thread_main() {
    while (true) {
      sleep_while(state_, idle);
      if (state_ == closing) return;
      run_job();
    }
  }

  std::atomic<std::uint32_t> state_{idle};
  Job job_ = nullptr;
  void* argument_ = nullptr;
  // `process_` is the id of the process that started the thread.
  std::int64_t process_ = 0;
  std::thread thread_;
};

}  // namespace lamina::inline LAMINA_ISA::detail
