// The code of docs/tensors.md.
#include <cmath>
#include <iostream>
#include <lamina/lamina.hpp>
#include <span>
#include <vector>

#if defined(LAMINA_WITH_CUDA)
#include <thrust/sort.h>
#endif

namespace manual::tensors {
using namespace lamina;

void types() {
  Tensor<Shape<2, 3>> zeros;
  Tensor<Shape<2, 2>, Cpu, double> matrix{{1, 2}, {3, 4}};
  Batch<Shape<1, 28, 28>> images(64);  // parentheses: 64 rows of zeros
  Labels labels{64};                   // braces: the one value 64
}

void elements_and_views() {
  Batch<Shape<3>> x{{1, 2, 3}, {4, 5, 6}};
  x(0, 2) = 9;
  x[1] *= 10;                         // x is [[1, 2, 9], [40, 50, 60]]
  auto flat = x.reshape<Shape<6>>();  // the same memory
  Tensor first = x[0];                // a copy
  copy(flat.slice(3, 6), x[0]);       // x[0] = ... does not compile
}

void operations() {
  Batch<Shape<4>> x(8);
  Tensor<Shape<3, 4>> weight;
  fill_uniform(x, Seed{1});
  fill_normal(weight, Seed{2}, 0, 0.5);

  const Batch<Shape<3>> scores = tanh(matmul(x, transpose(weight)) + 1);
  const Labels best = argmax<1>(scores);
  std::cout << best << ' ' << mean(scores) << '\n';
}

#if defined(LAMINA_WITH_CUDA)
void on_a_gpu() {
  Tensor<Shape<4>, Cuda> x{3, 1, 4, 2};
  x *= 10;
  thrust::sort(x.begin(), x.end());      // needs <thrust/sort.h>
  std::cout << x << ' ' << x[3].item();  // [10., 20., 30., 40.] 40
}
#endif

void eigen_and_spans() {
  Tensor<Shape<3, 3>> x;
  as_eigen(x).diagonal().setOnes();

  Eigen::MatrixXf samples = Eigen::MatrixXf::Ones(3, 10);  // a sample in each column
  auto rows = as_view<Shape<dynamic, 3>>(samples.transpose());

  std::vector<float> memory(30);
  copy(matmul(rows, x), View<Shape<dynamic, 3>>{memory});
  std::span<float, 9> elements = x.span();
  elements[0] = 0;
}

template <concepts::Tensor X>
  requires concepts::Scalar<typename X::Element>
auto root_mean_square(const X& x) {
  return std::sqrt(mean(x * x));
}

float use_it(const Tensor<Shape<3>>& x) { return root_mean_square(x); }

}  // namespace manual::tensors
