// Text as people's programs save it, turned into UTF-8. No locale affects it.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <string>
#include <string_view>

#include "lamina/core/error.hpp"
#include "lamina/io/file/gzip.hpp"
#include "lamina/io/file/input_file.hpp"
#include "lamina/io/file/utf8.hpp"

namespace lamina {
namespace detail {

inline bool is_one_of(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::find(words.begin(), words.end(), word) != words.end();
}

// Without the white space around it. Pasted text brings no-break and zero-width spaces.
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

// What names that people take for the same have in common: the letters of Latin-1 in lower case,
// and one space for each run of spaces, underscores and hyphens between words.
LAMINA_RARE std::string folded(std::string_view name) {
  std::string out;
  for (name = trimmed(name); !name.empty(); name.remove_prefix(1)) {
    auto byte = static_cast<unsigned char>(name.front());
    if (name.starts_with("\xC2\xA0")) {
      name.remove_prefix(1);
      byte = ' ';
    }
    const bool accented = out.ends_with('\xC3') && byte >= 0x80 && byte <= 0x9E && byte != 0x97;
    if (accented || (byte >= 'A' && byte <= 'Z')) byte |= 0x20U;
    if (byte < ' ' || (!out.empty() && name.size() > 1 && (byte == '_' || byte == '-'))) byte = ' ';
    if (byte != ' ' || !out.ends_with(' ')) out += static_cast<char>(byte);
  }
  return out;
}

LAMINA_RARE std::string from_utf16(std::string_view bytes, bool big_endian, const InputFile& file) {
  std::size_t at = 0;
  const auto next_unit = [&] {
    if (bytes.size() - at < 2) file.refuse("its UTF-16 text is truncated");
    const std::uint32_t first = static_cast<unsigned char>(bytes[at++]);
    const std::uint32_t second = static_cast<unsigned char>(bytes[at++]);
    return big_endian ? first << 8U | second : second << 8U | first;
  };
  std::string out;
  while (at < bytes.size()) {
    std::uint32_t point = next_unit();
    if (is_surrogate(point)) {
      const std::uint32_t low = point < 0xDC00 ? next_unit() : 0;
      if (low < 0xDC00 || low > 0xDFFF) file.refuse(text("its UTF-16 is damaged at byte ", at));
      point = 0x10000 + ((point - 0xD800) << 10U) + (low - 0xDC00);
    }
    append_utf8(out, point);
  }
  return out;
}

// Takes each byte that is not part of a UTF-8 character for one of Windows-1252, so a file that was
// joined from both kinds spells a name in one way.
LAMINA_LAZY void repair_utf8(std::string& bytes) {
  constexpr std::u16string_view from_0x80 =
      u"\u20AC\x81\u201A\u0192\u201E\u2026\u2020\u2021\u02C6\u2030\u0160\u2039\u0152\x8D\u017D\x8F"
      u"\x90\u2018\u2019\u201C\u201D\u2022\u2013\u2014\u02DC\u2122\u0161\u203A\u0153\x9D\u017E"
      u"\u0178";
  std::string out;
  std::size_t copied = 0;
  for (std::size_t at = 0; at < bytes.size();) {
    const std::uint32_t byte = static_cast<unsigned char>(bytes[at]);
    const std::size_t length = byte < 0x80 ? 1 : utf8_length(std::string_view{bytes}.substr(at));
    at += length;
    if (length > 0) continue;
    out.append(bytes, copied, at - copied);
    append_utf8(out, byte < 0xA0 ? from_0x80[byte - 0x80] : byte);
    copied = ++at;
  }
  if (copied > 0) bytes.swap(out.append(bytes, copied));
}

// The text of a file in UTF-8, UTF-16 or Windows-1252, gzipped or not, with no byte-order mark.
LAMINA_RARE std::string read_text_file(const std::filesystem::path& path) {
  UnpackedFile source{path};
  const InputFile& file = source.file();
  std::string bytes;
  bytes.reserve(static_cast<std::size_t>(file.size()));
  std::string chunk(gzip_chunk, '\0');
  while (const std::size_t count = source.read_up_to(chunk.data(), chunk.size())) {
    bytes.append(chunk, 0, count);
  }
  if (bytes.starts_with("PK\3\4") || bytes.starts_with("\xD0\xCF\x11\xE0")) {
    file.refuse(
        "it is a workbook, a document or a zip archive, not text. Save it as CSV or plain text, or "
        "unpack it");
  }
  // With no mark, UTF-16 shows by the zero in its first character.
  const std::size_t zero = bytes.find('\0');
  const bool big_endian = bytes.starts_with("\xFE\xFF") || zero == 0;
  if (big_endian || bytes.starts_with("\xFF\xFE") || zero == 1) {
    bytes = from_utf16(bytes, big_endian, file);
  }
  if (bytes.find('\0') != std::string::npos) {
    file.refuse("it has zero bytes, so it is not text in UTF-8, UTF-16 or Windows-1252");
  }
  repair_utf8(bytes);
  if (bytes.starts_with("\xEF\xBB\xBF")) bytes.erase(0, 3);
  if (bytes.ends_with('\x1A')) bytes.pop_back();  // DOS marks the end so
  return bytes;
}

}  // namespace detail

/// The whole of a text file, as valid UTF-8 with no byte-order mark. The file may be in UTF-8,
/// UTF-16 or Windows-1252, and may be gzipped. Its line ends stay as they are. Throws if it cannot
/// be read, or is not text.
LAMINA_COLD inline std::string load_text(const std::filesystem::path& path) {
  return detail::read_text_file(path);
}

}  // namespace lamina
