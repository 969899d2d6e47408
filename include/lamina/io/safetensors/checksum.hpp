// Writes and checks the format version and the checksum that Lamina adds to the metadata of each
// safetensors file that it writes. A file from another program has neither, and is read without a
// check. A file with only one of them is rejected, so damage to one key cannot turn the check off.
#pragma once

#include <algorithm>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "lamina/core/error.hpp"
#include "lamina/io/file/crc32c.hpp"
#include "lamina/io/messages.hpp"
#include "lamina/io/safetensors/json.hpp"
#include "lamina/io/safetensors/safetensors_header.hpp"

namespace lamina::inline LAMINA_ISA::detail {

inline constexpr int format_version = 1;

// Every header starts with this text, followed by the checksum as 8 hexadecimal digits. The
// checksum is the CRC-32C of all the other bytes of the file. Its position is fixed, so that any
// program can verify it without parsing the JSON.
inline constexpr std::string_view before_checksum = R"({"__metadata__":{"lamina_checksum":")";
inline constexpr std::size_t checksum_digits = 8;

// Returns the start of a header, with zeros in place of the checksum. It ends after the version,
// with the metadata object still open.
LAMINA_LAZY std::string header_prefix() {
  return text(before_checksum, std::string(checksum_digits, '0'), R"(","lamina_format":")",
              format_version, '"');
}

// Returns the CRC of the part of a file before its data: the 8-byte length, and the header without
// the checksum's digits. The caller continues it over the data with `crc32c`.
LAMINA_LAZY std::uint32_t header_checksum(std::string_view header) {
  const std::uint64_t length = header.size();
  const std::string_view before = header.substr(0, before_checksum.size());
  header.remove_prefix((std::min)(header.size(), before.size() + checksum_digits));
  std::uint32_t crc = crc32c(&length, sizeof(length));
  crc = crc32c(before.data(), before.size(), crc);
  return crc32c(header.data(), header.size(), crc);
}

// Formats a CRC as 8 hexadecimal digits.
inline std::string checksum_text(std::uint32_t crc) {
  std::string digits(checksum_digits, '0');
  for (std::size_t i = checksum_digits; i-- > 0; crc /= 16) digits[i] = hex_digits[crc % 16];
  return digits;
}

// Returns whether the metadata has a version or a checksum, which means that Lamina wrote the file.
// Throws if the version is malformed, or is too new to be read.
LAMINA_LAZY bool has_version_or_checksum(const Metadata& metadata) {
  const auto found = metadata.find("lamina_format");
  if (found == metadata.end()) return metadata.contains("lamina_checksum");
  const std::string& written = found->second;
  std::int64_t version = 0;
  std::from_chars(written.data(), written.data() + written.size(), version);
  if (version > format_version) {
    fail("its format version is ", version, ", but this Lamina reads only up to version ",
         format_version, ". Open it with a newer Lamina");
  }
  if (version < 1 || written != text(version)) {
    fail("its format version, ", in_quotes(written), ", is not one that Lamina writes");
  }
  return true;
}

// Throws unless the header of a file that Lamina wrote starts with `crc`, the checksum of the bytes
// that the file has now.
LAMINA_LAZY void verify_checksum(std::string_view header, std::uint32_t crc) {
  if (header.starts_with(text(before_checksum, checksum_text(crc), '"'))) return;
  fail(
      "its checksum is wrong or missing, so it was damaged or changed after Lamina wrote it. If "
      "another program saved it with the metadata copied, save it again without the keys "
      "\"lamina_checksum\" and \"lamina_format\"");
}

}  // namespace lamina::inline LAMINA_ISA::detail
