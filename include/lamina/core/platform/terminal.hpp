#pragma once

#include <cstdio>
#include <cstdlib>
#include <string_view>

#if defined(_WIN32)
#include <io.h>
#elif __has_include(<sys/ioctl.h>)
#include <sys/ioctl.h>
#include <unistd.h>
#endif

namespace lamina::detail {

// The width of the terminal on standard error, or 0 if a line cannot be redrawn there.
inline int terminal_columns() {
  [[maybe_unused]] constexpr int usual = 80;
  const char* kind = std::getenv("TERM");
  if (kind != nullptr && std::string_view{kind} == "dumb") return 0;
#if defined(_WIN32)
  return _isatty(_fileno(stderr)) != 0 ? usual : 0;
#elif __has_include(<sys/ioctl.h>)
  if (isatty(STDERR_FILENO) == 0) return 0;
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : usual;
#else
  return 0;
#endif
}

}  // namespace lamina::detail
