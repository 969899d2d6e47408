// Reads the command line of the process that started this one. Only Linux is supported.
#pragma once

#include <fstream>
#include <string>
#include <vector>

#include "lamina/core/platform/system.hpp"

#if defined(LAMINA_HAS_LINUX)
#include <unistd.h>
#endif

namespace lamina::inline LAMINA_ISA::detail {

// Returns no arguments if they cannot be read.
inline std::vector<std::string> arguments_of_parent() {
  std::vector<std::string> arguments;
#if defined(LAMINA_HAS_LINUX)
  std::ifstream file{"/proc/" + std::to_string(getppid()) + "/cmdline"};
  for (std::string argument; std::getline(file, argument, '\0');) arguments.push_back(argument);
#endif
  return arguments;
}

}  // namespace lamina::inline LAMINA_ISA::detail
