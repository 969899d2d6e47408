// Implements dropout masks on the CPU.
//
// The random bits come from Philox, a counter-based generator that returns four 32-bit numbers for
// each counter. The counter is made from the sample's index and the element's index divided by
// four, so a mask does not depend on the thread count. Each SIMD lane runs Philox for 64
// consecutive elements and collects their keep bits in one 64-bit word, so no data moves between
// lanes. The integer vector type `Words` is in core/platform/integer_lanes.hpp.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

#include "lamina/backend/cpu/parallel.hpp"
#include "lamina/backend/cpu/simd/bit_masks.hpp"
#include "lamina/backend/operations.hpp"

namespace lamina::inline LAMINA_ISA::detail {
namespace cpu {

inline constexpr Index word_bits = 64;

// Draws masks as 64-bit words, in which a set bit means that the element is kept.
class KeepBits {
  // Philox runs on this many independent registers at once, to hide the latency of multiplication.
  static constexpr std::size_t chains = vector_registers / 8;

 public:
  using WordArray = std::array<std::uint64_t, chains * sizeof(Words) / sizeof(std::uint64_t)>;

  KeepBits(const RandomSource& source, std::uint64_t threshold)
      : key_(source.stream().key()), threshold_(threshold) {}

  // Word i gets the bits of `count` elements of sample `sample_indices[i]`, from the first element
  // of block `first_blocks[i]` on. It may have up to three more.
  LAMINA_NOINLINE WordArray draw(const WordArray& first_blocks, const WordArray& sample_indices,
                                 Index count) const {
    const auto positions = std::bit_cast<Registers>(first_blocks);
    const auto samples = std::bit_cast<Registers>(sample_indices);
    Registers kept{};
    for (auto block = static_cast<std::uint64_t>(divide_up(count, 4)); block-- > 0;) {
      std::array<Block, chains> bits;
      LAMINA_UNROLL
      for (std::size_t i = 0; i < chains; ++i) {
        const Words position = positions[i] + block;
        bits[i] = {position, position >> 32U, samples[i], samples[i] >> 32U};
      }
      philox_rounds(bits);
      LAMINA_UNROLL
      for (std::size_t i = 0; i < 4 * chains; ++i) {
        // The difference's top bit is set if the random number is at least the threshold, which
        // means that the element is kept.
        const Words difference = (threshold_ - 1) - (bits[i / 4][3 - i % 4] & low_half);
        kept[i / 4] = kept[i / 4] << 1U | difference >> 63U;
      }
    }
    return std::bit_cast<WordArray>(kept);
  }

  // Writes a word for each of `rows` runs of one sample's elements. The first run is `elements`,
  // which are at most 64, and each later one starts `stride` elements further on.
  LAMINA_LAZY void draw_rows(Index sample, Range elements, Index stride, Index rows,
                             std::uint64_t* words) const {
    WordArray samples;
    samples.fill(static_cast<std::uint64_t>(sample));
    // A run that starts in the middle of a block is drawn from the block's start.
    const Index count = elements.size() + (elements.begin % 4 == 0 && stride % 4 == 0 ? 0 : 3);
    for (Index row = 0; row < rows; row += std::ssize(samples)) {
      const auto start = [&](std::size_t i) {
        return to_size(elements.begin + row * stride) + i * to_size(stride);
      };
      WordArray blocks;
      for (std::size_t i = 0; i < blocks.size(); ++i) blocks[i] = start(i) / 4;
      const WordArray low = draw(blocks, samples, (std::min)(count, word_bits));
      for (std::uint64_t& block : blocks) block += word_bits / 4;
      const WordArray high = draw(blocks, samples, (std::max)(count - word_bits, Index{0}));
      for (std::size_t i = 0; i < (std::min)(blocks.size(), to_size(rows - row)); ++i) {
        const std::size_t skip = start(i) % 4;
        *words++ = low[i] >> skip | (high[i] << 1U) << (63 - skip);
      }
    }
  }

 private:
  using Registers = std::array<Words, chains>;
  // A block is Philox's four 32-bit values. They are in the low half of each 64-bit lane, and the
  // high half is ignored.
  using Block = std::array<Words, 4>;

  // Computes the scalar function `philox` in every lane, replacing the counters with random bits.
  LAMINA_INLINE void philox_rounds(std::array<Block, chains>& counters) const {
    std::array keys{Words{} + std::uint64_t{key_[0]}, Words{} + std::uint64_t{key_[1]}};
    for (int round = 0; round < Philox::rounds; ++round) {
      LAMINA_UNROLL
      for (Block& counter : counters) {
        const Words first = multiply_low(counter[0], Words{} + Philox::first_factor);
        const Words second = multiply_low(counter[2], Words{} + Philox::second_factor);
        counter = {(second >> 32U) ^ counter[1] ^ keys[0], second,
                   (first >> 32U) ^ counter[3] ^ keys[1], first};
      }
      keys = {keys[0] + std::uint64_t{Philox::first_step},
              keys[1] + std::uint64_t{Philox::second_step}};
    }
  }

