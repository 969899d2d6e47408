#include "support/cuda/product.hpp"

#include <bit>
#include <cmath>
#include <cstdint>

// A private Eigen, so that the linker cannot swap its functions for those of a test that was built
// with other flags.
// NOLINTBEGIN(readability-identifier-naming)
#define Eigen EmulatorEigen
#define EIGEN_DONT_PARALLELIZE
// NOLINTEND(readability-identifier-naming)
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <Eigen/Core>
#pragma GCC diagnostic pop

namespace emulator::detail {
namespace {

template <class T>
using Matrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic>;

template <class T>
auto map(const Operand& operand) {
  return Eigen::Map<Matrix<T>, Eigen::Unaligned, Eigen::OuterStride<>>{
      static_cast<T*>(const_cast<void*>(operand.data)), operand.rows, operand.columns,
      Eigen::OuterStride<>{operand.stride}};
}

/// A copy in the orientation of the product, which leaves Eigen one kind of product to compile.
template <class T, class Round>
Matrix<T> load(const Operand& operand, Round round) {
  const auto widen = [](std::uint16_t bits) {
    return T{std::bit_cast<float>(unsigned{bits} << 16U)};
  };
  Matrix<T> copy;
  if (operand.element == 2) {
    copy = map<std::uint16_t>(operand).unaryExpr(widen);
  } else {
    copy = map<T>(operand).unaryExpr(round);
  }
  if (operand.transposed) copy.transposeInPlace();
  return copy;
}

template <class T, class Round>
void multiply_as(const Product& product, Round round) {
  auto c = map<T>(product.c);
  if (product.beta == 0)
    c.setZero();
  else
    c *= static_cast<T>(product.beta);
  if (product.bias.data != nullptr) c.colwise() += map<T>(product.bias).col(0);
  if (!product.reads_inputs()) return;
  const Matrix<T> ab = load<T>(product.a, round) * load<T>(product.b, round);
  c += static_cast<T>(product.alpha) * ab;
}

}  // namespace

float round_to_tf32(float x) {
  const auto bits = std::bit_cast<std::uint32_t>(x);
  return std::isnan(x) ? x : std::bit_cast<float>((bits + 0x1000U) & ~0x1FFFU);
}

void multiply(const Product& product) {
  switch (product.compute_type) {
    case CUBLAS_COMPUTE_64F:
      multiply_as<double>(product, [](double x) { return x; });
      break;
    case CUBLAS_COMPUTE_32F_FAST_TF32:
      multiply_as<float>(product, [](float x) { return round_to_tf32(x); });
      break;
    default:
      multiply_as<float>(product, [](float x) { return x; });
  }
}

}  // namespace emulator::detail
