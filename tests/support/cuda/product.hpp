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
};

/// c = alpha * a * b + beta * c. The elements are doubles for CUBLAS_COMPUTE_64F, else floats.
struct Product {
  Operand a;
  Operand b;
  Operand c;
  double alpha;
  double beta;
  cublasComputeType_t compute_type;

  bool reads_inputs() const { return alpha != 0 && a.rows != 0 && a.columns != 0; }
};

/// Keeps 10 bits of the fraction. Ties go away from zero, as in PTX's cvt.rna.tf32.f32.
float round_to_tf32(float x);

/// Does not read c if beta is 0.
void multiply(const Product& product);

}  // namespace emulator::detail
