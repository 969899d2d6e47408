// The emulator's rules for cublasGemmStridedBatchedEx, beyond those of a single product.
#include <vector>

#include "support/catch.hpp"
#include "support/cuda/child.hpp"
#include "support/cuda/gpu.hpp"

namespace batched_gemm_test {

using namespace emulator;

/// Two products of a column of two and a number, for a test to change.
struct Batched {
  const float* a;
  const float* b;
  float* c;
  long long a_stride = 2, b_stride = 1, c_stride = 2;
  int ldc = 2;
  int count = 2;

  cublasStatus_t on(const Gpu& gpu) const {
    const float alpha = 2;
    const float beta = 0;
    return cublasGemmStridedBatchedEx(gpu.blas, CUBLAS_OP_N, CUBLAS_OP_N, 2, 1, 1, &alpha, a,
                                      CUDA_R_32F, 2, a_stride, b, CUDA_R_32F, 1, b_stride, &beta, c,
                                      CUDA_R_32F, ldc, c_stride, count, CUBLAS_COMPUTE_32F,
                                      CUBLAS_GEMM_DEFAULT);
  }
};

TEST_CASE("emulator: a batched GEMM follows each operand's stride", "[emulator]") {
  Gpu gpu;
  float* c = gpu.upload({7, 7, 7, 7, 7, 7});
  ok(Batched{gpu.upload({1, 2, 9, 3, 4}), gpu.upload({10, 100}), c, 3, 1, 4}.on(gpu));
  CHECK(gpu.download(c, 6) == std::vector<float>{20, 40, 7, 7, 600, 800});
}

TEST_CASE("emulator: a batched GEMM refuses bad arguments", "[emulator]") {
  Gpu gpu;
  float* x = gpu.upload(std::vector<float>(8, 1));
  float* c = gpu.allocate(4);
  CHECK(Batched{.a = x, .b = x, .c = c, .count = -1}.on(gpu) == CUBLAS_STATUS_INVALID_VALUE);
  CHECK(Batched{.a = x, .b = x, .c = c, .ldc = 1}.on(gpu) == CUBLAS_STATUS_INVALID_VALUE);
  CHECK(Batched{.a = x, .b = x, .c = nullptr, .count = 0}.on(gpu) == CUBLAS_STATUS_SUCCESS);

  const auto outcome = [&](const Batched& gemm) { return in_child([&] { ok(gemm.on(gpu)); }); };
  CHECK_THAT(outcome({.a = x, .b = x, .c = c, .c_stride = 1}), aborts_with("of C overlap"));
  CHECK_THAT(outcome({.a = x, .b = x, .c = c, .b_stride = 0}), aborts_with("is zero"));
  CHECK_THAT(outcome({.a = x, .b = x, .c = c, .a_stride = 7}), aborts_with("not inside one"));
  // The first result is the second input.
  CHECK_THAT(outcome({x, x, x + 2}), aborts_with("C and an input overlap"));
  CHECK(outcome({x, x, x + 4}) == "exit 0");
}

}  // namespace batched_gemm_test
