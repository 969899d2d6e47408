// Puts off SIGINT and SIGTERM, so that a run can save itself before they end the process.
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

// While any of these lives, the two signals are only noted. The last to go puts the program's own
// handling back, and raises what was noted, unless an exception has something to say first. A
// signal that was ignored stays so.
class DeferredSignals {
 public:
  static constexpr std::array<int, 2> kinds{SIGINT, SIGTERM};

  DeferredSignals() {
    keep_loaded(hear);  // another library's run may outlast this one
    const Lock lock;
    if (shared().users++ > 0) return;
    for (std::size_t i = 0; i < kinds.size(); ++i) shared().before[i] = intercept(kinds[i]);
  }
  DeferredSignals(const DeferredSignals&) = delete;
  DeferredSignals& operator=(const DeferredSignals&) = delete;

  ~DeferredSignals() {
    {
      const Lock lock;
      if (--shared().users > 0) return;
      for (std::size_t i = 0; i < kinds.size(); ++i) restore(kinds[i], shared().before[i]);
    }
    const int kind = shared().pending.exchange(0);
    if (kind != 0 && std::uncaught_exceptions() == exceptions_before_) std::raise(kind);
  }

  // 0 if there has been none.
  static int noted() { return shared().pending; }
  static void note(int kind) {
    if (shared().pending.exchange(kind) == 0) shared().first_heard = std::time(nullptr);
  }

 private:
  using Handling = lamina_process::SignalHandling;

  static lamina_process::Interrupts& shared() { return lamina_process::interrupts; }

  // A std::mutex is not plain data on every system, so the shared state has none.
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

  // Some programs send a signal twice at once, but a later Ctrl-C is someone who will not wait.
  static void hear(int kind) {
    note(kind);
    if (kind != SIGINT || std::time(nullptr) < shared().first_heard + 2) return;
    std::signal(kind, SIG_DFL);
    std::raise(kind);
  }

#if defined(LAMINA_HAS_POSIX)
  static Handling intercept(int kind) {
    Handling before{};
    sigaction(kind, nullptr, &before);
    Handling ours{};
    ours.sa_handler = hear;
    ours.sa_flags = SA_RESTART;
    if (before.sa_handler != SIG_IGN) sigaction(kind, &ours, nullptr);
    return before;
  }
  static void restore(int kind, const Handling& before) { sigaction(kind, &before, nullptr); }
#else
  // Windows forgets a handler as it calls it.
  static void hear_and_stay(int kind) {
    std::signal(kind, hear_and_stay);
    hear(kind);
  }

  static Handling intercept(int kind) {
    const Handling before = std::signal(kind, hear_and_stay);
    if (before == SIG_IGN) std::signal(kind, SIG_IGN);
    return before;
  }
  static void restore(int kind, Handling before) { std::signal(kind, before); }
#endif

  int exceptions_before_ = std::uncaught_exceptions();
};

}  // namespace lamina::inline LAMINA_ISA::detail
