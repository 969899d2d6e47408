// Reads and sets a thread's floating-point mode, in order to flush denormal numbers to zero during
// a forward or backward pass and an optimiser's update.
#pragma once

#include <cstdint>

#include "lamina/core/platform/eigen.hpp"
#include "lamina/core/platform/system.hpp"

#if defined(LAMINA_HAS_X86)
#include <xmmintrin.h>
#endif

namespace lamina::inline LAMINA_ISA::detail {

// `FloatMode` holds a thread's floating-point control register, which includes the rounding mode.
// `flush_mode` has the bits of it that make the processor treat denormal numbers as zero.
#if defined(LAMINA_HAS_X86)
using FloatMode = unsigned;
// These are the flush-to-zero and denormals-are-zero bits of the MXCSR register.
inline constexpr FloatMode flush_mode = 0x8040;
inline FloatMode float_mode() { return _mm_getcsr(); }
inline void set_float_mode(FloatMode value) { _mm_setcsr(value); }
#elif defined(__aarch64__) && defined(LAMINA_HAS_GNU)
using FloatMode = std::uint64_t;
// This value is the FZ bit of the FPCR register.
inline constexpr FloatMode flush_mode = FloatMode{1} << 24;
inline FloatMode float_mode() {
  FloatMode value = 0;
  asm volatile("mrs %0, fpcr" : "=r"(value));
  return value;
}
inline void set_float_mode(FloatMode value) {
  asm volatile("msr fpcr, %0" : : "r"(value) : "memory");
}
#else
using FloatMode = unsigned;
inline constexpr FloatMode flush_mode = 0;
inline FloatMode float_mode() { return 0; }
inline void set_float_mode(FloatMode /*value*/) {}
#endif

// Treats denormal numbers as zero on this thread, and restores the caller's mode when the scope
// ends. Weights and Adam's moments decay into the denormal range, where some processors are a
// hundred times slower.
class FlushDenormals {
 public:
  FlushDenormals() {
    if (changed_) set_float_mode(before_ | flush_mode);
  }
  ~FlushDenormals() {
    if (changed_) set_float_mode(before_);
  }
  FlushDenormals(const FlushDenormals&) = delete;
  FlushDenormals& operator=(const FlushDenormals&) = delete;

 private:
  FloatMode before_ = float_mode();
  bool changed_ = (before_ & flush_mode) != flush_mode;
};

}  // namespace lamina::inline LAMINA_ISA::detail
