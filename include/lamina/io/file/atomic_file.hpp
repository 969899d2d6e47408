// Writes a file so that a crash or an error never leaves part of it behind.
#pragma once

#include <cerrno>
#include <cstddef>
#include <cstdio>
#include <filesystem>
#include <string>
#include <string_view>
#include <system_error>

#include "lamina/core/error.hpp"
#include "lamina/core/platform/file.hpp"
#include "lamina/io/file/folder.hpp"
#include "lamina/io/messages.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Replaces a file all at once or not at all. The bytes go to a hidden temporary file beside the
// target, and `commit` renames that over the target. Without a commit, the destructor removes the
// temporary file. The constructor creates missing folders. Every error names the target.
class AtomicFile {
 public:
  explicit AtomicFile(const std::filesystem::path& path) : name_(path_text(path)), target_(path) {
    follow_links();
    check_target();
    try {
      // This is the folder of the given path. The folder that a symbolic link points into is never
      // created, since it may be on a disk that is not mounted.
      make_folder(path.parent_path());
    } catch (const Error& error) {
      refuse(error.what());
    }
    create_temporary();
  }

  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;

  ~AtomicFile() {
    file_.reset();
    std::error_code ignored;
    if (!renamed_) std::filesystem::remove(temporary_, ignored);
  }

  void write(const void* bytes, std::size_t count) {
    if (count > 0 && std::fwrite(bytes, 1, count, file_.get()) != count) refuse(system_cause());
  }

  // Waits until the bytes are on the disk, and then renames the temporary file over the target.
  void commit() {
    if (!sync_file(file_.get()) || std::fclose(file_.release()) != 0) refuse(system_cause());
    if (const std::error_code error = replace_file(temporary_, target_)) refuse(error.message());
    renamed_ = true;
    if (!sync_folder(folder())) {
      fail(name_, ": it was written, but may not survive a power failure: ", system_cause());
    }
  }

 private:
  // Moves `target_` to the end of any chain of symbolic links. Renaming over a link would replace
  // the link itself, and leave the file that it points to out of date.
  void follow_links() {
    constexpr int max_links = 40;
    std::error_code error;
    for (int links = 0; std::filesystem::is_symlink(target_, error); ++links) {
      if (links == max_links) refuse("its symbolic links form a loop");
      const std::filesystem::path next = std::filesystem::read_symlink(target_, error);
      if (error) refuse(error.message());
      target_ = target_.parent_path() / next;
    }
  }

  // Throws if the target should not be replaced. A rename needs only the permission of the folder,
  // so it would otherwise replace a device or a read-only file.
  void check_target() const {
    using std::filesystem::perms;
    std::error_code ignored;
    const std::filesystem::file_status status = std::filesystem::status(target_, ignored);
    if (std::filesystem::is_directory(status)) refuse("it is a folder, not a file");
    if (!target_.has_filename()) refuse("the path has no file name");
    if (!std::filesystem::exists(status)) return;
    if (!std::filesystem::is_regular_file(status)) refuse("it is not a regular file");
    const perms writable = perms::owner_write | perms::group_write | perms::others_write;
    if ((status.permissions() & writable) == perms::none) refuse("it is read-only");
  }

  // Creates ".NAME.N.tmp" with the first N that is free. Creation fails if the name is taken, so
  // writers in several threads or processes never share a temporary file.
  void create_temporary() {
    // File systems allow names of 255 bytes, and the number and the suffix need some of them.
    constexpr std::size_t longest_name = 200;
    std::filesystem::path stem = ".";
    stem += target_.filename();
    if (stem.native().size() > longest_name) stem = ".lamina";
    for (int number = 0;; ++number) {
      temporary_ = folder() / stem;
      temporary_ += text('.', number, ".tmp");
      file_ = create_like(temporary_, target_);
      if (file_) return;
      if (errno == ENOENT) refuse(text("the folder ", path_text(folder()), " does not exist"));
      if (errno != EEXIST) refuse(system_cause());
    }
  }

  LAMINA_ONE_COPY std::filesystem::path folder() const {
    return target_.has_parent_path() ? target_.parent_path() : ".";
  }

  [[noreturn]] void refuse(std::string_view cause) const {
    fail(name_, ": cannot write it: ", cause);
  }

  std::string name_;
  std::filesystem::path target_;
  std::filesystem::path temporary_;
  FileHandle file_;
  bool renamed_ = false;
};

}  // namespace lamina::inline LAMINA_ISA::detail
