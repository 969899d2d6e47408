// How many threads the CPU back end uses.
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

// The count in OMP_NUM_THREADS, which is the first of a list, or 0 if it has no positive one.
inline int threads_in_environment() {
  const char* value = std::getenv("OMP_NUM_THREADS");
  const long count = value == nullptr ? 0 : std::strtol(value, nullptr, 10);
  return static_cast<int>(std::clamp<long>(count, 0, (std::numeric_limits<int>::max)()));
}

inline int find_default_threads() {
  const int asked = threads_in_environment();
  return asked > 0 ? asked : (std::min)(count_cores_of_process(), cpu_quota());
}

}  // namespace detail

/// Sets how many threads CPU work may use, in the whole process; 0 restores the default. Throws if
/// `count` is negative.
inline void set_num_threads(int count) {
  if (count < 0) detail::fail("set_num_threads needs a count of 0 or more, not ", count);
  lamina_process::chosen_threads.store(count, std::memory_order_relaxed);
}

/// How many threads CPU work may use: the count given to `set_num_threads`, or else that in
/// `OMP_NUM_THREADS`, or else the cores that the affinity mask and the container's quota allow.
LAMINA_NOINLINE inline int get_num_threads() {
  const int chosen = lamina_process::chosen_threads.load(std::memory_order_relaxed);
  if (chosen > 0) return chosen;
  // A static variable would need a lock, which another thread could hold at a fork.
  std::atomic<int>& usual = lamina_process::default_threads;
  if (int unknown = 0; usual == 0) {
    usual.compare_exchange_strong(unknown, detail::find_default_threads());
  }
  return usual;
}

}  // namespace lamina::inline LAMINA_ISA
