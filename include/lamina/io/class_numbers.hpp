#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "lamina/core/error.hpp"
#include "lamina/core/shape.hpp"
#include "lamina/io/messages.hpp"

namespace lamina::inline LAMINA_ISA::detail {

using ClassNumbers = std::map<std::string, Index, std::less<>>;

// Each name's place in a list that a user gave for the file or folder `source`.
LAMINA_LAZY ClassNumbers class_numbers(std::span<const std::string> classes,
                                       std::string_view source) {
  ClassNumbers numbers;
  for (const std::string& name : classes) {
    if (!numbers.emplace(name, std::ssize(numbers)).second) {
      fail(source, ": the class ", in_quotes(name), " is given twice");
    }
  }
  return numbers;
}

LAMINA_LAZY std::string listed_in_quotes(std::span<const std::string> names) {
  std::vector<std::string> quoted;
  for (const std::string& name : names) quoted.push_back(in_quotes(name));
  return listed(quoted);
}

}  // namespace lamina::inline LAMINA_ISA::detail
