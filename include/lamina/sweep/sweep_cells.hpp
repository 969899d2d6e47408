// Quotes and escapes the cells of a sweep's CSV file, which users may open and save in a
// spreadsheet.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "lamina/io/file/utf8.hpp"
#include "lamina/io/file/words.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Appends one record and a newline to `out`, quoting the cells as RFC 4180 specifies.
LAMINA_LAZY void append_csv(std::string& out, const std::vector<std::string>& cells) {
  for (const std::string& cell : cells) {
    if (&cell != cells.data()) out += ',';
    // Some readers drop spaces outside quotes, and most skip an empty line, so those cases are
    // quoted too.
    const bool plain = cell.empty() ? cells.size() > 1
                                    : cell.find_first_of(",\"\r\n") == std::string::npos &&
                                          cell.front() != ' ' && cell.back() != ' ';
    if (!plain) out += '"';
    for (const char character : cell) out.append(character == '"' ? 2 : 1, character);
    if (!plain) out += '"';
  }
  out += '\n';
}

// Returns `bytes` with a question mark in place of each byte that is not valid UTF-8.
LAMINA_LAZY std::string as_utf8(std::string_view bytes) {
  std::string out;
  while (!bytes.empty()) {
    const std::size_t length = utf8_length(bytes);
    out += length > 0 ? bytes.substr(0, length) : "?";
    bytes.remove_prefix((std::max)(length, std::size_t{1}));
  }
  return out;
}

// Returns whether a spreadsheet would treat the text as a formula, ignoring any leading
// apostrophes. Some spreadsheets skip white space first, and some accept the full-width forms of
// the four signs, which East Asian keyboards produce.
LAMINA_LAZY bool starts_as_formula(std::string_view cell) {
  cell.remove_prefix((std::min)(cell.find_first_not_of("' \t\r\n"), cell.size()));
  return is_one_of(cell.substr(0, 1), {"=", "+", "-", "@"}) ||
         is_one_of(cell.substr(0, 3),
                   {"\xEF\xBC\x9D", "\xEF\xBC\x8B", "\xEF\xBC\x8D", "\xEF\xBC\xA0"});
}

// Puts an apostrophe before text that looks like a formula, so that a spreadsheet keeps it as text.
// If such text already starts with an apostrophe it gets another, so that `unescape_formula` always
// restores the original.
LAMINA_LAZY std::string escape_formula(const std::string& cell) {
  return starts_as_formula(cell) ? '\'' + cell : cell;
}

LAMINA_LAZY std::string unescape_formula(std::string_view cell) {
  return std::string{cell.substr(cell.starts_with('\'') && starts_as_formula(cell) ? 1 : 0)};
}

}  // namespace lamina::inline LAMINA_ISA::detail
