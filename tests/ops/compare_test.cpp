#include "support/operands.hpp"

namespace compare_test {
using namespace lamina;
using namespace support;
using namespace support::operands;

TEMPLATE_TEST_CASE("One unequal element makes tensors unequal", "", float, double) {
  const auto a = uniform<TestType>(2051, 1, 2);
  auto b = a;
  CHECK(a == b);
  CHECK(allclose(a, b));
  const Index position = GENERATE(0, 15, 1024, 2050);
  fill(b[position], GENERATE(TestType(3), not_a_number<TestType>));
  CHECK(a != b);
  CHECK(!allclose(a, b));
}

TEST_CASE("Tensors and views compare by value") {
  const auto x = tensor_of<Shape<2, 2>>({{0, 1}, {-0.0F, 1}});
  CHECK(x[0] == x[1]);
  CHECK(x[0] == vector_of({0, 1}));
  CHECK(Integers{} == Integers{});
  CHECK(vector_of({not_a_number<float>}) != vector_of({not_a_number<float>}));
}

TEST_CASE("allclose measures the relative tolerance against its second operand") {
  const auto small = vector_of<double>({1});
  const auto large = vector_of<double>({2});
  CHECK(allclose(small, large, 0.5, 0));
  CHECK(!allclose(large, small, 0.5, 0));
  CHECK(allclose(large, small, 0.5, 0.5));
  CHECK(allclose(small + 9e-6, small));
  CHECK(!allclose(small + 2e-5, small));
}

TEST_CASE("An infinity is close only to itself") {
  const auto endless = vector_of({infinity<float>});
  CHECK(allclose(endless, endless));
  CHECK(!allclose(-endless, endless));
  CHECK(!allclose(vector_of({1}), endless));
}

TEST_CASE("Comparisons refuse unequal shapes and bad tolerances") {
  const auto x = vector_of({1, 2});
  CHECK_THROWS_WITH(x == x.slice(0, 1), "operator== needs equal shapes, but got [2] and [1]");
  CHECK_THROWS_AS(allclose(x, Vector<>{}), Error);
  CHECK_THROWS_AS(allclose(x, x, -1), Error);
  CHECK_THROWS_AS(allclose(x, x, 0, not_a_number<double>), Error);
}

}  // namespace compare_test
