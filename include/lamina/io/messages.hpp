// Formats paths, names and lists for error messages. Text that comes from a file is shortened,
// since it can be of any size.
#pragma once

#include <cerrno>
#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "lamina/core/text.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Returns a path as UTF-8. LAMINA_FLATTEN inlines the loop inside `u8string`. That loop would
// otherwise be a function outside Lamina's namespace, and the linker could pick a copy of it that
// was compiled for another instruction set.
LAMINA_FLATTEN LAMINA_NOINLINE inline std::string path_text(const std::filesystem::path& path) {
  if (path.empty()) return "(an empty path)";
  const std::u8string bytes = path.u8string();
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

// Returns the system's description of `errno`, which says why the last system call failed.
inline std::string system_cause() {
  const int cause = errno;
  return std::generic_category().message(cause);
}

// Returns a name in double quotes. Control characters, which could upset a terminal, become '?',
// and a long name is cut between two UTF-8 characters.
LAMINA_ONE_COPY inline std::string in_quotes(std::string_view name) {
  constexpr std::size_t max_bytes = 160;
  std::string out = "\"";
  for (const char character : name) {
    const auto byte = static_cast<unsigned char>(character);
    const bool starts_character = (byte & 0xC0U) != 0x80;
    if (out.size() > max_bytes && starts_character) return text(out, "...\"");
    append(out, byte < 0x20 || byte == 0x7F ? '?' : character);
  }
  return text(out, '"');
}

// Joins up to 20 items, and ends a longer list with "and N more".
LAMINA_ONE_COPY inline std::string listed(const std::vector<std::string>& items,
                                          std::string_view separator = ", ") {
  constexpr std::size_t max_items = 20;
  std::string out;
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (i > 0) append(out, separator);
    if (i == max_items) return text(out, "and ", items.size() - max_items, " more");
    append(out, items[i]);
  }
  return out;
}

}  // namespace lamina::inline LAMINA_ISA::detail
