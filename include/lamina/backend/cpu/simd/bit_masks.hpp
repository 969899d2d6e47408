// Stores flags and small integers compactly from floating-point SIMD vectors, so that a forward
// pass can save little for its backward pass. Batch norm's ReLU and dropout use the flags, and max
// pooling uses the bytes.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "lamina/backend/cpu/simd/packet.hpp"
#include "lamina/core/platform/integer_lanes.hpp"

namespace lamina::inline LAMINA_ISA::detail::cpu {

// Keeps 16 flags in the lowest mantissa bits of a floating-point number just above 1, so that no
// integer vectors are needed. The value `none` has no flag set. Adding `first` to it sets the first
// flag, adding twice `first` sets the second, and so on.
template <concepts::Scalar T>
struct Flags {
  using P = Packet<T>;

  static constexpr Index count = 16;
  static constexpr T none = 1;
  static constexpr T first = std::numeric_limits<T>::epsilon();

  // Returns a condition that is true in the lanes of `flags` in which `flag` is set.
  LAMINA_INLINE static auto has(P flags, P flag) {
    const P only_flag = flag + none;
    return equal(bitwise_and(flags, only_flag), only_flag);
  }

  // Returns a condition that is true in lane i if bit i is set.
  LAMINA_INLINE static auto from_bits(std::uint16_t bits) {
    using Bits = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;
    return has(std::bit_cast<T>(std::bit_cast<Bits>(none) | bits), P::load(flag_of_lane.data()));
  }

 private:
  static_assert(P::size <= count);

  static constexpr auto flag_of_lane = [] {
    std::array<T, to_size(count)> flags{first};
    for (std::size_t i = 1; i < flags.size(); ++i) flags[i] = 2 * flags[i - 1];
    return flags;
  }();
};

// `store_bytes` and `load_bytes` convert between a whole SIMD vector of integers from 0 to 255 and
// one byte for each lane.
template <concepts::Scalar T>
LAMINA_INLINE void store_bytes(Packet<T> values, std::uint8_t* to) {
  std::array<T, to_size(Packet<T>::size)> lanes;
  values.store(lanes.data());
  ByteLanes<T, to_size(Packet<T>::size)>::narrow(lanes.data(), to);
}

template <concepts::Scalar T>
LAMINA_INLINE Packet<T> load_bytes(const std::uint8_t* from) {
  std::array<T, to_size(Packet<T>::size)> lanes;
  ByteLanes<T, to_size(Packet<T>::size)>::widen(from, lanes.data());
  return Packet<T>::load(lanes.data());
}

}  // namespace lamina::inline LAMINA_ISA::detail::cpu
