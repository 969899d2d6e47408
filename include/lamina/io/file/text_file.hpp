// Reads a text file in any common encoding, and converts it to UTF-8. `load_text` and the CSV
// reader use this. The result does not depend on the locale.
#pragma once

#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>

#include "lamina/core/error.hpp"
#include "lamina/core/platform/iconv.hpp"
#include "lamina/io/file/gzip.hpp"
#include "lamina/io/file/input_file.hpp"
#include "lamina/io/file/utf8.hpp"
#include "lamina/io/file/words.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail {

// Returns the encoding that the text's byte-order mark names, or `fallback` if it has no mark.
inline std::string encoding_of(std::string_view bytes, const std::string& fallback) {
  using namespace std::string_view_literals;
  if (bytes.starts_with("\xEF\xBB\xBF")) return "UTF-8";
  if (bytes.starts_with("\xFF\xFE\0\0"sv)) return "UTF-32LE";
  if (bytes.starts_with("\0\0\xFE\xFF"sv)) return "UTF-32BE";
  if (bytes.starts_with("\xFF\xFE")) return "UTF-16LE";
  if (bytes.starts_with("\xFE\xFF")) return "UTF-16BE";
  return fallback.empty() ? "UTF-8" : fallback;
}

// Throws an error that gives the line of the first invalid byte. `valid_prefix` is the text before
// that byte, and `is_zero` says whether it is a zero byte.
LAMINA_LAZY [[noreturn]] void refuse_encoding(const InputFile& file, std::string_view valid_prefix,
                                              std::string_view encoding, bool is_zero) {
  std::size_t line = 1;
  for (; !valid_prefix.empty(); valid_prefix.remove_prefix(1)) {
    if (valid_prefix.front() == '\n' ||
        (valid_prefix.front() == '\r' && !valid_prefix.starts_with("\r\n")))
      ++line;
  }
  fail(file.name(), ", line ", line, is_zero ? ": it has a zero byte, so it" : ": it",
       " is not text in ", encoding,
       ". Save it as UTF-8, or set encoding to the file's, such as \"Windows-1252\", "
       "\"Shift_JIS\" or \"UTF-16LE\"");
}

// Returns the text of a file, which may be gzipped, as UTF-8 with no byte-order mark.
// `fallback_encoding` is used if the file has no byte-order mark, and is UTF-8 if it is empty.
LAMINA_LAZY std::string read_text_file(const std::filesystem::path& path,
                                       const std::string& fallback_encoding = {}) {
  UnpackedFile<> source{path};
  const InputFile& file = source.file();
  std::string contents;
  contents.reserve(static_cast<std::size_t>(file.size()));
  std::string chunk(read_chunk_bytes, '\0');
  while (const std::size_t count = source.read_up_to(chunk.data(), chunk.size())) {
    contents.append(chunk, 0, count);
  }
  // These are the signatures of a zip archive, such as an .xlsx file, and of an older Office file.
  if (contents.starts_with("PK\3\4") || contents.starts_with("\xD0\xCF\x11\xE0")) {
    file.refuse(
        "it is a workbook, a document or a zip archive, not text. Save it as CSV or plain text, or "
        "unpack it");
  }

  const std::string encoding = encoding_of(contents, fallback_encoding);
  Decoding result = Decoding::complete;
  if (encoding != "UTF-8") result = decode_text(std::exchange(contents, {}), encoding, contents);
  if (result == Decoding::unknown_encoding) {
    file.refuse(text("this system has no encoding ", in_quotes(encoding), ". iconv -l lists them"));
  }
  if (result == Decoding::no_converter) {
    file.refuse(text("it is in ", encoding,
                     ", and this program was built without iconv. Save it as UTF-8, or compile "
                     "with -DLAMINA_WITH_ICONV and link with -liconv"));
  }
  // A zero byte is valid UTF-8, but means that the file is binary or in an encoding such as UTF-16.
  const std::size_t valid =
      valid_utf8_size(std::string_view{contents}.substr(0, contents.find('\0')));
  if (result == Decoding::invalid_bytes || valid < contents.size()) {
    refuse_encoding(file, {contents.data(), valid}, encoding,
                    valid < contents.size() && contents[valid] == 0);
  }
  if (contents.starts_with("\xEF\xBB\xBF")) contents.erase(0, 3);
  // DOS programs end a text file with Ctrl-Z.
  if (contents.ends_with('\x1A')) contents.pop_back();
  return contents;
}

}  // namespace detail

/// Holds the options of `load_text`.
struct TextOptions {
  /// A file with no byte-order mark is read in this encoding, which may be any that `iconv -l`
  /// lists.
  std::string encoding = "UTF-8";
};

/// Returns the whole of a text file, which may be gzipped, as valid UTF-8 with no byte-order mark.
/// Line endings are left as they are. Throws if the file cannot be read, or is not text in its
/// encoding.
inline std::string load_text(const std::filesystem::path& path, const TextOptions& options = {}) {
  return detail::read_text_file(path, options.encoding);
}

}  // namespace lamina::inline LAMINA_ISA
