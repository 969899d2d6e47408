// The arithmetic of a matrix product, apart from the rules of cuBLAS.
#pragma once

#include <cublas_v2.h>

#include <cstddef>

namespace emulator::detail {

/// A column-major matrix as it is stored, and whether the product takes its transpose.
struct Operand {
  const void* data;
  std::ptrdiff_t rows;
  std::ptrdiff_t columns;
  std::ptrdiff_t stride;
  bool transposed = false;
  std::ptrdiff_t element = 4;  // bytes, of a bfloat16, a float or a double
};

/// c = alpha * a * b + beta * c, and then the bias, if it has data, is added to each column.
struct Product {
  Operand a;
  Operand b;
  Operand c;
  double alpha;
  double beta;
  cublasComputeType_t compute_type;
  Operand bias{};

  bool reads_inputs() const { return alpha != 0 && a.rows != 0 && a.columns != 0; }
};

/// Keeps 10 bits of the fraction. Ties go away from zero, as in PTX's cvt.rna.tf32.f32.
float round_to_tf32(float x);

/// Does not read c if beta is 0.
void multiply(const Product& product);

}  // namespace emulator::detail
