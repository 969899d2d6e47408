// Reads numbers from the bytes of a file, at addresses that need not be aligned.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "lamina/core/platform/compiler.hpp"

namespace lamina::inline LAMINA_ISA::detail {

static_assert(std::endian::native == std::endian::little,
              "Lamina reads and writes files only on little-endian processors");

template <class T>
T little_endian(const std::byte* bytes) {
  T value{};
  std::memcpy(&value, bytes, sizeof(T));
  return value;
}

// Reads a 32-bit number whose most significant byte comes first.
inline std::uint32_t big_endian_word(const std::byte* bytes) {
  std::uint32_t value = 0;
  for (int i = 0; i < 4; ++i) value = value << 8U | std::to_integer<std::uint32_t>(bytes[i]);
  return value;
}

}  // namespace lamina::inline LAMINA_ISA::detail
