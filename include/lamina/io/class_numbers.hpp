// Provides helpers for a list of class names, which the readers of CSV files and image folders
// share.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "lamina/core/error.hpp"
#include "lamina/core/shape.hpp"
#include "lamina/core/vectors.hpp"
#include "lamina/io/messages.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Maps a class's name to its index.
using ClassNumbers = std::map<std::string, Index, std::less<>>;

// Maps each name in `classes` to its position in the list. Throws if a name occurs twice, with a
// message that starts with `source`, the file or folder that the user gave the list for.
LAMINA_LAZY ClassNumbers class_numbers(const std::vector<std::string>& classes,
                                       std::string_view source) {
  ClassNumbers numbers;
  for (const std::string& name : classes) {
    if (!numbers.emplace(name, std::ssize(numbers)).second) {
      fail(source, ": the class ", in_quotes(name), " is given twice");
    }
  }
  return numbers;
}

// Formats names for an error message, as in `"cat", "dog"`.
LAMINA_LAZY std::string listed_in_quotes(const std::vector<std::string>& names) {
  std::vector<std::string> quoted;
  for (const std::string& name : names) push_back(quoted, in_quotes(name));
  return listed(quoted);
}

}  // namespace lamina::inline LAMINA_ISA::detail
