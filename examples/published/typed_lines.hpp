// Reads the lines that a user types, or pipes to an example.
#pragma once

#include <exception>
#include <iostream>
#include <string>

#include "../common.hpp"

namespace example {

// Calls `answer` with each line of standard input that is not blank, and returns the exit status.
// If `answer` throws, this prints the error and goes on. The prompt goes to standard error, so that
// standard output has only the answers.
int for_each_typed_line(const auto& answer) {
  int status = 0;
  for (std::string line; std::cerr << "> ", std::getline(std::cin, line);) {
    // A file from Windows may have a byte-order mark and carriage returns.
    if (line.starts_with("\xEF\xBB\xBF")) line.erase(0, 3);
    if (line.ends_with('\r')) line.pop_back();
    if (line.find_first_not_of(" \t") == std::string::npos) continue;
    try {
      answer(line);
    } catch (const std::exception& error) {
      status = failure(error);
    }
  }
  std::cerr << '\n';
  return status;
}

}  // namespace example
