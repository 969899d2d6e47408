#include "flags.hpp"

#include <CLI/CLI.hpp>
#include <cstddef>
#include <cstdlib>
#include <filesystem>
#include <type_traits>

namespace example {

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
    app_->add_option(name, value, help)->check([](const std::string& number) {
      return number.starts_with('-') ? "it must be 0 or more, not " + number : "";
    });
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

void Flags::parse(int argc, char** argv) {
  try {
    app_->parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    std::exit(app_->exit(error) == 0 ? 0 : 2);
  }
}

}  // namespace example
