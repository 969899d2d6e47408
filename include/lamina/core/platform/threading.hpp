// Provides the system calls that Lamina's threads need: starting a thread, sleeping and waking, and
// detecting a fork.
#pragma once

#include <atomic>
#include <cstdint>
#include <system_error>
#include <thread>

#include "lamina/core/platform/compiler.hpp"
#include "lamina/core/platform/shared_library.hpp"
#include "lamina/core/platform/system.hpp"

#if defined(LAMINA_HAS_POSIX)
#include <pthread.h>
#include <unistd.h>

#include <csignal>
#include <initializer_list>
#endif
#if defined(LAMINA_HAS_LINUX)
#include <sys/syscall.h>
#endif
#if defined(LAMINA_HAS_X86)
#include <emmintrin.h>
#endif

// On a system without futexes, such as Windows, libstdc++ 12's `std::atomic::wait` tests the value
// before it takes its lock. It can therefore miss a notification, and sleep for ever.
#if defined(__GLIBCXX__) && !defined(_GLIBCXX_HAVE_PLATFORM_WAIT)
#define LAMINA_SLEEPS_ON_CONDITION_VARIABLE
#include <array>
#include <condition_variable>
#include <mutex>
#endif

namespace lamina::inline LAMINA_ISA::detail {

// Tells the processor that this thread is spinning, which frees resources for another hardware
// thread on the same core.
inline void pause_core() {
#if defined(LAMINA_HAS_X86)
  _mm_pause();
#elif defined(__aarch64__) && defined(LAMINA_HAS_GNU)
  asm volatile("yield");
#endif
}

// `sleep_while` blocks until `word` differs from `value`. Whoever changes `word` must then call
// `wake_all`.
//
// On Linux these use a futex directly and not `std::atomic::wait`. The standard library counts
// waiters in a static table, and a program and a library that it loads each have their own copy of
// that table, so one could fail to wake the other's threads.
#if defined(LAMINA_HAS_LINUX) && defined(SYS_futex)
inline void sleep_while(const std::atomic<std::uint32_t>& word, std::uint32_t value) {
  constexpr int futex_wait_private = 128;
  while (word.load(std::memory_order_acquire) == value) {
    syscall(SYS_futex, &word, futex_wait_private, value, nullptr);
  }
}
inline void wake_all(std::atomic<std::uint32_t>& word) {
  constexpr int futex_wake_private = 129;
  syscall(SYS_futex, &word, futex_wake_private, INT32_MAX);
}
#elif defined(LAMINA_SLEEPS_ON_CONDITION_VARIABLE)
struct Sleepers {
  std::mutex mutex;
  std::condition_variable changed;
};

// Words share a few condition variables. Those are never destroyed, since the pool's workers are
// still asleep when the process ends.
inline Sleepers& sleepers_on(const std::atomic<std::uint32_t>& word) {
  static auto& table = *new std::array<Sleepers, 17>;
  return table[reinterpret_cast<std::uintptr_t>(&word) % table.size()];
}
inline void sleep_while(const std::atomic<std::uint32_t>& word, std::uint32_t value) {
  Sleepers& sleepers = sleepers_on(word);
  std::unique_lock lock{sleepers.mutex};
  while (word.load(std::memory_order_acquire) == value) sleepers.changed.wait(lock);
}
inline void wake_all(std::atomic<std::uint32_t>& word) {
  Sleepers& sleepers = sleepers_on(word);
  const std::lock_guard lock{sleepers.mutex};
  sleepers.changed.notify_all();
}
#else
inline void sleep_while(const std::atomic<std::uint32_t>& word, std::uint32_t value) {
  word.wait(value);
}
inline void wake_all(std::atomic<std::uint32_t>& word) { word.notify_all(); }
#endif

// Starts a thread that is never joined, or does nothing if the system cannot create one. The thread
// blocks every signal except those for its own faults and for profiling. Otherwise, if the program
// later blocked a signal in order to wait for it, the signal could be delivered to this thread and
// end the process.
inline void start_detached(void* (*function)(void*), void* argument) {
  keep_loaded(function);
#if defined(LAMINA_HAS_POSIX)
  sigset_t blocked;
  sigfillset(&blocked);
  for (const int kind : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS, SIGPROF}) {
    sigdelset(&blocked, kind);
  }
  sigset_t before;
  pthread_sigmask(SIG_BLOCK, &blocked, &before);
  pthread_t thread{};
  if (pthread_create(&thread, nullptr, function, argument) == 0) pthread_detach(thread);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
#else
  try {
    std::thread{function, argument}.detach();
  } catch (const std::system_error&) {
    return;
  }
#endif
}

// Registers `handler` to run in the child process of every later fork.
inline void call_in_forked_children([[maybe_unused]] void (*handler)()) {
#if defined(LAMINA_HAS_POSIX)
  keep_loaded(handler);
  pthread_atfork(nullptr, nullptr, handler);
#endif
}

// Returns a number that changes in the child process of a fork. It is 0 on a system without fork.
inline std::int64_t process_id() {
#if defined(LAMINA_HAS_POSIX)
  return getpid();
#else
  return 0;
#endif
}

}  // namespace lamina::inline LAMINA_ISA::detail
