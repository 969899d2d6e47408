// Defines the library's random numbers, which come from the counter-based generator Philox4x32-10.
//
// The generator has no state. It is a function from a key and a counter to 128 random bits:
// - The key mixes the seed, the purpose, the pass's number and a stream id, such as a layer's
//   position in the network before fusion.
// - The counter holds the sample's position in the whole batch and the element's in the sample.
//
// So no number depends on what was drawn before it, on the thread count, on the device, or on how a
// batch is split into micro-batches or among ranks.
#pragma once

#include <array>
#include <concepts>
#include <cstdint>

#include "lamina/core/platform/compiler.hpp"
#include "lamina/core/shape.hpp"

namespace lamina {

/// `Seed` is the seed that determines every random number of a run. Construct it from any integer,
/// as in `Seed{1}`.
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

// `Philox` holds the constants of Philox4x32-10, from Salmon and others, "Parallel random numbers:
// as easy as 1, 2, 3" (2011).
struct Philox {
  static constexpr int rounds = 10;
  static constexpr std::uint64_t first_factor = 0xD2511F53;
  static constexpr std::uint64_t second_factor = 0xCD9E8D57;
  // Each round adds these two constants to the two words of the key.
  static constexpr std::uint32_t first_step = 0x9E3779B9;
  static constexpr std::uint32_t second_step = 0xBB67AE85;
};

// Returns the 128 random bits that belong to this counter and key.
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

// Says what random numbers are drawn for, so that different uses of one seed are independent. Every
// seeded result depends on these values, so they must never change.
enum class Purpose : std::uint8_t {
  fill = 0,
  initialisation = 1,
  layer = 2,
  shuffle = 3,
  augmentation = 4,
  sampling = 5
};

// `RandomStream` gives the random numbers of one use, such as a dropout layer in one forward pass,
// a parameter's initial values, or the shuffle of one epoch.
class RandomStream {
 public:
  // `stream_id` tells apart the layers, parameters or transforms that draw for the same purpose,
  // and `pass` tells apart the forward passes or epochs. A parameter's default initial values are
  // pass 0 of its stream, and `initialize` draws pass 1.
  LAMINA_HOST_DEVICE constexpr RandomStream(Seed seed, Purpose purpose, std::uint32_t stream_id = 0,
                                            std::uint64_t pass = 0) {
    const RandomBlock mixed =
        philox({low_word(pass), high_word(pass), stream_id, static_cast<std::uint32_t>(purpose)},
               {low_word(seed.value), high_word(seed.value)});
    key_ = {mixed[0], mixed[1]};
  }

  // Returns four random words, for elements 4 * index to 4 * index + 3 of the given sample.
  LAMINA_INLINE LAMINA_HOST_DEVICE constexpr RandomBlock block(Index index,
                                                               Index sample = 0) const {
    const auto position = static_cast<std::uint64_t>(index);
    const auto sample_index = static_cast<std::uint64_t>(sample);
    return philox(
        {low_word(position), high_word(position), low_word(sample_index), high_word(sample_index)},
        key_);
  }

  constexpr RandomKey key() const { return key_; }

 private:
  RandomKey key_{};
};

// Returns `stream.block(index)`. Host code that is not hot calls this, to share one copy of Philox.
LAMINA_ONE_COPY inline RandomBlock block_of(const RandomStream& stream, Index index) {
  return stream.block(index);
}

// `RandomSource` holds what a kernel needs to make a layer's `RandomStream` for the current pass.
// The pass's number is read from device memory, so that a step captured as a CUDA graph draws new
// numbers at each replay.
struct RandomSource {
  Seed seed;
  std::uint32_t layer = 0;
  const std::int64_t* pass = nullptr;
  // `first_sample` is the position of the pass's first sample in the whole batch.
  Index first_sample = 0;

  LAMINA_HOST_DEVICE RandomStream stream() const {
    return {seed, Purpose::layer, layer, static_cast<std::uint64_t>(*pass)};
  }
};

// Maps 32 random bits to a number that is strictly between 0 and 1.
LAMINA_HOST_DEVICE constexpr double unit_interval(std::uint32_t bits) {
  return (bits + 0.5) * 0x1p-32;
}

}  // namespace lamina::inline LAMINA_ISA::detail
