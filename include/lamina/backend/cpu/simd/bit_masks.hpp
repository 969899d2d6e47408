// Packets that stand for bits and bytes, so that a pass keeps little for its backward pass.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "lamina/backend/cpu/simd/packet.hpp"
#include "lamina/core/platform/integer_lanes.hpp"

namespace lamina::inline LAMINA_ISA::detail::cpu {

// A scalar holds 16 flags as the last bits of a number just above 1, so they need no integer
// packets. Adding `first` sets the first, adding twice that sets the second, and so on.
template <concepts::Scalar T>
struct Flags {
  using P = Packet<T>;

  static constexpr Index count = 16;
  static constexpr T none = 1;
  static constexpr T first = std::numeric_limits<T>::epsilon();

  LAMINA_INLINE static auto has(P flags, P flag) {
    const P alone = flag + none;
    return equal(common_bits(flags, alone), alone);
  }

  // Holds in lane i if bit i is set.
  LAMINA_INLINE static auto from_bits(std::uint16_t bits) {
    using Bits = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;
    return has(std::bit_cast<T>(std::bit_cast<Bits>(none) | bits), P::load(in_order.data()));
  }

 private:
  static_assert(P::size <= count);

  static constexpr auto in_order = [] {
    std::array<T, to_size(count)> flags{first};
    for (std::size_t i = 1; i < flags.size(); ++i) flags[i] = 2 * flags[i - 1];
    return flags;
  }();
};

// These move a whole packet of numbers from 0 to 255.
template <concepts::Scalar T>
LAMINA_INLINE void store_bytes(Packet<T> numbers, std::uint8_t* to) {
  std::array<T, to_size(Packet<T>::size)> lanes;
  numbers.store(lanes.data());
  ByteLanes<T, to_size(Packet<T>::size)>::narrow(lanes.data(), to);
}

template <concepts::Scalar T>
LAMINA_INLINE Packet<T> load_bytes(const std::uint8_t* from) {
  std::array<T, to_size(Packet<T>::size)> lanes;
  ByteLanes<T, to_size(Packet<T>::size)>::widen(from, lanes.data());
  return Packet<T>::load(lanes.data());
}

}  // namespace lamina::inline LAMINA_ISA::detail::cpu
