#pragma once

#include <atomic>
#include <concepts>
#include <thread>

#include "lamina/backend/cpu/parallel.hpp"

namespace support {

// Calls body(part) on each of `threads` threads: part 0 on the caller, and the others on the
// pool's. No part begins until all have a thread, so it never returns if the pool has too few.
void on_each_thread(int threads, const std::invocable<lamina::Index> auto& body) {
  namespace cpu = lamina::detail::cpu;
  // Any stronger order would hide the parts' races from a sanitizer.
  std::atomic<int> arrived{0};
  const auto meet = [&](lamina::detail::Range /*items*/, lamina::Index part) {
    arrived.fetch_add(1, std::memory_order_relaxed);
    while (arrived.load(std::memory_order_relaxed) < threads) std::this_thread::yield();
    body(part);
  };
  cpu::parallel_for({.threads = threads}, threads, cpu::least_for_a_thread, meet);
}

}  // namespace support
