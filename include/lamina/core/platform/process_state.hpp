// The variables of which a process has one copy, however many of its libraries include Lamina.
//
// They have default visibility, so the dynamic linker merges them under -fvisibility=hidden too.
// They are plain data, set before any code runs and never destroyed, so files that are built for
// different instruction sets share them, and a model may use them before and after main().
#pragma once

#include <array>
#include <atomic>
#include <csignal>
#include <cstdint>
#include <ctime>

#include "lamina/core/platform/system.hpp"

#if defined(LAMINA_HAS_POSIX) && defined(LAMINA_HAS_GNU)
#define LAMINA_VISIBLE [[gnu::visibility("default")]]
#else
#define LAMINA_VISIBLE
#endif

// Libraries that were built with different releases may meet in a process, so a change to the
// layout or the meaning of anything here needs a new version. cmake/package/core.cmake names the
// outer namespace, to export it from programs.
namespace lamina_process::inline version_1 {

// The count given to set_num_threads, and the default once it is known. Each is 0 until then.
LAMINA_VISIBLE inline constinit std::atomic<int> chosen_threads{0};
LAMINA_VISIBLE inline constinit std::atomic<int> default_threads{0};

// A thread of the pool. The two halves are in different cache lines, because the thread polls the
// first while the callers of parallel loops compete for the second.
struct Worker {
  enum State : std::uint32_t { idle, asleep, offered, running, awaited };

  alignas(64) std::atomic<std::uint32_t> state{idle};
  void* loop = nullptr;
  std::int64_t first_part = 0;

  // Only the caller that has reserved the worker may offer it a loop, or use the rest of this half.
  alignas(64) std::atomic<bool> reserved{false};
  bool started = false;
  Worker* next = nullptr;  // in that caller's list
};

LAMINA_VISIBLE inline constinit std::array<Worker, 1023> workers{};
LAMINA_VISIBLE inline constinit std::atomic<bool> has_fork_handler{false};

// All the fixed-point overflows that this thread has ever had, with those of the threads that
// worked for it. It only grows, so counters can nest and overlap without knowing of each other.
LAMINA_VISIBLE inline constinit thread_local std::int64_t overflows = 0;

#if defined(LAMINA_HAS_POSIX)
using SignalHandling = struct sigaction;
#else
using SignalHandling = void (*)(int);
#endif

// What DeferredSignals knows of SIGINT and SIGTERM. The lock guards `users` and `before`.
struct Interrupts {
  std::atomic<std::uint32_t> locked{0};
  int users = 0;
  std::array<SignalHandling, 2> before{};
  std::atomic<int> pending{0};
  std::atomic<std::time_t> first_heard{0};
};

LAMINA_VISIBLE inline constinit Interrupts interrupts{};

// The lamina::detail::cuda::Runtime, once there is one.
LAMINA_VISIBLE inline constinit std::atomic<void*> cuda_runtime{nullptr};

struct MpiSession {
  bool ours = false;  // to finalise
  bool failed = false;
  bool has_exit_handler = false;
  int open_worlds = 0;
};

LAMINA_VISIBLE inline constinit MpiSession mpi_session{};

}  // namespace lamina_process::inline version_1
