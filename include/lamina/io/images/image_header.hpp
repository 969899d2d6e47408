// Reads the size and the orientation of an image file, and validates the file before stb_image
// decodes it. stb allocates whatever a header claims, so each format's reader checks the claim
// against the most pixels that the file's bytes could encode. The readers also reject the rare
// variants that stb would misread. The errors here do not name the file, so the caller adds that.
#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <string_view>

#include "lamina/core/error.hpp"
#include "lamina/io/file/crc32c.hpp"
#include "lamina/io/messages.hpp"

namespace lamina::inline LAMINA_ISA::detail {

struct ImageHeader {
  std::uint64_t width = 0;
  std::uint64_t height = 0;
  bool has_16_bits = false;
  // This is the EXIF orientation, from 1 to 8, where 1 means that the image is stored upright.
  int orientation = 1;
  // In a GIF, this is the offset of the byte whose lowest bit turns transparency on, or 0 if there
  // is none.
  std::size_t gif_flags_at = 0;
};

inline constexpr std::string_view image_formats = "JPEG, PNG, BMP, GIF, TGA, PGM or PPM";
inline constexpr std::uint64_t max_pixels = 1 << 28;

// Reads an unsigned number of `width` bytes at the offset `at`. Returns 0 if it would pass the end.
inline std::uint32_t number_at(std::string_view bytes, std::size_t at, std::size_t width,
                               bool big_endian = true) {
  std::uint32_t value = 0;
  for (std::size_t i = 0; i < width && at + width <= bytes.size(); ++i) {
    value = value << 8U | static_cast<unsigned char>(bytes[at + (big_endian ? i : width - 1 - i)]);
  }
  return value;
}

inline std::uint32_t little_endian_at(std::string_view bytes, std::size_t at, std::size_t width) {
  return number_at(bytes, at, width, false);
}

// Returns the orientation (tag 0x112) in EXIF data, which is laid out as a TIFF file. Damaged data
// gives 1, since image viewers ignore it too.
inline int exif_orientation(std::string_view tiff) {
  const bool big_endian = tiff.starts_with("MM");
  const std::size_t directory = number_at(tiff, 4, 4, big_endian);
  const std::size_t entries = number_at(tiff, directory, 2, big_endian);
  for (std::size_t i = 0, at = directory + 2; i < entries && at < tiff.size(); ++i, at += 12) {
    if (number_at(tiff, at, 2, big_endian) != 0x112) continue;
    const std::uint32_t value = number_at(tiff, at + 8, 2, big_endian);
    if (value >= 1 && value <= 8) return static_cast<int>(value);
  }
  return 1;
}

// Throws if the header claims no pixels, more than the file's data could hold, or more than the
// limit.
LAMINA_LAZY void check_pixels(const ImageHeader& header, std::uint64_t pixels_that_fit) {
  const std::uint64_t pixels = header.width * header.height;
  if (pixels == 0) fail("it has no pixels");
  if (pixels <= (std::min)(pixels_that_fit, max_pixels)) return;
  fail("its header claims ", header.width, " by ", header.height, " pixels, ",
       pixels > pixels_that_fit ? "more than its data can hold"
                                : text("and the limit is ", max_pixels));
}

// Walks the chunks that follow a PNG's signature, and verifies their checksums. A chunk consists of
// its length, its type, its data and a checksum.
LAMINA_LAZY ImageHeader read_png_header(std::string_view rest) {
  ImageHeader header;
  std::uint64_t pixel_bits = 0;
  std::uint64_t compressed_bytes = 0;
  for (std::string_view type; type != "IEND";) {
    const std::size_t length = number_at(rest, 0, 4);
    if (rest.size() < 12 || length > rest.size() - 12) fail("it is truncated");
    type = rest.substr(4, 4);
    const std::string_view data = rest.substr(8, length);
    if (png_crc(rest.substr(4, 4 + length)) != number_at(rest, 8 + length, 4)) {
      fail("it is damaged: the checksum of its chunk ", in_quotes(type), " is wrong");
    }
    if (type == "CgBI") fail("it is Apple's variant of PNG");
    if (type == "IHDR" && pixel_bits == 0) {
      // This is the number of channels for each of PNG's colour types, or 0 for one that does not
      // exist.
      constexpr std::array<std::uint64_t, 7> channels{1, 0, 3, 1, 2, 0, 4};
      header.width = number_at(data, 0, 4);
      header.height = number_at(data, 4, 4);
      header.has_16_bits = number_at(data, 8, 1) == 16;
      pixel_bits = number_at(data, 8, 1) * channels[number_at(data, 9, 1) % channels.size()];
      if (pixel_bits == 0) fail("its header is damaged");
    }
    if (type == "IDAT") compressed_bytes += length;
    if (type == "eXIf") header.orientation = exif_orientation(data);
    rest.remove_prefix(12 + length);
  }
  if (pixel_bits == 0) fail("it has no header");
  // Deflate compresses by a factor of 1,032 at most.
  check_pixels(header, compressed_bytes * 1032 * 8 / pixel_bits);
  return header;
}

// Throws if a JPEG's Huffman table has more than 256 codes, which would make stb_image 2.27 write
// past the end of its arrays.
LAMINA_LAZY void check_huffman_tables(std::string_view tables) {
  while (!tables.empty()) {
    std::size_t codes = 0;
    for (std::size_t length = 1; length <= 16; ++length) codes += number_at(tables, length, 1);
    if (codes > 256 || 17 + codes > tables.size()) fail("a Huffman table is damaged");
    tables.remove_prefix(17 + codes);
  }
}

// Walks the segments that follow a JPEG's signature. A segment consists of 0xFF, a marker, its
// length and its data, and the compressed pixels lie between segments. The markers that matter here
// are 0xC4 (Huffman tables), the rest of 0xC0 to 0xCF (the frame's size), 0xE1 (EXIF), 0xDA (the
// start of the pixels) and 0xD9 (the end).
LAMINA_LAZY ImageHeader read_jpeg_header(std::string_view rest) {
  ImageHeader header;
  std::uint64_t coded_bytes = 0;
  bool has_frame = false;
  bool has_scan = false;
  while (true) {
    const std::size_t start = rest.find('\xFF');
    if (start == std::string_view::npos || start + 1 == rest.size()) fail("it is truncated");
    if (has_scan) coded_bytes += start + 1;
    rest.remove_prefix(start + 1);
    const std::uint32_t marker = number_at(rest, 0, 1);
    if (marker == 0xD9) break;
    // These are stuffed bytes, padding, and markers that have no length or data.
    if (marker <= 1 || marker == 0xFF || (marker >= 0xD0 && marker <= 0xD8)) continue;
    const std::size_t length = number_at(rest, 1, 2);
    if (length < 2 || length >= rest.size()) fail("it is truncated");
    const std::string_view data = rest.substr(3, length - 2);
    if (marker == 0xC4) {
      check_huffman_tables(data);
    } else if (marker >= 0xC0 && marker <= 0xCF && !has_frame) {
      if (marker > 0xC2) fail("it is a lossless, hierarchical or arithmetic JPEG");
      header.height = number_at(data, 1, 2);
      header.width = number_at(data, 3, 2);
      has_frame = true;
    } else if (marker == 0xE1 && data.starts_with({"Exif\0\0", 6})) {
      header.orientation = exif_orientation(data.substr(6));
    }
    has_scan = has_scan || marker == 0xDA;
    rest.remove_prefix(1 + length);
  }
  // A block of 64 pixels takes at least one bit, and may be subsampled to cover more of the image.
  check_pixels(header, coded_bytes * 8 * 128);
  return header;
}

LAMINA_LAZY ImageHeader read_bmp_header(std::string_view bytes) {
  const std::uint64_t start = little_endian_at(bytes, 10, 4);
  const std::uint64_t header_bytes = little_endian_at(bytes, 14, 4);
  const std::uint32_t compression = little_endian_at(bytes, 30, 4);
  if (bytes.size() < 34 || start > bytes.size()) fail("it is truncated");
  if (header_bytes < 40) fail("it is a BMP of OS/2");
  if (start < 14 + header_bytes) fail("its header is damaged");
  if (compression != 0 && compression != 3) fail("it is a compressed BMP");
  // The height is negative if the top row is stored first.
  const std::int64_t height = static_cast<std::int32_t>(little_endian_at(bytes, 22, 4));
  const ImageHeader header{.width = little_endian_at(bytes, 18, 4),
                           .height = static_cast<std::uint64_t>(std::abs(height))};
  check_pixels(header, (bytes.size() - start) * 8 / (std::max)(little_endian_at(bytes, 28, 2), 1U));
  return header;
}

// In a GIF, a palette and extensions come before the first frame. An extension consists of 0x21,
// its type, and blocks that each start with their length. The type 0xF9 has the transparency flag.
LAMINA_LAZY ImageHeader read_gif_header(std::string_view bytes) {
  if (bytes.size() < 13) fail("it is truncated");
  ImageHeader header{.width = little_endian_at(bytes, 6, 2),
                     .height = little_endian_at(bytes, 8, 2)};
  const std::uint32_t flags = number_at(bytes, 10, 1);
  std::size_t at = 13 + ((flags & 0x80U) != 0 ? 6U << (flags & 7U) : 0);
  while (number_at(bytes, at, 1) == 0x21) {
    if (number_at(bytes, at, 4) >> 8U == 0x21F904) header.gif_flags_at = at + 3;
    at += 2;
    while (const std::size_t length = number_at(bytes, at++, 1)) at += length;
  }
  // A code of 12 bits expands to 4,096 pixels at most.
  check_pixels(header, std::uint64_t{bytes.size()} * 2731);
  return header;
}

// TGA has no signature, so this looks for a known image type: 1 with a palette, or 2 (colour) or 3
// (grey) without one.
inline bool is_tga(std::string_view bytes) {
  // The bit with the value 8 marks run-length encoding.
  const std::uint32_t type = number_at(bytes, 1, 2) & ~8U;
  return bytes.size() >= 18 && (type == 0x101 || type == 2 || type == 3);
}

LAMINA_LAZY ImageHeader read_tga_header(std::string_view bytes) {
  if (bytes[1] == 1 && little_endian_at(bytes, 3, 2) != 0) fail("its palette does not start at 0");
  const bool right_to_left = (number_at(bytes, 17, 1) & 0x10U) != 0;
  const ImageHeader header{.width = little_endian_at(bytes, 12, 2),
                           .height = little_endian_at(bytes, 14, 2),
                           .orientation = right_to_left ? 2 : 1};
  // A run of two bytes expands to 128 pixels at most.
  check_pixels(header, std::uint64_t{bytes.size()} * 64);
  return header;
}

// In a PGM or PPM file, the width, the height and the value of white are text, among spaces and
// comments. White must be 255, because stb_image does not scale smaller values, and swaps the bytes
// of 16-bit ones.
LAMINA_LAZY ImageHeader read_pnm_header(std::string_view rest) {
  std::array<std::uint32_t, 3> numbers{};
  for (std::uint32_t& number : numbers) {
    while (rest.find_first_of("# \t\r\n") == 0) {
      rest.remove_prefix(rest[0] == '#' ? (std::min)(rest.find_first_of("\r\n"), rest.size()) : 1);
    }
    const char* end = std::from_chars(rest.data(), rest.data() + rest.size(), number).ptr;
    rest.remove_prefix(static_cast<std::size_t>(end - rest.data()));
  }
  if (rest.empty()) fail("it is truncated");
  if (numbers[2] != 255) fail("its level of white is ", numbers[2], ", and only 255 is read");
  const ImageHeader header{.width = numbers[0], .height = numbers[1]};
  check_pixels(header, rest.size());
  return header;
}

// Detects the format from the content and not from the name, since many PNG files are named ".jpg".
LAMINA_LAZY ImageHeader read_image_header(std::string_view bytes) {
  if (bytes.starts_with("\x89PNG\r\n\x1A\n")) return read_png_header(bytes.substr(8));
  if (bytes.starts_with("\xFF\xD8")) return read_jpeg_header(bytes.substr(2));
  if (bytes.starts_with("BM")) return read_bmp_header(bytes);
  if (bytes.starts_with("GIF8")) return read_gif_header(bytes);
  if (bytes.starts_with("P5") || bytes.starts_with("P6")) return read_pnm_header(bytes.substr(2));
  if (is_tga(bytes)) return read_tga_header(bytes);
  if (bytes.empty()) fail("it is empty");
  if (bytes.starts_with("P2") || bytes.starts_with("P3")) fail("it is a PGM or PPM in plain text");
  fail("its content is in another format");
}

}  // namespace lamina::inline LAMINA_ISA::detail
