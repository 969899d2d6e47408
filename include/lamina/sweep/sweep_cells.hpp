// How a sweep spells the cells of its CSV file.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <string>
#include <string_view>

#include "lamina/io/file/utf8.hpp"
#include "lamina/io/file/words.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Adds a record, as RFC 4180 quotes it, and the end of its line.
LAMINA_LAZY void append_csv(std::string& out, std::span<const std::string> cells) {
  for (const std::string& cell : cells) {
    if (&cell != cells.data()) out += ',';
    // Some readers drop spaces outside quotes, and most drop an empty line.
    const bool plain = cell.empty() ? cells.size() > 1
                                    : cell.find_first_of(",\"\r\n") == std::string::npos &&
                                          cell.front() != ' ' && cell.back() != ' ';
    if (!plain) out += '"';
    for (const char character : cell) out.append(character == '"' ? 2 : 1, character);
    if (!plain) out += '"';
  }
  out += '\n';
}

// With a question mark for each byte that is not part of a character.
LAMINA_LAZY std::string as_utf8(std::string_view bytes) {
  std::string out;
  while (!bytes.empty()) {
    const std::size_t length = utf8_length(bytes);
    out += length > 0 ? bytes.substr(0, length) : "?";
    bytes.remove_prefix((std::max)(length, std::size_t{1}));
  }
  return out;
}

// Whether a spreadsheet would take text for a formula, were there no apostrophes before it. Some
// drop white space first, and some accept the full-width signs of East Asian keyboards.
LAMINA_LAZY bool starts_as_formula(std::string_view words) {
  words.remove_prefix((std::min)(words.find_first_not_of("' \t\r\n"), words.size()));
  return is_one_of(words.substr(0, 1), {"=", "+", "-", "@"}) ||
         is_one_of(words.substr(0, 3),
                   {"\xEF\xBC\x9D", "\xEF\xBC\x8B", "\xEF\xBC\x8D", "\xEF\xBC\xA0"});
}

// An apostrophe in front keeps a cell text. Text that has one there already gets another, so that
// `without_apostrophe` always gives back what this was given.
LAMINA_LAZY std::string with_apostrophe(const std::string& words) {
  return starts_as_formula(words) ? '\'' + words : words;
}

LAMINA_LAZY std::string without_apostrophe(std::string_view cell) {
  return std::string{cell.substr(cell.starts_with('\'') && starts_as_formula(cell) ? 1 : 0)};
}

}  // namespace lamina::inline LAMINA_ISA::detail
