// Implements the examples' command-line flags with the CLI11 library.
#include "flags.hpp"

#include <CLI/CLI.hpp>
#include <cstddef>
#include <cstdlib>
#include <filesystem>
#include <type_traits>

namespace example {

namespace {

// Returns an error message if `text` is not a number from 0 to 1e12, and otherwise strips its
// leading zeros and returns "". Without this, CLI11 would read "" as 0, "010" as octal, and an
// integer that is too large as the largest one.
std::string check_number(std::string& text) {
  char* end = nullptr;
  const double number = std::strtod(text.c_str(), &end);
  if (text.empty() || *end != '\0') return "it must be a number, not \"" + text + '"';
  if (number < 0) return "it must be 0 or more, not " + text;
  if (!(number <= 1e12)) return "it must be a number up to 1e12, not " + text;
  while (text[0] == '0' && text[1] >= '0' && text[1] <= '9') text.erase(0, 1);
  return "";
}

}  // namespace

struct Flags::App : CLI::App {
  using CLI::App::App;
};

Flags::Flags(const std::string& description) : app_(std::make_shared<App>(description)) {
  app_->option_defaults()->always_capture_default();
}

template <class T>
void Flags::add(const std::string& name, T& value, const std::string& help) {
  if constexpr (std::is_same_v<T, bool>) {
    app_->add_flag(name, value, help);
  } else if constexpr (std::is_convertible_v<std::string, T>) {
    app_->add_option(name, value, help);
  } else {
    CLI::Option* option = app_->add_option(name, value, help);
    option->transform(CLI::Validator{check_number, ""});
    if constexpr (!std::is_arithmetic_v<T>) option->delimiter(',');
  }
}

template void Flags::add(const std::string&, bool&, const std::string&);
template void Flags::add(const std::string&, std::string&, const std::string&);
template void Flags::add(const std::string&, std::filesystem::path&, const std::string&);
template void Flags::add(const std::string&, std::ptrdiff_t&, const std::string&);
template void Flags::add(const std::string&, double&, const std::string&);
template void Flags::add(const std::string&, std::vector<std::ptrdiff_t>&, const std::string&);
template void Flags::add(const std::string&, std::vector<double>&, const std::string&);

void Flags::add(const std::string& name, std::string& value, const std::string& help,
                const std::vector<std::string>& choices) {
  app_->add_option(name, value, help)->check(CLI::IsMember(choices));
}

void Flags::require(const std::string& name) {
  app_->get_option(name)->required()->default_str("");
}

void Flags::parse(int argc, char** argv) {
  try {
    app_->parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    std::exit(app_->exit(error) == 0 ? 0 : 2);
  }
}

}  // namespace example
