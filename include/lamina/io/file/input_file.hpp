#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <limits>
#include <span>
#include <string>
#include <string_view>
#include <system_error>

#include "lamina/core/error.hpp"
#include "lamina/core/platform/file.hpp"
#include "lamina/core/shape.hpp"
#include "lamina/io/messages.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// A regular file, read from its start. Its size is known, so that readers can check what a header
// claims before they allocate. Every error names the file.
class InputFile {
 public:
  explicit InputFile(const std::filesystem::path& path) : name_(path_text(path)) {
    // Looking first keeps a named pipe from blocking the open.
    std::error_code error;
    const std::filesystem::file_status status = std::filesystem::status(path, error);
    if (error) refuse(text("cannot open it: ", error.message()));
    if (std::filesystem::is_directory(status)) refuse("it is a folder, not a file");
    if (!std::filesystem::is_regular_file(status)) refuse("it is not a regular file");

    file_ = open_for_reading(path);
    if (!file_) refuse(text("cannot open it: ", system_cause()));
    // The size is that of the open file, since a save may have replaced the path by now.
    seek_last(0);
    const std::int64_t end = position_in(file_.get());
    if (end < 0) refuse(text("cannot read it: ", system_cause()));
    size_ = static_cast<std::uint64_t>(end);
    rewind();
  }

  const std::string& name() const { return name_; }
  std::uint64_t size() const { return size_; }

  // Reads `count` bytes, or fewer at the end, and returns how many.
  std::size_t read_up_to(void* bytes, std::size_t count) {
    const std::size_t found = count > 0 ? std::fread(bytes, 1, count, file_.get()) : 0;
    if (std::ferror(file_.get()) != 0) refuse(text("cannot read it: ", system_cause()));
    return found;
  }

  void read(void* bytes, std::size_t count) {
    if (read_up_to(bytes, count) != count) refuse("it is truncated");
  }

  void rewind() { seek(0, SEEK_SET); }
  void seek_last(long count) { seek(-count, SEEK_END); }

  // The bytes of an array of the shape that a header claims.
  std::size_t array_bytes(std::span<const Index> shape, std::size_t width) const {
    auto bytes = static_cast<Index>(width);
    for (const Index extent : shape) {
      if (extent < 0 || (extent > 0 && bytes > (std::numeric_limits<Index>::max)() / extent)) {
        refuse(text("its header claims shape ", shape, ", which is too large"));
      }
      bytes *= extent;
    }
    return to_size(bytes);
  }

  void check_data_size(std::span<const Index> shape, std::size_t bytes, std::uint64_t found) const {
    if (found == bytes) return;
    refuse(text(found < bytes ? "it is truncated" : "it has trailing bytes",
                ": its header claims shape ", shape, ", which takes ", bytes, " bytes, but ", found,
                " follow"));
  }

  [[noreturn]] void refuse(std::string_view cause) const { fail(name_, ": ", cause); }

 private:
  void seek(long offset, int origin) {
    if (!move_in(file_.get(), offset, origin)) refuse(text("cannot read it: ", system_cause()));
  }

  std::string name_;
  FileHandle file_;
  std::uint64_t size_ = 0;
};

}  // namespace lamina::inline LAMINA_ISA::detail
