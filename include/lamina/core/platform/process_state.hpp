// Defines the global variables of which a process must have exactly one copy, however many of its
// shared libraries include Lamina. Any static variable elsewhere in Lamina must be one that each
// library can safely have for itself, such as a cache.
//
// These variables have default visibility, so the dynamic linker merges them even under
// -fvisibility=hidden. They are plain data, outside the namespace of the instruction set, so files
// that are built with different -march share them. They are initialised before any code runs and
// never destroyed, so a model may be used before and after main().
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

// Libraries that were built with different releases of Lamina may be loaded into one process. So
// any change to the layout or the meaning of these variables needs a new version in the namespace's
// name. cmake/package/core.cmake names the outer namespace, in order to export it from executables.
namespace lamina_process::inline version_2 {

// These hold the count given to `set_num_threads`, and the cached default. Each is 0 until it is
// set.
LAMINA_VISIBLE inline constinit std::atomic<int> chosen_threads{0};
LAMINA_VISIBLE inline constinit std::atomic<int> default_threads{0};

// `Worker` is the state of one thread of the pool in backend/cpu/thread_pool.hpp. Its two groups of
// members are in different cache lines, because the worker polls the first group while the callers
// of parallel loops compete for the second.
struct Worker {
  // An `idle` worker polls for work, and one that is `asleep` must be woken. A caller sets
  // `offered`, and the worker accepts by setting `running`. `awaited` means that the worker is
  // still running, and that the caller is asleep until it finishes.
  enum State : std::uint32_t { idle, asleep, offered, running, awaited };

  alignas(64) std::atomic<std::uint32_t> state{idle};
  // These are the `ParallelLoop` on offer, and the part of it that the worker should try first.
  void* loop = nullptr;
  std::int64_t first_part = 0;

  // Only the caller that has set `reserved` may offer the worker a loop, or use the members below.
  alignas(64) std::atomic<bool> reserved{false};
  bool started = false;
  // `next` links the workers that one caller has reserved.
  Worker* next = nullptr;
};

LAMINA_VISIBLE inline constinit std::array<Worker, 1023> workers{};
LAMINA_VISIBLE inline constinit std::atomic<bool> has_fork_handler{false};

// `overflows` counts all the fixed-point overflows of this thread, including those in work that
// other threads did for it. It only grows, so `OverflowCounter`s can nest and overlap freely.
LAMINA_VISIBLE inline constinit thread_local std::int64_t overflows = 0;

#if defined(LAMINA_HAS_POSIX)
using SignalHandling = struct sigaction;
#else
using SignalHandling = void (*)(int);
#endif

// `Interrupts` is the state of `DeferredSignals` (signals.hpp), which postpones SIGINT and SIGTERM.
struct Interrupts {
  // This lock guards `users` and `previous_handlers`.
  std::atomic<std::uint32_t> locked{0};
  // `users` counts the `DeferredSignals` objects that exist.
  int users = 0;
  std::array<SignalHandling, 2> previous_handlers{};
  // These are the latest signal that has been deferred, or 0, and the time of the first one.
  std::atomic<int> pending{0};
  std::atomic<std::time_t> first_signal_time{0};
};

LAMINA_VISIBLE inline constinit Interrupts interrupts{};

// `cuda_runtime` points to the `lamina::detail::cuda::Runtime`, and is null until that is created.
LAMINA_VISIBLE inline constinit std::atomic<void*> cuda_runtime{nullptr};

// Records what must be done about MPI when the process exits (see distributed/mpi/session.hpp).
struct MpiSession {
  // `initialised_by_lamina` is true if Lamina initialised MPI, and must therefore finalise it.
  bool initialised_by_lamina = false;
  // If this is true at exit, the whole MPI job is aborted.
  bool failed = false;
  bool has_exit_handler = false;
  int open_worlds = 0;
};

LAMINA_VISIBLE inline constinit MpiSession mpi_session{};

}  // namespace lamina_process::inline version_2
