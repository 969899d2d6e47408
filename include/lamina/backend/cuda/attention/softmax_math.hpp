// Defines the scalar arithmetic of the softmax in the fused attention kernels.
#pragma once

#include <cmath>
#include <concepts>

#include "lamina/backend/attention.hpp"
#include "lamina/backend/cuda/launch.hpp"

namespace lamina::inline LAMINA_ISA::detail::cuda {

// Returns a b, rounded before any later use. If the compiler fused a score's scaling with the
// subtraction of the maximum, a huge score would not cancel against itself.
template <concepts::Scalar T>
LAMINA_DEVICE T rounded_product(T a, T b) {
#if defined(__CUDACC__)
  if constexpr (std::same_as<T, float>) {
    return __fmul_rn(a, b);
  } else {
    return __dmul_rn(a, b);
  }
#else
  const volatile T product = a * b;
  return product;
#endif
}

// Returns exp(x), where x is at most about 0. For a float this is one multiplication and one
// instruction, which is exact to 2 units in the last place and gives 0 in place of a denormal.
template <concepts::Scalar T>
LAMINA_DEVICE T softmax_exp(T x) {
  T power = x * T(1.4426950408889634);
#if defined(__CUDACC__)
  if constexpr (std::same_as<T, float>) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(power));
    return power;
  }
#endif
  return std::exp2(power);
}

// Returns what a softmax subtracts from scores whose maximum this is. They may all be hidden.
template <concepts::Scalar T>
LAMINA_DEVICE T softmax_shift(T maximum) {
  return maximum == hidden_score<T> ? T(0) : maximum;
}

template <concepts::Scalar T>
LAMINA_DEVICE T inverse_or_zero(T sum) {
  return sum == 0 ? T(0) : 1 / sum;
}

}  // namespace lamina::inline LAMINA_ISA::detail::cuda
