#include "lamina/core/shape.hpp"

#include <concepts>

#include "support/catch.hpp"

namespace shape_test {
using namespace lamina;

TEST_CASE("A shape knows its rank, extents and size") {
  STATIC_REQUIRE(Shape<3, 4, 5>::rank == 3);
  STATIC_REQUIRE(Shape<3, 4, 5>::extents == std::array<Index, 3>{3, 4, 5});
  STATIC_REQUIRE(Shape<3, 4, 5>::size == 60);
  STATIC_REQUIRE(Shape<65'536, 65'536>::size == Index{1} << 32);
  STATIC_REQUIRE(Shape<>::rank == 0);
  STATIC_REQUIRE(Shape<>::size == 1);
}

TEST_CASE("A shape with a dynamic extent has no static size") {
  STATIC_REQUIRE(Shape<dynamic, 4>::is_dynamic);
  STATIC_REQUIRE(Shape<dynamic, 4>::size == dynamic);
  STATIC_REQUIRE(concepts::Shape<Shape<dynamic, 4>>);
  STATIC_REQUIRE(!concepts::StaticShape<Shape<dynamic, 4>>);
  STATIC_REQUIRE(concepts::StaticShape<Shape<3, 4>>);
  STATIC_REQUIRE(!concepts::Shape<int>);
}

TEST_CASE("A shape gains and loses its leading axis") {
  STATIC_REQUIRE(std::same_as<detail::Batched<Shape<2, 3>>, Shape<dynamic, 2, 3>>);
  STATIC_REQUIRE(std::same_as<detail::RowOf<Shape<dynamic, 2, 3>>, Shape<2, 3>>);
  STATIC_REQUIRE(std::same_as<detail::RowOf<Shape<7>>, Shape<>>);
  STATIC_REQUIRE(detail::FitsShape<Shape<2, 3>, Shape<dynamic, 3>>);
  STATIC_REQUIRE(!detail::FitsShape<Shape<dynamic, 3>, Shape<2, 3>>);
  STATIC_REQUIRE(!detail::FitsShape<Shape<>, Shape<dynamic>>);
}

TEST_CASE("Shares of a count are consecutive, complete and even") {
  const Index count = GENERATE(0, 1, 7, 64);
  const Index parts = GENERATE(1, 3, 8);
  Index next = 0;
  for (Index part = 0; part < parts; ++part) {
    const detail::Range share = detail::share_of(count, part, parts);
    CHECK(share.begin == next);
    CHECK(share.size() >= count / parts);
    CHECK(share.size() <= count / parts + 1);
    next = share.end;
  }
  CHECK(next == count);
}

}  // namespace shape_test
