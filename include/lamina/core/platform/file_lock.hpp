// Defines a lock between processes, which stops two runs from writing to the same checkpoint folder
// or sweep file. The operating system releases the lock if its holder is killed.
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

// Holds a lock on a path from a successful `take` until its destruction. What is really locked is a
// hidden file beside the path, ".NAME.lamina-lock", because NFS can lock only a file that is open
// for writing.
LAMINA_LAZY class FileLock {
 public:
  FileLock() = default;
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;
  ~FileLock() {
    if (descriptor_ >= 0) release();
  }

  // Locks `path`, which need not exist. If another process holds the lock, this waits, since a
  // killed process keeps its locks until its last write to the disk has finished. Returns false if
  // the timeout passes, if a deferred signal is waiting to end the process, or if this thread
  // already holds the lock.
  bool take(const std::filesystem::path& path,
            std::chrono::milliseconds timeout = std::chrono::seconds{30}) {
    file_ = path.parent_path() / ".";
    file_ += path.filename();
    file_ += ".lamina-lock";
    const auto deadline = std::chrono::steady_clock::now() + timeout;
    while (!try_to_take()) {
      const bool late = std::chrono::steady_clock::now() >= deadline;
      if (late || DeferredSignals::pending_signal() != 0 || is_held_by_this_thread()) return false;
      std::this_thread::sleep_for(std::chrono::milliseconds{20});
    }
    if (descriptor_ >= 0) locks_of_this_thread().push_back(this);
    return true;
  }

 private:
  static std::vector<const FileLock*>& locks_of_this_thread() {
    thread_local std::vector<const FileLock*> locks;
    return locks;
  }

  // Compares the lock files' names and folders, because Windows lets nothing open a locked file in
  // order to compare the files themselves.
  bool is_held_by_this_thread() const {
    const auto is_same = [&](const FileLock* other) {
      std::error_code ignored;
      return other->file_.filename() == file_.filename() &&
             std::filesystem::equivalent(other->file_.parent_path() / ".",
                                         file_.parent_path() / ".", ignored);
    };
    return std::any_of(locks_of_this_thread().begin(), locks_of_this_thread().end(), is_same);
  }

  // Returns false only if someone else holds the lock. Where locking is impossible, as on some
  // network file systems, it returns true, since running without a lock is better than not running.
  bool try_to_take() {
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
      // The previous holder may have removed the file after it was opened here. The lock counts
      // only if the path still names the file that was locked.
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

  void release() const {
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
