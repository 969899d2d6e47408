// Checks the operations of ops/ on tensors that have dynamic extents after the first axis.
#include <concepts>
#include <numeric>
#include <sstream>
#include <utility>

#include "support/operands.hpp"

namespace dynamic_extents_test {
using namespace lamina;
using namespace support;
using namespace support::operands;

using Matrix = Tensor<Shape<dynamic, dynamic>, Tested>;
using Stack = Tensor<Shape<dynamic, dynamic, dynamic>, Tested>;

// Returns 0, 1, 2 and so on, with these dynamic extents.
template <class X>
X counted(auto... extents) {
  Tensor<typename X::Shape> x(extents...);
  std::iota(x.begin(), x.end(), 0.0F);
  return x.template to<Tested>();
}

TEST_CASE("Elementwise operations keep dynamic extents on any axis") {
  auto x = counted<Matrix>(2, 3);
  const auto fixed = counting<Shape<2, 3>>();
  CHECK(exp(-x) * 2 + x == exp(-fixed) * 2 + fixed);
  CHECK(cast<double>(x).extents() == fixed.extents());
  CHECK(softmax<0>(x) == softmax<0>(fixed));

  const auto columns = counted<Tensor<Shape<2, dynamic>, Tested>>(3);
  const auto rows = counted<Batch<Shape<3>, Tested>>(2);
  STATIC_REQUIRE(std::same_as<decltype(rows + columns), Tensor<Shape<2, 3>, Tested>>);
  x += rows + columns;
  CHECK(elements(x) == Elements{0, 3, 6, 9, 12, 15});
  copy(columns, x);
  CHECK((std::ostringstream{} << x).str() == "[[0., 1., 2.],\n [3., 4., 5.]]");

  Tensor<Shape<2, 3>, Tested> drawn;
  fill_normal(drawn, Seed{3});
  fill_normal(x, Seed{3});
  CHECK(x == drawn);
}

TEST_CASE("Tensors of one size but with other extents are refused") {
  auto x = counted<Matrix>(2, 3);
  const auto y = counted<Matrix>(3, 2);
  CHECK_THROWS_WITH(x + y, "operator+ needs equal shapes, but got [2, 3] and [3, 2]");
  CHECK_THROWS_WITH(x *= y, Contains("[2, 3] and [3, 2]"));
  CHECK_THROWS_WITH(copy(y, x), Contains("[3, 2] and [2, 3]"));
  CHECK_THROWS_WITH(x == y, Contains("[2, 3] and [3, 2]"));
  CHECK_THROWS_WITH(Matrix(0, 2) + Matrix(3, 0), Contains("[0, 2] and [3, 0]"));
  CHECK_THROWS_WITH(matmul(x, x), "matmul cannot multiply shapes [2, 3] and [2, 3]");

  Tensor<Shape<2, dynamic>, Tested> moved(3);
  const auto taken = std::move(moved);
  CHECK_THROWS_WITH(-moved, Contains("moved from"));  // NOLINT(bugprone-use-after-move)
}

TEST_CASE("Reductions, transposes and products take dynamic extents on any axis") {
  const auto x = counted<Stack>(2, 3, 4);
  const auto fixed = counting<Shape<2, 3, 4>>();
  CHECK(sum<0>(x) == sum<0>(fixed));
  CHECK(argmax<1>(x) == argmax<1>(fixed));
  CHECK(argmax(x[0][1]) == 3);
  CHECK(transpose<0, 2>(x) == transpose<0, 2>(fixed));
  CHECK(transpose<0, 1>(x) == transpose<0, 1>(fixed));
  CHECK(matmul(transpose<1, 2>(x), x) == matmul(transpose<1, 2>(fixed), fixed));
  CHECK(matmul(x[0], x[1][0]) == matmul(fixed[0], fixed[1][0]));

  const Stack empty(2, 0, 4);
  CHECK(sum<1>(empty) == Matrix(2, 4));
  CHECK(sum<2>(empty).extents() == Matrix(2, 0).extents());
  CHECK(transpose<1, 2>(empty).extents() == Stack(2, 4, 0).extents());
  CHECK(matmul(transpose<1, 2>(empty), empty) == Stack(2, 4, 4));
}

}  // namespace dynamic_extents_test
