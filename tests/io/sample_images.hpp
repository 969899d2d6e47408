// Images built byte by byte, with none of the library's code.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace sample_files {

inline std::string big_endian(std::size_t value, int bytes = 4) {
  std::string out;
  while (bytes-- > 0) out += static_cast<char>(value >> (8 * bytes));
  return out;
}

inline std::string from_hex(std::string_view digits) {
  std::string out;
  for (; !digits.empty(); digits.remove_prefix(2)) {
    out += static_cast<char>(std::stoi(std::string{digits.substr(0, 2)}, nullptr, 16));
  }
  return out;
}

inline std::string png_chunk(const std::string& type, const std::string& data) {
  std::uint32_t check = 0xFFFFFFFF;
  for (const char byte : type + data) {
    check ^= static_cast<unsigned char>(byte);
    for (int bit = 0; bit < 8; ++bit) check = check >> 1U ^ ((check & 1U) * 0xEDB88320);
  }
  return big_endian(data.size()) + type + data + big_endian(~check);
}

struct Png {
  std::size_t width = 1;
  std::size_t height = 1;
  char bits = 8;
  char colour = 0;  // 0 is grey, 2 RGB, 4 grey and alpha, and 6 RGBA
  std::size_t orientation = 0;
};

// `levels` has less than 64 kB, and is not compressed.
inline std::string png(const Png& format, const std::string& levels) {
  std::string rows;
  const std::size_t row = levels.size() < format.height ? 1 : levels.size() / format.height;
  for (std::size_t at = 0; at < levels.size(); at += row) rows += '\0' + levels.substr(at, row);
  std::size_t sum = 1;
  std::size_t sums = 0;
  for (const char byte : rows) sums += sum += static_cast<unsigned char>(byte);
  const std::string length{static_cast<char>(rows.size()), static_cast<char>(rows.size() >> 8U)};
  const std::string inverse{static_cast<char>(~length[0]), static_cast<char>(~length[1])};
  const std::string packed = "\x78\x01\x01" + length + inverse + rows +
                             big_endian(sums % 65521, 2) + big_endian(sum % 65521, 2);
  const std::string exif = from_hex("4d4d002a000000080001011200030000000100") +
                           big_endian(format.orientation, 1) + std::string(6, '\0');
  return "\x89PNG\r\n\x1A\n" +
         png_chunk("IHDR", big_endian(format.width) + big_endian(format.height) +
                               std::string{format.bits, format.colour, 0, 0, 0}) +
         (format.orientation > 0 ? png_chunk("eXIf", exif) : "") + png_chunk("IDAT", packed) +
         png_chunk("IEND", "");
}

// Grey, and stored 16 wide and 8 high: the left half is 50 and the right half is 200.
inline std::string jpeg(char orientation = 1) {
  return from_hex("ffd8ffe1002245786966000049492a000800000001001201030001000000") + orientation +
         from_hex("00000000000000ffdb004300") + std::string(64, 1) +
         from_hex(
             "ffc0000b080008001001011100ffc4001500010100000000000000000000000000000a0bffc4"
             "0014100100000000000000000000000000000000ffda0008010100003f0031ea583fffd9");
}

// Each of these is 2 by 2: red and green above blue and (10, 20, 30).
inline std::string bmp() {
  return from_hex(
      "424d46000000000000003600000028000000020000000200000001001800000000001000000000000000"
      "000000000000000000000000ff00001e140a00000000ff00ff000000");
}

// Its last colour is transparent.
inline std::string gif() {
  return from_hex(
      "47494638396102000200810000ff000000ff000000ff0a141e21f90401000003002c0000000002000200"
      "00080700010410302020003b");
}

// The bit 0x10 of `order` stores the rows from right to left.
inline std::string tga(bool run_length = false, char order = 0x20) {
  return from_hex(run_length ? "00000a" : "000002") + from_hex("0000000000000000000200020018") +
         order + (run_length ? "\3" : "") + from_hex("0000ff00ff00ff00001e140a");
}

inline std::string ppm() {
  return "P6\n# a comment\n2 2\n255\n" + from_hex("ff000000ff000000ff0a141e");
}

}  // namespace sample_files
