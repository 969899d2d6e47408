// Dropout's masks.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "lamina/backend/cpu/parallel.hpp"
#include "lamina/backend/operations.hpp"

namespace lamina::detail {

template <concepts::Scalar T>
struct Masking<Cpu, T> {
  LAMINA_NOINLINE static void draw(Queue<Cpu> queue, const Mask<T>& mask,
                                   const RandomSource& source) {
    const RandomStream stream = source.stream();
    const Index cost = mask.size * 2 * cpu::streaming_cost;
    cpu::parallel_for(queue, mask.batch, cost, [&](Range samples, Index /*part*/) {
      for (Index sample = samples.begin; sample < samples.end; ++sample) {
        draw_sample(mask, stream, source.first_sample + sample, mask.kept + sample * mask.size);
      }
    });
  }

  LAMINA_NOINLINE static void apply(Queue<Cpu> queue, const Mask<T>& mask, const T* in, T* out) {
    cpu::parallel_for(queue, mask.batch * mask.size, cpu::streaming_cost, [&](Range mine, Index) {
      scale(mine.size(), mask.scale, mask.kept + mine.begin, in + mine.begin, out + mine.begin);
    });
  }

 private:
  // Loops of this fixed length over local arrays become SIMD code, at -O2 too.
  static constexpr Index chunk = 64;

  static void draw_sample(const Mask<T> mask, RandomStream stream, Index sample,
                          std::uint8_t* kept) {
    if (mask.threshold > UINT32_MAX) {
      std::fill_n(kept, mask.size, std::uint8_t{0});
      return;
    }
    const auto threshold = static_cast<std::uint32_t>(mask.threshold);
    for (Index first = 0; first < mask.size; first += chunk) {
      std::array<std::uint8_t, chunk> flags;
      for (std::size_t i = 0; i < chunk / 4; ++i) {
        const RandomBlock bits = stream.block(first / 4 + static_cast<Index>(i), sample);
        LAMINA_UNROLL
        for (std::size_t word = 0; word < 4; ++word) {
          flags[4 * i + word] = bits[word] >= threshold ? 1 : 0;
        }
      }
      std::copy_n(flags.data(), (std::min)(chunk, mask.size - first), kept + first);
    }
  }

  static void scale(Index count, T factor, const std::uint8_t* kept, const T* in, T* out) {
    Index i = 0;
    for (; i + chunk <= count; i += chunk) {
      std::array<T, chunk> values;
      for (Index j = 0; j < chunk; ++j) {
        values[to_size(j)] = in[i + j] * (factor * static_cast<T>(kept[i + j]));
      }
      std::copy_n(values.data(), chunk, out + i);
    }
    for (; i < count; ++i) out[i] = in[i] * (factor * static_cast<T>(kept[i]));
  }
};

}  // namespace lamina::detail
