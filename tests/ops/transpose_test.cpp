#include <concepts>
#include <cstdint>
#include <numeric>

#include "support/operands.hpp"

namespace transpose_test {
using namespace lamina;
using namespace support;
using namespace support::operands;

template <class T, Index Rows, Index Columns>
bool transposes() {
  const auto x = counting<Shape<Rows, Columns>, T>();
  const Tensor<Shape<Columns, Rows>, Cpu, T> y = on_host(transpose(x));
  bool same = true;
  for (Index row = 0; row < Rows; ++row) {
    for (Index column = 0; column < Columns; ++column) {
      same = same && y(column, row) == static_cast<T>(row * Columns + column);
    }
  }
  return same;
}

TEMPLATE_TEST_CASE("transpose turns rows into columns", "", float, double, std::int64_t) {
  CHECK(transposes<TestType, 1, 5>());
  CHECK(transposes<TestType, 16, 16>());
  CHECK(transposes<TestType, 33, 47>());
}

TEST_CASE("transpose exchanges any two axes") {
  const auto x = counting<Shape<2, 3, 2>>();
  CHECK(elements(transpose<0, 1>(x)) == Elements{0, 1, 6, 7, 2, 3, 8, 9, 4, 5, 10, 11});
  CHECK(elements(transpose<2, 0>(x)) == Elements{0, 6, 2, 8, 4, 10, 1, 7, 3, 9, 5, 11});
  CHECK(elements(transpose<-1, -2>(x)) == Elements{0, 2, 4, 1, 3, 5, 6, 8, 10, 7, 9, 11});
  CHECK(transpose<1, -2>(x) == x);
  STATIC_REQUIRE(std::same_as<decltype(transpose<0, 1>(x)), Tensor<Shape<3, 2, 2>, Tested>>);
}

TEST_CASE("transpose takes any number of rows") {
  const ScopedThreads threads{2};
  const Index rows = GENERATE(0, 2, 1001);
  Batch<Shape<2, 3, 4, 5>> host(rows);
  std::iota(host.begin(), host.end(), 0.0F);
  const auto x = host.to<Tested>();
  const Batch<Shape<4, 3, 2, 5>, Tested> y = transpose<1, 3>(x);
  REQUIRE(y.extent(0) == rows);
  if (rows > 0) CHECK(on_host(y)(rows - 1, 3, 2, 0, 4) == host(rows - 1, 0, 2, 3, 4));
  CHECK(transpose<1, 3>(y) == x);
  CHECK(transpose<3, 4>(transpose<3, 4>(x)) == x);
}

}  // namespace transpose_test
