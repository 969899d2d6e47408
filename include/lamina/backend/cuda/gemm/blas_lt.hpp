// Runs a GEMM through cuBLASLt, whose epilogue adds the bias in the same kernel.
//
// It has an epilogue for ReLU too. That is not used, because it is documented as max(x, 0), which
// may turn a NaN into zero and so hide a bad input or a run that has diverged.
#pragma once

#include <cublasLt.h>

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "lamina/backend/cuda/gemm/blas.hpp"

namespace lamina::inline LAMINA_ISA::detail::cuda {

// Returns the largest power of two, up to 256, that divides an address.
inline std::uint32_t alignment_of(const void* address) {
  return 1U << static_cast<unsigned>(
             std::countr_zero(reinterpret_cast<std::uintptr_t>(address) | 256U));
}

// Computes c = a b + bias, and adds the old c too if `accumulate` is set. It returns false, having
// done nothing, if cuBLASLt has no kernel for these operands.
LAMINA_LAZY bool gemm_with_bias(Precision precision, const BlasOperand& a, const BlasOperand& b,
                                const Matrix<float>& c, const float* bias, bool accumulate) {
  // The heuristics cannot be told how the bias is aligned.
  if (alignment_of(bias) < 16) return false;
  const auto layout_of = [](cudaDataType type, Index length, Index lines, Index leading) {
    cublasLtMatrixLayoutOpaque_t layout{};
    check(cublasLtMatrixLayoutInit(&layout, type, to_size(length), to_size(lines), leading),
          "cublasLtMatrixLayoutInit");
    return layout;
  };
  auto first = layout_of(b.type, b.length, b.lines, b.leading);
  auto second = layout_of(a.type, a.length, a.lines, a.leading);
  auto result = layout_of(CUDA_R_32F, c.columns, c.rows, (std::max)(c.row_stride, c.columns));

  cublasLtMatmulDescOpaque_t product{};
  check(cublasLtMatmulDescInit(&product, compute_type(a.type, precision), CUDA_R_32F),
        "cublasLtMatmulDescInit");
  const auto describe = [&](cublasLtMatmulDescAttributes_t attribute, auto value) {
    check(cublasLtMatmulDescSetAttribute(&product, attribute, static_cast<const void*>(&value),
                                         sizeof value),
          "cublasLtMatmulDescSetAttribute");
  };
  describe(CUBLASLT_MATMUL_DESC_TRANSA, b.operation);
  describe(CUBLASLT_MATMUL_DESC_TRANSB, a.operation);
  describe(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
  describe(CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);

  cublasLtMatmulPreferenceOpaque_t preference{};
  check(cublasLtMatmulPreferenceInit(&preference), "cublasLtMatmulPreferenceInit");
  const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    check(cublasLtMatmulPreferenceSetAttribute(&preference, attribute, &value, sizeof value),
          "cublasLtMatmulPreferenceSetAttribute");
  };
  prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, std::uint64_t{blas_workspace_bytes});
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(b.data));
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(a.data));
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment_of(c.data));
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment_of(c.data));

  // A cuBLAS handle is also a cuBLASLt handle, which caches the heuristics' answers.
  const RuntimeLock runtime;
  auto* const handle = reinterpret_cast<cublasLtHandle_t>(runtime->blas);
  cublasLtMatmulHeuristicResult_t best{};
  int found = 0;
  cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(handle, &product, &first, &second, &result,
                                                         &result, &preference, 1, &best, &found);
  if (status == CUBLAS_STATUS_NOT_SUPPORTED) return false;
  check(status, "cublasLtMatmulAlgoGetHeuristic");
  if (found == 0) return false;

  const float alpha = 1;
  const float beta = accumulate ? 1 : 0;
  // cuBLASLt may still decline the algorithm that its heuristics have chosen.
  status = cublasLtMatmul(handle, &product, &alpha, b.data, &first, a.data, &second, &beta, c.data,
                          &result, c.data, &result, &best.algo, runtime->blas_workspace(),
                          blas_workspace_bytes, runtime->stream);
  if (status == CUBLAS_STATUS_NOT_SUPPORTED) return false;
  check(status, "cublasLtMatmul");
  return true;
}

}  // namespace lamina::inline LAMINA_ISA::detail::cuda
