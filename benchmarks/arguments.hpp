// Reads a command line.
#pragma once

#include <cstddef>
#include <exception>
#include <iostream>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

namespace benchmarks {

class Arguments {
 public:
  Arguments(int argc, char** argv) : words_(argv + 1, argv + argc) {}

  bool empty() const { return taken_ == words_.size(); }
  const std::string& next() { return words_[taken_++]; }

  // Of the option that `next` has just given.
  const std::string& value() {
    if (words_.empty()) throw std::invalid_argument("there are no arguments");
    if (empty()) throw std::invalid_argument(words_.back() + " needs a value");
    return next();
  }

  template <class Number>
  Number positive() {
    const std::string& option = words_[taken_ - 1];
    const std::string& text = value();
    std::istringstream in{text};
    Number number{};
    if (in >> number && in.eof() && number > 0) return number;
    throw std::invalid_argument(option + " needs a positive number, not " + text);
  }

 private:
  std::vector<std::string> words_;
  std::size_t taken_ = 0;
};

// Returns the exit status.
int run_program(const auto& program, int argc, char** argv) try {
  program(Arguments{argc, argv});
  return 0;
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}

}  // namespace benchmarks
