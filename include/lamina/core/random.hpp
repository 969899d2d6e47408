// Counter-based random numbers: a value depends only on its address, never on what was drawn
// before it, so threads, devices and ranks all see the same ones.
#pragma once

#include <array>
#include <concepts>
#include <cstdint>

#include "lamina/core/platform/compiler.hpp"
#include "lamina/core/shape.hpp"

namespace lamina {

/// Decides every random number of a run. It is made from any integer, as in `Seed{1}`.
struct Seed {
  std::uint64_t value = 0;

  constexpr Seed() = default;
  constexpr explicit Seed(std::integral auto seed) : value(static_cast<std::uint64_t>(seed)) {}
};

}  // namespace lamina

namespace lamina::inline LAMINA_ISA::detail {

using RandomBlock = std::array<std::uint32_t, 4>;
using RandomKey = std::array<std::uint32_t, 2>;

LAMINA_HOST_DEVICE constexpr std::uint32_t low_word(std::uint64_t value) {
  return static_cast<std::uint32_t>(value);
}
LAMINA_HOST_DEVICE constexpr std::uint32_t high_word(std::uint64_t value) {
  return static_cast<std::uint32_t>(value >> 32U);
}

// Philox4x32-10, from Salmon and others, "Parallel random numbers: as easy as 1, 2, 3" (2011).
struct Philox {
  static constexpr int rounds = 10;
  static constexpr std::uint64_t first_factor = 0xD2511F53;
  static constexpr std::uint64_t second_factor = 0xCD9E8D57;
  static constexpr std::uint32_t first_step = 0x9E3779B9;  // of the key
  static constexpr std::uint32_t second_step = 0xBB67AE85;
};

LAMINA_INLINE LAMINA_HOST_DEVICE constexpr RandomBlock philox(RandomBlock counter, RandomKey key) {
  LAMINA_UNROLL
  for (int round = 0; round < Philox::rounds; ++round) {
    const std::uint64_t first = Philox::first_factor * counter[0];
    const std::uint64_t second = Philox::second_factor * counter[2];
    counter = {high_word(second) ^ counter[1] ^ key[0], low_word(second),
               high_word(first) ^ counter[3] ^ key[1], low_word(first)};
    key = {key[0] + Philox::first_step, key[1] + Philox::second_step};
  }
  return counter;
}

// What numbers are drawn for. The values are part of every seeded result, so they never change.
enum class Purpose : std::uint8_t {
  fill = 0,
  initialisation = 1,
  layer = 2,
  shuffle = 3,
  augmentation = 4
};

// The numbers of one use: a layer in one pass, a parameter's start, or an epoch's order.
class RandomStream {
 public:
  LAMINA_HOST_DEVICE constexpr RandomStream(Seed seed, Purpose purpose, std::uint32_t user = 0,
                                            std::uint64_t pass = 0) {
    const RandomBlock mixed =
        philox({low_word(pass), high_word(pass), user, static_cast<std::uint32_t>(purpose)},
               {low_word(seed.value), high_word(seed.value)});
    key_ = {mixed[0], mixed[1]};
  }

  // The bits of elements 4 * index to 4 * index + 3 of a sample.
  LAMINA_INLINE LAMINA_HOST_DEVICE constexpr RandomBlock block(Index index,
                                                               Index sample = 0) const {
    const auto position = static_cast<std::uint64_t>(index);
    const auto owner = static_cast<std::uint64_t>(sample);
    return philox({low_word(position), high_word(position), low_word(owner), high_word(owner)},
                  key_);
  }

  constexpr RandomKey key() const { return key_; }

 private:
  RandomKey key_{};
};

// A layer's stream in the present pass, whose number is in the device's memory so that a recorded
// step draws new numbers at each replay.
struct RandomSource {
  Seed seed;
  std::uint32_t layer = 0;
  const std::int64_t* pass = nullptr;
  Index first_sample = 0;  // the place of the pass's first sample in the whole batch

  LAMINA_HOST_DEVICE RandomStream stream() const {
    return {seed, Purpose::layer, layer, static_cast<std::uint64_t>(*pass)};
  }
};

// Bits as a number strictly between 0 and 1.
LAMINA_HOST_DEVICE constexpr double unit_interval(std::uint32_t bits) {
  return (bits + 0.5) * 0x1p-32;
}

}  // namespace lamina::inline LAMINA_ISA::detail
