#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <thread>

#include "lamina/core/platform/threading.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// A thread that does one job at a time for its owner. It starts with the first, and again in the
// child of a fork, where a job that was not finished is done again.
class WorkerThread {
 public:
  using Job = void (*)(void*) noexcept;

  WorkerThread() = default;
  WorkerThread(const WorkerThread&) = delete;
  WorkerThread& operator=(const WorkerThread&) = delete;

  ~WorkerThread() {
    if (!has_thread()) return;
    sleep_while(state_, busy);
    set(closing);
    thread_.join();
  }

  void start(Job job, void* argument) {
    wait();
    if (!thread_.joinable()) {
      process_ = process_id();
      thread_ = std::thread{&WorkerThread::serve, this};
    }
    job_ = job;
    argument_ = argument;
    set(busy);
  }

  void wait() {
    if (!has_thread() && state_ == busy) work();
    sleep_while(state_, busy);
  }

 private:
  enum State : std::uint32_t { idle, busy, closing };

  // A parent's thread can be neither joined nor detached, so its handle is overwritten.
  bool has_thread() {
    if (thread_.joinable() && process_ != process_id()) std::construct_at(&thread_);
    return thread_.joinable();
  }

  void set(State state) {
    state_ = state;
    wake_all(state_);
  }

  void work() {
    job_(argument_);
    set(idle);
  }

  void serve() {
    while (true) {
      sleep_while(state_, idle);
      if (state_ == closing) return;
      work();
    }
  }

  std::atomic<std::uint32_t> state_{idle};
  Job job_ = nullptr;
  void* argument_ = nullptr;
  std::int64_t process_ = 0;  // that started the thread
  std::thread thread_;
};

}  // namespace lamina::inline LAMINA_ISA::detail
