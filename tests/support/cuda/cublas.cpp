// cuBLAS: its handle, and the rules of cublasGemmEx and cublasGemmStridedBatchedEx in host pointer
// mode.
#include <cublas_v2.h>

#include <algorithm>
#include <array>
#include <utility>

#include "support/cuda/gemm.hpp"
#include "support/cuda/memory.hpp"
#include "support/cuda/product.hpp"
#include "support/cuda/streams.hpp"

using emulator::Counters;
using namespace emulator::detail;

namespace {

bool supported(const std::array<cudaDataType, 3>& types, cublasComputeType_t compute) {
  const auto [a, b, c] = types;
  if (a != b) return false;
  if (a == CUDA_R_64F) return c == a && compute == CUBLAS_COMPUTE_64F;
  if (c != CUDA_R_32F || (a != c && a != CUDA_R_16BF)) return false;
  return compute == CUBLAS_COMPUTE_32F || (a == c && compute == CUBLAS_COMPUTE_32F_FAST_TF32);
}

bool known(cublasOperation_t operation) {
  return operation == CUBLAS_OP_N || operation == CUBLAS_OP_T || operation == CUBLAS_OP_C;
}

/// Operand i of a GEMM, which is `rows` by `columns` once its operation has been applied.
Operand operand(const Gemm& gemm, std::size_t i, int rows, int columns) {
  const bool transposed = i < 2 && gemm.operations[i] != CUBLAS_OP_N;
  if (transposed) std::swap(rows, columns);
  Operand x{gemm.data[i], rows, columns, gemm.leading[i], transposed};
  if (gemm.types[i] == CUDA_R_64F) x.element = 8;
  if (gemm.types[i] == CUDA_R_16BF) x.element = 2;
  return x;
}

bool stride_fits(const Operand& x) { return x.stride >= (std::max<std::ptrdiff_t>)(1, x.rows); }

std::size_t span_bytes(const Operand& x) {
  return static_cast<std::size_t>((x.columns - 1) * x.stride + x.rows) *
         static_cast<std::size_t>(x.element);
}

void check_memory(const char* function, const char* name, const Operand& x) {
  if (!is_device_address(x.data)) fault("%s: %s is a host pointer", function, name);
  if (std::bit_cast<std::intptr_t>(x.data) % x.element != 0)
    fault("%s: %s is misaligned", function, name);
  if (device_of(x.data, span_bytes(x)) != current_device())
    fault("%s: %s, %td by %td with stride %td, is not inside one allocation of device %d", function,
          name, x.rows, x.columns, x.stride, current_device());
}

/// Compares column by column, since two blocks of one matrix interleave without overlapping.
bool overlap(const Operand& x, const Operand& y) {
  const auto start = [](const Operand& matrix, std::ptrdiff_t column, std::ptrdiff_t row = 0) {
    return std::bit_cast<std::intptr_t>(matrix.data) +
           (column * matrix.stride + row) * matrix.element;
  };
  if (start(x, x.columns) <= start(y, 0) || start(y, y.columns) <= start(x, 0)) return false;
  for (std::ptrdiff_t i = 0, j = 0; i < x.columns && j < y.columns;) {
    if (start(x, i, x.rows) <= start(y, j))
      ++i;
    else if (start(y, j, y.rows) <= start(x, i))
      ++j;
    else
      return true;
  }
  return false;
}

double read_scalar(const Gemm& gemm, const void* scalar) {
  if (is_device_address(scalar)) fault("%s: alpha or beta is on the device", gemm.function);
  return gemm.types[2] == CUDA_R_64F ? *static_cast<const double*>(scalar)
                                     : double{*static_cast<const float*>(scalar)};
}

/// A product of the batch, given the first.
Product nth(const Gemm& gemm, Product product, int n) {
  const auto advance = [&](Operand& x, long long stride) {
    if (x.data != nullptr) x.data = static_cast<const std::byte*>(x.data) + n * stride * x.element;
  };
  advance(product.a, gemm.strides[0]);
  advance(product.b, gemm.strides[1]);
  advance(product.c, gemm.strides[2]);
  return product;
}

/// The products of a batch run in no order, so none may write what any other touches.
void check_product(const Gemm& gemm, const Product& first, int n) {
  const Product product = nth(gemm, first, n);
  check_memory(gemm.function, "C", product.c);
  if (gemm.bias != nullptr) check_memory(gemm.function, "the bias", product.bias);
  if (product.reads_inputs()) {
    check_memory(gemm.function, "A", product.a);
    check_memory(gemm.function, "B", product.b);
  }
  for (int i = 0; i < gemm.count; ++i) {
    const Product other = nth(gemm, first, i);
    if (i != n && overlap(product.c, other.c))
      fault("%s: two matrices of C overlap", gemm.function);
    if (other.reads_inputs() && (overlap(product.c, other.a) || overlap(product.c, other.b)))
      fault("%s: C and an input overlap", gemm.function);
  }
}

cublasStatus_t queue_products(const BlasContext& context, const Gemm& gemm, const Product& first) {
  if (context.device != current_device())
    fault("%s: the handle belongs to device %d", gemm.function, context.device);
  for (int n = 0; n < gemm.count; ++n) check_product(gemm, first, n);

  const auto run = [context, gemm, first] {
    if (context.workspace && !device_of(context.workspace, context.workspace_bytes))
      fault("use after cudaFree: the cuBLAS workspace");
    for (int n = 0; n < gemm.count; ++n) {
      const Product product = nth(gemm, first, n);
      reach(product.c.data, span_bytes(product.c));
      if (product.reads_inputs())
        for (const Operand& x : {product.a, product.b}) reach(x.data, span_bytes(x));
      if (gemm.bias != nullptr) reach(gemm.bias, span_bytes(product.bias));
      multiply(product);
    }
  };
  Stream* stream = find_stream(context.stream);
  if (stream == nullptr || stream->device != context.device ||
      submit(*stream, Work::from(run), &Counters::launches) != cudaSuccess)
    return CUBLAS_STATUS_EXECUTION_FAILED;
  if (context.workspace == nullptr) ++global<Counters>().gemms_without_workspace;
  global<Counters>().last_compute_type = gemm.compute_type;
  global<Counters>().last_operand_type = gemm.types[0];
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t call(cublasHandle_t handle, const Gemm& gemm) {
  return call_with(gemm.function, handle,
                   [&](const BlasContext& context) { return queue_gemm(context, gemm); });
}

}  // namespace

cublasStatus_t emulator::detail::queue_gemm(const BlasContext& context, const Gemm& gemm) {
  const auto [m, n, k] = gemm.mnk;
  const Operand a = operand(gemm, 0, m, k);
  const Operand b = operand(gemm, 1, k, n);
  const Operand c = operand(gemm, 2, m, n);
  if (!known(gemm.operations[0]) || !known(gemm.operations[1]) || m < 0 || n < 0 || k < 0 ||
      gemm.count < 0 || !stride_fits(a) || !stride_fits(b) || !stride_fits(c) ||
      gemm.alpha == nullptr || gemm.beta == nullptr)
    return CUBLAS_STATUS_INVALID_VALUE;
  if (!supported(gemm.types, gemm.compute_type)) return CUBLAS_STATUS_NOT_SUPPORTED;
  if (gemm.algorithm != CUBLAS_GEMM_DEFAULT) fault("only CUBLAS_GEMM_DEFAULT is emulated");
  const Product first{a,
                      b,
                      c,
                      read_scalar(gemm, gemm.alpha),
                      read_scalar(gemm, gemm.beta),
                      gemm.compute_type,
                      {gemm.bias, m, 1, m}};
  if (c.data == nullptr && first.beta != 0) return CUBLAS_STATUS_INVALID_VALUE;
  if (m == 0 || n == 0 || gemm.count == 0) return CUBLAS_STATUS_SUCCESS;
  // The manual forbids this, and gives it no status.
  if (gemm.count > 1 && std::count(gemm.strides.begin(), gemm.strides.end(), 0) > 0)
    fault("%s: a stride between matrices is zero", gemm.function);
  return context.starved ? CUBLAS_STATUS_ALLOC_FAILED : queue_products(context, gemm, first);
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  const auto guard = lock();
  const cudaError_t status = enter("cublasCreate");
  if (status == cudaErrorUnknown) return CUBLAS_STATUS_EXECUTION_FAILED;
  if (status != cudaSuccess) return CUBLAS_STATUS_NOT_INITIALIZED;
  if (handle == nullptr) return CUBLAS_STATUS_INVALID_VALUE;
  if (refuse_during_capture() != cudaSuccess) return CUBLAS_STATUS_ALLOC_FAILED;
  *handle = global<BlasContexts>().add({current_device()});
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  return call_with("cublasDestroy", handle, [&](const BlasContext&) {
    if (refuse_during_capture() != cudaSuccess) return CUBLAS_STATUS_EXECUTION_FAILED;
    run_everything();
    global<BlasContexts>().remove(handle);
    return CUBLAS_STATUS_SUCCESS;
  });
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  return call_with("cublasSetStream", handle, [&](BlasContext& context) {
    context = {context.device, stream};  // which resets the workspace
    return CUBLAS_STATUS_SUCCESS;
  });
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void* workspace, std::size_t bytes) {
  return call_with("cublasSetWorkspace", handle, [&](BlasContext& context) {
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
  return call(handle, {.function = "cublasGemmEx",
                       .operations = {a_operation, b_operation},
                       .mnk = {m, n, k},
                       .alpha = alpha,
                       .beta = beta,
                       .data = {a, b, c},
                       .types = {a_type, b_type, c_type},
                       .leading = {lda, ldb, ldc},
                       .compute_type = compute_type,
                       .algorithm = algorithm});
}

cublasStatus_t cublasGemmStridedBatchedEx(
    cublasHandle_t handle, cublasOperation_t a_operation, cublasOperation_t b_operation, int m,
    int n, int k, const void* alpha, const void* a, cudaDataType a_type, int lda,
    long long a_stride, const void* b, cudaDataType b_type, int ldb, long long b_stride,
    const void* beta, void* c, cudaDataType c_type, int ldc, long long c_stride, int count,
    cublasComputeType_t compute_type, cublasGemmAlgo_t algorithm) {
  return call(handle, {.function = "cublasGemmStridedBatchedEx",
                       .operations = {a_operation, b_operation},
                       .mnk = {m, n, k},
                       .alpha = alpha,
                       .beta = beta,
                       .data = {a, b, c},
                       .types = {a_type, b_type, c_type},
                       .leading = {lda, ldb, ldc},
                       .compute_type = compute_type,
                       .algorithm = algorithm,
                       .strides = {a_stride, b_stride, c_stride},
                       .count = count});
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
