// The cores that a process may run on. Only Linux says; elsewhere it is all of them.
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

// For each core that a host can have, 1 if it is in the set and 0 if not.
using Cores = std::vector<int>;
inline constexpr std::size_t most_cores = 1024;

inline Cores allowed_cores([[maybe_unused]] bool of_parent = false) {
  Cores cores(most_cores);
#if defined(LAMINA_HAS_LINUX)
  cpu_set_t set;
  if (sched_getaffinity(of_parent ? getppid() : 0, sizeof(set), &set) == 0) {
    for (std::size_t core = 0; core < most_cores; ++core) cores[core] = CPU_ISSET(core, &set);
    return cores;
  }
#endif
  const std::size_t count = std::thread::hardware_concurrency();
  std::fill_n(cores.begin(), std::clamp(count, std::size_t{1}, most_cores), 1);
  return cores;
}

#if defined(LAMINA_HAS_LINUX)
// The main thread's cores and this thread's. A thread that is tied to one core may be the first to
// ask, and must not confine the whole pool.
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

// Lets this thread run on all of those.
inline void allow_cores_of_process() {
#if defined(LAMINA_HAS_LINUX)
  if (cpu_set_t set; get_cores_of_process(set)) sched_setaffinity(0, sizeof(set), &set);
#endif
}

// For this thread and those that it starts later. It does nothing if the system refuses.
inline void allow_cores([[maybe_unused]] const Cores& cores) {
#if defined(LAMINA_HAS_LINUX)
  cpu_set_t set;
  CPU_ZERO(&set);
  for (std::size_t core = 0; core < most_cores; ++core) {
    if (cores[core] != 0) CPU_SET(core, &set);
  }
  sched_setaffinity(0, sizeof(set), &set);
#endif
}

}  // namespace lamina::inline LAMINA_ISA::detail
