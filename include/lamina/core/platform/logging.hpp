// Provides the system calls that training logs need: opening a file for appending, and finding the
// host's name and the process id, which go into the name of a TensorBoard event file.
#pragma once

#include <array>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <string>

#include "lamina/core/platform/file.hpp"

#if defined(LAMINA_HAS_WINDOWS)
#include <process.h>
#elif defined(LAMINA_HAS_POSIX)
#include <unistd.h>
#endif

namespace lamina::inline LAMINA_ISA::detail {

// Returns null on failure, and leaves the cause in `errno`.
inline FileHandle open_for_appending(const std::filesystem::path& path) {
#if defined(LAMINA_HAS_WINDOWS)
  return FileHandle{_wfopen(path.c_str(), L"ab")};
#else
  return FileHandle{std::fopen(path.c_str(), "ab")};
#endif
}

inline std::string host_name() {
#if defined(LAMINA_HAS_WINDOWS)
  if (const char* name = std::getenv("COMPUTERNAME")) return name;
#elif defined(LAMINA_HAS_POSIX)
  std::array<char, 256> name{};
  if (::gethostname(name.data(), name.size() - 1) == 0) return name.data();
#endif
  return "host";
}

inline long os_process_id() {
#if defined(LAMINA_HAS_WINDOWS)
  return _getpid();
#elif defined(LAMINA_HAS_POSIX)
  return ::getpid();
#else
  return 0;
#endif
}

}  // namespace lamina::inline LAMINA_ISA::detail
