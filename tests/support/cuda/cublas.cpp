// cuBLAS: its handle, and the rules of cublasGemmEx in host pointer mode.
#include <cublas_v2.h>

#include <algorithm>

#include "support/cuda/memory.hpp"
#include "support/cuda/product.hpp"
#include "support/cuda/streams.hpp"

using emulator::Counters;
using namespace emulator::detail;

namespace {

struct Context {
  int device;
  cudaStream_t stream = nullptr;
  const void* workspace = nullptr;
  std::size_t workspace_bytes = 0;
  bool starved = false;  // it was given under 16 KiB, and then does not use its own pool
};

using Contexts = Handles<cublasHandle_t, Context>;

/// Runs the body of a function that takes a handle.
template <class Body>
cublasStatus_t call_with(std::string_view function, cublasHandle_t handle, Body body) {
  const auto guard = lock();
  if (enter(function) != cudaSuccess) return CUBLAS_STATUS_EXECUTION_FAILED;
  Context* context = global<Contexts>().find(handle);
  if (context == nullptr) return CUBLAS_STATUS_NOT_INITIALIZED;
  return body(*context);
}

bool supported(cudaDataType type, cublasComputeType_t compute) {
  if (type == CUDA_R_64F) return compute == CUBLAS_COMPUTE_64F;
  return type == CUDA_R_32F &&
         (compute == CUBLAS_COMPUTE_32F || compute == CUBLAS_COMPUTE_32F_FAST_TF32 ||
          compute == CUBLAS_COMPUTE_32F_FAST_16BF);
}

bool known(cublasOperation_t operation) {
  return operation == CUBLAS_OP_N || operation == CUBLAS_OP_T || operation == CUBLAS_OP_C;
}

/// The operand that is `rows` by `columns` once `operation` has been applied.
Operand operand(const void* data, cublasOperation_t operation, int rows, int columns, int stride) {
  if (operation == CUBLAS_OP_N) return {data, rows, columns, stride};
  return {data, columns, rows, stride, true};
}

bool stride_fits(const Operand& x) { return x.stride >= (std::max<std::ptrdiff_t>)(1, x.rows); }

std::size_t span_bytes(const Operand& x, std::ptrdiff_t element) {
  return static_cast<std::size_t>((x.columns - 1) * x.stride + x.rows) *
         static_cast<std::size_t>(element);
}

void check_memory(const char* name, const Operand& x, std::ptrdiff_t element) {
  if (!is_device_address(x.data)) fault("cublasGemmEx: %s is a host pointer", name);
  if (std::bit_cast<std::intptr_t>(x.data) % element != 0)
    fault("cublasGemmEx: %s is misaligned", name);
  if (device_of(x.data, span_bytes(x, element)) != current_device())
    fault("cublasGemmEx: %s, %td by %td with stride %td, is not inside one allocation of device %d",
          name, x.rows, x.columns, x.stride, current_device());
}

/// Compares column by column, since two blocks of one matrix interleave without overlapping.
bool overlap(const Operand& x, const Operand& y, std::ptrdiff_t element) {
  const auto start = [&](const Operand& matrix, std::ptrdiff_t column) {
    return std::bit_cast<std::intptr_t>(matrix.data) / element + column * matrix.stride;
  };
  for (std::ptrdiff_t i = 0, j = 0; i < x.columns && j < y.columns;) {
    if (start(x, i) + x.rows <= start(y, j))
      ++i;
    else if (start(y, j) + y.rows <= start(x, i))
      ++j;
    else
      return true;
  }
  return false;
}

double read_scalar(const void* scalar, cudaDataType type) {
  if (is_device_address(scalar)) fault("cublasGemmEx: alpha or beta is on the device");
  return type == CUDA_R_64F ? *static_cast<const double*>(scalar)
                            : double{*static_cast<const float*>(scalar)};
}

cublasStatus_t queue_product(const Context& context, const Product& product) {
  if (context.device != current_device())
    fault("cublasGemmEx: the handle belongs to device %d", context.device);
  const std::ptrdiff_t element = product.compute_type == CUBLAS_COMPUTE_64F ? 8 : 4;
  check_memory("C", product.c, element);
  if (product.reads_inputs()) {
    check_memory("A", product.a, element);
    check_memory("B", product.b, element);
    if (overlap(product.c, product.a, element) || overlap(product.c, product.b, element))
      fault("cublasGemmEx: C and an input overlap");
  }

  const auto run = [context, product, element] {
    if (context.workspace && !device_of(context.workspace, context.workspace_bytes))
      fault("use after cudaFree: the cuBLAS workspace");
    reach(product.c.data, span_bytes(product.c, element));
    if (product.reads_inputs())
      for (const Operand& x : {product.a, product.b}) reach(x.data, span_bytes(x, element));
    multiply(product);
  };
  Stream* stream = find_stream(context.stream);
  if (stream == nullptr || stream->device != context.device ||
      submit(*stream, Work::from(run), &Counters::launches) != cudaSuccess)
    return CUBLAS_STATUS_EXECUTION_FAILED;
  if (context.workspace == nullptr) ++global<Counters>().gemms_without_workspace;
  global<Counters>().last_compute_type = product.compute_type;
  return CUBLAS_STATUS_SUCCESS;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  const auto guard = lock();
  const cudaError_t status = enter("cublasCreate");
  if (status == cudaErrorUnknown) return CUBLAS_STATUS_EXECUTION_FAILED;
  if (status != cudaSuccess) return CUBLAS_STATUS_NOT_INITIALIZED;
  if (handle == nullptr) return CUBLAS_STATUS_INVALID_VALUE;
  if (refuse_during_capture() != cudaSuccess) return CUBLAS_STATUS_ALLOC_FAILED;
  *handle = global<Contexts>().add({current_device()});
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  return call_with("cublasDestroy", handle, [&](const Context&) {
    if (refuse_during_capture() != cudaSuccess) return CUBLAS_STATUS_EXECUTION_FAILED;
    run_everything();
    global<Contexts>().remove(handle);
    return CUBLAS_STATUS_SUCCESS;
  });
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  return call_with("cublasSetStream", handle, [&](Context& context) {
    context = {context.device, stream};  // which resets the workspace
    return CUBLAS_STATUS_SUCCESS;
  });
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void* workspace, std::size_t bytes) {
  return call_with("cublasSetWorkspace", handle, [&](Context& context) {
    if (std::bit_cast<std::uintptr_t>(workspace) % 256 != 0) return CUBLAS_STATUS_INVALID_VALUE;
    if (bytes > 0 && device_of(workspace, bytes) != context.device)
      fault("cublasSetWorkspace: %zu bytes are not inside one allocation of the device", bytes);
    context.workspace = bytes > 0 ? workspace : nullptr;
    context.workspace_bytes = bytes;
    context.starved = bytes < 16 * 1024;
    return CUBLAS_STATUS_SUCCESS;
  });
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t a_operation,
                            cublasOperation_t b_operation, int m, int n, int k, const void* alpha,
                            const void* a, cudaDataType a_type, int lda, const void* b,
                            cudaDataType b_type, int ldb, const void* beta, void* c,
                            cudaDataType c_type, int ldc, cublasComputeType_t compute_type,
                            cublasGemmAlgo_t algorithm) {
  return call_with("cublasGemmEx", handle, [&](const Context& context) {
    const Operand left = operand(a, a_operation, m, k, lda);
    const Operand right = operand(b, b_operation, k, n, ldb);
    const Operand result = operand(c, CUBLAS_OP_N, m, n, ldc);
    if (!known(a_operation) || !known(b_operation) || m < 0 || n < 0 || k < 0 ||
        !stride_fits(left) || !stride_fits(right) || !stride_fits(result) || alpha == nullptr ||
        beta == nullptr)
      return CUBLAS_STATUS_INVALID_VALUE;
    if (a_type != c_type || b_type != c_type || !supported(c_type, compute_type))
      return CUBLAS_STATUS_NOT_SUPPORTED;
    if (algorithm != CUBLAS_GEMM_DEFAULT) fault("only CUBLAS_GEMM_DEFAULT is emulated");
    const Product product{
        left, right, result, read_scalar(alpha, c_type), read_scalar(beta, c_type), compute_type};
    if (c == nullptr && product.beta != 0) return CUBLAS_STATUS_INVALID_VALUE;
    if (m == 0 || n == 0) return CUBLAS_STATUS_SUCCESS;
    return context.starved ? CUBLAS_STATUS_ALLOC_FAILED : queue_product(context, product);
  });
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
