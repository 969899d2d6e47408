// Emulates the tensor cores' instructions mma.m16n8k8 for TF32 and mma.m16n8k16 for bfloat16.
#include <bit>
#include <cmath>
#include <cstdint>

#include "support/cuda/launch.hpp"

namespace emulator {

std::uint32_t round_mantissa(float value, unsigned kept_bits) {
  const std::uint32_t unit = 1U << (23 - kept_bits);
  if (std::isnan(value)) return 0x7FFF'FFFFU & ~(unit - 1);
  const auto bits = std::bit_cast<std::uint32_t>(value);
  return (bits + unit / 2 - ((bits & unit) == 0 ? 1 : 0)) & ~(unit - 1);
}

void multiply_add(bool bfloat16, float* c, const std::uint32_t* a, const std::uint32_t* b) {
  struct Registers {
    std::uint32_t a[4];
    std::uint32_t b[2];
  };
  const auto* warp = gather_in_warp(Registers{{a[0], a[1], a[2], a[3]}, {b[0], b[1]}});
  const auto upper = [](std::uint32_t word, std::uint32_t mask) {
    return std::bit_cast<float>(word & mask);
  };
  for (int i = 0; i < 4; ++i) {
    const int column = lane() % 4 * 2 + i % 2;
    for (int k = 0; k < 8; ++k) {
      const std::uint32_t left = warp[lane() / 4 * 4 + k % 4].a[i / 2 + k / 4 * 2];
      const std::uint32_t right = warp[column * 4 + k % 4].b[k / 4];
      const std::uint32_t mask = bfloat16 ? 0xFFFF'0000U : 0xFFFF'E000U;
      if (bfloat16) c[i] += upper(left << 16U, mask) * upper(right << 16U, mask);
      c[i] += upper(left, mask) * upper(right, mask);
    }
  }
}

}  // namespace emulator
