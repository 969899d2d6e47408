// Implements a minimal PNG encoder for 8-bit grey and RGB images. It compresses with zlib if that
// is available, and otherwise writes a valid file with no compression.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "lamina/core/error.hpp"
#include "lamina/io/file/crc32c.hpp"

#if defined(LAMINA_WITH_ZLIB)
#include <zlib.h>
#endif

namespace lamina::inline LAMINA_ISA::detail::png {

// Returns the low 32 bits of a number as four bytes, with the most significant first.
inline std::string big_endian_bytes(std::size_t value) {
  return {static_cast<char>(value >> 24U), static_cast<char>(value >> 16U),
          static_cast<char>(value >> 8U), static_cast<char>(value)};
}

// Returns a PNG chunk, which consists of its length, its type, its data and a checksum.
LAMINA_LAZY std::string chunk(std::string_view type, std::string_view data) {
  const std::string body = text(type, data);
  return text(big_endian_bytes(data.size()), body, big_endian_bytes(png_crc(body)));
}

// Wraps bytes in a zlib stream without compressing them. The stream is a two-byte header, blocks of
// up to 65,535 bytes that each start with their length and its complement, and an Adler-32
// checksum.
LAMINA_LAZY std::string uncompressed_zlib(std::string_view bytes) {
  constexpr std::size_t longest = 0xFFFF;
  constexpr std::uint32_t adler_modulus = 65521;
  std::string out = "\x78\x01";
  std::uint32_t sum = 1;
  std::uint32_t sum_of_sums = 0;
  for (bool last = false; !last;) {
    const std::string_view block = bytes.substr(0, longest);
    bytes.remove_prefix(block.size());
    last = bytes.empty();
    out += static_cast<char>(last);
    for (const std::size_t length : {block.size(), ~block.size()}) {
      out += {static_cast<char>(length), static_cast<char>(length >> 8U)};
    }
    out += block;
    for (const char byte : block) {
      sum = (sum + static_cast<unsigned char>(byte)) % adler_modulus;
      sum_of_sums = (sum_of_sums + sum) % adler_modulus;
    }
  }
  return out + big_endian_bytes(sum_of_sums << 16U | sum);
}

LAMINA_LAZY std::string zlib_stream(std::string_view bytes) {
#if defined(LAMINA_WITH_ZLIB)
  const auto count = static_cast<uLong>(bytes.size());
  uLongf size = compressBound(count);
  std::string out(size, '\0');
  const int status = compress(reinterpret_cast<Bytef*>(out.data()), &size,
                              reinterpret_cast<const Bytef*>(bytes.data()), count);
  if (status != Z_OK) fail("zlib cannot compress a picture: ", zError(status));
  out.resize(size);
  return out;
#else
  return uncompressed_zlib(bytes);
#endif
}

// Holds an image that starts out white, in the layout that PNG compresses.
class Canvas {
 public:
  LAMINA_LAZY Canvas(std::size_t width, std::size_t height, std::size_t channels)
      : width_(width), height_(height), channels_(channels), rows_(height * stride(), '\xFF') {
    // Each row starts with a byte for its PNG filter, and 0 means none.
    for (std::size_t y = 0; y < height; ++y) rows_[y * stride()] = 0;
  }

  void fill_square(std::size_t left, std::size_t top, std::size_t side, std::size_t channel,
                   std::uint8_t level) {
    for (std::size_t y = top; y < top + side; ++y) {
      for (std::size_t x = left; x < left + side; ++x) {
        rows_[y * stride() + 1 + x * channels_ + channel] = static_cast<char>(level);
      }
    }
  }

  // Returns the bytes of the PNG file.
  LAMINA_LAZY std::string file() const {
    const char colour_type = channels_ == 3 ? 2 : 0;
    const std::string header = text(big_endian_bytes(width_), big_endian_bytes(height_),
                                    std::string{8, colour_type, 0, 0, 0});
    return text("\x89PNG\r\n\x1A\n", chunk("IHDR", header), chunk("IDAT", zlib_stream(rows_)),
                chunk("IEND", ""));
  }

 private:
  std::size_t stride() const { return 1 + width_ * channels_; }

  std::size_t width_;
  std::size_t height_;
  std::size_t channels_;
  std::string rows_;
};

}  // namespace lamina::inline LAMINA_ISA::detail::png
