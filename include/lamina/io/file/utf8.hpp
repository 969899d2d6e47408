// Validates and encodes UTF-8.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "lamina/core/platform/compiler.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// These are the smallest code points that take one, two, three and four bytes.
inline constexpr std::array<std::uint32_t, 4> utf8_thresholds{0, 0x80, 0x800, 0x10000};

constexpr bool is_surrogate(std::uint32_t code_point) {
  return code_point >= 0xD800 && code_point <= 0xDFFF;
}

// Returns the number of bytes in the first character, or 0 if that character is not well formed.
// `bytes` must not be empty.
inline std::size_t utf8_length(std::string_view bytes) {
  const auto first = static_cast<unsigned char>(bytes.front());
  std::size_t length = 0;
  while ((first & (0x80U >> length)) != 0) ++length;
  if (length == 0) return 1;
  if (length == 1 || length > 4 || length > bytes.size()) return 0;

  std::uint32_t code_point = first & (0x7FU >> length);
  for (const char next : bytes.substr(1, length - 1)) {
    const auto byte = static_cast<unsigned char>(next);
    if ((byte & 0xC0U) != 0x80) return 0;
    code_point = code_point << 6U | (byte & 0x3FU);
  }
  const bool shortest = code_point >= utf8_thresholds[length - 1];
  return shortest && code_point <= 0x10FFFF && !is_surrogate(code_point) ? length : 0;
}

// Returns the length in bytes of the longest prefix that is well-formed UTF-8.
inline std::size_t valid_utf8_size(std::string_view bytes) {
  std::size_t size = 0;
  while (size < bytes.size()) {
    const bool is_ascii = static_cast<unsigned char>(bytes[size]) < 0x80;
    const std::size_t length = is_ascii ? 1 : utf8_length(bytes.substr(size));
    if (length == 0) break;
    size += length;
  }
  return size;
}

inline bool is_utf8(std::string_view bytes) { return valid_utf8_size(bytes) == bytes.size(); }

inline void append_utf8(std::string& out, std::uint32_t code_point) {
  constexpr std::array<std::uint32_t, 4> first_byte{0x00, 0xC0, 0xE0, 0xF0};
  std::size_t following = 3;
  while (code_point < utf8_thresholds[following]) --following;
  out += static_cast<char>(first_byte[following] | code_point >> (6 * following));
  while (following-- > 0)
    out += static_cast<char>(0x80U | ((code_point >> (6 * following)) & 0x3FU));
}

}  // namespace lamina::inline LAMINA_ISA::detail
