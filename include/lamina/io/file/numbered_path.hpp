// Moves a file aside instead of overwriting it: log.csv becomes log.1.csv, or log.2.csv if that
// name is taken, and so on.
#pragma once

#include <filesystem>
#include <system_error>

#include "lamina/core/error.hpp"
#include "lamina/core/platform/file.hpp"
#include "lamina/io/messages.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Returns the path with a number before its extension.
LAMINA_LAZY std::filesystem::path numbered(const std::filesystem::path& path, int number) {
  std::filesystem::path other = path.parent_path() / path.stem();
  other += text('.', number);
  other += path.extension();
  return other;
}

// Returns the smallest number from 1 whose numbered path does not exist.
LAMINA_LAZY int free_number(const std::filesystem::path& path) {
  std::error_code ignored;
  int number = 1;
  while (
      std::filesystem::exists(std::filesystem::symlink_status(numbered(path, number), ignored))) {
    ++number;
  }
  return number;
}

// Renames a file, and throws if that fails.
LAMINA_LAZY void move_aside(const std::filesystem::path& from, const std::filesystem::path& to) {
  if (const std::error_code error = replace_file(from, to)) {
    fail(path_text(from), ": cannot move it to ", path_text(to), ": ", error.message());
  }
}

// Renames a file to its first free numbered path.
LAMINA_LAZY void move_aside(const std::filesystem::path& path) {
  move_aside(path, numbered(path, free_number(path)));
}

}  // namespace lamina::inline LAMINA_ISA::detail