  static constexpr std::uint64_t low_half = UINT32_MAX;

  RandomKey key_;
  std::uint64_t threshold_;
};

// Generates the masks of consecutive samples as a stream of words. Each sample starts on a new one.
class MaskWords {
 public:
  MaskWords(const RandomSource& source, Index first_sample, Index size, std::uint64_t threshold)
      : bits_(source, threshold), size_(size), sample_(source.first_sample + first_sample) {}

  std::uint64_t next() {
    if (taken_ == words_.size()) refill();
    return words_[taken_++];
  }

 private:
  LAMINA_NOINLINE void refill() {
    KeepBits::WordArray first_blocks;
    KeepBits::WordArray sample_indices;
    for (std::size_t i = 0; i < words_.size(); ++i) {
      first_blocks[i] = static_cast<std::uint64_t>(element_ / 4);
      sample_indices[i] = static_cast<std::uint64_t>(sample_);
      element_ = element_ + word_bits < size_ ? element_ + word_bits : 0;
      sample_ += element_ == 0 ? 1 : 0;
    }
    words_ = bits_.draw(first_blocks, sample_indices, (std::min)(size_, word_bits));
    taken_ = 0;
  }

  KeepBits bits_;
  Index size_;
  // The next word to be generated starts at this sample and element.
  Index sample_;
  Index element_ = 0;
  KeepBits::WordArray words_{};
  std::size_t taken_ = words_.size();
};

}  // namespace cpu

template <concepts::Scalar T>
struct Masking<Cpu, T> {
  LAMINA_ONE_COPY static void drop(Queue<Cpu> queue, const Mask<T>& mask,
                                   const RandomSource& source, const T* in, T* out);
  LAMINA_ONE_COPY static void drop_again(Queue<Cpu> queue, const Mask<T>& mask, const T* in,
                                         T* out);

 private:
  using P = cpu::Packet<T>;

  static constexpr Index drawing_cost = 2 * cpu::streaming_cost;

  // Calls body(at, byte, count) for each word of these samples' masks. The word covers `count`
  // elements from offset `at`, and its bits start at offset `byte` in the packed mask.
  LAMINA_INLINE static void for_each_word(Index size, Range samples, const auto body) {
    for (Index sample = samples.begin; sample < samples.end; ++sample) {
      const Index at = sample * size;
      const Index byte = sample * packed_mask_bytes(size);
      Index i = 0;
      for (; i + cpu::word_bits <= size; i += cpu::word_bits) {
        body(at + i, byte + i / 8, cpu::word_bits);
      }
      if (i < size) body(at + i, byte + i / 8, size - i);
    }
  }

  // Applies one word of a mask. Dropped elements are multiplied by zero, not replaced by it, so
  // that a NaN stays a NaN, as in PyTorch.
  LAMINA_INLINE static void apply_word(std::uint64_t word, Index count, T factor, const T* in,
                                       T* out) {
    cpu::for_each_packet<T>(count, [=](Index i, auto lanes) {
      const auto kept = cpu::Flags<T>::from_bits(static_cast<std::uint16_t>(word >> to_size(i)));
      (P::load(in + i, lanes) * where(kept, P(factor), P(0))).store(out + i, lanes);
    });
  }
};

// These entry points are defined outside their class, so that lamina::precompiled can supply them.

template <concepts::Scalar T>
void Masking<Cpu, T>::drop(Queue<Cpu> queue, const Mask<T>& mask, const RandomSource& source,
                           const T* in, T* out) {
  const Index cost = mask.size * (drawing_cost + cpu::streaming_cost);
  cpu::parallel_for(queue, mask.batch, cost, [&](Range samples, Index /*part*/) {
    cpu::MaskWords words{source, samples.begin, mask.size, mask.threshold};
    for_each_word(mask.size, samples, [=, &words](Index at, Index byte, Index count) {
      const std::uint64_t word = words.next();
      for (Index i = 0; i < divide_up(count, 8); ++i) {
        mask.kept[byte + i] = static_cast<std::uint8_t>(word >> to_size(8 * i));
      }
      apply_word(word, count, mask.scale, in + at, out + at);
    });
  });
}

template <concepts::Scalar T>
void Masking<Cpu, T>::drop_again(Queue<Cpu> queue, const Mask<T>& mask, const T* in, T* out) {
  const Index cost = mask.size * cpu::streaming_cost;
  cpu::parallel_for(queue, mask.batch, cost, [&](Range samples, Index /*part*/) {
    for_each_word(mask.size, samples, [=](Index at, Index byte, Index count) {
      std::uint64_t word = 0;
      for (Index i = 0; i < divide_up(count, 8); ++i) {
        word |= std::uint64_t{mask.kept[byte + i]} << to_size(8 * i);
      }
      apply_word(word, count, mask.scale, in + at, out + at);
    });
  });
}

}  // namespace lamina::inline LAMINA_ISA::detail
