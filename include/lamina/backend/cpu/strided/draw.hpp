// Draws the random numbers of traced code on the CPU. Each block of the generator gives four
// adjacent numbers of a row, and the normal ones are made from its two pairs in SIMD vectors.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>

#include "lamina/backend/cpu/parallel.hpp"
#include "lamina/backend/cpu/simd/packet.hpp"
#include "lamina/backend/element_functions.hpp"

namespace lamina::inline LAMINA_ISA::detail::cpu {

// Writes the numbers of the given blocks, which are counted through all the rows.
template <concepts::Scalar T>
LAMINA_ONE_COPY void draw_blocks(RandomLaw law, const RandomSource& source, Range blocks,
                                 Index size, T* out) {
  using P = Packet<T>;
  constexpr std::size_t batch = 32;
  const RandomStream stream = source.stream();
  const Index row_blocks = divide_up(size, 4);
  Index row = blocks.begin / row_blocks;
  Index block = blocks.begin % row_blocks;
  out += row * size + 4 * block;
  // The first numbers of all the pairs are in `u`, and the second numbers are in `v`.
  std::array<T, 2 * batch> u{};
  std::array<T, 2 * batch> v{};
  std::array<Index, batch> wanted{};
  for (Index first = blocks.begin; first < blocks.end; first += Index{batch}) {
    const std::size_t count = (std::min)(batch, to_size(blocks.end - first));
    for (std::size_t i = 0; i < count; ++i) {
      const RandomBlock bits = stream.block(block, source.first_sample + row);
      u[2 * i] = uniform_number<T>(bits[0]);
      v[2 * i] = uniform_number<T>(bits[1]);
      u[2 * i + 1] = uniform_number<T>(bits[2]);
      v[2 * i + 1] = uniform_number<T>(bits[3]);
      wanted[i] = size - 4 * block;
      if (++block < row_blocks) continue;
      block = 0;
      ++row;
    }
    for (std::size_t i = 0; law == RandomLaw::normal && i < 2 * count; i += to_size(P::size)) {
      P x = P::load(&u[i]);
      P y = P::load(&v[i]);
      make_normal(x, y);
      x.store(&u[i]);
      y.store(&v[i]);
    }
    for (std::size_t i = 0; i < count; ++i) {
      *out++ = u[2 * i];
      if (wanted[i] > 1) *out++ = v[2 * i];
      if (wanted[i] > 2) *out++ = u[2 * i + 1];
      if (wanted[i] > 3) *out++ = v[2 * i + 1];
    }
  }
}

}  // namespace lamina::inline LAMINA_ISA::detail::cpu
