// Every way to compute one convolution, as kernels.
#pragma once

#include <vector>

#include "im2col.hpp"
#include "kernels.hpp"

namespace benchmarks {

template <Geometry G>
std::vector<Kernel> algorithms(const char* description, Index batch) {
  namespace cpu = lamina::detail::cpu;
  using enum cpu::Algorithm;
  const auto choice = cpu::ConvolutionBy<float, G, automatic>::chosen(Queue::current(), batch);

  std::vector<Kernel> all;
  const auto add = [&](const Kernel& kernel, bool chosen) {
    all.push_back(kernel);
    all.back().chosen = chosen;
  };
  add(kernel_of<cpu::ConvolutionBy<float, G, direct>>("direct", description, G, batch),
      choice == direct);
  if constexpr (G.groups == 1) {
    add(kernel_of<cpu::ConvolutionBy<float, G, gemm>>("GEMM", description, G, batch),
        choice == gemm);
  }
  if constexpr (cpu::winograd_fits(G)) {
    add(kernel_of<cpu::ConvolutionBy<float, G, winograd>>("Winograd", description, G, batch),
        choice == winograd);
  }
  add(kernel_of<Im2col<G>>("im2col", description, G, batch), false);
  return all;
}

}  // namespace benchmarks
