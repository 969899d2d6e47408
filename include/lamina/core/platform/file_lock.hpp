// A lock among processes, which the system releases if its holder is killed.
#pragma once

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <filesystem>
#include <system_error>
#include <thread>
#include <vector>

#include "lamina/core/platform/compiler.hpp"
#include "lamina/core/platform/signals.hpp"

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

namespace lamina::inline LAMINA_ISA::detail {

// It is held on a hidden file of its own, because NFS locks only what is open for writing.
class FileLock {
 public:
  FileLock() = default;
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;
  ~FileLock() {
    if (descriptor_ >= 0) release();
  }

  // Claims a path, which need not exist. It waits for another holder, since a killed process keeps
  // its locks until the disk has finished its last write. Returns false if the time runs out, a
  // signal is waiting to end the process, or the holder is this thread.
  LAMINA_LAZY bool take(const std::filesystem::path& claimed,
                        std::chrono::milliseconds timeout = std::chrono::seconds{30}) {
    file_ = claimed.parent_path() / ".";
    file_ += claimed.filename();
    file_ += ".lamina-lock";
    const auto deadline = std::chrono::steady_clock::now() + timeout;
    while (!try_to_take()) {
      const bool late = std::chrono::steady_clock::now() >= deadline;
      if (late || DeferredSignals::noted() != 0 || is_held_by_this_thread()) return false;
      std::this_thread::sleep_for(std::chrono::milliseconds{20});
    }
    if (descriptor_ >= 0) locks_of_this_thread().push_back(this);
    return true;
  }

 private:
  LAMINA_LAZY static std::vector<const FileLock*>& locks_of_this_thread() {
    thread_local std::vector<const FileLock*> locks;
    return locks;
  }

  // The folders are compared, since Windows lets nothing open the file itself.
  LAMINA_LAZY bool is_held_by_this_thread() const {
    const auto is_same = [&](const FileLock* other) {
      std::error_code ignored;
      return other->file_.filename() == file_.filename() &&
             std::filesystem::equivalent(other->file_.parent_path() / ".",
                                         file_.parent_path() / ".", ignored);
    };
    return std::any_of(locks_of_this_thread().begin(), locks_of_this_thread().end(), is_same);
  }

  // Where no lock can be had, as on some network file systems, it returns true: the work is better
  // done without one.
  LAMINA_LAZY bool try_to_take() {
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

  LAMINA_LAZY void release() const {
    std::erase(locks_of_this_thread(), this);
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

}  // namespace lamina::inline LAMINA_ISA::detail
