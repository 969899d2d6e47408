// Defines the binary input file on which all of Lamina's readers are built.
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

// Reads a regular file from its start. The file's size is known, so that a reader can check what a
// header claims before it allocates any memory. Every error names the file.
class InputFile {
 public:
  explicit InputFile(const std::filesystem::path& path) : name_(path_text(path)) {
    // The type is checked before the file is opened, because opening a named pipe would block.
    std::error_code error;
    const std::filesystem::file_status status = std::filesystem::status(path, error);
    if (error) refuse(text("cannot open it: ", error.message()));
    if (std::filesystem::is_directory(status)) refuse("it is a folder, not a file");
    if (!std::filesystem::is_regular_file(status)) refuse("it is not a regular file");

    file_ = open_for_reading(path);
    if (!file_) refuse(text("cannot open it: ", system_cause()));
    // The size is taken from the open file, since another save may have replaced the path already.
    seek_last(0);
    const std::int64_t end = file_position(file_.get());
    if (end < 0) refuse(text("cannot read it: ", system_cause()));
    size_ = static_cast<std::uint64_t>(end);
    rewind();
  }

  const std::string& name() const { return name_; }
  std::uint64_t size() const { return size_; }

  // Reads `count` bytes, or fewer at the end, and returns how many.
  LAMINA_ONE_COPY std::size_t read_up_to(void* bytes, std::size_t count) {
    const std::size_t found = count > 0 ? std::fread(bytes, 1, count, file_.get()) : 0;
    if (std::ferror(file_.get()) != 0) refuse(text("cannot read it: ", system_cause()));
    return found;
  }

  // Reads exactly `count` bytes. Throws if the file ends before that.
  void read(void* bytes, std::size_t count) {
    if (read_up_to(bytes, count) != count) refuse("it is truncated");
  }

  // Reads exactly `count` bytes from this position. Several threads may do so at once, but `read`
  // must not be called afterwards.
  LAMINA_LAZY void read_at(std::uint64_t position, std::byte* bytes, std::size_t count) const {
    for (std::size_t done = 0; done < count;) {
      const auto from = static_cast<std::int64_t>(position + done);
      const std::int64_t found = read_file_at(file_.get(), from, bytes + done, count - done);
      if (found < 0) refuse(text("cannot read it: ", system_cause()));
      if (found == 0) refuse("it is truncated");
      done += static_cast<std::size_t>(found);
    }
  }

  void rewind() { seek(0, SEEK_SET); }
  // Moves to `count` bytes before the end of the file.
  void seek_last(long count) { seek(-count, SEEK_END); }

  // Returns the size in bytes of an array with the shape that a header gives, and elements of
  // `width` bytes. Throws if an extent is negative or the size overflows.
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

  // Throws unless the `found` bytes of data are exactly the `bytes` that the header's shape needs.
  void check_data_size(std::span<const Index> shape, std::size_t bytes, std::uint64_t found) const {
    if (found == bytes) return;
    refuse(text(found < bytes ? "it is truncated" : "it has trailing bytes",
                ": its header claims shape ", shape, ", which takes ", bytes, " bytes, but ", found,
                " follow"));
  }

  // Throws an Error whose message is the file's name followed by `cause`.
  [[noreturn]] void refuse(std::string_view cause) const { fail(name_, ": ", cause); }

 private:
  void seek(long offset, int origin) {
    if (!seek_file(file_.get(), offset, origin)) refuse(text("cannot read it: ", system_cause()));
  }

  std::string name_;
  FileHandle file_;
  std::uint64_t size_ = 0;
};

}  // namespace lamina::inline LAMINA_ISA::detail
