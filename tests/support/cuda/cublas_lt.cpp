// Emulates cuBLASLt's matrix product, with the epilogue that adds a bias.
#include <cublasLt.h>

#include <bit>
#include <cstdint>
#include <cstring>
#include <utility>

#include "support/cuda/gemm.hpp"
#include "support/cuda/memory.hpp"

namespace emulator::detail::lt {

struct Layout {
  cudaDataType type;
  int rows;
  int columns;
  int leading;
};

struct Description {
  cublasComputeType_t compute_type;
  std::array<cublasOperation_t, 2> operations{CUBLAS_OP_N, CUBLAS_OP_N};
  cublasLtEpilogue_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  const float* bias = nullptr;
};

/// An algorithm here is only what the heuristics were promised.
struct Preference {
  std::uint64_t workspace_bytes = 0;
  std::array<std::uint32_t, 4> alignments{256, 256, 256, 256};  // of A, B, C and D
};

/// cuBLASLt's opaque structures hold these records.
template <class Record>
Record read(const auto* opaque) {
  Record record;
  std::memcpy(static_cast<void*>(&record), opaque, sizeof record);
  return record;
}

template <class Record, class Opaque>
cublasStatus_t write(Opaque* opaque, const Record& record) {
  static_assert(sizeof(Record) <= sizeof(Opaque));
  std::memcpy(opaque, &record, sizeof record);
  return CUBLAS_STATUS_SUCCESS;
}

template <class Field>
bool set(Field& field, const void* value, std::size_t bytes) {
  if (bytes == sizeof(Field)) std::memcpy(static_cast<void*>(&field), value, bytes);
  return bytes == sizeof(Field);
}

}  // namespace emulator::detail::lt

using namespace emulator::detail;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name, readability-identifier-naming)
cublasStatus_t cublasLtMatrixLayoutInit_internal(cublasLtMatrixLayout_t layout,
                                                 std::size_t /*size*/, cudaDataType type,
                                                 std::uint64_t rows, std::uint64_t columns,
                                                 std::int64_t leading) {
  return lt::write(layout, lt::Layout{type, static_cast<int>(rows), static_cast<int>(columns),
                                      static_cast<int>(leading)});
}

cublasStatus_t cublasLtMatmulDescInit_internal(cublasLtMatmulDesc_t description,
                                               std::size_t /*size*/,
                                               cublasComputeType_t compute_type,
                                               cudaDataType_t scale_type) {
  if (scale_type != CUDA_R_32F) fault("cuBLASLt is emulated only for floats");
  return lt::write(description, lt::Description{compute_type});
}

cublasStatus_t cublasLtMatmulPreferenceInit_internal(cublasLtMatmulPreference_t preference,
                                                     std::size_t /*size*/) {
  return lt::write(preference, lt::Preference{});
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t description,
                                              cublasLtMatmulDescAttributes_t attribute,
                                              const void* value, std::size_t bytes) {
  auto record = lt::read<lt::Description>(description);
  const auto is_set = [&](cublasLtMatmulDescAttributes_t name, auto& field) {
    return attribute == name && lt::set(field, value, bytes);
  };
  const bool known = is_set(CUBLASLT_MATMUL_DESC_TRANSA, record.operations[0]) ||
                     is_set(CUBLASLT_MATMUL_DESC_TRANSB, record.operations[1]) ||
                     is_set(CUBLASLT_MATMUL_DESC_EPILOGUE, record.epilogue) ||
                     is_set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, record.bias);
  return known ? lt::write(description, record) : CUBLAS_STATUS_INVALID_VALUE;
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t preference,
                                                    cublasLtMatmulPreferenceAttributes_t attribute,
                                                    const void* value, std::size_t bytes) {
  auto record = lt::read<lt::Preference>(preference);
  const auto is_set = [&](cublasLtMatmulPreferenceAttributes_t name, auto& field) {
    return attribute == name && lt::set(field, value, bytes);
  };
  const bool known = is_set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, record.workspace_bytes) ||
                     is_set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, record.alignments[0]) ||
                     is_set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, record.alignments[1]) ||
                     is_set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, record.alignments[2]) ||
                     is_set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, record.alignments[3]);
  return known ? lt::write(preference, record) : CUBLAS_STATUS_INVALID_VALUE;
}

