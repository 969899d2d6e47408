// Defers SIGINT and SIGTERM, so that a training run can save a checkpoint before they end the
// process.
#pragma once

#include <array>
#include <csignal>
#include <cstddef>
#include <ctime>
#include <exception>

#include "lamina/core/platform/process_state.hpp"
#include "lamina/core/platform/shared_library.hpp"
#include "lamina/core/platform/system.hpp"
#include "lamina/core/platform/threading.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// While any object of this class exists, SIGINT and SIGTERM are only recorded, and the training
// loop polls for them with `pending_signal`. The last object to be destroyed restores the program's
// own handlers and raises the recorded signal. It does not raise it while an exception is
// propagating, so that the error can be reported. A signal that the program ignores stays ignored.
class DeferredSignals {
 public:
  static constexpr std::array<int, 2> kinds{SIGINT, SIGTERM};

  DeferredSignals() {
    // The handler must stay loaded, since a run in another shared library may outlast this one.
    keep_loaded(handle);
    const Lock lock;
    if (shared().users++ > 0) return;
    for (std::size_t i = 0; i < kinds.size(); ++i) {
      shared().previous_handlers[i] = intercept(kinds[i]);
    }
  }
  DeferredSignals(const DeferredSignals&) = delete;
  DeferredSignals& operator=(const DeferredSignals&) = delete;

  ~DeferredSignals() {
    {
      const Lock lock;
      if (--shared().users > 0) return;
      for (std::size_t i = 0; i < kinds.size(); ++i) {
        restore(kinds[i], shared().previous_handlers[i]);
      }
    }
    const int kind = shared().pending.exchange(0);
    if (kind != 0 && std::uncaught_exceptions() == exceptions_before_) std::raise(kind);
  }

  // Returns the signal that has been deferred, or 0 if there is none.
  static int pending_signal() { return shared().pending; }
  // Records a signal as if this process had received it.
  static void defer(int kind) {
    if (shared().pending.exchange(kind) == 0) shared().first_signal_time = std::time(nullptr);
  }

 private:
  using Handling = lamina_process::SignalHandling;

  static lamina_process::Interrupts& shared() { return lamina_process::interrupts; }

  // Guards the process-wide state. That state must be plain data, which a `std::mutex` is not on
  // every system.
  struct Lock {
    Lock() {
      while (shared().locked.exchange(1) == 1) sleep_while(shared().locked, 1);
    }
    Lock(const Lock&) = delete;
    Lock& operator=(const Lock&) = delete;
    ~Lock() {
      shared().locked = 0;
      wake_all(shared().locked);
    }
  };

  // This is the signal handler. A SIGINT that comes about two seconds or more after the first
  // signal ends the process at once, since the user evidently does not want to wait. An earlier one
  // does not, because some programs send a signal twice in quick succession.
  static void handle(int kind) {
    defer(kind);
    if (kind != SIGINT || std::time(nullptr) < shared().first_signal_time + 2) return;
    std::signal(kind, SIG_DFL);
    std::raise(kind);
  }

#if defined(LAMINA_HAS_POSIX)
  static Handling intercept(int kind) {
    Handling before{};
    sigaction(kind, nullptr, &before);
    Handling ours{};
    ours.sa_handler = handle;
    ours.sa_flags = SA_RESTART;
    if (before.sa_handler != SIG_IGN) sigaction(kind, &ours, nullptr);
    return before;
  }
  static void restore(int kind, const Handling& before) { sigaction(kind, &before, nullptr); }
#else
  // Windows resets a signal's handler before calling it, so this handler installs itself again.
  static void reinstall_and_handle(int kind) {
    std::signal(kind, reinstall_and_handle);
    handle(kind);
  }

  static Handling intercept(int kind) {
    const Handling before = std::signal(kind, reinstall_and_handle);
    if (before == SIG_IGN) std::signal(kind, SIG_IGN);
    return before;
  }
  static void restore(int kind, Handling before) { std::signal(kind, before); }
#endif

  int exceptions_before_ = std::uncaught_exceptions();
};

}  // namespace lamina::inline LAMINA_ISA::detail
