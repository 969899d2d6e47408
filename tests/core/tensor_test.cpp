#include "lamina/core/tensor.hpp"

#include <concepts>
#include <cstdint>
#include <limits>
#include <utility>

#include "support/catch.hpp"
#include "support/elements.hpp"

namespace tensor_test {
using namespace lamina;
using namespace support;

TEMPLATE_TEST_CASE("A new tensor is aligned zeros", "", float, double, std::uint8_t) {
  const Tensor<Shape<2, 3>, Cpu, TestType> x;
  CHECK(elements(x) == Elements(6, 0));
  CHECK(reinterpret_cast<std::uintptr_t>(x.data()) % 64 == 0);

  const Batch<Shape<3>, Cpu, TestType> batch(5);
  CHECK(batch.extents() == std::array<Index, 2>{5, 3});
  CHECK(elements(batch) == Elements(15, 0));
}

TEST_CASE("A tensor keeps its elements off the stack") {
  STATIC_REQUIRE(sizeof(Tensor<Shape<4096, 4096>>) == sizeof(Tensor<Shape<1>>));
}

TEST_CASE("Batch and Labels are tensors with a dynamic leading axis") {
  STATIC_REQUIRE(std::same_as<Batch<Shape<2, 3>>, Tensor<Shape<dynamic, 2, 3>, Cpu, float>>);
  STATIC_REQUIRE(std::same_as<Labels, Tensor<Shape<dynamic>, Cpu, std::int64_t>>);
}

TEST_CASE("A dynamic tensor starts with no rows") {
  const Batch<Shape<3>> x;
  CHECK(x.extents() == std::array<Index, 2>{0, 3});
  CHECK(x.begin() == x.end());
  CHECK(x.span().empty());
  CHECK(Batch<Shape<3>>(x).size() == 0);
}

TEST_CASE("A tensor refuses an impossible number of rows") {
  constexpr Index most = std::numeric_limits<Index>::max();
  CHECK_THROWS_WITH(Batch<Shape<3>>(-1), "a tensor cannot have -1 rows");
  CHECK_THROWS_AS(Batch<Shape<3>>(most), Error);
  CHECK_THROWS_AS(Batch<Shape<1>>(most / 2 + 2), Error);  // its bytes would wrap around to 4
}

TEST_CASE("Nested braces fill a tensor in row-major order") {
  CHECK(elements(Tensor<Shape<2, 2>>{{1, 2}, {3, 4}}) == Elements{1, 2, 3, 4});
  CHECK(elements(Tensor<Shape<2, 1>>{{1}, {2}}) == Elements{1, 2});
  CHECK(elements(Tensor<Shape<1, 2>>{{1, 2}}) == Elements{1, 2});
  CHECK(elements(Tensor<Shape<2, 1, 2>>{{{1, 2}}, {{3, 4}}}) == Elements{1, 2, 3, 4});
  CHECK(Tensor<Shape<>>{7}.item() == 7);
  CHECK(Batch<Shape<2>>{{1, 2}, {3, 4}, {5, 6}}.extent(0) == 3);
}

TEST_CASE("Braces give a tensor its values, and parentheses its rows") {
  CHECK(elements(Labels{3}) == Elements{3});
  CHECK(elements(Labels(3)) == Elements{0, 0, 0});
}

TEST_CASE("A list of the wrong length cannot fill a tensor") {
  using Matrix = Tensor<Shape<2, 2>>;
  CHECK_THROWS_WITH((Matrix{{1, 2}, {3, 4}, {5, 6}}),
                    "a list of 3 entries cannot fill an axis of extent 2");
  CHECK_THROWS_WITH((Matrix{{1, 2}, {3}}), Contains("a list of 1 entries"));
  CHECK_THROWS_AS((Batch<Shape<2>>{{1, 2}, {3, 4, 5}}), Error);
  CHECK_THROWS_AS((Tensor<Shape<>>{1, 2}), Error);
}

TEST_CASE("A copy of a tensor is independent") {
  Labels original{1, 2, 3};
  const Labels constructed = original;
  Labels assigned{9};
  assigned = original;
  original(0) = 5;
  CHECK(elements(constructed) == Elements{1, 2, 3});
  CHECK(elements(assigned) == Elements{1, 2, 3});
}

TEST_CASE("Copying over a tensor of the same size keeps its views valid") {
  Labels x{1, 2};
  const Labels other{3, 4};
  const auto view = x.view();
  x = other;
  REQUIRE(view.data() == x.data());
  CHECK(elements(view) == Elements{3, 4});
}

TEST_CASE("A tensor can be assigned itself or a view of itself") {
  Labels x{1, 2, 3};
  Labels& same = x;
  x = same;
  x = std::move(same);
  CHECK(elements(x) == Elements{1, 2, 3});
  x = x.slice(1, 3);
  CHECK(elements(x) == Elements{2, 3});
}

TEST_CASE("A tensor copies a view, and a static shape converts to a dynamic one") {
  Tensor<Shape<2, 2>> x{{1, 2}, {3, 4}};
  const Tensor row = x[1];
  const Batch<Shape<2>> batch = x;
  x(1, 0) = 0;
  STATIC_REQUIRE(std::same_as<decltype(row), const Tensor<Shape<2>>>);
  CHECK(elements(row) == Elements{3, 4});
  CHECK(elements(batch) == Elements{1, 2, 3, 4});
  STATIC_REQUIRE(!std::constructible_from<Tensor<Shape<2, 2>>, Batch<Shape<2>>>);
  STATIC_REQUIRE(!std::constructible_from<Tensor<Shape<2, 2>>, Tensor<Shape<4>>>);
}

template <class X>
void move_from(X& x) {
  const X taken = std::move(x);
}

TEST_CASE("A move takes a tensor's memory") {
  Labels x{1, 2};
  const std::int64_t* memory = x.data();
  const Labels moved = std::move(x);
  CHECK(moved.data() == memory);
  STATIC_REQUIRE(std::is_nothrow_move_constructible_v<Labels>);
}

TEST_CASE("A tensor that was moved from refuses access until it is assigned") {
  Tensor<Shape<2, 2>> x;
  move_from(x);
  CHECK(x.size() == 0);
  CHECK_THROWS_AS(x(0, 0), Error);
  CHECK_THROWS_AS(x[0], Error);
  CHECK_THROWS_AS(x.span(), Error);
  CHECK_THROWS_AS(x.view(), Error);
  CHECK_THROWS_AS((View<Shape<2, 2>>{x}), Error);
  x = {{1, 2}, {3, 4}};
  CHECK(x(1, 1) == 4);

  Tensor<Shape<>> number;
  move_from(number);
  CHECK_THROWS_AS(number(), Error);
  CHECK_THROWS_AS(number.item(), Error);
}

}  // namespace tensor_test
