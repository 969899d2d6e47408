#include <clocale>
#include <cstdint>
#include <locale>
#include <sstream>
#include <string>

#include "io/small_model.hpp"
#include "support/catch.hpp"

#if defined(__SANITIZE_ADDRESS__)
#define LAMINA_CHECKS_LEAKS
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define LAMINA_CHECKS_LEAKS
#endif
#endif

#if defined(LAMINA_CHECKS_LEAKS)
#include <sanitizer/lsan_interface.h>
#endif

namespace locale_test {

using namespace small_model;
using namespace sample_files;

struct GermanNumbers : std::numpunct<char> {
  char do_decimal_point() const override { return ','; }
  char do_thousands_sep() const override { return '.'; }
  std::string do_grouping() const override { return "\3"; }
};

std::locale installed_german() {
#if defined(LAMINA_CHECKS_LEAKS)
  const __lsan::ScopedDisabler excuse;  // glibc's newlocale never frees its copy of LOCPATH
#endif
  return std::locale{"de_DE.UTF-8"};
}

// While it lives, the global C and C++ locales are German. A system without that locale still gets
// German numbers in C++.
class InGerman {
 public:
  InGerman() {
    if (std::setlocale(LC_ALL, "de_DE.UTF-8") != nullptr) {
      std::locale::global(installed_german());
      REQUIRE(std::to_string(1.5) == "1,500000");
    } else {
      WARN("de_DE.UTF-8 is not installed, so the C locale is not tested");
      std::locale::global(std::locale{std::locale::classic(), new GermanNumbers});
    }
    std::ostringstream stream;
    stream << 1000.5;
    REQUIRE(stream.str() == "1.000,5");
  }
  ~InGerman() { std::locale::global(std::locale::classic()); }
  InGerman(const InGerman&) = delete;
  InGerman& operator=(const InGerman&) = delete;
};

TEST_CASE("Under a German locale a file holds 1000 ungrouped, and loads") {
  const Scratch scratch;
  const Wide model{Seed{1}};
  save(model, scratch / "classic");

  const InGerman german;
  save(model, scratch / "german");
  const std::string bytes = read_file(scratch / "german");
  CHECK((bytes == read_file(scratch / "classic")));
  CHECK_THAT(bytes.substr(0, 250), Contains("[1000, 20]") && Contains("[0, 80000]"));

  Wide other{Seed{2}};
  load(other, scratch / "german");
  CHECK((values_of(other.parameters()) == values_of(model.parameters())));
}

TEST_CASE("Under a German locale 1.5 parses, and messages have plain numbers") {
  const Scratch scratch;
  write_mnist(scratch);
  scratch.write(train_images, mnist_images(1000));
  scratch.write("real", safetensors(R"({"x":{"scale":1.5,"dtype":"U8","shape":[1000,1],)"
                                    R"("data_offsets":[0,1000]}})",
                                    std::string(1000, 7)));
  const InGerman german;
  CHECK(SafeTensorsFile{scratch / "real"}.get<Batch<Shape<1>, Cpu, std::uint8_t>>("x")(999, 0) ==
        7);
  CHECK_THROWS_WITH(load_mnist(scratch.path()), Contains("it has 1000 images"));
  CHECK_THROWS_WITH(detail::whole_number(1000.5), Contains("the value 1000.5 "));
}

}  // namespace locale_test
