// Reads and sets the CPU affinity, which is the set of cores that a thread may run on. Only Linux
// is supported. On other systems every core counts as allowed, and setting the affinity does
// nothing.
#pragma once

#include <algorithm>
#include <cstddef>
#include <thread>
#include <vector>

#include "lamina/core/platform/compiler.hpp"
#include "lamina/core/platform/system.hpp"

#if defined(LAMINA_HAS_LINUX)
#include <sched.h>
#include <unistd.h>
#endif

namespace lamina::inline LAMINA_ISA::detail {

// `Cores` is a set of cores. It has `max_cores` entries, each 1 if that core is in the set and 0 if
// not.
using Cores = std::vector<int>;
inline constexpr std::size_t max_cores = 1024;

// Returns the cores that this thread may run on, or those of the parent process.
LAMINA_LAZY Cores allowed_cores([[maybe_unused]] bool of_parent = false) {
  Cores cores(max_cores);
#if defined(LAMINA_HAS_LINUX)
  cpu_set_t set;
  if (sched_getaffinity(of_parent ? getppid() : 0, sizeof(set), &set) == 0) {
    for (std::size_t core = 0; core < max_cores; ++core) cores[core] = CPU_ISSET(core, &set);
    return cores;
  }
#endif
  const std::size_t count = std::thread::hardware_concurrency();
  std::fill_n(cores.begin(), std::clamp(count, std::size_t{1}, max_cores), 1);
  return cores;
}

#if defined(LAMINA_HAS_LINUX)
// Stores the union of this thread's cores and the main thread's in `set`, and returns whether it
// succeeded. This thread's cores alone would not do: a thread that is pinned to one core may be the
// first to ask, and would then confine the whole thread pool to that core.
inline bool get_cores_of_process(cpu_set_t& set) {
  cpu_set_t of_main;
  if (sched_getaffinity(0, sizeof(set), &set) != 0) return false;
  if (sched_getaffinity(getpid(), sizeof(of_main), &of_main) == 0) CPU_OR(&set, &set, &of_main);
  return true;
}
#endif

inline int count_cores_of_process() {
#if defined(LAMINA_HAS_LINUX)
  if (cpu_set_t set; get_cores_of_process(set)) return CPU_COUNT(&set);
#endif
  return (std::max)(static_cast<int>(std::thread::hardware_concurrency()), 1);
}

// Lets this thread run on the main thread's cores as well as its own.
inline void allow_cores_of_process() {
#if defined(LAMINA_HAS_LINUX)
  if (cpu_set_t set; get_cores_of_process(set)) sched_setaffinity(0, sizeof(set), &set);
#endif
}

// Sets the affinity of this thread, which the threads that it starts later inherit. A failure is
// ignored.
inline void allow_cores([[maybe_unused]] const Cores& cores) {
#if defined(LAMINA_HAS_LINUX)
  cpu_set_t set;
  CPU_ZERO(&set);
  for (std::size_t core = 0; core < max_cores; ++core) {
    if (cores[core] != 0) CPU_SET(core, &set);
  }
  sched_setaffinity(0, sizeof(set), &set);
#endif
}

}  // namespace lamina::inline LAMINA_ISA::detail