// The real library promises no algorithm, so this one has none for a result with one row.
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t handle, cublasLtMatmulDesc_t /*description*/, cublasLtMatrixLayout_t /*a*/,
    cublasLtMatrixLayout_t /*b*/, cublasLtMatrixLayout_t /*c*/, cublasLtMatrixLayout_t d,
    cublasLtMatmulPreference_t preference, int wanted, cublasLtMatmulHeuristicResult_t* results,
    int* found) {
  return call_with(__func__, reinterpret_cast<cublasHandle_t>(handle), [&](const BlasContext&) {
    if (wanted < 1) return CUBLAS_STATUS_INVALID_VALUE;
    if (lt::read<lt::Layout>(d).rows == 1) return CUBLAS_STATUS_NOT_SUPPORTED;
    *found = 1;
    return lt::write(&results->algo, lt::read<lt::Preference>(preference));
  });
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t description,
                              const void* alpha, const void* a, cublasLtMatrixLayout_t a_layout,
                              const void* b, cublasLtMatrixLayout_t b_layout, const void* beta,
                              const void* c, cublasLtMatrixLayout_t c_layout, void* d,
                              cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t* algorithm, void* workspace,
                              std::size_t workspace_bytes, cudaStream_t stream) {
  return call_with(__func__, reinterpret_cast<cublasHandle_t>(handle), [&](const BlasContext& own) {
    const auto product = lt::read<lt::Description>(description);
    if (c != d || c_layout != d_layout || algorithm == nullptr ||
        product.epilogue != CUBLASLT_EPILOGUE_BIAS)
      fault("cublasLtMatmul is emulated only in place, with an algorithm and a bias");
    const auto promised = lt::read<lt::Preference>(algorithm);
    const std::array<const void*, 4> data{a, b, c, d};
    for (std::size_t i = 0; i < data.size(); ++i) {
      if (std::bit_cast<std::uintptr_t>(data[i]) % promised.alignments[i] != 0)
        fault("an operand of cublasLtMatmul is less aligned than the heuristics were told");
    }
    const auto left = lt::read<lt::Layout>(a_layout);
    const auto right = lt::read<lt::Layout>(b_layout);
    const auto result = lt::read<lt::Layout>(d_layout);
    const auto extents = [&](const lt::Layout& layout, std::size_t i) {
      const bool plain = product.operations[i] == CUBLAS_OP_N;
      return plain ? std::pair{layout.rows, layout.columns}
                   : std::pair{layout.columns, layout.rows};
    };
    const auto [m, k] = extents(left, 0);
    if (m != result.rows || extents(right, 1) != std::pair{k, result.columns} ||
        product.bias == nullptr || workspace_bytes < promised.workspace_bytes ||
        std::bit_cast<std::uintptr_t>(workspace) % 256 != 0)
      return CUBLAS_STATUS_INVALID_VALUE;
    // The real library may decline an algorithm that it chose, so this one does for a huge batch.
    if (result.columns > 65535) return CUBLAS_STATUS_NOT_SUPPORTED;
    return queue_gemm({own.device, stream, workspace, workspace_bytes},
                      {.function = "cublasLtMatmul",
                       .operations = product.operations,
                       .mnk = {m, result.columns, k},
                       .alpha = alpha,
                       .beta = beta,
                       .data = {a, b, d},
                       .types = {left.type, right.type, result.type},
                       .leading = {left.leading, right.leading, result.leading},
                       .compute_type = product.compute_type,
                       .bias = product.bias});
  });
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name, readability-identifier-naming)
