#pragma once

#include "lamina/core/threads.hpp"

namespace support {

// Sets the number of threads, and restores the default when the scope ends.
class ScopedThreads {
 public:
  explicit ScopedThreads(int count) { lamina::set_num_threads(count); }
  ~ScopedThreads() { lamina::set_num_threads(0); }
  ScopedThreads(const ScopedThreads&) = delete;
  ScopedThreads& operator=(const ScopedThreads&) = delete;
};

}  // namespace support
