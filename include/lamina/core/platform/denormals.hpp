#pragma once

#include <cstdint>

#include "lamina/core/platform/eigen.hpp"
#include "lamina/core/platform/system.hpp"

#if defined(LAMINA_HAS_X86)
#include <xmmintrin.h>
#endif

namespace lamina::detail {

// Treats denormal numbers as zero on this thread until the scope ends. Weights and Adam's moments
// decay into that range, where some processors are a hundred times slower.
class FlushDenormals {
 public:
  explicit FlushDenormals(bool wanted = true) : before_(mode()), changed_(wanted && !active()) {
    if (changed_) set_mode(before_ | flush);
  }
  ~FlushDenormals() {
    if (changed_) set_mode(before_);
  }
  FlushDenormals(const FlushDenormals&) = delete;
  FlushDenormals& operator=(const FlushDenormals&) = delete;

  static bool active() { return (mode() & flush) == flush; }

 private:
#if defined(LAMINA_HAS_X86)
  using Mode = unsigned;
  static constexpr Mode flush = 0x8040;  // flush-to-zero and denormals-are-zero in MXCSR
  static Mode mode() { return _mm_getcsr(); }
  static void set_mode(Mode value) { _mm_setcsr(value); }
#elif defined(__aarch64__) && defined(LAMINA_HAS_GNU)
  using Mode = std::uint64_t;
  static constexpr Mode flush = Mode{1} << 24;  // FZ in FPCR
  static Mode mode() {
    Mode value = 0;
    asm volatile("mrs %0, fpcr" : "=r"(value));
    return value;
  }
  static void set_mode(Mode value) { asm volatile("msr fpcr, %0" : : "r"(value) : "memory"); }
#else
  using Mode = unsigned;
  static constexpr Mode flush = 0;
  static Mode mode() { return 0; }
  static void set_mode(Mode /*value*/) {}
#endif

  Mode before_;
  bool changed_;
};

}  // namespace lamina::detail
