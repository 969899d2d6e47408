// What the thread pool needs of the system: to start a thread, to wait, and to hear of a fork.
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

namespace lamina::inline LAMINA_ISA::detail {

// Tells the core that this thread is polling, which leaves more to another thread on that core.
inline void pause_core() {
#if defined(LAMINA_HAS_X86)
  _mm_pause();
#elif defined(__aarch64__) && defined(LAMINA_HAS_GNU)
  asm volatile("yield");
#endif
}

// sleep_while returns once `word` is not `value`. Whoever changes it must then call wake_all.
//
// Linux is called directly. The standard library counts the waiters in a table of its own, of which
// a program and a library that it opens have one each, so one would not wake the other's threads.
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
#else
inline void sleep_while(const std::atomic<std::uint32_t>& word, std::uint32_t value) {
  word.wait(value);
}
inline void wake_all(std::atomic<std::uint32_t>& word) { word.notify_all(); }
#endif

// Starts a thread that is never joined, or does nothing if the system refuses one. The thread takes
// no signal but those of its own faults and a profiler's, so it cannot end a program that blocks a
// signal later to wait for it.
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

// Has the child of every later fork call `handler`.
inline void call_in_forked_children([[maybe_unused]] void (*handler)()) {
#if defined(LAMINA_HAS_POSIX)
  keep_loaded(handler);
  pthread_atfork(nullptr, nullptr, handler);
#endif
}

// A number that differs in the child of a fork.
inline std::int64_t process_id() {
#if defined(LAMINA_HAS_POSIX)
  return getpid();
#else
  return 0;
#endif
}

}  // namespace lamina::inline LAMINA_ISA::detail
