// Provides what keeps a kernel's address arithmetic cheap: division of 32-bit indices without a
// divide instruction, and loads and stores of several elements at once.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>

#include "lamina/backend/cuda/launch.hpp"

namespace lamina::inline LAMINA_ISA::detail::cuda {

inline constexpr Index max_int = (std::numeric_limits<int>::max)();

struct Division {
  int quotient;
  int remainder;
};

// Divides an int that is not negative by a positive number, with a multiplication and a shift.
// `Divisor` in backend/geometry.hpp does the same for 64-bit indices, at four times the cost.
class IntDivisor {
 public:
  constexpr IntDivisor() : IntDivisor(1) {}
  // The factor is 2^(31 + shift) / value, rounded up, where 2^shift is the first power of two that
  // reaches the value.
  constexpr explicit IntDivisor(Index value) : value_(static_cast<int>(value)) {
    while (Index{1} << shift_ < value) ++shift_;
    factor_ = static_cast<std::uint32_t>(divide_up(Index{1} << (31 + shift_), value));
  }

  LAMINA_HOST_DEVICE constexpr int value() const { return value_; }
  LAMINA_HOST_DEVICE constexpr Division divide(int index) const {
    const std::uint32_t twice = 2 * static_cast<std::uint32_t>(index);
    const auto high = static_cast<std::uint32_t>(std::uint64_t{twice} * factor_ >> 32U);
    const auto quotient = static_cast<int>(high >> shift_);
    return {quotient, index - quotient * value_};
  }

 private:
  int value_;
  std::uint32_t factor_ = 0;
  unsigned shift_ = 0;
};

// A thread moves at most this many bytes with one instruction.
inline constexpr std::size_t widest_access = 16;

// N adjacent elements, which are loaded and stored together.
template <class T, int N>
struct alignas(N * sizeof(T) < widest_access ? N * sizeof(T) : widest_access) Pack {
  T at[std::size_t{N}];

  // The address must be aligned as a Pack is. The emulator checks that, since the CPU would not.
  LAMINA_DEVICE static Pack load(const T* from) {
#if defined(__CUDACC__)
    return *reinterpret_cast<const Pack*>(from);
#else
    Pack pack;
    emulator::copy_aligned<alignof(Pack)>(&pack, from, sizeof(Pack));
    return pack;
#endif
  }
  LAMINA_DEVICE void store(T* to) const {
#if defined(__CUDACC__)
    *reinterpret_cast<Pack*>(to) = *this;
#else
    emulator::copy_aligned<alignof(Pack)>(to, this, sizeof(Pack));
#endif
  }

  LAMINA_DEVICE T& operator[](int i) { return at[i]; }
  LAMINA_DEVICE const T& operator[](int i) const { return at[i]; }
};

// Returns whether each address is null or suits any `Pack`.
template <class... T>
bool are_aligned(const T*... addresses) {
  return ((reinterpret_cast<std::uintptr_t>(addresses) % widest_access == 0) && ...);
}

}  // namespace lamina::inline LAMINA_ISA::detail::cuda
