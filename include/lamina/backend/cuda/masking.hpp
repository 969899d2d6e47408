// Implements dropout on the GPU. It uses the same Philox counters as the CPU, so both devices draw
// the same mask. One Philox block gives the random bits of four elements.
#pragma once

#include <cstdint>

#include "lamina/backend/cuda/elementwise.hpp"

namespace lamina::inline LAMINA_ISA::detail {
namespace cuda {

// Draws a mask with a bit for each element. Each thread handles eight elements, which fill one
// byte.
template <concepts::Scalar T>
struct DrawBits {
  Mask<T> mask;
  RandomSource source;

  LAMINA_DEVICE void operator()(Index i) const {
    const Index bytes = packed_mask_bytes(mask.size);
    const RandomStream stream = source.stream();
    unsigned kept = 0;
    for (unsigned half = 0; half < 2; ++half) {
      const RandomBlock bits = stream.block(i % bytes * 2 + half, source.first_sample + i / bytes);
      for (unsigned word = 0; word < 4; ++word) {
        if (bits[word] >= mask.threshold) kept |= 1U << (4 * half + word);
      }
    }
    mask.kept[i] = static_cast<std::uint8_t>(kept);
  }
};

// Multiplies one element by its bit of the mask and by the mask's scale.
template <concepts::Scalar T>
struct ApplyBits {
  Mask<T> mask;
  const T* in;
  T* out;

  LAMINA_DEVICE void operator()(Index i) const {
    const Index element = i % mask.size;
    const unsigned byte = mask.kept[i / mask.size * packed_mask_bytes(mask.size) + element / 8];
    const bool kept = ((byte >> static_cast<unsigned>(element % 8)) & 1U) != 0;
    out[i] = in[i] * (kept ? mask.scale : T(0));
  }
};

}  // namespace cuda

template <concepts::Scalar T>
struct Masking<Cuda, T> {
  static void drop(Queue<Cuda> queue, const Mask<T>& mask, const RandomSource& source, const T* in,
                   T* out) {
    cuda::for_each_index(mask.batch * packed_mask_bytes(mask.size),
                         cuda::DrawBits<T>{mask, source});
    drop_again(queue, mask, in, out);
  }

  static void drop_again(Queue<Cuda> /*queue*/, const Mask<T>& mask, const T* in, T* out) {
    cuda::for_each_index(mask.batch * mask.size, cuda::ApplyBits<T>{mask, in, out});
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail
