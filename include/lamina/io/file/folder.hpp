// Checks and creates folders, with errors that name them.
#pragma once

#include <filesystem>
#include <string_view>
#include <system_error>

#include "lamina/core/error.hpp"
#include "lamina/io/messages.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Throws unless the path is a folder. The message says what the folder was expected to contain.
inline void check_folder(const std::filesystem::path& folder, std::string_view expected_contents) {
  std::error_code error;
  if (std::filesystem::is_directory(folder, error)) return;
  fail(path_text(folder), ": expected a folder with ", expected_contents, ": ",
       error ? error.message() : "it is a file");
}

// Creates a folder and any missing parents. An empty path means the current folder.
inline void make_folder(const std::filesystem::path& folder) {
  std::error_code error;
  if (!folder.empty()) std::filesystem::create_directories(folder, error);
  if (error) fail(path_text(folder), ": cannot make the folder: ", error.message());
}

}  // namespace lamina::inline LAMINA_ISA::detail
