#include <concepts>
#include <utility>

#include "support/operands.hpp"

namespace eigen_cpu_test {
using namespace lamina;
using namespace support;
using namespace support::operands;

template <class T>
using RowMajor = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

TEMPLATE_TEST_CASE("as_eigen shares a tensor's memory", "", float, double) {
  auto x = counting<Shape<2, 3>, TestType>();
  auto matrix = as_eigen(x);
  CHECK(matrix.data() == x.data());
  CHECK(matrix(1, 0) == 3);
  matrix.col(1).setConstant(9);
  as_eigen(x[1]) *= 2;
  CHECK(elements(x) == Elements{0, 9, 2, 6, 18, 10});
  STATIC_REQUIRE(std::same_as<decltype(as_eigen(std::as_const(x)).data()), const TestType*>);
}

TEST_CASE("as_eigen gives a column for rank 1, and keeps small extents static") {
  const Tensor<Shape<128, 129>> large;
  const Batch<Shape<1>> column(4);
  const Batch<Shape<3>> none;
  STATIC_REQUIRE(decltype(as_eigen(large))::RowsAtCompileTime == 128);
  STATIC_REQUIRE(decltype(as_eigen(large))::ColsAtCompileTime == Eigen::Dynamic);
  CHECK(as_eigen(large).cols() == 129);
  CHECK(as_eigen(large[0]).rows() == 129);
  CHECK(as_eigen(column).rows() == 4);
  CHECK(as_eigen(none).rows() == 0);
  CHECK(as_eigen(none).cols() == 3);
}

TEST_CASE("as_eigen refuses a static tensor that was moved from") {
  Tensor<Shape<2, 2>> x;
  [](auto& source) { const auto taken = std::move(source); }(x);
  CHECK_THROWS_AS(as_eigen(x), Error);
}

TEMPLATE_TEST_CASE("as_view shares an Eigen matrix's memory", "", float, double) {
  RowMajor<TestType> matrix{{1, 2, 3}, {4, 5, 6}};
  const auto view = as_view<Shape<dynamic, 3>>(matrix);
  CHECK(view.data() == matrix.data());
  CHECK(view.extent(0) == 2);
  view[1] *= 10;
  CHECK(matrix(1, 2) == 60);
  STATIC_REQUIRE(std::same_as<decltype(as_view<Shape<2, 3>>(std::as_const(matrix))),
                              View<Shape<2, 3>, Cpu, const TestType>>);
}

TEST_CASE("as_view takes the shape from Eigen's type") {
  Eigen::Vector3f fixed{1, 2, 3};
  Eigen::ArrayXd empty;
  Tensor<Shape<2, 3>> x;
  STATIC_REQUIRE(std::same_as<decltype(as_view(fixed)), View<Shape<3>>>);
  STATIC_REQUIRE(std::same_as<decltype(as_view(as_eigen(x))), View<Shape<2, 3>>>);
  CHECK(elements(as_view(fixed)) == Elements{1, 2, 3});
  CHECK(as_view(empty).size() == 0);
  CHECK(as_view(as_eigen(x)).data() == x.data());
}

TEST_CASE("as_view sees contiguous blocks, and the transpose of a column-major matrix") {
  const RowMajor<float> rows{{1, 2}, {3, 4}, {5, 6}};
  CHECK(elements(as_view(rows.row(1))) == Elements{3, 4});
  CHECK(elements(as_view<Shape<2, 2>>(rows.bottomRows(2))) == Elements{3, 4, 5, 6});

  const Eigen::MatrixXf columns{{1, 2}, {3, 4}, {5, 6}};
  CHECK(elements(as_view(columns.col(1))) == Elements{2, 4, 6});
  CHECK(elements(as_view<Shape<2, 3>>(columns.transpose())) == Elements{1, 3, 5, 2, 4, 6});
}

TEST_CASE("as_view refuses another shape, or elements with gaps") {
  const RowMajor<float> matrix{{1, 2, 3}, {4, 5, 6}};
  CHECK_THROWS_WITH((as_view<Shape<3, 2>>(matrix)),
                    "as_view cannot see a matrix of shape [2, 3] as shape [3, 2]");
  CHECK_THROWS_AS(as_view<Shape<6>>(matrix), Error);
  CHECK_THROWS_WITH((as_view<Shape<2, 2>>(matrix.leftCols(2))), Contains("has strides [3, 1]"));
  CHECK_THROWS_WITH(as_view(matrix.col(0)), Contains("needs contiguous elements"));
}

TEST_CASE("A matrix with dynamic rows and columns converts in both directions") {
  RowMajor<float> matrix = RowMajor<float>::Zero(2, 3);
  const View<Shape<dynamic, dynamic>> view = as_view(matrix);
  view(1, 2) = 7;
  CHECK(view.extent(1) == 3);
  CHECK(as_eigen(view) == matrix);
  CHECK_THROWS_WITH((as_view<Shape<3, dynamic>>(matrix)), Contains("[2, 3]"));
}

}  // namespace eigen_cpu_test
