#include "lamina/core/view.hpp"

#include <array>
#include <concepts>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

#include "lamina/core/tensor.hpp"
#include "support/catch.hpp"
#include "support/elements.hpp"

namespace view_test {
using namespace lamina;
using namespace support;

using Matrix = Tensor<Shape<2, 3>>;
using Writable = View<Shape<2, 3>>;
using ReadOnly = View<Shape<2, 3>, Cpu, const float>;

TEST_CASE("A view writes to its tensor, even if the view itself is const") {
  Matrix x;
  const Writable view = x;
  view(1, 2) = 5;
  CHECK(x(1, 2) == 5);
  CHECK(View<Shape<dynamic, 3>>{view}.extent(0) == 2);
  STATIC_REQUIRE(std::is_trivially_copyable_v<Writable>);
}

TEST_CASE("A view cannot make const elements writable") {
  STATIC_REQUIRE(std::convertible_to<const Matrix&, ReadOnly>);
  STATIC_REQUIRE(std::convertible_to<Writable, ReadOnly>);
  STATIC_REQUIRE(!std::constructible_from<Writable, const Matrix&>);
  STATIC_REQUIRE(!std::constructible_from<Writable, ReadOnly>);
}

TEST_CASE("A view cannot change a tensor's shape or element type") {
  STATIC_REQUIRE(!std::constructible_from<View<Shape<3, 2>>, Matrix&>);
  STATIC_REQUIRE(!std::constructible_from<View<Shape<6>>, Writable>);
  STATIC_REQUIRE(!std::constructible_from<View<Shape<2, 3>, Cpu, double>, Matrix&>);
}

TEST_CASE("Assigning to a named view points it elsewhere") {
  Matrix x{{1, 2, 3}, {4, 5, 6}};
  auto row = x[0];
  row = x[1];
  CHECK(row.data() == x.data() + 3);
  CHECK(elements(x) == Elements{1, 2, 3, 4, 5, 6});
}

TEST_CASE("A view of a pointer checks its number of rows") {
  std::array<float, 6> memory{1, 2, 3, 4, 5, 6};
  CHECK(Writable{memory.data()}(1, 0) == 4);
  CHECK(View<Shape<dynamic, 2>>{memory.data(), 3}(2, 0) == 5);
  CHECK_THROWS_AS((Writable{memory.data(), 1}), Error);
  CHECK_THROWS_AS((View<Shape<dynamic>>{memory.data(), -1}), Error);
}

TEMPLATE_TEST_CASE("A view shares a span's memory", "", float, double) {
  std::vector<TestType> memory{1, 2, 3, 4, 5, 6};
  const View<Shape<dynamic, 2>, Cpu, TestType> pairs{std::span{memory}};
  CHECK(pairs.extent(0) == 3);
  pairs(2, 1) = -1;
  CHECK(memory[5] == -1);
  CHECK(View<Shape<6>, Cpu, const TestType>{std::as_const(memory)}.data() == memory.data());
}

TEST_CASE("A view refuses a span of the wrong size") {
  std::vector<float> memory(5);
  CHECK_THROWS_WITH(Writable{memory}, "shape [2, 3] needs 6 elements, not 5");
  CHECK_THROWS_AS((View<Shape<dynamic, 2>>{memory}), Error);
  memory.clear();
  CHECK(View<Shape<dynamic, 2>>{memory}.extent(0) == 0);
}

TEMPLATE_TEST_CASE("A span shares a tensor's memory", "", float, double) {
  Batch<Shape<3>, Cpu, TestType> x(2);
  STATIC_REQUIRE(std::same_as<decltype(x.span()), std::span<TestType>>);
  STATIC_REQUIRE(std::same_as<decltype(std::as_const(x)[0].span()), std::span<const TestType, 3>>);

  const std::span<TestType> whole = x;
  const std::span<TestType> row = x[1];
  whole[0] = 1;
  row[0] = 2;
  x[1].span()[2] = 3;
  CHECK(whole.size() == 6);
  CHECK(row.size() == 3);
  CHECK(elements(x) == Elements{1, 0, 0, 2, 0, 3});
}

}  // namespace view_test
