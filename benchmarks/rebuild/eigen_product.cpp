// This program multiplies two matrices with Eigen. Lamina's compile times are compared with its.
#include <Eigen/Core>
#include <iostream>

int main() {
  const Eigen::MatrixXf a = Eigen::MatrixXf::Random(256, 256);
  const Eigen::MatrixXf b = Eigen::MatrixXf::Random(256, 256);
  const Eigen::MatrixXf product = a * b;
  std::cout << product.sum() << '\n';
}
