// Cyclic redundancy checks, which notice any one flipped bit in data of any length.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "lamina/core/platform/compiler.hpp"
#include "lamina/io/file/bytes.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Table k holds the effect of a byte that k more bytes follow, so one round can take eight.
inline auto crc_tables(std::uint32_t reversed_polynomial) {
  std::array<std::array<std::uint32_t, 256>, 8> tables{};
  for (std::uint32_t byte = 0; byte < 256; ++byte) {
    std::uint32_t remainder = byte;
    for (auto& table : tables) {
      for (int bit = 0; bit < 8; ++bit) {
        remainder = (remainder >> 1U) ^ ((remainder & 1U) * reversed_polynomial);
      }
      table[byte] = remainder;
    }
  }
  return tables;
}

// The check of `count` bytes that follow data whose check is `before`.
template <std::uint32_t ReversedPolynomial>
std::uint32_t compute_crc(const void* data, std::size_t count, std::uint32_t previous_crc) {
  // As a constant, this would slow every compilation.
  static const auto tables = crc_tables(ReversedPolynomial);
  const auto* bytes = static_cast<const std::byte*>(data);
  std::uint32_t remainder = ~previous_crc;
  for (; count >= 8; count -= 8, bytes += 8) {
    const std::uint64_t word = little_endian<std::uint64_t>(bytes) ^ remainder;
    remainder = 0;
    LAMINA_UNROLL
    for (std::size_t i = 0; i < 8; ++i) remainder ^= tables[7 - i][(word >> (8 * i)) & 0xFFU];
  }
  for (; count > 0; --count, ++bytes) {
    const std::uint32_t low = (remainder ^ std::to_integer<std::uint32_t>(*bytes)) & 0xFFU;
    remainder = (remainder >> 8U) ^ tables[0][low];
  }
  return ~remainder;
}

// Castagnoli's polynomial.
inline std::uint32_t crc32c(const void* data, std::size_t count, std::uint32_t previous_crc = 0) {
  return compute_crc<0x82F63B78>(data, count, previous_crc);
}

// The check of a PNG's chunk, from its type and its data.
LAMINA_LAZY std::uint32_t png_crc(std::string_view body) {
  return compute_crc<0xEDB88320>(body.data(), body.size(), 0);
}

}  // namespace lamina::inline LAMINA_ISA::detail
