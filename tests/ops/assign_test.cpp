#include <cstdint>
#include <limits>

#include "support/operands.hpp"

namespace assign_test {
using namespace lamina;
using namespace support;
using namespace support::operands;

TEMPLATE_TEST_CASE("fill sets a tensor or a view", "", float, double, std::uint8_t) {
  Tensor<Shape<3, 2>, Tested, TestType> x;
  fill(x, 1);
  fill(x[1], 7);
  fill(x.slice(0, 0), 9);
  CHECK(elements(x) == Elements{1, 1, 7, 7, 1, 1});
}

TEST_CASE("copy writes over the elements of a view, which may overlap its source") {
  auto x = counting<Shape<3, 2>>();
  copy(x.slice(0, 2), x.slice(1, 3));
  CHECK(elements(x) == Elements{0, 1, 0, 1, 2, 3});
  copy(x[2], x[0]);
  copy(x, x);
  CHECK(elements(x) == Elements{2, 3, 0, 1, 2, 3});
}

TEST_CASE("copy never resizes") {
  auto x = vector_of<std::int64_t>({1, 2});
  CHECK_THROWS_WITH(copy(vector_of<std::int64_t>({7, 8, 9}), x),
                    "copy needs equal shapes, but got [3] and [2]");
  CHECK(elements(x) == Elements{1, 2});
}

TEST_CASE("cast converts each element") {
  CHECK(elements(cast<float>(vector_of<std::uint8_t>({0, 128, 255}))) == Elements{0, 128, 255});
  CHECK(cast<float>(vector_of<double>({0.1})).item() == 0.1F);
  CHECK(cast<float>(vector_of<float>({0.1F})).item() == 0.1F);
  CHECK(elements(cast<std::int64_t>(vector_of({-1.9F, 1.9F}))) == Elements{-1, 1});
  CHECK(elements(cast<std::uint8_t>(vector_of<std::int64_t>({-1, 257}))) == Elements{255, 1});
  CHECK(cast<double>(Integers{}).size() == 0);
}

TEMPLATE_TEST_CASE("cast takes a real number out of range to the nearest integer", "", std::uint8_t,
                   std::int32_t, std::int64_t) {
  using Limits = std::numeric_limits<TestType>;
  const auto edge = static_cast<float>(Limits::max());
  const auto y =
      on_host(cast<TestType>(vector_of({edge, 1e30F, -infinity<float>, not_a_number<float>})));
  CHECK(y(0) == Limits::max());
  CHECK(y(1) == Limits::max());
  CHECK(y(2) == Limits::lowest());
  CHECK(y(3) == 0);
}

}  // namespace assign_test
