// Calls cuBLAS's GEMMs on row-major matrices. cuBLAS is column-major, so it already sees a
// row-major matrix as its transpose, and c = a b is for it c^T = b^T a^T.
#pragma once

#include <algorithm>
#include <concepts>
#include <limits>
#include <type_traits>

#include "lamina/backend/cuda/memory.hpp"
#include "lamina/backend/operations.hpp"

namespace lamina::inline LAMINA_ISA::detail::cuda {

// Converts an extent to the int that cuBLAS takes, or throws if it is too large.
inline int blas_size(Index size) {
  if (size > (std::numeric_limits<int>::max)()) fail("cuBLAS cannot take an extent of ", size);
  return static_cast<int>(size);
}

template <concepts::Scalar T>
inline constexpr cudaDataType blas_type = std::same_as<T, double> ? CUDA_R_64F : CUDA_R_32F;

// An operand of a GEMM, which is stored as `lines` contiguous runs of `length` elements.
struct BlasOperand {
  const void* data;
  cudaDataType type;
  cublasOperation_t operation;
  int length;
  int lines;
  int leading;

  template <concepts::ViewElement T>
  static BlasOperand of(const Matrix<T>& m) {
    // The stride of an axis with one element may be anything, but cuBLAS still checks it, so it is
    // raised to a valid value.
    const bool by_rows = m.column_stride == 1 && (m.rows == 1 || m.row_stride >= m.columns);
    const Matrix<T> stored = by_rows ? m : m.transposed();
    return BlasOperand{m.data,
                       blas_type<std::remove_const_t<T>>,
                       by_rows ? CUBLAS_OP_N : CUBLAS_OP_T,
                       blas_size(stored.columns),
                       blas_size(stored.rows),
                       blas_size((std::max)(stored.row_stride, stored.columns))};
  }

  int columns() const { return operation == CUBLAS_OP_N ? length : lines; }
};

// With `Bf16`, a product whose operands are still floats uses TF32, which is more precise.
inline cublasComputeType_t compute_type(cudaDataType operands, Precision precision) {
  if (operands == CUDA_R_64F) return CUBLAS_COMPUTE_64F;
  const bool rounds = operands == CUDA_R_32F && precision != Precision::full;
  return rounds ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
}

// Computes c = a b, or c += a b if `accumulate` is set. No matrix may be empty.
template <concepts::Scalar T>
void gemm(Precision precision, const BlasOperand& a, const BlasOperand& b, const Matrix<T>& c,
          bool accumulate) {
  const T alpha = 1;
  const T beta = accumulate ? 1 : 0;
  const RuntimeLock runtime;
  check(
      cublasGemmEx(runtime->blas, b.operation, a.operation, blas_size(c.columns), blas_size(c.rows),
                   a.columns(), &alpha, b.data, b.type, b.leading, a.data, a.type, a.leading, &beta,
                   c.data, blas_type<T>, blas_size((std::max)(c.row_stride, c.columns)),
                   compute_type(a.type, precision), CUBLAS_GEMM_DEFAULT),
      "cublasGemmEx");
}

template <concepts::Scalar T>
void gemm(Precision precision, const Matrix<const T>& a, const Matrix<const T>& b,
          const Matrix<T>& c, bool accumulate) {
  gemm(precision, BlasOperand::of(a), BlasOperand::of(b), c, accumulate);
}

// This gives the number of GEMMs in a batch, and the distances between their matrices, which cuBLAS
// does not allow to be zero.
struct GemmBatch {
  Index count = 1;
  Index a_stride = 0;
  Index b_stride = 0;
  Index c_stride = 0;
};

// Computes c = factor a b, or adds that to c, for each GEMM of a batch. No matrix may be empty.
template <concepts::Scalar T>
void batched_gemm(Precision precision, const GemmBatch& batch, T factor, const Matrix<const T>& a,
                  const Matrix<const T>& b, const Matrix<T>& c, bool accumulate) {
  const BlasOperand of_a = BlasOperand::of(a);
  const BlasOperand of_b = BlasOperand::of(b);
  const T beta = accumulate ? 1 : 0;
  const RuntimeLock runtime;
  check(cublasGemmStridedBatchedEx(
            runtime->blas, of_b.operation, of_a.operation, blas_size(c.columns), blas_size(c.rows),
            blas_size(a.columns), &factor, b.data, blas_type<T>, of_b.leading, batch.b_stride,
            a.data, blas_type<T>, of_a.leading, batch.a_stride, &beta, c.data, blas_type<T>,
            blas_size((std::max)(c.row_stride, c.columns)), batch.c_stride, blas_size(batch.count),
            compute_type(blas_type<T>, precision), CUBLAS_GEMM_DEFAULT),
        "cublasGemmStridedBatchedEx");
}

}  // namespace lamina::inline LAMINA_ISA::detail::cuda
