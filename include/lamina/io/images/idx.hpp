// Reads IDX, the format of MNIST's files. A file starts with four bytes: two zeros, a code for the
// element type, and the rank. A 32-bit extent for each axis follows, and then the elements in
// row-major order. Every number is big-endian.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "lamina/core/error.hpp"
#include "lamina/core/shape.hpp"
#include "lamina/core/vectors.hpp"
#include "lamina/io/file/bytes.hpp"
#include "lamina/io/file/gzip.hpp"

namespace lamina::inline LAMINA_ISA::detail {

struct IdxType {
  std::byte code{};
  std::string_view name;
  std::size_t width = 0;
};

inline constexpr std::array idx_types = std::to_array<IdxType>({
    {.code = std::byte{0x08}, .name = "u8", .width = 1},
    {.code = std::byte{0x09}, .name = "i8", .width = 1},
    {.code = std::byte{0x0B}, .name = "i16", .width = 2},
    {.code = std::byte{0x0C}, .name = "i32", .width = 4},
    {.code = std::byte{0x0D}, .name = "f32", .width = 4},
    {.code = std::byte{0x0E}, .name = "f64", .width = 8},
});

// Reads an IDX file, which may be gzipped. The constructor checks the header against the size of
// the content, so a damaged header cannot make the caller allocate too much. Every error names the
// file.
LAMINA_LAZY class IdxFile {
 public:
  explicit IdxFile(const std::filesystem::path& path) : content_(path) {
    const std::array<std::byte, 4> magic = read_word();
    for (const IdxType& type : idx_types) {
      if (type.code == magic[2]) type_ = type;
    }
    if (magic[0] != std::byte{} || magic[1] != std::byte{} || type_.width == 0) {
      refuse(text("it is not an IDX file: its magic number is ", big_endian_word(magic.data())));
    }
    for (int axis = 0; axis < std::to_integer<int>(magic[3]); ++axis) {
      push_back(shape_, static_cast<Index>(big_endian_word(read_word().data())));
    }
    bytes_ = content_.file().array_bytes(shape_, type_.width);

    const std::uint64_t header_bytes = 4 * (1 + shape_.size());
    check_size(content_.size(header_bytes + bytes_) - header_bytes);
  }

  const std::string& name() const { return content_.file().name(); }
  const IdxType& type() const { return type_; }
  const std::vector<Index>& shape() const { return shape_; }
  // Returns the size of all the elements together.
  std::size_t bytes() const { return bytes_; }

  // Reads all the elements into `values`, in the host's byte order. Call it only once.
  void read(void* values) {
    check_size(content_.read_up_to(values, bytes_));
    // Reading past the end also makes zlib verify the checksum of a gzipped file.
    std::byte next{};
    if (content_.read_up_to(&next, 1) > 0) refuse("it has trailing bytes after its data");
    if (type_.width == 1) return;
    auto* elements = static_cast<std::byte*>(values);
    for (std::size_t at = 0; at < bytes_; at += type_.width) {
      std::reverse(elements + at, elements + at + type_.width);
    }
  }

  [[noreturn]] void refuse(std::string_view cause) const { content_.file().refuse(cause); }

 private:
  std::array<std::byte, 4> read_word() {
    std::array<std::byte, 4> word{};
    if (content_.read_up_to(word.data(), word.size()) != word.size()) {
      refuse("it is truncated inside its header");
    }
    return word;
  }

  void check_size(std::uint64_t found) const {
    content_.file().check_data_size(shape_, bytes_, found);
  }

  UnpackedFile<> content_;
  IdxType type_;
  std::vector<Index> shape_;
  std::size_t bytes_ = 0;
};

}  // namespace lamina::inline LAMINA_ISA::detail
