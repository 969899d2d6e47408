#include <cmath>
#include <concepts>

#include "support/operands.hpp"

namespace matmul_test {
using namespace lamina;
using namespace support;
using namespace support::operands;

// Small whole numbers, whose sums of products are exact in any order.
template <class T>
Batch<Shape<>, Cpu, T> whole_numbers(Index size, int seed) {
  auto x = on_host(uniform<T>(size, -8, 8, seed));
  for (T& value : x) value = std::round(value);
  return x;
}

template <class T, Index Depth, Index Columns>
bool matches_loops(Index rows) {
  const auto a = whole_numbers<T>(rows * Depth, 1);
  const auto b = whole_numbers<T>(Depth * Columns, 2);
  Batch<Shape<>, Cpu, T> expected(rows * Columns);
  for (Index i = 0; i < expected.size(); ++i) {
    for (Index k = 0; k < Depth; ++k) {
      expected(i) += a(i / Columns * Depth + k) * b(k * Columns + i % Columns);
    }
  }
  const auto c = matmul(a.template reshape<Shape<dynamic, Depth>>().template to<Tested>(),
                        b.template reshape<Shape<Depth, Columns>>().template to<Tested>());
  return on_host(c.template reshape<Shape<dynamic>>()) == expected;
}

TEMPLATE_TEST_CASE("matmul matches plain loops at awkward sizes", "", float, double) {
  const ScopedThreads threads{GENERATE(1, 2)};
  const Index rows = GENERATE(0, 1, 2, 13, 37);
  CAPTURE(rows);
  CHECK(matches_loops<TestType, 1, 1>(rows));
  CHECK(matches_loops<TestType, 17, 1>(rows));
  CHECK(matches_loops<TestType, 7, 15>(rows));
  CHECK(matches_loops<TestType, 389, 67>(rows));
}

TEST_CASE("matmul takes a vector as a row on the left and a column on the right") {
  const auto matrix = tensor_of<Shape<2, 3>>({{1, 2, 3}, {4, 5, 6}});
  const Tensor<Shape<2>, Tested> down = matmul(matrix, vector_of({1, 0, -2}));
  const Tensor<Shape<3>, Tested> across = matmul(tensor_of<Shape<2>>({1, -1}), matrix);
  const Tensor<Shape<>, Tested> dot = matmul(matrix[0], matrix[1]);
  CHECK(elements(down) == Elements{-5, -8});
  CHECK(elements(across) == Elements{-3, -3, -3});
  CHECK(dot.item() == 32);
}

TEST_CASE("matmul multiplies stacks of matrices pair by pair") {
  const auto a = tensor_of<Shape<dynamic, 2, 2>>({{{1, 2}, {3, 4}}, {{0, 1}, {1, 0}}});
  const auto b = tensor_of<Shape<2, 2, 1>>({{{1}, {1}}, {{5}, {7}}});
  STATIC_REQUIRE(std::same_as<decltype(matmul(a, b)), Tensor<Shape<2, 2, 1>, Tested>>);
  CHECK(elements(matmul(a, b)) == Elements{3, 7, 7, 5});
  CHECK(elements(matmul(transpose<1, 2>(b), b)) == Elements{2, 74});
  CHECK(matmul(a.slice(0, 0), b.slice(0, 0)).extents() == std::array<Index, 3>{0, 2, 1});
}

TEST_CASE("A product over no terms is zero") {
  CHECK(matmul(Vector<>{}, Vector<>{}).item() == 0);
  CHECK(elements(matmul(Vector<>{}, Batch<Shape<3>, Tested>{})) == Elements{0, 0, 0});
}

TEST_CASE("A NaN in a product spoils its own row only") {
  const auto a = tensor_of<Shape<2, 2>>({{1, 2}, {not_a_number<float>, 0}});
  const auto c = matmul(a, tensor_of<Shape<2, 2>>({{0, 1}, {1, 0}}));
  CHECK(elements(c[0]) == Elements{2, 1});
  CHECK(std::isnan(c[1][0].item()));
  CHECK(std::isnan(c[1][1].item()));
}

TEST_CASE("matmul refuses dynamic extents that do not fit") {
  CHECK_THROWS_WITH(matmul(Tensor<Shape<2, 3>, Tested>{}, Batch<Shape<5>, Tested>(4)),
                    "matmul cannot multiply shapes [2, 3] and [4, 5]");
  CHECK_THROWS_AS(matmul(Vector<>(2), Vector<>(3)), Error);
  CHECK_THROWS_AS(matmul(Batch<Shape<2, 2>, Tested>(1), Batch<Shape<2, 2>, Tested>(3)), Error);
}

}  // namespace matmul_test
