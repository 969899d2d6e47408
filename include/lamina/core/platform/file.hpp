// What the standard library cannot do with a file: open it by a wide name, create it with another
// file's permissions, and push it to the disk. A function that fails leaves the cause in errno,
// unless it returns the cause.
#pragma once

#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <system_error>

#include "lamina/core/platform/compiler.hpp"

#if defined(LAMINA_HAS_WINDOWS)
#include <fcntl.h>
#include <io.h>
#include <sys/stat.h>

#include <chrono>
#include <thread>
#elif defined(LAMINA_HAS_POSIX)
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#endif

namespace lamina::inline LAMINA_ISA::detail {

struct CloseFile {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using FileHandle = std::unique_ptr<std::FILE, CloseFile>;

#if defined(LAMINA_HAS_WINDOWS)
// Windows refuses to replace a file that anything has open, even a virus scanner, and to open one
// that is being replaced. So this repeats `is_refused` until it returns false, for up to a second.
template <class Attempt>
void insist(const Attempt& is_refused) {
  for (int wait = 1; is_refused() && wait < 45; ++wait) {
    std::this_thread::sleep_for(std::chrono::milliseconds{wait});
  }
}
#endif

// Null on failure.
inline FileHandle open_for_reading(const std::filesystem::path& path) {
#if defined(LAMINA_HAS_WINDOWS)
  FileHandle file;
  insist([&] {
    file.reset(_wfopen(path.c_str(), L"rb"));
    return !file && errno == EACCES;
  });
  return file;
#else
  return FileHandle{std::fopen(path.c_str(), "rb")};
#endif
}

// As std::fseek, whose positions stop at 2 GB on Windows. Returns whether it moved.
inline bool move_in(std::FILE* file, long offset, int origin) {
#if defined(LAMINA_HAS_WINDOWS)
  return _fseeki64(file, offset, origin) == 0;
#else
  return std::fseek(file, offset, origin) == 0;
#endif
}

// Negative on failure.
inline std::int64_t position_in(std::FILE* file) {
#if defined(LAMINA_HAS_WINDOWS)
  return _ftelli64(file);
#else
  return std::ftell(file);
#endif
}

// Creates `path`, which must not exist. If `original` does, the new file gets its owner and
// permissions, as far as this user and the file system allow. Null on failure.
inline FileHandle create_like(const std::filesystem::path& path,
                              [[maybe_unused]] const std::filesystem::path& original) {
#if defined(LAMINA_HAS_WINDOWS)
  const int descriptor =
      _wopen(path.c_str(), _O_WRONLY | _O_CREAT | _O_EXCL | _O_BINARY, _S_IREAD | _S_IWRITE);
  if (descriptor < 0) return nullptr;
  FileHandle file{_fdopen(descriptor, "wb")};
  if (!file) _close(descriptor);
  return file;
#elif defined(LAMINA_HAS_POSIX)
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

// Renames a file, over `to` if there is one.
inline std::error_code replace_file(const std::filesystem::path& from,
                                    const std::filesystem::path& to) {
  std::error_code error;
#if defined(LAMINA_HAS_WINDOWS)
  // Which error a refusal becomes depends on the standard library.
  insist([&] {
    std::filesystem::rename(from, to, error);
    return static_cast<bool>(error);
  });
#else
  std::filesystem::rename(from, to, error);
#endif
  return error;
}

// Waits until what was written is on the disk. EINVAL is a file system that cannot promise that.
inline bool sync_file(std::FILE* file) {
  if (std::fflush(file) != 0) return false;
#if defined(LAMINA_HAS_WINDOWS)
  return _commit(_fileno(file)) == 0;
#elif defined(LAMINA_HAS_POSIX)
  return ::fsync(::fileno(file)) == 0 || errno == EINVAL;
#else
  return true;
#endif
}

// Waits until the folder's list of names is on the disk, where the system offers that.
inline bool sync_folder([[maybe_unused]] const std::filesystem::path& folder) {
#if defined(LAMINA_HAS_POSIX)
  const int descriptor = ::open(folder.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return errno == EACCES;  // a folder may be writable and not readable
  const bool synced = ::fsync(descriptor) == 0 || errno == EINVAL;
  ::close(descriptor);
  return synced;
#else
  return true;
#endif
}

}  // namespace lamina::inline LAMINA_ISA::detail
