#include "lamina/core/text.hpp"

#include <array>
#include <clocale>
#include <cstdint>
#include <cstdlib>
#include <limits>
#include <sstream>
#include <stdexcept>
#include <string>

#include "lamina/core/error.hpp"
#include "support/catch.hpp"
#include "support/german_locale.hpp"

namespace text_test {
using namespace lamina;
using namespace support;
using detail::Decimals;
using detail::text;

TEST_CASE("text joins words, numbers and extents") {
  CHECK(text("a ", std::string{"b"}, ' ', -3, ' ', std::uint8_t{65}) == "a b -3 65");
  CHECK(text(std::array<std::ptrdiff_t, 3>{3, 32, 32}) == "[3, 32, 32]");
  CHECK(text(std::array<std::ptrdiff_t, 0>{}) == "[]");
}

TEST_CASE("text writes a number in the fewest digits that identify it") {
  CHECK(text(0.1F) == "0.1");
  CHECK(text(0.1 + 0.2) == "0.30000000000000004");
  CHECK(text(std::numeric_limits<double>::lowest()) == "-1.7976931348623157e+308");
  CHECK(text(std::numeric_limits<std::int64_t>::lowest()) == "-9223372036854775808");
  CHECK(text(std::numeric_limits<float>::infinity()) == "inf");
}

TEST_CASE("text writes fixed decimals unless the number is too long for them") {
  CHECK(text(Decimals{2.0 / 3, 3}) == "0.667");
  CHECK(text(Decimals{41.6, 0}) == "42");
  CHECK(text(Decimals{1e300, 2}) == "1e+300");
}

TEST_CASE("text ignores a German locale") {
  const GermanLocale german;
  std::ostringstream stream;
  stream << 1000.5;
  REQUIRE(stream.str() == "1.000,5");
  if (std::getenv("LOCPATH") != nullptr) REQUIRE(*std::localeconv()->decimal_point == ',');

  CHECK(text(1000, ' ', 1.5, ' ', 1.5F, ' ', Decimals{1000.5, 2}) == "1000 1.5 1.5 1000.50");
  CHECK(text(std::array<std::ptrdiff_t, 2>{60'000, 784}) == "[60000, 784]");
  CHECK_THROWS_WITH(detail::fail("rate ", 0.25), "rate 0.25");
}

TEST_CASE("fail throws an Error, which is a runtime_error") {
  CHECK_THROWS_AS(detail::fail("sample ", 3), Error);
  CHECK_THROWS_AS(detail::fail("sample ", 3), std::runtime_error);
}

}  // namespace text_test
