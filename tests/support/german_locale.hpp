#pragma once

#include <clocale>
#include <cstdlib>
#include <locale>
#include <string>

#include "support/catch.hpp"

namespace support {

// Makes the C and the C++ locale German until the scope ends, so that they write 1000.5 as 1.000,5.
// Under CTest, LOCPATH names the copy of that locale in the build folder. Where there is none, only
// the C++ locale changes.
class GermanLocale {
 public:
  GermanLocale() {
    if (std::setlocale(LC_ALL, name) == nullptr) {
      REQUIRE(std::getenv("LOCPATH") == nullptr);
      WARN("There is no locale " << name << ", so the C locale is not tested.");
    }
    // Not std::locale{name}: glibc then leaks a copy of LOCPATH, which the sanitizer reports.
    std::locale::global(std::locale{std::locale::classic(), new Punctuation});
  }
  ~GermanLocale() { std::locale::global(std::locale::classic()); }
  GermanLocale(const GermanLocale&) = delete;
  GermanLocale& operator=(const GermanLocale&) = delete;

 private:
  static constexpr const char* name = "de_DE.UTF-8";

  struct Punctuation : std::numpunct<char> {
    char do_decimal_point() const override { return ','; }
    char do_thousands_sep() const override { return '.'; }
    std::string do_grouping() const override { return "\3"; }
  };
};

}  // namespace support
