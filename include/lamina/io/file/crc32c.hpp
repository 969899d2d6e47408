// Computes 32-bit cyclic redundancy checks (CRCs), which detect any single flipped bit in data of
// any length. Lamina's own files and TensorBoard's use CRC-32C, and PNG uses CRC-32.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "lamina/core/platform/compiler.hpp"
#include "lamina/io/file/bytes.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Builds the tables of the slicing-by-8 algorithm. Table k holds the contribution of a byte that is
// followed by k more bytes, so that one iteration can process eight bytes.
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

// Continues a CRC over `count` more bytes. `previous_crc` is the CRC of the bytes before them, or 0
// at the start.
template <std::uint32_t ReversedPolynomial>
std::uint32_t compute_crc(const void* data, std::size_t count, std::uint32_t previous_crc) {
  // The tables are built at run time, because constexpr tables would slow every compilation.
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

// Computes CRC-32C, which uses Castagnoli's polynomial. To continue over data that comes in pieces,
// pass the result for the earlier pieces as `before`.
inline std::uint32_t crc32c(const void* data, std::size_t count, std::uint32_t previous_crc = 0) {
  return compute_crc<0x82F63B78>(data, count, previous_crc);
}

// Computes the checksum of a PNG chunk. `body` is the chunk's type followed by its data.
LAMINA_LAZY std::uint32_t png_crc(std::string_view body) {
  return compute_crc<0xEDB88320>(body.data(), body.size(), 0);
}

}  // namespace lamina::inline LAMINA_ISA::detail
