// The fastest that this processor can multiply and add floats.
#pragma once

#include <algorithm>
#include <cstddef>
#include <lamina/lamina.hpp>
#include <utility>
#include <vector>

#include "timing.hpp"

namespace benchmarks {

// Runs independent chains of multiply-adds on the widest registers, and returns how many
// floating-point operations that was. The volatile keeps the compiler from working any of it out.
template <std::size_t... Chain>
double run_chains(std::index_sequence<Chain...> /*chains*/) {
  namespace simd = Eigen::internal;
  using Packet = simd::packet_traits<float>::type;
  constexpr int lanes = simd::packet_traits<float>::size;
  constexpr int length = 1'000'000;

  volatile float half = 0.5F;
  const Packet factor = simd::pset1<Packet>(float{half});
  Packet sums[] = {simd::pset1<Packet>(half + float{Chain})...};
  for (int i = 0; i < length; ++i) ((sums[Chain] = simd::pmadd(sums[Chain], factor, factor)), ...);
  half = (simd::pfirst(sums[Chain]) + ...);
  return 2.0 * lanes * length * sizeof...(Chain);
}

template <std::size_t Chains>
double rate_of_chains(int threads) {
  namespace cpu = lamina::detail::cpu;
  std::vector<double> flops(static_cast<std::size_t>(threads));
  const auto start = Clock::now();
  cpu::parallel_for({.threads = threads}, threads, cpu::least_for_a_thread, [&](auto, auto part) {
    flops[static_cast<std::size_t>(part)] = run_chains(std::make_index_sequence<Chains>{});
  });
  return flops[0] * threads / seconds_since(start);
}

// Floating-point operations a second, on all threads together: the best of many short trials.
// Twelve chains fit in 16 registers; processors with 32 may need more to hide their latency.
inline double fma_peak(int threads) {
  double best = 0;
  for (int trial = 0; trial < 20; ++trial) {
    best = (std::max)({best, rate_of_chains<12>(threads), rate_of_chains<24>(threads)});
  }
  return best;
}

}  // namespace benchmarks
