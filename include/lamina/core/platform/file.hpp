// Provides file operations that the standard library lacks: opening a file by a wide-character name
// on Windows, creating one with another file's permissions, and flushing one to the disk. A
// function that fails leaves the cause in `errno`, unless it returns an error code.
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
#elif defined(LAMINA_HAS_POSIX)
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#endif
#if !defined(LAMINA_HAS_POSIX)
#include <atomic>
#include <thread>
#endif

namespace lamina::inline LAMINA_ISA::detail {

struct CloseFile {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using FileHandle = std::unique_ptr<std::FILE, CloseFile>;

#if defined(LAMINA_HAS_WINDOWS)
// Calls `attempt_failed`, which tries an operation, until it returns false or about a second has
// passed. Windows refuses to replace a file that any program has open, even a virus scanner, and
// refuses to open a file that is being replaced.
template <class Attempt>
void retry_briefly(const Attempt& attempt_failed) {
  for (int wait = 1; attempt_failed() && wait < 45; ++wait) {
    std::this_thread::sleep_for(std::chrono::milliseconds{wait});
  }
}
#endif

// Opens a file for reading in binary mode. Returns null on failure.
inline FileHandle open_for_reading(const std::filesystem::path& path) {
#if defined(LAMINA_HAS_WINDOWS)
  FileHandle file;
  retry_briefly([&] {
    file.reset(_wfopen(path.c_str(), L"rb"));
    return !file && errno == EACCES;
  });
  return file;
#else
  return FileHandle{std::fopen(path.c_str(), "rb")};
#endif
}

// Seeks as `std::fseek` does, and returns whether it succeeded. On Windows, `std::fseek` itself
// cannot handle positions beyond 2 GB.
inline bool seek_file(std::FILE* file, std::int64_t offset, int origin) {
#if defined(LAMINA_HAS_WINDOWS)
  return _fseeki64(file, offset, origin) == 0;
#else
  return std::fseek(file, static_cast<long>(offset), origin) == 0;
#endif
}

// Returns the current position in the file, or a negative number on failure.
inline std::int64_t file_position(std::FILE* file) {
#if defined(LAMINA_HAS_WINDOWS)
  return _ftelli64(file);
#else
  return std::ftell(file);
#endif
}

// Reads up to `count` bytes from this position of the file. Returns how many it read, which is 0 at
// the end, or a negative number on failure. Several threads may call it at once.
inline std::int64_t read_file_at(std::FILE* file, std::int64_t position, void* bytes,
                                 std::size_t count) {
#if defined(LAMINA_HAS_POSIX)
  while (true) {
    const auto found = ::pread(::fileno(file), bytes, count, static_cast<off_t>(position));
    if (found >= 0 || errno != EINTR) return found;
  }
#else
  static std::atomic_flag busy;
  while (busy.test_and_set(std::memory_order_acquire)) std::this_thread::yield();
  const bool moved = seek_file(file, position, SEEK_SET);
  const std::size_t found = moved ? std::fread(bytes, 1, count, file) : 0;
  const bool failed = !moved || std::ferror(file) != 0;
  busy.clear(std::memory_order_release);
  return failed ? -1 : static_cast<std::int64_t>(found);
#endif
}

// Creates `path`, which must not exist, and opens it for writing. If `original` exists, the new
// file gets its owner and permissions, as far as the user's rights and the file system allow.
// Returns null on failure.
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
    // Only root may change a file's owner. If that fails, the second call sets just the group,
    // which works for any group that the user belongs to.
    [[maybe_unused]] const bool kept =
        ::fchown(descriptor, old.st_uid, old.st_gid) == 0 ||
        ::fchown(descriptor, static_cast<uid_t>(-1), old.st_gid) == 0;
    // The umask may have cleared some of the permission bits when the file was created.
    ::fchmod(descriptor, mode);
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

// Renames a file, replacing `to` if that exists.
inline std::error_code replace_file(const std::filesystem::path& from,
                                    const std::filesystem::path& to) {
  std::error_code error;
#if defined(LAMINA_HAS_WINDOWS)
  // Every error is retried, since standard libraries report a file in use with different codes.
  retry_briefly([&] {
    std::filesystem::rename(from, to, error);
    return static_cast<bool>(error);
  });
#else
  std::filesystem::rename(from, to, error);
#endif
  return error;
}

// Waits until everything written to the file is on the disk, and returns whether it succeeded.
// EINVAL counts as success, since it means that the file system does not support syncing.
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

// Waits until the folder's entries are on the disk, where the system supports that, so that a
// rename survives a power cut. Returns whether it succeeded.
inline bool sync_folder([[maybe_unused]] const std::filesystem::path& folder) {
#if defined(LAMINA_HAS_POSIX)
  const int descriptor = ::open(folder.c_str(), O_RDONLY | O_CLOEXEC);
  // A folder that is writable but not readable cannot be synced, which is not an error.
  if (descriptor < 0) return errno == EACCES;
  const bool synced = ::fsync(descriptor) == 0 || errno == EINVAL;
  ::close(descriptor);
  return synced;
#else
  return true;
#endif
}

}  // namespace lamina::inline LAMINA_ISA::detail
