// Provides the upper half of a 128-bit product, which most processors compute in one instruction.
#pragma once

#include <cstdint>

#include "lamina/core/platform/compiler.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Returns the upper 64 bits of a * b in standard C++, from the products of their 32-bit halves.
constexpr std::uint64_t multiply_high_by_halves(std::uint64_t a, std::uint64_t b) {
  constexpr std::uint64_t low = 0xFFFF'FFFFU;
  const std::uint64_t first = (a >> 32U) * (b & low) + ((a & low) * (b & low) >> 32U);
  const std::uint64_t second = (a & low) * (b >> 32U) + (first & low);
  return (a >> 32U) * (b >> 32U) + (first >> 32U) + (second >> 32U);
}

// Returns the upper 64 bits of a * b.
LAMINA_INLINE LAMINA_HOST_DEVICE std::uint64_t multiply_high(std::uint64_t a, std::uint64_t b) {
#if defined(__CUDA_ARCH__)
  return __umul64hi(a, b);
#elif defined(__SIZEOF_INT128__)
  return static_cast<std::uint64_t>(__uint128_t{a} * b >> 64U);
#else
  return multiply_high_by_halves(a, b);
#endif
}

}  // namespace lamina::inline LAMINA_ISA::detail
