// The count of fixed-point results that did not fit.
#pragma once

#include <cstdint>

#include "lamina/core/error.hpp"

namespace lamina {
namespace detail {

// All the overflows that the calling thread has ever had, with those of the threads that worked for
// it. It only grows, so counters can nest and overlap without knowing of each other.
inline std::int64_t& overflows_of_thread() {
  static thread_local std::int64_t count = 0;
  return count;
}

LAMINA_HOST_DEVICE inline void note_overflow() {
#if !defined(__CUDA_ARCH__)
  ++overflows_of_thread();
#endif
}

}  // namespace detail

/// Counts the `Fixed` results that saturate, or had no value, in the work that one thread asks for
/// from now on. That includes what Lamina's other threads do for it, and nothing else.
class OverflowCounter {
 public:
  /// The overflows so far. Throws on any thread but the one that made the counter.
  std::int64_t count() const {
    if (total_ != &detail::overflows_of_thread()) {
      detail::fail("an OverflowCounter can be read only on the thread that made it");
    }
    return *total_ - start_;
  }

 private:
  const std::int64_t* total_ = &detail::overflows_of_thread();
  std::int64_t start_ = *total_;
};

}  // namespace lamina
