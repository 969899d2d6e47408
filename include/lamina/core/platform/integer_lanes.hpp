// Defines the integer SIMD operations that Eigen lacks: conversions between floats and bytes, and
// the wide multiplication that the Philox random number generator needs. They use intrinsics on
// x86, and standard C++ elsewhere.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "lamina/core/platform/compiler.hpp"
#include "lamina/core/platform/eigen.hpp"

namespace lamina::inline LAMINA_ISA::detail::cpu {

// Converts `Count` numbers to bytes (`narrow`) and back (`widen`). The numbers must be whole, and
// from 0 to 255.
template <class T, std::size_t Count>
struct ByteLanes {
  LAMINA_INLINE static void narrow(const T* from, std::uint8_t* to) {
    for (std::size_t i = 0; i < Count; ++i) to[i] = static_cast<std::uint8_t>(from[i]);
  }
  LAMINA_INLINE static void widen(const std::uint8_t* from, T* to) {
    for (std::size_t i = 0; i < Count; ++i) to[i] = static_cast<T>(from[i]);
  }
};

// `Words` is a `std::uint64_t` or a SIMD vector of them, with the usual integer operators. In each
// lane, `multiply_low` returns the full 64-bit product of its arguments' low 32 bits.
#if !defined(LAMINA_HAS_GNU) || defined(__CUDA_ARCH__) || !defined(EIGEN_VECTORIZE_SSE2)

using Words = std::uint64_t;

LAMINA_INLINE Words multiply_low(Words a, Words b) { return (a & UINT32_MAX) * (b & UINT32_MAX); }

#else

LAMINA_BEGIN_INTRINSICS
// NOLINTBEGIN(portability-simd-intrinsics)

#if defined(EIGEN_VECTORIZE_AVX512)

using Words [[gnu::vector_size(64)]] = std::uint64_t;

LAMINA_INLINE Words multiply_low(Words a, Words b) {
  return Words(_mm512_mul_epu32(__m512i(a), __m512i(b)));
}

template <>
struct ByteLanes<float, 16> {
  LAMINA_INLINE static void narrow(const float* from, std::uint8_t* to) {
    const __m128i bytes = _mm512_cvtepi32_epi8(_mm512_cvttps_epi32(_mm512_loadu_ps(from)));
    std::memcpy(to, &bytes, 16);
  }
  LAMINA_INLINE static void widen(const std::uint8_t* from, float* to) {
    const __m128i bytes = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from));
    _mm512_storeu_ps(to, _mm512_cvtepi32_ps(_mm512_cvtepu8_epi32(bytes)));
  }
};

#elif defined(EIGEN_VECTORIZE_AVX2)

using Words [[gnu::vector_size(32)]] = std::uint64_t;

LAMINA_INLINE Words multiply_low(Words a, Words b) {
  return Words(_mm256_mul_epu32(__m256i(a), __m256i(b)));
}

template <>
struct ByteLanes<float, 8> {
  LAMINA_INLINE static void narrow(const float* from, std::uint8_t* to) {
    const __m256i whole = _mm256_cvttps_epi32(_mm256_loadu_ps(from));
    const __m128i halves =
        _mm_packs_epi32(_mm256_castsi256_si128(whole), _mm256_extracti128_si256(whole, 1));
    _mm_storel_epi64(reinterpret_cast<__m128i*>(to), _mm_packus_epi16(halves, halves));
  }
  LAMINA_INLINE static void widen(const std::uint8_t* from, float* to) {
    const __m128i bytes = _mm_loadl_epi64(reinterpret_cast<const __m128i*>(from));
    _mm256_storeu_ps(to, _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(bytes)));
  }
};

#else

using Words [[gnu::vector_size(16)]] = std::uint64_t;

LAMINA_INLINE Words multiply_low(Words a, Words b) {
  return Words(_mm_mul_epu32(__m128i(a), __m128i(b)));
}

#endif

// NOLINTEND(portability-simd-intrinsics)
LAMINA_END_INTRINSICS

#endif

}  // namespace lamina::inline LAMINA_ISA::detail::cpu
