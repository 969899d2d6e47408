// Compares the words and names in a file as a person would, ignoring differences such as case and
// spacing. The results do not depend on the locale.
#pragma once

#include <algorithm>
#include <cstddef>
#include <initializer_list>
#include <string>
#include <string_view>

#include "lamina/io/file/utf8.hpp"

namespace lamina::inline LAMINA_ISA::detail {

inline bool is_one_of(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::find(words.begin(), words.end(), word) != words.end();
}

// Removes the white space around a cell. That includes no-break spaces, zero-width spaces and
// byte-order marks, which come with pasted text.
inline std::string_view trimmed(std::string_view cell) {
  const auto is_plain = [](char byte) { return byte > ' ' && byte <= '~'; };
  for (std::size_t before = 0; before != cell.size() && !cell.empty();) {
    if (is_plain(cell.front()) && is_plain(cell.back())) break;
    before = cell.size();
    for (const std::string_view space :
         {" ", "\t", "\r", "\n", "\xC2\xA0", "\xE2\x80\x8B", "\xE2\x80\xAF", "\xEF\xBB\xBF"}) {
      if (cell.starts_with(space)) cell.remove_prefix(space.size());
      if (cell.ends_with(space)) cell.remove_suffix(space.size());
    }
  }
  return cell;
}

// Returns a normal form of a name, so that "Sepal_Length", "sepal length" and "# sepal-length" all
// compare equal. It puts the letters of Latin-1 in lower case, and turns each run of spaces,
// underscores and hyphens between words into one space. It also drops a leading '#', which NumPy
// writes before a header.
LAMINA_LAZY std::string normalized_name(std::string_view name) {
  std::string out;
  name = trimmed(name);
  if (name.size() > 1 && name.front() == '#') name = trimmed(name.substr(1));
  for (; !name.empty(); name.remove_prefix(1)) {
    auto byte = static_cast<unsigned char>(name.front());
    // A no-break space counts as a space.
    if (name.starts_with("\xC2\xA0")) {
      name.remove_prefix(1);
      byte = ' ';
    }
    // In UTF-8, the accented capitals are 0xC3 followed by 0x80 to 0x9E, except for the
    // multiplication sign at 0x97. As in ASCII, setting the bit 0x20 gives the small letter.
    const bool accented = out.ends_with('\xC3') && byte >= 0x80 && byte <= 0x9E && byte != 0x97;
    if (accented || (byte >= 'A' && byte <= 'Z')) byte |= 0x20U;
    if (byte < ' ' || (!out.empty() && name.size() > 1 && (byte == '_' || byte == '-'))) byte = ' ';
    if (byte != ' ' || !out.ends_with(' ')) out += static_cast<char>(byte);
  }
  return out;
}

// Returns a key that is the same for labels that are probably two spellings of one word, such as
// "New York" and "newyork.". In addition to what `normalized_name` ignores, it ignores all spaces,
// a full stop at the end, the accents of Latin-1, and whether letters are full-width.
LAMINA_LAZY std::string fuzzy_key(std::string_view label) {
  // This has the unaccented letter for each code point from U+00C0, or a dot if there is none. The
  // small letters from U+00E0 follow the same pattern.
  constexpr std::string_view base_letters = "aaaaaa.ceeeeiiii.nooooo..uuuuy..";
  std::string plain;
  if (label.ends_with('.')) label.remove_suffix(1);
  while (!label.empty()) {
    const std::string_view letter = label.substr(0, (std::max)(utf8_length(label), std::size_t{1}));
    label.remove_prefix(letter.size());
    const unsigned low = static_cast<unsigned char>(letter.back()) & 0x3FU;
    if (letter.starts_with('\xC3') && base_letters[low % 32] != '.') {
      plain += base_letters[low % 32];
    } else if (letter.starts_with("\xEF\xBC") || (letter.starts_with("\xEF\xBD") && low < 31)) {
      // The characters U+FF01 to U+FF5E are full-width forms of ASCII.
      plain += static_cast<char>((letter[1] == '\xBC' ? 0x20 : 0x60) + low);
    } else if (!letter.starts_with('\xCC')) {
      // This leaves out the combining accents, whose first byte is 0xCC.
      plain += letter;
    }
  }
  plain = normalized_name(plain);
  std::erase(plain, ' ');
  return plain;
}

}  // namespace lamina::inline LAMINA_ISA::detail
