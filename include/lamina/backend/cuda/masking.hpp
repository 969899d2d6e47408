// Implements dropout on the GPU. It uses the same Philox counters as the CPU, so both devices draw
// the same mask. One Philox block gives the random bits of four elements.
#pragma once

#include <cstdint>

#include "lamina/backend/cuda/elementwise.hpp"

namespace lamina::inline LAMINA_ISA::detail {
namespace cuda {

// Each thread multiplies eight elements by the bits of one byte of the mask, and by its scale. It
// first draws and saves that byte if the source has a `pass`.
template <concepts::Scalar T>
struct DropElements {
  Mask<T> mask;
  RandomSource source;
  Divisor<dynamic> bytes;
  const T* in;
  T* out;
  bool aligned;

  LAMINA_DEVICE void operator()(Index i) const {
    const Index sample = bytes.quotient(i);
    const Index byte = i - sample * bytes.value();
    const Index first = sample * mask.size + 8 * byte;
    const Index left = mask.size - 8 * byte;
    const bool wide = aligned && left >= 8;
    // The load comes first, so that it is under way while the thread draws its bits.
    Pack<T, 8> values{};
    if (wide) values = Pack<T, 8>::load(in + first);
    if (source.pass != nullptr) mask.kept[i] = draw(sample, byte);
    const unsigned kept = mask.kept[i];
    const auto factor = [&](unsigned bit) { return (kept >> bit & 1U) != 0 ? mask.scale : T(0); };
    if (wide) {
      LAMINA_DEVICE_UNROLL
      for (unsigned bit = 0; bit < 8; ++bit) values.at[bit] *= factor(bit);
      values.store(out + first);
    } else {
      LAMINA_DEVICE_LOOP
      for (unsigned bit = 0; bit < 8 && bit < left; ++bit) {
        out[first + bit] = in[first + bit] * factor(bit);
      }
    }
  }

  LAMINA_DEVICE std::uint8_t draw(Index sample, Index byte) const {
    const RandomStream stream = source.stream();
    unsigned kept = 0;
    LAMINA_DEVICE_UNROLL
    for (unsigned half = 0; half < 2; ++half) {
      const RandomBlock bits = stream.block(2 * byte + half, source.first_sample + sample);
      LAMINA_DEVICE_UNROLL
      for (unsigned word = 0; word < 4; ++word) {
        if (bits[word] >= mask.threshold) kept |= 1U << (4 * half + word);
      }
    }
    return static_cast<std::uint8_t>(kept);
  }
};

}  // namespace cuda

template <concepts::Scalar T>
struct Masking<Cuda, T> {
  static void drop(Queue<Cuda> /*queue*/, const Mask<T>& mask, const RandomSource& source,
                   const T* in, T* out) {
    if (mask.size == 0) return;
    const Divisor<dynamic> bytes{packed_mask_bytes(mask.size)};
    const bool aligned =
        cuda::are_aligned(in, out) && to_size(mask.size) * sizeof(T) % cuda::widest_access == 0;
    cuda::for_each_index(mask.batch * bytes.value(),
                         cuda::DropElements<T>{mask, source, bytes, in, out, aligned});
  }

  static void drop_again(Queue<Cuda> queue, const Mask<T>& mask, const T* in, T* out) {
    drop(queue, mask, RandomSource{}, in, out);
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail
