// What the standard library cannot do with a file: open it by a wide name, create it with another
// file's permissions, and push it to the disk. A function that fails leaves the cause in errno.
#pragma once

#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <memory>

#include "lamina/core/platform/compiler.hpp"

#if defined(_WIN32)
#include <fcntl.h>
#include <io.h>
#include <sys/stat.h>
#elif __has_include(<unistd.h>)
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#endif

namespace lamina::detail {

struct CloseFile {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using FileHandle = std::unique_ptr<std::FILE, CloseFile>;

// Null on failure.
LAMINA_COLD inline FileHandle open_for_reading(const std::filesystem::path& path) {
#if defined(_WIN32)
  return FileHandle{_wfopen(path.c_str(), L"rb")};
#else
  return FileHandle{std::fopen(path.c_str(), "rb")};
#endif
}

// Negative on failure. The `long` of std::ftell stops at 2 GB on Windows.
inline std::int64_t position_in(std::FILE* file) {
#if defined(_WIN32)
  return _ftelli64(file);
#else
  return std::ftell(file);
#endif
}

// Creates `path`, which must not exist. If `original` does, the new file gets its owner and
// permissions, as far as this user and the file system allow. Null on failure.
LAMINA_COLD inline FileHandle create_like(const std::filesystem::path& path,
                                          [[maybe_unused]] const std::filesystem::path& original) {
#if defined(_WIN32)
  const int descriptor =
      _wopen(path.c_str(), _O_WRONLY | _O_CREAT | _O_EXCL | _O_BINARY, _S_IREAD | _S_IWRITE);
  if (descriptor < 0) return nullptr;
  FileHandle file{_fdopen(descriptor, "wb")};
  if (!file) _close(descriptor);
  return file;
#elif __has_include(<unistd.h>)
  struct stat old = {};
  const bool replaces = ::stat(original.c_str(), &old) == 0;
  const mode_t mode = replaces ? old.st_mode & 0777U : 0666U;
  const int descriptor = ::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
  if (descriptor < 0) return nullptr;
  if (replaces) {
    // Anyone may pass a file to a group of theirs, but only root to another owner.
    [[maybe_unused]] const bool kept =
        ::fchown(descriptor, old.st_uid, old.st_gid) == 0 ||
        ::fchown(descriptor, static_cast<uid_t>(-1), old.st_gid) == 0;
    ::fchmod(descriptor, mode);  // the umask may have cleared some bits
  }
  FileHandle file{::fdopen(descriptor, "wb")};
  if (!file) {
    ::close(descriptor);
    ::unlink(path.c_str());
  }
  return file;
#else
  return FileHandle{std::fopen(path.c_str(), "wbx")};
#endif
}

// Waits until what was written is on the disk. EINVAL is a file system that cannot promise that.
LAMINA_COLD inline bool sync_file(std::FILE* file) {
  if (std::fflush(file) != 0) return false;
#if defined(_WIN32)
  return _commit(_fileno(file)) == 0;
#elif __has_include(<unistd.h>)
  return ::fsync(::fileno(file)) == 0 || errno == EINVAL;
#else
  return true;
#endif
}

// Waits until the folder's list of names is on the disk, where the system offers that.
LAMINA_COLD inline bool sync_folder([[maybe_unused]] const std::filesystem::path& folder) {
#if !defined(_WIN32) && __has_include(<unistd.h>)
  const int descriptor = ::open(folder.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return errno == EACCES;  // a folder may be writable and not readable
  const bool synced = ::fsync(descriptor) == 0 || errno == EINVAL;
  ::close(descriptor);
  return synced;
#else
  return true;
#endif
}

}  // namespace lamina::detail
