#include "lamina/core/platform/from_chars.hpp"

#include <bit>
#include <cmath>
#include <cstdint>
#include <string>

#include "lamina/core/text.hpp"
#include "support/catch.hpp"
#include "support/german_locale.hpp"

namespace from_chars_test {
using namespace lamina;

// The value as text, which tells zeros and NaNs apart, and how many characters were read.
template <class Real>
std::string outcome(const std::string& words, bool by_library = false) {
  Real value = 7;
  const char* first = words.data();
  const char* last = first + words.size();
  const auto [end, error] = by_library ? detail::read_number(first, last, value)
                                       : detail::RealReader<Real>{first, last}.read(value);
  const std::string head = detail::text(value, " after ", end - first);
  if (error == std::errc::result_out_of_range) return head + ", out of range";
  return error == std::errc{} ? head : head + ", invalid";
}

TEST_CASE("Real numbers are read as std::from_chars reads them, where it is missing too") {
  const support::GermanLocale german;
  const auto [words, expected] = GENERATE(table<std::string, std::string>({
      {"1.5", "1.5 after 3"},
      {"-0", "-0 after 2"},
      {".25x", "0.25 after 3"},
      {"3.", "3 after 2"},
      {"1,5", "1 after 1"},
      {"12.5E-1", "1.25 after 7"},
      {"2e+2", "200 after 4"},
      {"2e+-2", "2 after 1"},
      {"2e", "2 after 1"},
      {"0x10", "0 after 1"},
      {"0e99999999999999999999", "0 after 22"},
      {"1e-45", "1e-45 after 5"},
      {"1.00000005960464477539062500001", "1.0000001 after 31"},  // a double would round it twice
      {"-Infinity", "-inf after 9"},
      {"infinit", "inf after 3"},
      {"NaN(ind)", "nan after 8"},
      {"nan(", "nan after 3"},
      {"1e39", "7 after 4, out of range"},
      {"1e-46", "7 after 5, out of range"},
      {"", "7 after 0, invalid"},
      {"-.e1", "7 after 0, invalid"},
      {"+1", "7 after 0, invalid"},
      {" 1", "7 after 0, invalid"},
  }));
  CAPTURE(words);
  CHECK(outcome<float>(words) == expected);
  CHECK(outcome<float>(words, true) == expected);
}

TEST_CASE("Without std::from_chars, a double still reads back exactly") {
  std::uint64_t bits = 1;
  for (int i = 0; i < 2000; ++i, bits = bits * 6364136223846793005U + 1) {
    const auto number = std::bit_cast<double>(bits);
    if (std::isnan(number)) continue;
    const std::string words = detail::text(number);
    REQUIRE(outcome<double>(words) == detail::text(words, " after ", words.size()));
  }
}

}  // namespace from_chars_test
