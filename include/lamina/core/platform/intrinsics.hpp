// The few operations on registers that are much faster than Eigen's. Each works in place, and
// returns whether it knows the kind of register.
#pragma once

#include "lamina/core/platform/compiler.hpp"

#if defined(LAMINA_HAS_X86) && defined(__AVX__) && !defined(__CUDA_ARCH__)
#include <immintrin.h>
#endif

namespace lamina::inline LAMINA_ISA::detail {

LAMINA_BEGIN_INTRINSICS

LAMINA_INLINE bool take_root(const void* /*lanes*/) { return false; }
LAMINA_INLINE bool transpose_wide(const void* /*rows*/) { return false; }

// NOLINTBEGIN(modernize-avoid-c-arrays, portability-simd-intrinsics)
#if defined(LAMINA_HAS_X86) && defined(__AVX__) && !defined(__CUDA_ARCH__)
// Eigen refines an estimate, which takes a dozen instructions and is less exact.
LAMINA_INLINE bool take_root(__m256* lanes) {
  *lanes = _mm256_sqrt_ps(*lanes);
  return true;
}
#endif

#if defined(LAMINA_HAS_X86) && defined(__AVX512F__) && !defined(__CUDA_ARCH__)
LAMINA_INLINE bool take_root(__m512* lanes) {
  *lanes = _mm512_sqrt_ps(*lanes);
  return true;
}

// Eigen goes through the halves of the registers, which takes more of them than there are.
LAMINA_INLINE bool transpose_wide(__m512* rows) {
  // First the squares of four by four within each quarter of a register, and then the quarters.
  __m512 fours[16];
  LAMINA_UNROLL
  for (int i = 0; i < 16; i += 4) {
    const __m512 a = _mm512_unpacklo_ps(rows[i], rows[i + 1]);
    const __m512 b = _mm512_unpackhi_ps(rows[i], rows[i + 1]);
    const __m512 c = _mm512_unpacklo_ps(rows[i + 2], rows[i + 3]);
    const __m512 d = _mm512_unpackhi_ps(rows[i + 2], rows[i + 3]);
    fours[i] = _mm512_shuffle_ps(a, c, 0x44);
    fours[i + 1] = _mm512_shuffle_ps(a, c, 0xEE);
    fours[i + 2] = _mm512_shuffle_ps(b, d, 0x44);
    fours[i + 3] = _mm512_shuffle_ps(b, d, 0xEE);
  }
  LAMINA_UNROLL
  for (int i = 0; i < 4; ++i) {
    const __m512 a = _mm512_shuffle_f32x4(fours[i], fours[i + 4], 0x88);
    const __m512 b = _mm512_shuffle_f32x4(fours[i], fours[i + 4], 0xDD);
    const __m512 c = _mm512_shuffle_f32x4(fours[i + 8], fours[i + 12], 0x88);
    const __m512 d = _mm512_shuffle_f32x4(fours[i + 8], fours[i + 12], 0xDD);
    rows[i] = _mm512_shuffle_f32x4(a, c, 0x88);
    rows[i + 4] = _mm512_shuffle_f32x4(b, d, 0x88);
    rows[i + 8] = _mm512_shuffle_f32x4(a, c, 0xDD);
    rows[i + 12] = _mm512_shuffle_f32x4(b, d, 0xDD);
  }
  return true;
}
#endif
// NOLINTEND(modernize-avoid-c-arrays, portability-simd-intrinsics)

LAMINA_END_INTRINSICS

}  // namespace lamina::inline LAMINA_ISA::detail
