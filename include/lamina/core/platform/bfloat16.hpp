// Wraps the processor's bfloat16 instructions, and says whether they are faster than float32. A
// bfloat16 is the upper half of a float, and a word is two of them in the place of one float.
#pragma once

#include <bit>
#include <cstdint>

#include "lamina/core/platform/compiler.hpp"
#include "lamina/core/platform/eigen.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Rounds to the nearest bfloat16, with ties to even. A NaN stays a NaN.
constexpr std::uint16_t to_bfloat(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const std::uint32_t rounded = bits + 0x7FFFU + (bits >> 16U & 1U);
  return static_cast<std::uint16_t>(((bits & 0x7FFFFFFFU) > 0x7F800000U ? 0x7FC00000U : rounded) >>
                                    16U);
}

constexpr float from_bfloat(std::uint16_t bits) {
  return std::bit_cast<float>(std::uint32_t{bits} << 16U);
}

// `Vector` wraps the widest SIMD vector of floats. This is defined only if `has_bf16_instructions`
// is true. backend/cpu/gemm/bf16_product.hpp gives the meaning of each function in plain C++.
template <class Vector>
struct Bf16Instructions;

#if defined(LAMINA_HAS_GNU) && defined(LAMINA_HAS_X86) && defined(__AVX512BF16__) && \
    defined(EIGEN_VECTORIZE_AVX512) && !defined(__CUDA_ARCH__)

inline constexpr bool has_bf16_instructions = true;

// On AMD's processors, from Zen 4 on, vdpbf16ps does twice the multiply-adds of an FMA in the same
// time. On Intel's Sapphire Rapids it is slower than FMAs. The compiler's macros do not tell them
// apart, so the processor is asked.
inline bool bf16_is_faster() {
  __builtin_cpu_init();
  return __builtin_cpu_is("amd") != 0;
}

LAMINA_BEGIN_INTRINSICS
// NOLINTBEGIN(portability-simd-intrinsics)

template <class Vector>
struct Bf16Instructions {
  LAMINA_INLINE static Vector round_consecutive(Vector first, Vector second) {
    return std::bit_cast<Vector>(
        _mm512_cvtne2ps_pbh(std::bit_cast<__m512>(second), std::bit_cast<__m512>(first)));
  }

  LAMINA_INLINE static Vector round_interleaved(Vector low, Vector high) {
    // Word i takes the bfloat16s with the numbers i and 16 + i.
    const __m512i order = _mm512_setr_epi32(
        0x100000, 0x110001, 0x120002, 0x130003, 0x140004, 0x150005, 0x160006, 0x170007, 0x180008,
        0x190009, 0x1A000A, 0x1B000B, 0x1C000C, 0x1D000D, 0x1E000E, 0x1F000F);
    return std::bit_cast<Vector>(
        _mm512_permutexvar_epi16(order, std::bit_cast<__m512i>(round_consecutive(low, high))));
  }

  LAMINA_INLINE static Vector add_product(Vector a, Vector b, Vector sum) {
    return std::bit_cast<Vector>(_mm512_dpbf16_ps(
        std::bit_cast<__m512>(sum), std::bit_cast<__m512bh>(a), std::bit_cast<__m512bh>(b)));
  }
};

// NOLINTEND(portability-simd-intrinsics)
LAMINA_END_INTRINSICS

#else

inline constexpr bool has_bf16_instructions = false;

inline bool bf16_is_faster() { return false; }

#endif

}  // namespace lamina::inline LAMINA_ISA::detail
