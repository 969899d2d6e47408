// Adds up the parts of a convolution's weight gradient. That gradient is small and sums over every
// pixel, so hundreds of blocks may each compute a part of the sum.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>

#include "lamina/backend/cuda/quads.hpp"
#include "lamina/backend/cuda/warp.hpp"
#include "lamina/core/element.hpp"

namespace lamina::inline LAMINA_ISA::detail::cuda {

// No cuBLAS kernel runs during a convolution, so its workspace holds the partial sums: those of the
// output or the input's gradient in the first half, and those of the weight's in the second.
inline constexpr std::size_t partial_sum_bytes = blas_workspace_bytes / 2;

template <concepts::Scalar T>
LAMINA_DEVICE Pack<T, 4> add_quads(Pack<T, 4> a, const Pack<T, 4>& b) {
  LAMINA_DEVICE_UNROLL
  for (int i = 0; i < 4; ++i) a.at[i] += b.at[i];
  return a;
}

// A kernel that adds `splits` arrays of `count` elements to `total`. It usually runs as extra
// blocks of the input gradient's launch. Each run of four elements has up to 16 threads of a warp.
template <concepts::Scalar T>
struct PartialSums {
  static constexpr int threads = 128;

  const T* parts = nullptr;
  T* total = nullptr;
  int count = 0;
  int splits = 0;
  // A warp takes 2^`run_bits` runs at a time.
  int run_bits = 0;
  int blocks = 0;
  bool wide = false;

  static PartialSums of(const T* parts, T* total, Index count, Index splits) {
    constexpr Index most_blocks = 396;
    const auto ways = std::bit_floor(to_size(std::clamp(splits / 4, Index{1}, Index{16})));
    const int run_bits = std::countr_zero(std::size_t{warp_threads} / ways);
    const Index blocks = divide_up(count * static_cast<Index>(ways), 4 * threads);
    return PartialSums{parts,
                       total,
                       static_cast<int>(count),
                       static_cast<int>(splits),
                       run_bits,
                       static_cast<int>((std::min)(blocks, most_blocks)),
                       count % 4 == 0 && are_aligned(total)};
  }

  LAMINA_DEVICE void operator()(Index block, int thread, void* /*shared*/) const {
    add_up(static_cast<int>(block), thread);
  }

  LAMINA_DEVICE void add_up(int block, int thread) const {
    constexpr int warps = threads / warp_threads;
    const int runs = 1 << run_bits;
    const int ways = warp_threads >> run_bits;
    const int way = thread % warp_threads >> run_bits;
    for (int first = (block * warps + thread / warp_threads) * 4 * runs; first < count;
         first += blocks * warps * 4 * runs) {
      const int i = first + 4 * (thread & (runs - 1));
      Pack<T, 4> sum{};
      if (way == 0 && i < count) sum = load_quad(total + i, count - i, wide);
      for (int s = way; s < splits && i < count; s += 4 * ways) {
        Pack<T, 4> terms[4] = {};
        LAMINA_DEVICE_UNROLL
        for (int j = 0; j < 4; ++j) {
          const int split = s + j * ways;
          if (split < splits) terms[j] = load_quad(parts + split * count + i, count - i, wide);
        }
        sum =
            add_quads(sum, add_quads(add_quads(terms[0], terms[1]), add_quads(terms[2], terms[3])));
      }
      for (int mask = runs; mask < warp_threads; mask *= 2) {
        sum = add_quads(sum, shuffle_xor(sum, mask));
      }
      if (way == 0 && i < count) store_quad(sum, total + i, count - i, wide);
    }
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail::cuda
