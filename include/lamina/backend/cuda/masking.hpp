// Dropout's masks, from the same random bits as the CPU's.
#pragma once

#include <cstdint>

#include "lamina/backend/cuda/elementwise.hpp"

namespace lamina::detail {
namespace cuda {

// A thread draws one block of four elements.
template <concepts::Scalar T>
struct DrawMask {
  Mask<T> mask;
  RandomSource source;

  LAMINA_DEVICE void operator()(Index i) const {
    const Index blocks = divide_up(mask.size, 4);
    const Index sample = i / blocks;
    const Index first = i % blocks * 4;
    const RandomBlock bits = source.stream().block(i % blocks, source.first_sample + sample);
    for (Index word = 0; word < 4; ++word) {
      if (first + word >= mask.size) break;
      mask.kept[sample * mask.size + first + word] = bits[to_size(word)] >= mask.threshold ? 1 : 0;
    }
  }
};

template <concepts::Scalar T>
struct ApplyMask {
  T scale;

  LAMINA_DEVICE void operator()(T& out, T in, std::uint8_t kept) const {
    out = in * (scale * static_cast<T>(kept));
  }
};

}  // namespace cuda

template <concepts::Scalar T>
struct Masking<Cuda, T> {
  static void draw(Queue<Cuda> /*queue*/, const Mask<T>& mask, const RandomSource& source) {
    cuda::for_each_index(mask.batch * divide_up(mask.size, 4), cuda::DrawMask<T>{mask, source});
  }

  static void apply(Queue<Cuda> queue, const Mask<T>& mask, const T* in, T* out) {
    const std::uint8_t* kept = mask.kept;
    for_each(queue, mask.batch * mask.size, cuda::ApplyMask<T>{mask.scale}, out, in, kept);
  }
};

}  // namespace lamina::detail
