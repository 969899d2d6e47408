// Command-line flags for the examples. This wraps the CLI11 library, which takes as long to compile
// as a small network, so that only flags.cpp has to include it.
#pragma once

#include <memory>
#include <string>
#include <vector>

namespace example {

class Flags {
 public:
  explicit Flags(const std::string& description);

  // Adds a flag that sets `value`, whose current content is the default. T is bool, a string, a
  // path, Index, double, or a vector of Index or double. Each number must be from 0 to 1e12.
  template <class T>
  void add(const std::string& name, T& value, const std::string& help);

  // Adds a flag whose value must be one of `choices`.
  void add(const std::string& name, std::string& value, const std::string& help,
           const std::vector<std::string>& choices);

  // Makes a flag compulsory. A flag whose name has no dashes is a positional argument.
  void require(const std::string& name);

  // Parses the command line. Exits after --help, or with status 2 after a bad flag.
  void parse(int argc, char** argv);

 private:
  struct App;
  std::shared_ptr<App> app_;
};

}  // namespace example
