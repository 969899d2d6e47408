// Finds out whether standard error is a terminal and how wide it is, for progress bars.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "lamina/core/platform/compiler.hpp"
#include "lamina/core/platform/system.hpp"

#if defined(LAMINA_HAS_WINDOWS)
#include <io.h>
#elif defined(LAMINA_HAS_POSIX)
#include <sys/ioctl.h>
#include <unistd.h>
#endif

namespace lamina::inline LAMINA_ISA::detail {

// Returns the width of the terminal on standard error, or 0 if that stream is not a terminal on
// which a line can be redrawn.
inline int terminal_columns() {
  [[maybe_unused]] constexpr int default_columns = 80;
  const char* kind = std::getenv("TERM");
  if (kind != nullptr && std::string_view{kind} == "dumb") return 0;
#if defined(LAMINA_HAS_WINDOWS)
  return _isatty(_fileno(stderr)) != 0 ? default_columns : 0;
#elif defined(LAMINA_HAS_POSIX)
  if (isatty(STDERR_FILENO) == 0) return 0;
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col
                                                                         : default_columns;
#else
  return 0;
#endif
}

}  // namespace lamina::inline LAMINA_ISA::detail
