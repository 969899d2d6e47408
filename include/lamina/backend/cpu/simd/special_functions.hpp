// Implements SIMD versions of log1p, expm1, erf and erfc, which Eigen's core lacks on some or all
// instruction sets.
#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <limits>

#include "lamina/backend/cpu/simd/packet.hpp"

namespace lamina::inline LAMINA_ISA::detail::cpu {

// Evaluates a polynomial by Horner's rule. The coefficient of the highest power comes first.
template <Lanes V, std::size_t Count>
LAMINA_INLINE V polynomial(const V& x, const std::array<LaneOf<V>, Count>& coefficients) {
  V sum = coefficients[0];
  LAMINA_UNROLL
  for (std::size_t i = 1; i < Count; ++i) sum = multiply_add(sum, x, V(coefficients[i]));
  return sum;
}

// Returns 1 - erf(x), for a vector or a group of vectors. From 0 to 10, it computes exp(-x^2) t (1
// + u p(u)), where t = 1 / (1 + x / 2) and u = 1 - t. The polynomial p is a minimax fit, which
// leaves a relative error of 5e-8.
template <Lanes V>
LAMINA_INLINE V erfc_of_floats(const V& x) {
  constexpr std::array fit{-0.05847241F, 0.1858321F,  -0.14592405F, -0.025592314F,
                           -0.11785856F, 0.21458907F, 0.48626664F,  -1.2567527F};
  const V t = V(1) / multiply_add(abs(x), V(0.5F), V(1));
  const V u = V(1) - t;
  const V tail = exp(-(x * x)) * t * multiply_add(u, polynomial(u, fit), V(1));
  return where(x < V(0), V(2) - tail, tail);
}

// When nvcc compiles for the GPU, packet_stand_in.hpp defines the remaining functions instead.
#if !defined(__CUDA_ARCH__)

// Returns log(1 + x). The factor x / ((1 + x) - 1) corrects the rounding error of 1 + x.
template <concepts::Scalar T>
Packet<T> log1p(Packet<T> x) {
  const Packet<T> sum = x + T(1);
  const auto unchanged = equal(sum, T(1)) || equal(sum, std::numeric_limits<T>::infinity());
  return where(unchanged, x, log(sum) * (x / (sum - T(1))));
}

// Returns exp(x) - 1. Near zero, where that subtraction would cancel, it uses the Taylor series.
template <concepts::Scalar T>
Packet<T> expm1(Packet<T> x) {
  static constexpr auto series = [] {
    std::array<T, std::same_as<T, float> ? 8 : 15> terms{};
    double factorial = 1;
    for (std::size_t power = 1; power <= terms.size(); ++power) {
      factorial *= static_cast<double>(power);
      terms[terms.size() - power] = static_cast<T>(1 / factorial);
    }
    return terms;
  }();
  return where(abs(x) < T(0.5), x * polynomial(x, series), exp(x) - T(1));
}

// Returns 1 - erf(x). Doubles are computed one lane at a time.
template <concepts::Scalar T>
Packet<T> erfc(Packet<T> x) {
  if constexpr (std::same_as<T, float>) {
    return erfc_of_floats(x);
  } else {
    return x.map_lanes(detail::erfc<T>);
  }
}

// Returns the error function. For floats with |x| < 1, it computes x p(x^2), where p is a minimax
// fit with a relative error of 4e-8. Doubles are computed one lane at a time.
template <concepts::Scalar T>
Packet<T> erf(Packet<T> x) {
  if constexpr (std::same_as<T, float>) {
    static constexpr std::array fit{-0.0005631422F, 0.0049175513F, -0.026711311F,
                                    0.1128018F,     -0.37612325F,  1.1283791F};
    return where(abs(x) < T(1), x * polynomial(x * x, fit), T(1) - erfc(x));
  } else {
    return x.map_lanes(detail::erf<T>);
  }
}

#endif

}  // namespace lamina::inline LAMINA_ISA::detail::cpu
