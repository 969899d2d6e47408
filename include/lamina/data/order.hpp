// Produces the order in which a data set's samples are visited.
#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

#include "lamina/core/random.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Fills `order` with `first`, `first + 1` and so on.
LAMINA_ONE_COPY inline void fill_sequential(std::span<Index> order, Index first = 0) {
  std::iota(order.begin(), order.end(), first);
}

// Returns the position below `count` that the Fisher-Yates shuffle swaps with `count - 1`.
inline std::size_t swap_partner(const RandomStream& stream, std::size_t count) {
  const RandomBlock bits = block_of(stream, static_cast<Index>(count));
  return static_cast<std::size_t>((std::uint64_t{bits[0]} << 32U | bits[1]) % count);
}

// Fills `order` with a random permutation of its indices, by the Fisher-Yates shuffle. The result
// depends only on the seed and the epoch, whereas `std::shuffle` differs between standard
// libraries.
LAMINA_NOINLINE inline void shuffle(std::span<Index> order, Seed seed, Index epoch) {
  fill_sequential(order);
  const RandomStream stream{seed, Purpose::shuffle, 0, static_cast<std::uint64_t>(epoch)};
  for (std::size_t count = order.size(); count > 1; --count) {
    std::swap(order[count - 1], order[swap_partner(stream, count)]);
  }
}

// Rearranges an order so that each batch has samples of similar size_of(index).
//
// It sorts runs of up to 50 batches, and not the whole order, so that the batches differ from one
// shuffle to the next. The samples of a last, short batch stay where they are. Otherwise
// `drop_last` would always drop long ones.
void group_by_size(std::span<Index> order, Index batch_size,
                   const std::invocable<Index> auto& size_of) {
  const Index batches = std::ssize(order) / batch_size;
  const Index run = std::clamp<Index>(batches / 2, 2, 50);
  // Each key is a sample's size, its position and its index. The position breaks ties.
  std::vector<std::array<Index, 3>> keys;
  for (Index first = 0; first < batches; first += run) {
    const std::span<Index> part = order.subspan(
        to_size(first * batch_size), to_size((std::min)(run, batches - first) * batch_size));
    keys.clear();
    for (const Index index : part) keys.push_back({size_of(index), std::ssize(keys), index});
    std::sort(keys.begin(), keys.end());
    for (std::size_t i = 0; i < keys.size(); ++i) part[i] = keys[i][2];
  }
}

// Shuffles the full batches of an order, and keeps the samples of each together.
LAMINA_LAZY void shuffle_batches(std::span<Index> order, Index batch_size, Seed seed, Index epoch) {
  const RandomStream stream{seed, Purpose::shuffle, 1, static_cast<std::uint64_t>(epoch)};
  const std::size_t size = to_size(batch_size);
  for (std::size_t count = order.size() / size; count > 1; --count) {
    Index* const last = &order[(count - 1) * size];
    Index* const other = &order[swap_partner(stream, count) * size];
    if (other != last) std::swap_ranges(last, last + size, other);
  }
}

}  // namespace lamina::inline LAMINA_ISA::detail
