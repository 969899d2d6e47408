// A limit on the size of files, which stands in for a full disk. It needs POSIX.
#pragma once

#if __has_include(<sys/resource.h>)

#include <sys/resource.h>

#include <csignal>
#include <cstddef>

namespace support {

// While it lives, a write past `bytes` calls `handler`, and fails if that returns.
class SizeLimit {
 public:
  SizeLimit(std::size_t bytes, void (*handler)(int)) : handler_(std::signal(SIGXFSZ, handler)) {
    getrlimit(RLIMIT_FSIZE, &before_);
    const rlimit limit{.rlim_cur = bytes, .rlim_max = before_.rlim_max};
    setrlimit(RLIMIT_FSIZE, &limit);
  }
  ~SizeLimit() {
    setrlimit(RLIMIT_FSIZE, &before_);
    std::signal(SIGXFSZ, handler_);
  }
  SizeLimit(const SizeLimit&) = delete;
  SizeLimit& operator=(const SizeLimit&) = delete;

 private:
  void (*handler_)(int);
  rlimit before_{};
};

}  // namespace support

#endif
