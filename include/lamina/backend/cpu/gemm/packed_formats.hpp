// Defines the formats in which a Predictor holds the matrix B of C = A B, where B is K x N.
//
// B is cut into strips, each of which has as many columns as a SIMD vector has lanes, and is
// contiguous. A strip is a sequence of vectors in which each lane belongs to one column. It is
// padded with zeros to a whole number of steps, and a step is four consecutive rows:
//
//   Format          A lane holds              Vectors in a step
//   ScalarFormat    one weight                4
//   Bf16Format      two weights, as bfloat16  2
//   Int8Format      four weights, as bytes    1, and a vector of scales before each block of 64
//   rows
//
// The last two are the layouts that the dot-product instructions of x86 and ARM take. The kernels
// here decode the weights to floats, so the other operand is never rounded.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "lamina/backend/cpu/simd/packet.hpp"
#include "lamina/backend/operations.hpp"

namespace lamina::inline LAMINA_ISA::detail::cpu {

inline constexpr Index step_rows = 4;

template <concepts::Scalar T>
using StepOfRows = std::array<Packet<T>, step_rows>;

// A format has these members, in which sizes count scalars and `rows` holds one vector for each
// row.
// - `step_size` is the size of a step, and `scales_size` that of the scales that start a block.
// - decode(step) returns the four rows of a step, without their scales.
// - encode(rows, steps, block) writes a block of that many steps.
template <class F>
concept PackedFormat = requires(const typename F::Scalar* from, typename F::Scalar* to) {
  F::step_size + F::scales_size;
  F::decode(from);
  F::encode(from, Index{}, to);
};

template <concepts::Scalar T>
struct ScalarFormat {
  using Scalar = T;
  using P = Packet<T>;
  static constexpr Index step_size = step_rows * P::size;
  static constexpr Index scales_size = 0;

  LAMINA_INLINE static StepOfRows<T> decode(const T* step) {
    return StepOfRows<T>{P::load(step), P::load(step + P::size), P::load(step + 2 * P::size),
                         P::load(step + 3 * P::size)};
  }

  static void encode(const T* rows, Index steps, T* block) {
    std::memcpy(block, rows, to_size(steps * step_size) * sizeof(T));
  }
};

// Packs the bits of `Count` vectors of floats into one vector. Each gives the 32 / Count bits that
// start at bit `Lowest`, and those of the first vector come lowest in the result.
template <std::uint32_t Count, std::uint32_t Lowest>
LAMINA_INLINE void interleave_bits(const float* vectors, float* to) {
  constexpr std::size_t lanes = to_size(Packet<float>::size);
  constexpr std::uint32_t bits = 32 / Count;
  std::array<std::uint32_t, lanes> words{};
  LAMINA_UNROLL
  for (std::uint32_t i = 0; i < Count; ++i) {
    for (std::size_t lane = 0; lane < lanes; ++lane) {
      const auto word = std::bit_cast<std::uint32_t>(vectors[i * lanes + lane]);
      words[lane] |= (word >> Lowest & ((1U << bits) - 1)) << (i * bits);
    }
  }
  std::memcpy(to, words.data(), sizeof(words));
}

// This format is for weights that a file stores as bfloat16, so it loses nothing.
template <std::same_as<float> T>
struct Bf16Format {
  using Scalar = T;
  using P = Packet<T>;
  static constexpr Index step_size = 2 * P::size;
  static constexpr Index scales_size = 0;

  LAMINA_INLINE static StepOfRows<T> decode(const T* step) {
    return StepOfRows<T>{P::template load_bfloat16<0>(step), P::template load_bfloat16<1>(step),
                         P::template load_bfloat16<0>(step + P::size),
                         P::template load_bfloat16<1>(step + P::size)};
  }

  static void encode(const T* rows, Index steps, T* block) {
    for (Index i = 0; i < 2 * steps; ++i) {
      interleave_bits<2, 16>(rows + 2 * i * P::size, block + i * P::size);
    }
  }
};

// A weight is a whole number from -127 to 127, times the scale of its column in its block. The
// scale is NaN if any of those weights is not finite.
template <std::same_as<float> T>
struct Int8Format {
  using Scalar = T;
  using P = Packet<T>;
  static constexpr Index step_size = P::size;
  static constexpr Index scales_size = P::size;

  LAMINA_INLINE static StepOfRows<T> decode(const T* step) {
    return StepOfRows<T>{P::template load_int8<0>(step), P::template load_int8<1>(step),
                         P::template load_int8<2>(step), P::template load_int8<3>(step)};
  }

  static void encode(const T* rows, Index steps, T* block) {
    P largest = T(0);
    P zero_or_nan = T(0);
    for (Index row = 0; row < steps * step_rows; ++row) {
      const P weights = P::load(rows + row * P::size);
      largest = maximum(largest, abs(weights));
      zero_or_nan = multiply_add(weights, T(0), zero_or_nan);
    }
    (largest / T(127) + zero_or_nan).store(block);
    // The inverse of a smaller number could overflow, so such a block becomes zeros.
    const P inverse = where(largest < T(0x1p-120), T(0), T(127) / largest);
    // Adding this rounds a small number to an integer, which is then in the low bits of the sum.
    constexpr T rounder = 0x1.8p23;
    for (Index step = 0; step < steps; ++step) {
      std::array<T, to_size(step_rows * P::size)> rounded;
      LAMINA_UNROLL
      for (Index i = 0; i < step_rows * P::size; i += P::size) {
        const P weights = P::load(rows + step * step_rows * P::size + i);
        multiply_add(weights, inverse, rounder).store(rounded.data() + i);
      }
      interleave_bits<4, 0>(rounded.data(), block + scales_size + step * step_size);
    }
  }
};

// Returns the size of the first `rows` rows of a strip.
template <PackedFormat F>
constexpr Index strip_size(Index rows) {
  return divide_up(rows, step_rows) * F::step_size +
         divide_up(rows, packed_block_rows) * F::scales_size;
}

// Decodes `rows` rows of a strip from the start of a block on, and writes one vector for each. The
// last step is written whole.
template <PackedFormat F, concepts::Scalar T>
LAMINA_ONE_COPY void decode_rows(const T* from, Index rows, T* to) {
  using P = Packet<T>;
  for (Index first = 0; first < rows; first += packed_block_rows) {
    [[maybe_unused]] const P scales = F::scales_size > 0 ? P::load(from) : P(1);
    from += F::scales_size;
    for (Index left = (std::min)(rows - first, packed_block_rows); left > 0; left -= step_rows) {
      const StepOfRows<T> step = F::decode(from);
      from += F::step_size;
      LAMINA_UNROLL
      for (const P& row : step) {
        (F::scales_size > 0 ? row * scales : row).store(to);
        to += P::size;
      }
    }
  }
}

}  // namespace lamina::inline LAMINA_ISA::detail::cpu
