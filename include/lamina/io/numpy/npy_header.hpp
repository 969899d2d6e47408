// Reads and writes the header of an npy file. The file consists of a magic string, a version, the
// length of the header, the header, and then the data. The header is the text of a Python dict:
//
//   {'descr': '<f4', 'fortran_order': False, 'shape': (100, 3), }
#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "lamina/core/error.hpp"
#include "lamina/core/shape.hpp"
#include "lamina/io/file/input_file.hpp"
#include "lamina/io/messages.hpp"

namespace lamina::inline LAMINA_ISA::detail {

inline constexpr std::string_view npy_magic = "\x93NUMPY";

struct NpyHeader {
  // This gives the byte order, the kind of number and its size in bytes, as in "<f4".
  std::string descr;
  bool fortran_order = false;
  std::vector<Index> shape;
  // This is the offset of the data in the file.
  std::uint64_t bytes = 0;
};

// Parses the header at the start of a file, and leaves the file positioned at the data.
LAMINA_LAZY class NpyHeaderReader {
 public:
  explicit NpyHeaderReader(InputFile& file) : file_(file) {}

  NpyHeader read() {
    const std::string source = read_text();
    rest_ = source;
    std::vector<std::string_view> unread{"descr", "fortran_order", "shape"};
    expect("{");
    while (!accept("}")) {
      const std::string_view key = read_string();
      if (std::erase(unread, key) == 0) refuse("the key " + in_quotes(key) + " is new or repeats");
      expect(":");
      read_value(key);
      if (!next_is("}")) expect(",");
    }
    if (!unread.empty()) refuse("it has no " + in_quotes(unread.front()));
    if (rest_.find_first_not_of(spaces) != std::string_view::npos) refuse("text follows its end");
    return header_;
  }

 private:
  static constexpr std::string_view spaces = " \t\r\n";

  // Checks the magic string and the version, and returns the text of the dict.
  std::string read_text() {
    constexpr std::uint32_t max_length = 1 << 20;
    std::array<char, 8> start{};
    const std::string_view found{start.data(), file_.read_up_to(start.data(), start.size())};
    if (found.starts_with("PK\3\4")) {
      file_.refuse("it is not npy but a zip archive, as npz is. Unzip it to get its npy files");
    }
    if (!found.starts_with(npy_magic)) file_.refuse("it is not an npy file");
    if (found.size() < start.size()) file_.refuse("it is truncated");
    const int major = static_cast<unsigned char>(start[6]);
    const int minor = static_cast<unsigned char>(start[7]);
    if (major < 1 || major > 3 || minor != 0) {
      file_.refuse(text("its npy version is ", major, '.', minor, ", not 1.0, 2.0 or 3.0"));
    }
    std::uint32_t length = 0;
    const std::size_t width = major == 1 ? 2 : 4;
    file_.read(&length, width);
    header_.bytes = start.size() + width + std::uint64_t{length};
    if (header_.bytes > file_.size()) {
      file_.refuse(text("it is truncated: it claims a header of ", length, " bytes"));
    }
    if (length > max_length)
      refuse(text("it has ", length, " bytes, and the limit is ", max_length));
    std::string source(length, ' ');
    file_.read(source.data(), source.size());
    return source;
  }

  void read_value(std::string_view key) {
    if (key == "descr") {
      if (next_is("[")) file_.refuse("it holds records with fields, not plain numbers");
      header_.descr = read_string();
    } else if (key == "fortran_order") {
      header_.fortran_order = accept("True");
      if (!header_.fortran_order) expect("False");
    } else {
      for (expect("("); !accept(")");) {
        read_extent();
        if (!next_is(")")) expect(",");
      }
    }
  }

  void read_extent() {
    // NumPy has the same limit.
    constexpr std::size_t most_axes = 64;
    if (header_.shape.size() == most_axes) refuse(text("it has more than ", most_axes, " axes"));
    Index extent = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), extent);
    if (error != std::errc{} || extent < 0) refuse("an extent is not a count, or is too large");
    rest_.remove_prefix(to_size(end - rest_.data()));
    // Python 2 wrote long integers with this suffix.
    accept("L");
    header_.shape.push_back(extent);
  }

  std::string_view read_string() {
    if (!next_is("'") && !next_is("\"")) refuse("expected a string");
    const std::size_t end = rest_.find(rest_.front(), 1);
    if (end == std::string_view::npos) refuse("a string has no end");
    const std::string_view value = rest_.substr(1, end - 1);
    rest_.remove_prefix(end + 1);
    return value;
  }

  bool next_is(std::string_view token) {
    rest_.remove_prefix((std::min)(rest_.find_first_not_of(spaces), rest_.size()));
    return rest_.starts_with(token);
  }

  bool accept(std::string_view token) {
    const bool found = next_is(token);
    if (found) rest_.remove_prefix(token.size());
    return found;
  }

  void expect(std::string_view token) {
    if (!accept(token)) refuse(text("expected '", token, "' at ", in_quotes(rest_.substr(0, 20))));
  }

  [[noreturn]] void refuse(std::string_view cause) const {
    file_.refuse(text("its header is malformed: ", cause));
  }

  InputFile& file_;
  std::string_view rest_;
  NpyHeader header_;
};

// Returns everything that comes before the data in a file of version 1.0. As in NumPy, the header
// is padded so that the data starts at a multiple of 64 bytes.
LAMINA_LAZY std::string npy_preamble(std::string_view descr, std::span<const Index> shape) {
  std::string extents = text(shape);
  extents = extents.substr(1, extents.size() - 2) + (shape.size() == 1 ? "," : "");
  std::string header =
      text("{'descr': '", descr, "', 'fortran_order': False, 'shape': (", extents, "), }");
  // Besides the magic string, the version and the length take two bytes each, and the newline one.
  const std::size_t other_bytes = npy_magic.size() + 5;
  header.append((64 - (other_bytes + header.size()) % 64) % 64, ' ');
  header += '\n';
  return text(npy_magic, '\1', '\0', static_cast<char>(header.size() % 256),
              static_cast<char>(header.size() / 256), header);
}

}  // namespace lamina::inline LAMINA_ISA::detail
