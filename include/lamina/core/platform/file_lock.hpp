// A lock among processes, which the system releases if its holder is killed.
#pragma once

#include <cerrno>
#include <filesystem>
#include <system_error>

#include "lamina/core/platform/compiler.hpp"

#if defined(LAMINA_HAS_WINDOWS)
#include <fcntl.h>
#include <io.h>
#include <share.h>
#include <sys/stat.h>
#elif defined(LAMINA_HAS_POSIX)
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>
#endif

namespace lamina::detail {

// It is held on a hidden file of its own, because NFS locks only what is open for writing.
class FileLock {
 public:
  FileLock() = default;
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;
  ~FileLock() {
    if (descriptor_ >= 0) release();
  }

  // Claims a path, which need not exist. Returns false if another holds it. Where no lock can be
  // had, as on some network file systems, it returns true: the work is better done without one.
  LAMINA_RARE bool take(const std::filesystem::path& claimed) {
    file_ = claimed.parent_path() / ".";
    file_ += claimed.filename();
    file_ += ".lamina-lock";
#if defined(LAMINA_HAS_WINDOWS)
    descriptor_ = _wsopen(file_.c_str(), _O_RDWR | _O_CREAT | _O_TEMPORARY | _O_NOINHERIT,
                          _SH_DENYRW, _S_IREAD | _S_IWRITE);
    std::error_code ignored;
    return descriptor_ >= 0 || errno != EACCES || !std::filesystem::exists(file_, ignored);
#elif defined(LAMINA_HAS_POSIX)
    for (int attempt = 0; attempt < 8; ++attempt) {
      const int descriptor = ::open(file_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
      if (descriptor < 0) break;
      if (::flock(descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
        ::close(descriptor);
        return false;
      }
      // The last holder may have removed the file since it was opened here.
      struct stat held = {};
      struct stat named = {};
      if (::fstat(descriptor, &held) == 0 && ::stat(file_.c_str(), &named) == 0 &&
          held.st_ino == named.st_ino) {
        descriptor_ = descriptor;
        break;
      }
      ::close(descriptor);
    }
    return true;
#else
    return true;
#endif
  }

 private:
  void release() const {
#if defined(LAMINA_HAS_WINDOWS)
    _close(descriptor_);
#elif defined(LAMINA_HAS_POSIX)
    ::unlink(file_.c_str());
    ::close(descriptor_);
#endif
  }

  std::filesystem::path file_;
  int descriptor_ = -1;
};

}  // namespace lamina::detail
