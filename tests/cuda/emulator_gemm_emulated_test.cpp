// The emulator's cublasGemmEx: its results, its rounding and the arguments that it refuses.
#include <vector>

#include "support/catch.hpp"
#include "support/cuda/child.hpp"
#include "support/cuda/gpu.hpp"

namespace emulator_gemm_test {

using namespace emulator;
using Floats = std::vector<float>;

/// The arguments of a GEMM of 2 by 2 matrices, for a test to change.
struct Gemm {
  const void* a;
  const void* b;
  void* c;
  cublasOperation_t a_operation = CUBLAS_OP_N;
  cublasOperation_t b_operation = CUBLAS_OP_N;
  int m = 2, n = 2, k = 2;
  int lda = 2, ldb = 2, ldc = 2;
  float alpha = 1, beta = 0;
  cublasComputeType_t compute = CUBLAS_COMPUTE_32F;

  cublasStatus_t on(const Gpu& gpu) const {
    return cublasGemmEx(gpu.blas, a_operation, b_operation, m, n, k, &alpha, a, CUDA_R_32F, lda, b,
                        CUDA_R_32F, ldb, &beta, c, CUDA_R_32F, ldc, compute, CUBLAS_GEMM_DEFAULT);
  }
};

TEST_CASE("emulator: GEMM multiplies column-major matrices", "[emulator]") {
  Gpu gpu;
  float* c = gpu.allocate(4);
  Gemm gemm{gpu.upload({1, 2, 3, 4, 5, 6}), gpu.upload({1, 0, 2, 0, 1, 3}), c};
  gemm.k = gemm.ldb = 3;
  ok(gemm.on(gpu));
  CHECK(gpu.download(c, 4) == Floats{11, 14, 18, 22});

  gemm.a_operation = gemm.b_operation = CUBLAS_OP_T;
  gemm.lda = 3;
  gemm.ldb = 2;
  gemm.alpha = 2;
  gemm.beta = -1;
  ok(gemm.on(gpu));
  gemm.alpha = gemm.beta = 100;  // too late
  CHECK(gpu.download(c, 4) == Floats{5, 26, 0, 14});

  gemm.k = 0;
  gemm.beta = 2;
  ok(gemm.on(gpu));
  CHECK(gpu.download(c, 4) == Floats{10, 52, 0, 28});
}

TEST_CASE("emulator: GEMM rounds its inputs to the compute type", "[emulator]") {
  Gpu gpu;
  float* c = gpu.allocate(1);
  const auto rounded = [&](float x, cublasComputeType_t compute) {
    ok(Gemm{.a = gpu.upload({x}),
            .b = gpu.upload({1}),
            .c = c,
            .m = 1,
            .n = 1,
            .k = 1,
            .compute = compute}
           .on(gpu));
    CHECK(counters().last_compute_type == compute);
    return gpu.download(c)[0];
  };
  CHECK(rounded(1 + 0x1p-23F, CUBLAS_COMPUTE_32F) == 1 + 0x1p-23F);
  CHECK(rounded(1 + 0x1p-12F, CUBLAS_COMPUTE_32F_FAST_TF32) == 1);
  CHECK(rounded(1 + 0x3p-12F, CUBLAS_COMPUTE_32F_FAST_TF32) == 1 + 0x1p-10F);

  const double one = 1;
  const double* x = gpu.upload<double>({1 + 0x1p-26});
  auto* square = gpu.upload<double>({-1});
  ok(cublasGemmEx(gpu.blas, CUBLAS_OP_N, CUBLAS_OP_N, 1, 1, 1, &one, x, CUDA_R_64F, 1, x,
                  CUDA_R_64F, 1, &one, square, CUDA_R_64F, 1, CUBLAS_COMPUTE_64F,
                  CUBLAS_GEMM_DEFAULT));
  CHECK(gpu.download(square)[0] == 0x1p-25 + 0x1p-52);
}

TEST_CASE("emulator: GEMM refuses bad arguments", "[emulator]") {
  Gpu gpu;
  float* x = gpu.upload(Floats(8, 1));
  float* c = gpu.allocate(4);
  CHECK(Gemm{.a = x, .b = x, .c = c, .lda = 1}.on(gpu) == CUBLAS_STATUS_INVALID_VALUE);
  CHECK(Gemm{.a = x, .b = x, .c = c, .ldb = 1}.on(gpu) == CUBLAS_STATUS_INVALID_VALUE);
  CHECK(Gemm{.a = x, .b = x, .c = c, .ldc = 1}.on(gpu) == CUBLAS_STATUS_INVALID_VALUE);
  CHECK(Gemm{.a = x, .b = x, .c = c, .k = 0, .ldb = 0}.on(gpu) == CUBLAS_STATUS_INVALID_VALUE);
  CHECK(Gemm{.a = x, .b = x, .c = c, .m = -1}.on(gpu) == CUBLAS_STATUS_INVALID_VALUE);
  CHECK(Gemm{.a = x, .b = x, .c = c, .compute = CUBLAS_COMPUTE_64F}.on(gpu) ==
        CUBLAS_STATUS_NOT_SUPPORTED);
  CHECK(Gemm{.a = x, .b = x, .c = nullptr, .beta = 1}.on(gpu) == CUBLAS_STATUS_INVALID_VALUE);
  ok(cublasSetWorkspace(gpu.blas, nullptr, 0));
  CHECK(Gemm{x, x, c}.on(gpu) == CUBLAS_STATUS_ALLOC_FAILED);
  ok(cublasSetStream(gpu.blas, gpu.stream));

  const auto outcome = [&](const Gemm& gemm) { return in_child([&] { ok(gemm.on(gpu)); }); };
  const Floats host(4);
  CHECK_THAT(outcome({x, host.data(), c}), aborts_with("B is a host pointer"));
  CHECK_THAT(outcome({.a = x, .b = x, .c = c, .lda = 7}), aborts_with("not inside one allocation"));
  CHECK_THAT(outcome({x, x, x + 3}), aborts_with("overlap"));
  CHECK(outcome({.a = x, .b = x, .c = x + 2, .lda = 4, .ldb = 4, .ldc = 4}) == "exit 0");
}

TEST_CASE("emulator: setting the stream resets the cuBLAS workspace", "[emulator]") {
  Gpu gpu;
  float* workspace = gpu.allocate(4096);
  const Gemm gemm{gpu.allocate(4), gpu.allocate(4), gpu.allocate(4)};
  CHECK(cublasSetWorkspace(gpu.blas, workspace + 1, 1024) == CUBLAS_STATUS_INVALID_VALUE);
  ok(cublasSetWorkspace(gpu.blas, workspace, 16384));
  ok(gemm.on(gpu));
  CHECK(counters().gemms_without_workspace == 0);
  ok(cublasSetStream(gpu.blas, gpu.stream));
  ok(gemm.on(gpu));
  CHECK(counters().gemms_without_workspace == 1);
}

}  // namespace emulator_gemm_test
