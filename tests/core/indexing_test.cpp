#include <concepts>
#include <cstddef>
#include <numeric>
#include <utility>

#include "lamina/core/tensor.hpp"
#include "support/catch.hpp"
#include "support/elements.hpp"

namespace indexing_test {
using namespace lamina;
using namespace support;

// 0, 1, 2 and so on, in shape [4, 2, 3].
Batch<Shape<2, 3>> counting() {
  Batch<Shape<2, 3>> x(4);
  std::iota(x.begin(), x.end(), 0.0F);
  return x;
}

TEST_CASE("Indices address elements in row-major order") {
  auto x = counting();
  CHECK(x(0, 0, 1) == 1);
  CHECK(x(0, 1, 0) == 3);
  CHECK(x(std::size_t{3}, 1, Index{2}) == 23);
  x(1, 0, 2) = -1;
  CHECK(x.data()[8] == -1);
  STATIC_REQUIRE(std::same_as<decltype(std::as_const(x)(0, 0, 0)), const float&>);
}

TEST_CASE("An index out of range names its axis and the extent") {
  const auto x = counting();
  CHECK_THROWS_WITH(x(4, 0, 0), "index 4 is out of range for axis 0 of extent 4");
  CHECK_THROWS_WITH(x(0, 2, 0), "index 2 is out of range for axis 1 of extent 2");
  CHECK_THROWS_WITH(x(1, 0, -1), "index -1 is out of range for axis 2 of extent 3");
  CHECK_THROWS_AS(x(0, 0, ~std::size_t{0}), Error);
  CHECK_THROWS_AS(x[4], Error);
  CHECK_THROWS_AS(x[-1], Error);
  CHECK_THROWS_AS(Labels{}(0), Error);
}

TEST_CASE("A tensor reports the extent of each axis that it has") {
  const auto x = counting();
  CHECK(x.extent(0) == 4);
  CHECK(x.extent(2) == 3);
  CHECK(x.size() == 24);
  CHECK_THROWS_WITH(x.extent(3), "a tensor of rank 3 has no axis 3");
  CHECK_THROWS_AS(x.extent(-1), Error);
}

TEST_CASE("item needs exactly one element") {
  CHECK(counting()[1][1][2].item() == 11);
  CHECK(Labels{5}.item() == 5);
  CHECK_THROWS_WITH((Labels{5, 6}.item()), "item needs one element, but the shape is [2]");
  CHECK_THROWS_AS(Labels{}.item(), Error);
}

TEST_CASE("A row is a view of one entry of the leading axis") {
  auto x = counting();
  STATIC_REQUIRE(std::same_as<decltype(x[0]), View<Shape<2, 3>>>);
  STATIC_REQUIRE(std::same_as<decltype(std::as_const(x)[0]), View<Shape<2, 3>, Cpu, const float>>);
  CHECK(elements(x[2][1]) == Elements{15, 16, 17});
  x[3](0, 1) = -1;
  CHECK(x(3, 0, 1) == -1);
}

TEST_CASE("A slice is a view of a range of the leading axis") {
  auto x = counting();
  const auto middle = x.slice(1, 3);
  CHECK(middle.extents() == std::array<Index, 3>{2, 2, 3});
  CHECK(middle.data() == x.data() + 6);
  CHECK(middle.slice(1, 2)(0, 0, 0) == 12);
  CHECK_THROWS_AS(middle(2, 0, 0), Error);
  STATIC_REQUIRE(std::same_as<decltype(x[0].slice(0, 1)), View<Shape<dynamic, 3>>>);
}

TEST_CASE("A slice may be empty, but not out of range") {
  const auto x = counting();
  CHECK(x.slice(4, 4).size() == 0);
  CHECK(Labels{}.slice(0, 0).size() == 0);
  CHECK_THROWS_WITH(x.slice(2, 5), "slice [2, 5) is out of range for extent 4");
  CHECK_THROWS_AS(x.slice(-1, 2), Error);
  CHECK_THROWS_AS(x.slice(3, 2), Error);
}

TEST_CASE("reshape sees the same memory in another shape") {
  auto x = counting();
  const auto matrix = x.reshape<Shape<2, 12>>();
  CHECK(matrix.data() == x.data());
  CHECK(matrix(1, 0) == 12);
  CHECK(x.reshape<Shape<dynamic, 8>>().extent(0) == 3);
  CHECK(matrix.reshape<Shape<dynamic>>().extent(0) == 24);
  CHECK(x.slice(0, 0).reshape<Shape<dynamic, 5>>().extent(0) == 0);
  CHECK(x[0][1].slice(1, 2).reshape<Shape<>>().item() == 4);
}

TEST_CASE("reshape refuses a dynamic size that does not fit") {
  const auto x = counting();
  CHECK_THROWS_WITH((x.reshape<Shape<3, 6>>()), "shape [3, 6] needs 18 elements, not 24");
  CHECK_THROWS_WITH((x.reshape<Shape<dynamic, 5>>()),
                    "24 elements are not a whole number of rows of shape [5]");
}

}  // namespace indexing_test
