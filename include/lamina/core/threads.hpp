// How many threads the CPU back end uses.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdlib>

#include "lamina/core/error.hpp"
#include "lamina/core/platform/cpu_quota.hpp"
#include "lamina/core/platform/openmp.hpp"

namespace lamina {
namespace detail {

inline std::atomic<int> chosen_threads{0};

}  // namespace detail

/// Sets how many threads CPU work may use, in the whole process; 0 restores the default. Throws if
/// `count` is negative.
inline void set_num_threads(int count) {
  if (count < 0) detail::fail("set_num_threads needs a count of 0 or more, not ", count);
  detail::chosen_threads.store(count, std::memory_order_relaxed);
}

/// How many threads CPU work may use: the count given to `set_num_threads` or to OpenMP, or else
/// the cores that the affinity mask and the container's quota allow. Without OpenMP it is 1.
LAMINA_NOINLINE inline int get_num_threads() {
#if defined(LAMINA_HAS_OPENMP)
  const int chosen = detail::chosen_threads.load(std::memory_order_relaxed);
  if (chosen > 0) return chosen;
  static const int cores = detail::openmp_cores();
  static const int allowed =
      std::getenv("OMP_NUM_THREADS") != nullptr ? cores : (std::min)(cores, detail::cpu_quota());
  const int wanted = detail::openmp_threads();
  return wanted == cores ? allowed : wanted;
#else
  return 1;
#endif
}

}  // namespace lamina
