// Command-line flags. CLI11 takes as long to compile as a small network, so only flags.cpp has it.
#pragma once

#include <memory>
#include <string>
#include <vector>

namespace example {

class Flags {
 public:
  explicit Flags(const std::string& description);

  // What `value` holds now is the default. It is a bool, a string, a path, an Index or a double, or
  // a vector of either of those numbers. Each number must be from 0 to 1e12.
  template <class T>
  void add(const std::string& name, T& value, const std::string& help);

  // The same for a word that must be one of `choices`.
  void add(const std::string& name, std::string& value, const std::string& help,
           const std::vector<std::string>& choices);

  // Ends the program after --help, or with status 2 after a bad flag.
  void parse(int argc, char** argv);

 private:
  struct App;
  std::shared_ptr<App> app_;
};

}  // namespace example
