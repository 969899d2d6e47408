// Pieces of error messages about files. What a file holds is shortened, since it can be any size.
#pragma once

#include <cerrno>
#include <cstddef>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <system_error>

#include "lamina/core/text.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Flattening keeps the loop of u8string from becoming a function that instruction sets would share.
LAMINA_FLATTEN inline std::string path_text(const std::filesystem::path& path) {
  if (path.empty()) return "(an empty path)";
  const std::u8string bytes = path.u8string();
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

// Why the last call to the system failed.
inline std::string system_cause() {
  const int cause = errno;
  return std::generic_category().message(cause);
}

// A name in quotes, with no control characters to upset a terminal.
inline std::string in_quotes(std::string_view name) {
  constexpr std::size_t max_bytes = 160;
  std::string out = "\"";
  for (const char character : name) {
    const auto byte = static_cast<unsigned char>(character);
    const bool starts_character = (byte & 0xC0U) != 0x80;
    if (out.size() > max_bytes && starts_character) return out + "...\"";
    out += byte < 0x20 || byte == 0x7F ? '?' : character;
  }
  return out + '"';
}

// The first items of a list, and how many more there are.
inline std::string listed(std::span<const std::string> items, std::string_view separator = ", ") {
  constexpr std::size_t max_items = 20;
  std::string out;
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (i > 0) out += separator;
    if (i == max_items) return text(out, "and ", items.size() - max_items, " more");
    out += items[i];
  }
  return out;
}

}  // namespace lamina::inline LAMINA_ISA::detail
