// Counts the fixed-point (`Fixed`) results that were out of range or undefined.
//
// Each thread has a total that only grows, and an `OverflowCounter` reports how much it has grown.
// A parallel kernel adds its worker threads' overflows to the total of the thread that called it.
#pragma once

#include <cstdint>

#include "lamina/core/error.hpp"
#include "lamina/core/platform/process_state.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail {

inline std::int64_t& overflows_of_thread() { return lamina_process::overflows; }

LAMINA_HOST_DEVICE inline void note_overflow() {
#if !defined(__CUDA_ARCH__)
  ++overflows_of_thread();
#endif
}

}  // namespace detail

/// Counts the `Fixed` results that saturate or are undefined, from the counter's construction
/// onwards. It covers the work of the thread that constructed it, including what Lamina's worker
/// threads do for that thread, and no other work.
class OverflowCounter {
 public:
  /// Returns the number of overflows so far. Throws if it is called on any thread but the one that
  /// constructed the counter.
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

}  // namespace lamina::inline LAMINA_ISA
