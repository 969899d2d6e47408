// The count of fixed-point results that did not fit.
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

}  // namespace lamina::inline LAMINA_ISA
