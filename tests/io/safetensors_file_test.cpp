#include "lamina/io/safetensors/safetensors_file.hpp"

#include <cmath>
#include <cstdint>
#include <limits>
#include <map>
#include <string>
#include <vector>

#include "io/sample_files.hpp"
#include "support/catch.hpp"

namespace safetensors_file_test {

using namespace lamina;
using namespace sample_files;

template <class T>
using Row = Batch<Shape<>, Cpu, T>;

SafeTensorsFile open(const std::string& bytes) {
  const Scratch scratch;
  return SafeTensorsFile{scratch.write("file.safetensors", bytes)};
}

template <class T, class StoredAs>
std::vector<T> converted(const std::string& dtype, std::initializer_list<StoredAs> values) {
  const std::string shape = '[' + std::to_string(values.size()) + ']';
  const SafeTensorsFile file = open(safetensors_of({{"x", dtype, shape, bytes_of(values)}}));
  return values_of(file.get<Row<T>>("x"));
}

// The first tensor leaves the others unaligned.
SafeTensorsFile open_example() {
  return open(safetensors_of({{"flags", "U8", "[3]", {1, 2, 3}},
                              {"x", "F32", "[2,3]", bytes_of<float>({1, 2, 3, 4, 5, 6})},
                              {"none", "F32", "[0,3]", ""},
                              {"count", "I64", "[]", bytes_of<std::int64_t>({-7})}}));
}

TEST_CASE("SafeTensorsFile takes a dynamic extent on any axis from the file") {
  const SafeTensorsFile file = open_example();
  CHECK(file.get<Batch<Shape<dynamic>>>("x")(1, 2) == 6);
  CHECK(file.get<Batch<Shape<dynamic>>>("none").extent(1) == 3);
  CHECK_THROWS_WITH((file.get<Tensor<Shape<3, dynamic>>>("x")),
                    Contains("has shape [2, 3], not [3, dynamic]"));
}

TEST_CASE("SafeTensorsFile gives booleans for the bytes 0 and 1 only") {
  const auto mask = open(safetensors_of({{"x", "BOOL", "[2]", {0, 1}}})).get<Row<bool>>("x");
  CHECK((!mask(0) && mask(1)));
  CHECK_THROWS_WITH(open_example().get<Row<bool>>("flags"), Contains("holds 2"));
}

TEST_CASE("SafeTensorsFile gives tensors of static and dynamic shapes") {
  const SafeTensorsFile file = open_example();
  CHECK(file.names() == std::vector<std::string>{"count", "flags", "none", "x"});
  CHECK(file.contains("x"));
  CHECK_FALSE(file.contains("X"));
  CHECK(file.shape("x") == std::vector<Index>{2, 3});
  CHECK(file.metadata().empty());

  CHECK(values_of(file.get<Tensor<Shape<2, 3>>>("x")) == std::vector<float>{1, 2, 3, 4, 5, 6});
  CHECK(file.get<Batch<Shape<3>>>("x")(1, 0) == 4);
  CHECK(file.get<Batch<Shape<3>>>("none").extent(0) == 0);
  CHECK(file.get<Tensor<Shape<>, Cpu, std::int64_t>>("count")() == -7);
}

TEST_CASE("SafeTensorsFile names the tensor that it cannot give") {
  const SafeTensorsFile file = open_example();
  CHECK_THROWS_WITH(file.get<Labels>("y"), Contains("file.safetensors") &&
                                               Contains(R"(no tensor "y")") &&
                                               Contains(R"("count", "flags", "none", "x")"));
  CHECK_THROWS_AS(file.shape("y"), Error);
  CHECK_THROWS_WITH((file.get<Tensor<Shape<3, 2>>>("x")),
                    Contains(R"("x" has shape [2, 3], not [3, 2])"));
  CHECK_THROWS_WITH(file.get<Batch<Shape<2>>>("x"), Contains("not [dynamic, 2]"));
  CHECK_THROWS_WITH(file.get<Labels>("count"), Contains("has shape [], not [dynamic]"));
}

TEST_CASE("SafeTensorsFile widens exactly") {
  constexpr float infinity = std::numeric_limits<float>::infinity();
  CHECK(converted<float, std::uint16_t>("F16", {0x3E00, 0xC000, 0x7BFF, 0x0001, 0x03FF, 0xFC00}) ==
        std::vector<float>{1.5F, -2, 65504, 0x1p-24F, 0x3FFp-24F, -infinity});
  CHECK(std::isnan(converted<float, std::uint16_t>("F16", {0x7E00})[0]));
  CHECK(std::signbit(converted<float, std::uint16_t>("F16", {0x8000})[0]));
  CHECK(converted<float, std::uint16_t>("BF16", {0x3FC0, 0xC049, 0x7F80}) ==
        std::vector<float>{1.5F, -3.140625F, infinity});
  CHECK(converted<double, float>("F32", {0.1F}) == std::vector{static_cast<double>(0.1F)});

  CHECK(converted<std::int64_t, std::int32_t>("I32", {-5}) == std::vector<std::int64_t>{-5});
  CHECK(converted<std::int64_t, std::uint32_t>("U32", {~0U}) == std::vector<std::int64_t>{~0U});
  CHECK(converted<std::int64_t, std::uint8_t>("U8", {255}) == std::vector<std::int64_t>{255});
  CHECK(converted<std::int32_t, std::int8_t>("I8", {-128}) == std::vector{-128});
  CHECK(converted<std::int32_t, std::int16_t>("I16", {-300}) == std::vector{-300});
  CHECK(converted<std::int32_t, std::uint16_t>("U16", {65535}) == std::vector{65535});
  CHECK(converted<std::uint8_t, std::uint8_t>("BOOL", {0, 1}) == std::vector<std::uint8_t>{0, 1});
}

TEST_CASE("SafeTensorsFile refuses a conversion that could lose something") {
  CHECK_THROWS_WITH((converted<float, double>("F64", {1})),
                    Contains(R"("x" has type "F64", which does not widen to "F32")"));
  CHECK_THROWS_AS((converted<float, std::uint8_t>("U8", {1})), Error);
  CHECK_THROWS_AS((converted<std::int64_t, float>("F32", {1})), Error);
  CHECK_THROWS_AS((converted<std::int64_t, std::uint64_t>("U64", {1})), Error);
  CHECK_THROWS_AS((converted<std::int32_t, std::uint32_t>("U32", {1})), Error);
  CHECK_THROWS_AS((converted<std::uint8_t, std::int8_t>("I8", {1})), Error);
  CHECK_THROWS_AS((converted<float, std::uint8_t>("F8_E4M3", {1})), Error);
}

TEST_CASE("A tensor of an unknown type does not hide the others") {
  const SafeTensorsFile file =
      open(safetensors_of({{"new", "Q3", "[8]", "abc"}, {"x", "F32", "[1]", bytes_of({2.0F})}}));
  CHECK(file.get<Row<float>>("x")(0) == 2);
  CHECK_THROWS_WITH(file.get<Row<float>>("new"), Contains("Q3"));
}

TEST_CASE("A safetensors header may be any valid JSON of the right form") {
  const std::string header = GENERATE(
      R"({"x":{"data_offsets":[0,1],"shape":[1],"dtype":"U8"}}   )",
      " {\r\n\t\"x\" : { \"dtype\" : \"U8\", \"shape\" : [ 1 ], \"data_offsets\" : [0, 1] }\n}\n",
      R"({"\u0078":{"dtype":"U\u0038","shape":[1],"data_offsets":[0,1]},"__metadata__":null})",
      R"({"x":{"dtype":"U8","more":[{"a":-1.5e+3},true,null],"shape":[1],"data_offsets":[0,1]}})");
  CHECK(open(safetensors(header, "*")).get<Row<std::uint8_t>>("x")(0) == 42);
}

TEST_CASE("Metadata is decoded to UTF-8") {
  const SafeTensorsFile file =
      open(safetensors(R"({"__metadata__":{"a":"\"\\\/\b\f\n\r\t","":"\u00e4\u20AC\ud83d\ude00",)"
                       "\"\xC3\xA4\":\"\"}}"));
  CHECK(file.names().empty());
  CHECK(file.metadata() ==
        std::map<std::string, std::string>{{"a", "\"\\/\b\f\n\r\t"},
                                           {"", "\xC3\xA4\xE2\x82\xAC\xF0\x9F\x98\x80"},
                                           {"\xC3\xA4", ""}});
}

}  // namespace safetensors_file_test
