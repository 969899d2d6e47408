// The seal on the safetensors files that Lamina writes: a format version and a checksum, in the
// metadata. Each needs the other, so damage to one key cannot pass for a file with no seal.
#pragma once

#include <algorithm>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "lamina/core/error.hpp"
#include "lamina/io/file/crc32c.hpp"
#include "lamina/io/messages.hpp"
#include "lamina/io/safetensors/json.hpp"
#include "lamina/io/safetensors/safetensors_header.hpp"

namespace lamina::inline LAMINA_ISA::detail {

inline constexpr int format_version = 1;

// The checksum's digits come first in the header. They are the CRC32C of every other byte of the
// file, which their fixed place lets any program find.
inline constexpr std::string_view before_checksum = R"({"__metadata__":{"lamina_checksum":")";
inline constexpr std::size_t checksum_digits = 8;

// The start of a header, which ends inside the metadata and has a blank for the checksum.
LAMINA_LAZY std::string header_prefix() {
  return text(before_checksum, std::string(checksum_digits, '0'), R"(","lamina_format":")",
              format_version, '"');
}

// The check of the file up to its data, which crc32c() can continue.
LAMINA_LAZY std::uint32_t header_checksum(std::string_view header) {
  const std::uint64_t length = header.size();
  const std::string_view before = header.substr(0, before_checksum.size());
  header.remove_prefix((std::min)(header.size(), before.size() + checksum_digits));
  std::uint32_t crc = crc32c(&length, sizeof(length));
  crc = crc32c(before.data(), before.size(), crc);
  return crc32c(header.data(), header.size(), crc);
}

inline std::string checksum_text(std::uint32_t crc) {
  std::string digits(checksum_digits, '0');
  for (std::size_t i = checksum_digits; i-- > 0; crc /= 16) digits[i] = hex_digits[crc % 16];
  return digits;
}

// Whether the metadata has either part of a seal. Throws if the version is too new to be read.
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

// Throws if the file has a seal, and is not as Lamina wrote it.
LAMINA_LAZY void verify_checksum(const Metadata& metadata, std::string_view header,
                                 std::span<const std::byte> data) {
  if (!has_version_or_checksum(metadata)) return;
  const std::string digits =
      checksum_text(crc32c(data.data(), data.size(), header_checksum(header)));
  if (header.starts_with(text(before_checksum, digits, '"'))) return;
  fail(
      "its checksum is wrong or missing, so it was damaged or changed after Lamina wrote it. If "
      "another program saved it with the metadata copied, save it again without the keys "
      "\"lamina_checksum\" and \"lamina_format\"");
}

}  // namespace lamina::inline LAMINA_ISA::detail
