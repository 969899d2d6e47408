// Defines the options of `save`, and the check of the metadata that a user gives it.
#pragma once

#include <cstddef>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>

#include "lamina/core/error.hpp"
#include "lamina/io/file/utf8.hpp"
#include "lamina/io/messages.hpp"

namespace lamina::inline LAMINA_ISA {

/// Holds the options of `save`.
struct SaveOptions {
  /// This text is stored with the weights, and `SafeTensorsFile::metadata` reads it back. Keys and
  /// values must be UTF-8. The key `format`, and all keys that start with `lamina_`, are reserved.
  std::map<std::string, std::string> metadata{};
};

namespace detail {

// Throws if a key is reserved, or if a key or a value is not UTF-8.
LAMINA_LAZY void check_metadata(const std::filesystem::path& path, const SaveOptions& options) {
  for (const auto& [key, value] : options.metadata) {
    const char* cause = nullptr;
    if (!is_utf8(value)) cause = " has a value that is not UTF-8";
    if (!is_utf8(key)) cause = " is not UTF-8";
    if (key == "format" || key.starts_with("lamina_")) cause = " is reserved. Choose another";
    if (cause == nullptr) continue;
    fail(path_text(path), ": cannot write it: the metadata's key ", in_quotes(key), cause);
  }
}

}  // namespace detail
}  // namespace lamina::inline LAMINA_ISA
