// The operations on tensors and views.
#include <cstdint>
#include <lamina/lamina.hpp>
#include <ostream>
#include <utility>

#include "expect.hpp"

namespace api::ops_names {
using namespace lamina;

using Matrix = Tensor<Shape<2, 3>>;
using Rows = View<Shape<dynamic, 3>, Cpu, const float>;

// arithmetic.hpp

void arithmetic(Matrix& x, Rows rows) {
  expect<Matrix>(-x);
  expect<Matrix>(x + x);
  expect<Matrix>(rows - x);
  expect<Batch<Shape<3>>>(rows * rows);
  expect<Matrix>(x / rows);
  expect<Matrix>(1 + x + 1);
  expect<Matrix>(1 - x - 1);
  expect<Matrix>(0.5 * x * 0.5);
  expect<Matrix>(1 / x / 2);
  expect<Matrix&>(((x += rows) -= rows) *= rows);
  expect<Matrix&>(x /= rows);
  expect<Matrix&>(((x += 1) -= 1) *= 0.5);
  expect<View<Shape<3>>>(x[0] /= 2);
}

// math.hpp

void functions(const Matrix& x) {
  expect<Matrix>(abs(x));
  expect<Matrix>(sqrt(x));
  expect<Matrix>(exp(x));
  expect<Matrix>(log(x));
  expect<Matrix>(sin(x));
  expect<Matrix>(cos(x));
  expect<Matrix>(tanh(x));
  expect<Matrix>(sigmoid(x));
  expect<Matrix>(relu(x));
  expect<Matrix>(pow(x, 2));
  expect<Matrix>(pow(x, 0.5));
  expect<Matrix>(maximum(x, x));
  expect<Matrix>(maximum(0, maximum(x, 0)));
  expect<Matrix>(minimum(x, x));
  expect<Matrix>(minimum(0, minimum(x, 0)));
  expect<Matrix>(clamp(x, 0, 0.5));
}

// assign.hpp and random.hpp

void writing(Matrix& x, Rows rows) {
  fill(x, 1);
  fill(x[0], 0.5);
  copy(rows, x);
  copy(rows[0], x[0]);
  expect<Tensor<Shape<2, 3>, Cpu, std::uint8_t>>(cast<std::uint8_t>(x));
  expect<Tensor<Shape<2, 3>, Cpu, Fixed<16, 12>>>(cast<Fixed<16, 12>>(x));
  fill_uniform(x, Seed{1});
  fill_uniform(x[0], Seed{1}, -1, 1);
  fill_normal(x, Seed{1});
  fill_normal(x[0], Seed{1}, 0, 0.5);
}

// compare.hpp and print.hpp

void reading(const Matrix& x, Rows rows, std::ostream& out) {
  expect<bool>(x == rows);
  expect<bool>(x != rows);
  expect<bool>(allclose(x, rows));
  expect<bool>(allclose(x, rows, 1e-3, 1e-6));
  expect<std::ostream&>(out << x);
}

// reductions.hpp

void reductions(Rows rows, const Tensor<Shape<3>, Cpu, std::uint8_t>& bytes) {
  expect<float>(sum(rows));
  expect<std::int64_t>(sum(bytes));
  expect<float>(mean(rows));
  expect<float>(amax(rows));
  expect<float>(amin(rows));
  expect<std::int64_t>(argmax(rows));
  expect<std::int64_t>(argmin(rows));
  expect<Tensor<Shape<3>>>(sum<0>(rows));
  expect<Batch<Shape<>>>(mean<1>(rows));
  expect<Batch<Shape<>>>(amax<-1>(rows));
  expect<Tensor<Shape<3>>>(amin<0>(rows));
  expect<Labels>(argmax<1>(rows));
  expect<Labels>(argmin<1>(rows));
}

// softmax.hpp

void probabilities(const Matrix& x, Rows rows) {
  expect<Batch<Shape<3>>>(softmax<1>(rows));
  expect<Matrix>(log_softmax<-1>(x));
}

// matmul.hpp and transpose.hpp

void products(const Matrix& x, const Tensor<Shape<3>>& vector, const Batch<Shape<2, 3>>& stack) {
  expect<Tensor<Shape<3, 2>>>(transpose(x));
  expect<Batch<Shape<3, 2>>>(transpose<1, -1>(stack));
  expect<Tensor<Shape<2, 2>>>(matmul(x, transpose(x)));
  expect<Tensor<Shape<2>>>(matmul(x, vector));
  expect<Tensor<Shape<2>>>(matmul(vector, transpose(x)));
  expect<Tensor<Shape<>>>(matmul(vector, vector));
  expect<Batch<Shape<2, 2>>>(matmul(stack, transpose<1, 2>(stack)));
}

// eigen.hpp

using RowMajor = Eigen::Matrix<float, 2, 3, Eigen::RowMajor>;

void with_eigen(Matrix& x, RowMajor& matrix, const Eigen::VectorXf& vector) {
  expect<Eigen::Map<RowMajor>>(as_eigen(x));
  expect<Eigen::Map<const RowMajor>>(as_eigen(std::as_const(x)));
  expect<Eigen::Map<Eigen::Vector3f>>(as_eigen(x[0]));
  expect<View<Shape<2, 3>>>(as_view(matrix));
  expect<View<Shape<dynamic, 3>>>(as_view<Shape<dynamic, 3>>(matrix));
  expect<View<Shape<dynamic>, Cpu, const float>>(as_view(vector));
}

}  // namespace api::ops_names
