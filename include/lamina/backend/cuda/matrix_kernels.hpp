// Implements the GPU's matrix operations: GEMM through cuBLAS, with a second kernel for the bias
// and the activation.
#pragma once

#include <algorithm>
#include <concepts>
#include <limits>

#include "lamina/backend/cuda/matrix_passes.hpp"

namespace lamina::inline LAMINA_ISA::detail {
namespace cuda {

// Converts an extent to the int that cuBLAS takes, or throws if it is too large.
inline int blas_size(Index size) {
  if (size > (std::numeric_limits<int>::max)()) fail("cuBLAS cannot take an extent of ", size);
  return static_cast<int>(size);
}

// The operation and leading dimension that describe a matrix's transpose to cuBLAS. cuBLAS is
// column-major, so it already sees a row-major matrix as its transpose.
struct Transposed {
  cublasOperation_t operation;
  int leading;

  template <concepts::ViewElement T>
  static Transposed of(const Matrix<T>& m) {
    // The stride of an axis with one element may be anything, but cuBLAS still checks it, so it is
    // raised to a valid value.
    const bool by_rows = m.column_stride == 1 && (m.rows == 1 || m.row_stride >= m.columns);
    if (by_rows) return {CUBLAS_OP_N, blas_size((std::max)(m.row_stride, m.columns))};
    return {CUBLAS_OP_T, blas_size((std::max)(m.column_stride, m.rows))};
  }
};

template <concepts::Scalar T>
cublasComputeType_t compute_type(Precision precision) {
  if (std::same_as<T, double>) return CUBLAS_COMPUTE_64F;
  if (precision == Precision::full) return CUBLAS_COMPUTE_32F;
  return precision == Precision::tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F_FAST_16BF;
}

template <concepts::Scalar T>
inline constexpr cudaDataType blas_type = std::same_as<T, double> ? CUDA_R_64F : CUDA_R_32F;

// Computes c = a b, or c += a b if `accumulate` is set. For column-major cuBLAS that is c^T = b^T
// a^T.
template <concepts::Scalar T>
void gemm(Precision precision, const Matrix<const T>& a, const Matrix<const T>& b,
          const Matrix<T>& c, bool accumulate) {
  constexpr cudaDataType type = blas_type<T>;
  const Transposed left = Transposed::of(b);
  const Transposed right = Transposed::of(a);
  const T alpha = 1;
  const T beta = accumulate ? 1 : 0;
  const RuntimeLock runtime;
  check(cublasGemmEx(runtime->blas, left.operation, right.operation, blas_size(c.columns),
                     blas_size(c.rows), blas_size(a.columns), &alpha, b.data, type, left.leading,
                     a.data, type, right.leading, &beta, c.data, type,
                     blas_size((std::max)(c.row_stride, c.columns)), compute_type<T>(precision),
                     CUBLAS_GEMM_DEFAULT),
        "cublasGemmEx");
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
  const Transposed of_a = Transposed::of(a);
  const Transposed of_b = Transposed::of(b);
  const T beta = accumulate ? 1 : 0;
  const RuntimeLock runtime;
  check(cublasGemmStridedBatchedEx(
            runtime->blas, of_b.operation, of_a.operation, blas_size(c.columns), blas_size(c.rows),
            blas_size(a.columns), &factor, b.data, blas_type<T>, of_b.leading, batch.b_stride,
            a.data, blas_type<T>, of_a.leading, batch.a_stride, &beta, c.data, blas_type<T>,
            blas_size((std::max)(c.row_stride, c.columns)), batch.c_stride, blas_size(batch.count),
            compute_type<T>(precision), CUBLAS_GEMM_DEFAULT),
        "cublasGemmStridedBatchedEx");
}

// Computes c = activation(c + bias). If `written` is false, c is taken to be zero and is not read.
template <concepts::Scalar T>
struct ApplyEpilogue {
  Matrix<T> c;
  Epilogue<T> epilogue;
  bool written;

  LAMINA_DEVICE void operator()(Index i) const {
    const Index column = i % c.columns;
    T& element = c.data[i / c.columns * c.row_stride + column];
    const T bias = epilogue.bias != nullptr ? epilogue.bias[column] : T(0);
    element = activate(epilogue.activation, (written ? element : T(0)) + bias);
  }
};

}  // namespace cuda

template <concepts::Scalar T>
struct MatrixKernels<Cuda, T> : cuda::MatrixPasses<T> {
  static std::size_t workspace(Queue<Cuda> queue) { return queue.workspace.used(); }

  static void gemm(Queue<Cuda> queue, const Matrix<const T>& a, const Matrix<const T>& b,
                   const Matrix<T>& c, const Epilogue<T>& epilogue) {
    if (c.rows == 0 || c.columns == 0) return;
    const bool empty = a.columns == 0;
    if (!empty) cuda::gemm(queue.precision, a, b, c, epilogue.accumulate);
    if (empty || epilogue.bias != nullptr || epilogue.activation != Activation::none) {
      cuda::for_each_index(c.rows * c.columns,
                           cuda::ApplyEpilogue<T>{c, epilogue, !empty || epilogue.accumulate});
    }
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail
