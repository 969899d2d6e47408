// Sets and reports how many threads the CPU backend uses.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <limits>

#include "lamina/core/error.hpp"
#include "lamina/core/platform/affinity.hpp"
#include "lamina/core/platform/cpu_quota.hpp"
#include "lamina/core/platform/process_state.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail {

// Returns the count in OMP_NUM_THREADS, or the first count if it holds a list. Returns 0 if the
// variable is not set to a positive number.
inline int threads_in_environment() {
  const char* value = std::getenv("OMP_NUM_THREADS");
  const long count = value == nullptr ? 0 : std::strtol(value, nullptr, 10);
  return static_cast<int>(std::clamp<long>(count, 0, (std::numeric_limits<int>::max)()));
}

inline int find_default_threads() {
  const int requested = threads_in_environment();
  return requested > 0 ? requested : (std::min)(count_cores_of_process(), cpu_quota());
}

}  // namespace detail

/// Sets how many threads the CPU backend may use, for the whole process. A count of 0 restores the
/// default. Throws if `count` is negative.
inline void set_num_threads(int count) {
  if (count < 0) detail::fail("set_num_threads needs a count of 0 or more, not ", count);
  lamina_process::chosen_threads.store(count, std::memory_order_relaxed);
}

/// Returns how many threads the CPU backend may use. That is the count given to `set_num_threads`,
/// or else the one in `OMP_NUM_THREADS`, or else the number of cores that the affinity mask and the
/// container's CPU quota allow.
LAMINA_NOINLINE inline int get_num_threads() {
  const int chosen = lamina_process::chosen_threads.load(std::memory_order_relaxed);
  if (chosen > 0) return chosen;
  // The default is cached in an atomic. A local static variable would be initialised under a lock,
  // which would stay locked in a child process if another thread held it during a fork.
  std::atomic<int>& cached = lamina_process::default_threads;
  if (int unknown = 0; cached == 0) {
    cached.compare_exchange_strong(unknown, detail::find_default_threads());
  }
  return cached;
}

}  // namespace lamina::inline LAMINA_ISA
