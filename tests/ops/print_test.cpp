#include <cstdint>
#include <iomanip>
#include <sstream>
#include <string>

#include "support/german_locale.hpp"
#include "support/operands.hpp"

namespace print_test {
using namespace lamina;
using namespace support;
using namespace support::operands;

template <concepts::Tensor X>
std::string printed(const X& x) {
  std::ostringstream out;
  out << x;
  return out.str();
}

TEMPLATE_TEST_CASE("All the elements of a tensor are printed in one notation", "", float, double) {
  const auto line = [](std::initializer_list<TestType> values) {
    return printed(vector_of<TestType>(values));
  };
  CHECK(line({1, -20, 0}) == "[  1., -20.,   0.]");
  CHECK(line({1.5, -2.25, 100}) == "[  1.5000,  -2.2500, 100.0000]");
  CHECK(line({TestType(1e-5), 1}) == "[1.0000e-05, 1.0000e+00]");
  CHECK(line({1, 2000}) == "[1.0000e+00, 2.0000e+03]");
  CHECK(line({-not_a_number<TestType>, -infinity<TestType>, 1}) == "[ nan, -inf,   1.]");
}

TEST_CASE("Integers and bytes are printed as exact numbers") {
  CHECK(printed(vector_of<std::uint8_t>({65, 255})) == "[ 65, 255]");
  CHECK(printed(vector_of<std::int64_t>({9'007'199'254'740'993})) == "[9007199254740993]");
}

TEST_CASE("Each axis is printed as a level of brackets") {
  const auto x = counting<Shape<2, 2, 2>>();
  CHECK(printed(x) == "[[[0., 1.],\n  [2., 3.]],\n\n [[4., 5.],\n  [6., 7.]]]");
  CHECK(printed(x[1][1][1]) == "7.");
  CHECK(printed(x.slice(0, 0)) == "[]");
}

TEST_CASE("A long row is printed in lines of at most 80 columns") {
  CHECK(printed(counting<Shape<22>, std::int64_t>()) ==
        "[ 0,  1,  2,  3,  4,  5,  6,  7,  8,  9, 10, 11, 12, 13, 14, 15, 16, 17, 18,\n"
        " 19, 20, 21]");
}

TEST_CASE("Only the corners of a large tensor are printed") {
  CHECK(printed(counting<Shape<100, 20>, std::int64_t>()) ==
        "[[   0,    1,    2, ...,   17,   18,   19],\n"
        " [  20,   21,   22, ...,   37,   38,   39],\n"
        " [  40,   41,   42, ...,   57,   58,   59],\n"
        " ...,\n"
        " [1940, 1941, 1942, ..., 1957, 1958, 1959],\n"
        " [1960, 1961, 1962, ..., 1977, 1978, 1979],\n"
        " [1980, 1981, 1982, ..., 1997, 1998, 1999]]");
  CHECK_THAT(printed(Integers(1000)), !Contains("..."));
  CHECK(printed(Integers(1001)) == "[0, 0, 0, ..., 0, 0, 0]");
}

TEST_CASE("Printing ignores a German locale and the stream's number format") {
  const GermanLocale german;
  std::ostringstream out;
  out << std::hex << std::showpos << std::setprecision(1) << vector_of({1000.5})
      << vector_of<std::int64_t>({1000});
  CHECK(out.str() == "[1000.5000][1000]");
}

}  // namespace print_test
