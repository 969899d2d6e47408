// Produces the order in which a data set's samples are visited.
#pragma once

#include <cstdint>
#include <numeric>
#include <span>
#include <utility>

#include "lamina/core/random.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Fills `order` with `first`, `first + 1` and so on.
LAMINA_ONE_COPY inline void fill_sequential(std::span<Index> order, Index first = 0) {
  std::iota(order.begin(), order.end(), first);
}

// Fills `order` with a random permutation of its indices, by the Fisher-Yates shuffle. The result
// depends only on the seed and the epoch, whereas `std::shuffle` differs between standard
// libraries.
LAMINA_NOINLINE inline void shuffle(std::span<Index> order, Seed seed, Index epoch) {
  fill_sequential(order);
  const RandomStream stream{seed, Purpose::shuffle, 0, static_cast<std::uint64_t>(epoch)};
  for (std::size_t count = order.size(); count > 1; --count) {
    const RandomBlock bits = block_of(stream, static_cast<Index>(count));
    const std::uint64_t draw = std::uint64_t{bits[0]} << 32U | bits[1];
    std::swap(order[count - 1], order[draw % count]);
  }
}

}  // namespace lamina::inline LAMINA_ISA::detail
