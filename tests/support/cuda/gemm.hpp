// What the emulated cuBLAS and cuBLASLt share: the handle, and the checks and queueing of a GEMM.
#pragma once

#include <cublas_v2.h>

#include <array>
#include <cstddef>
#include <string_view>

#include "support/cuda/streams.hpp"

namespace emulator::detail {

struct BlasContext {
  int device;
  cudaStream_t stream = nullptr;
  const void* workspace = nullptr;
  std::size_t workspace_bytes = 0;
  bool starved = false;  // it was given under 16 KiB, and then does not use its own pool
};

using BlasContexts = Handles<cublasHandle_t, BlasContext>;

/// Runs the body of a function that takes a handle.
template <class Body>
cublasStatus_t call_with(std::string_view function, cublasHandle_t handle, Body body) {
  const auto guard = lock();
  if (enter(function) != cudaSuccess) return CUBLAS_STATUS_EXECUTION_FAILED;
  BlasContext* context = global<BlasContexts>().find(handle);
  if (context == nullptr) return CUBLAS_STATUS_NOT_INITIALIZED;
  return body(*context);
}

/// The arguments of a GEMM. A single one is a batch of one.
struct Gemm {
  const char* function;
  std::array<cublasOperation_t, 2> operations;
  std::array<int, 3> mnk;
  const void* alpha;
  const void* beta;
  // These are of A, B and C.
  std::array<const void*, 3> data;
  std::array<cudaDataType, 3> types;
  std::array<int, 3> leading;
  cublasComputeType_t compute_type;
  cublasGemmAlgo_t algorithm = CUBLAS_GEMM_DEFAULT;
  std::array<long long, 3> strides{};  // in elements, from one matrix to the next
  int count = 1;
  const float* bias = nullptr;  // which has an element for each row of C
};

/// Checks the arguments, and queues the products on the context's stream.
cublasStatus_t queue_gemm(const BlasContext& context, const Gemm& gemm);

}  // namespace emulator::detail
