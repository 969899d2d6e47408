// The emulator catches the mistakes that it exists to catch, and accepts the correct versions.
#include <thrust/device_ptr.h>
#include <thrust/reduce.h>
#include <unistd.h>

#include <array>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "support/catch.hpp"
#include "support/cuda/child.hpp"
#include "support/cuda/emulator.hpp"
#include "support/cuda/gpu.hpp"
#include "support/cuda/launch.hpp"

namespace emulator_test {

using namespace emulator;
using lamina::detail::cuda::launch_blocks;
using lamina::detail::cuda::launch_each;
using Floats = std::vector<float>;
using Index = std::ptrdiff_t;

cudaError_t send(float* target, const float* source, cudaStream_t stream) {
  return cudaMemcpyAsync(target, source, sizeof(float), cudaMemcpyHostToDevice, stream);
}

TEST_CASE("emulator: device memory is aligned and starts as NaN", "[emulator]") {
  Gpu gpu;
  const float* floats = gpu.allocate(3);
  CHECK(reinterpret_cast<std::uintptr_t>(floats) % 256 == 0);
  CHECK(std::isnan(gpu.download(floats, 3)[2]));
  CHECK(std::isnan(gpu.download(gpu.allocate<double>(1))[0]));
}

TEST_CASE("emulator: the host cannot touch device memory", "[emulator]") {
  Gpu gpu;
  float* x = gpu.upload({1, 2, 3});
  const auto touch = [=] { std::fprintf(stderr, "%f", double{*x}); };
  CHECK_THAT(in_child(touch), aborts_with("the host touched device memory"));

  launch_each(gpu.stream, 3, [=](Index i) { x[i] *= 2; });
  {
    const HostAccess access;
    const thrust::device_ptr<float> first{x};
    CHECK(thrust::reduce(first, first + 3) == 12);
  }
  CHECK_THAT(in_child(touch), aborts_with("the host touched device memory"));
}

TEST_CASE("emulator: overruns are caught", "[emulator]") {
  Gpu gpu;
  float* x = gpu.upload(Floats(10));
  float* whole_pages = gpu.upload(Floats(1024));
  const auto change = [&](float* element) {
    return in_child([&] { gpu.run(1, [=](Index) { *element += 1; }); });
  };
  CHECK(change(x + 9) == "exit 0");
  CHECK_THAT(change(x + 10), aborts_with("of a device allocation of 40 bytes"));
  CHECK_THAT(change(x - 2), aborts_with("out of bounds: byte -"));
  CHECK_THAT(change(whole_pages + 1024), aborts_with("out of bounds: byte 4096 of"));
  CHECK_THAT(change(whole_pages - 1), aborts_with("out of bounds: byte -4 of"));
  CHECK_THAT(change(nullptr), Contains("illegal address") || Contains("null pointer"));

  gpu.run(1, [=](Index) { x[0] = x[10]; });
  CHECK(std::isnan(gpu.download(x)[0]));
  CHECK(cudaMemsetAsync(x, 0, 41, gpu.stream) == cudaErrorInvalidValue);
  CHECK(send(x + 10, gpu.pinned(1), gpu.stream) == cudaErrorInvalidValue);
}

TEST_CASE("emulator: a kernel can follow a pointer that is stored on the device", "[emulator]") {
  Gpu gpu;
  float* x = gpu.upload({1});
  struct Entry {
    float* target;
  };
  auto* table = gpu.upload<Entry>({{x}});
  gpu.run(1, [=](Index) { *table->target = 5; });
  CHECK(gpu.download(x) == Floats{5});
}

TEST_CASE("emulator: use after a free is caught", "[emulator]") {
  Gpu gpu;
  float* x = gpu.upload({1});
  float* host = gpu.pinned(2);
  const auto fill = [=](Index i) { x[i] = 0; };
  const auto after_free = [&](auto use) {
    return in_child([&] {
      ok(cudaFree(x));
      gpu.allocate(1);
      use();
      gpu.wait();
    });
  };
  cudaGraphExec_t kernel = gpu.capture([&] { launch_each(gpu.stream, 1, fill); });
  cudaGraphExec_t copy = gpu.capture([&] { ok(send(x, host, gpu.stream)); });
  CHECK_THAT(after_free([&] { launch_each(gpu.stream, 1, fill); }),
             aborts_with("use after cudaFree"));
  for (cudaGraphExec_t graph : {kernel, copy})
    CHECK_THAT(after_free([&] { ok(cudaGraphLaunch(graph, gpu.stream)); }),
               aborts_with("use after cudaFree"));
  CHECK_THAT(in_child([&] {
               ok(send(x, host, gpu.stream));
               ok(cudaFreeHost(host));
               gpu.wait();
             }),
             aborts_with("use after cudaFreeHost"));

  launch_each(gpu.stream, 1, fill);
  CHECK(cudaFree(x) == cudaSuccess);  // which waits for the launch
  CHECK(cudaFree(x) == cudaErrorInvalidValue);
}

TEST_CASE("emulator: undefined copies are refused", "[emulator]") {
  Gpu gpu;
  float* x = gpu.upload({1, 2, 3, 4});
  const auto copy_pair = [&](float* target, cudaMemcpyKind kind) {
    ok(cudaMemcpyAsync(target, x, 2 * sizeof(float), kind, gpu.stream));
  };
  CHECK_THAT(in_child([&] { copy_pair(x + 1, cudaMemcpyDeviceToDevice); }), aborts_with("overlap"));
  CHECK_THAT(in_child([&] { copy_pair(x + 2, cudaMemcpyHostToDevice); }), aborts_with("direction"));
  copy_pair(x + 2, cudaMemcpyDeviceToDevice);
  CHECK(gpu.download(x, 4) == Floats{1, 2, 1, 2});
}

TEST_CASE("emulator: a pinned source is read late, and a pageable one at once", "[emulator]") {
  Gpu gpu;
  float* x = gpu.allocate(2);
  float* pinned = gpu.pinned(1);
  float pageable = 1;
  ok(send(x, pinned, gpu.stream));
  ok(send(x + 1, &pageable, gpu.stream));
  *pinned = pageable = 2;
  ok(cudaMemcpyAsync(&pageable, x + 1, sizeof(float), cudaMemcpyDeviceToHost, gpu.stream));
  CHECK(pageable == 2);
  CHECK(gpu.download(x, 2) == Floats{2, 1});
  CHECK(pageable == 1);

  const Counters seen = counters();
  CHECK(seen.device_allocations == 1);
  CHECK(seen.pinned_allocations == 1);
  CHECK(seen.pinned_uploads == 1);
  CHECK(seen.pageable_uploads == 1);
  CHECK(seen.pageable_downloads == 2);
  CHECK(seen.stream_synchronizations == 1);
}

TEST_CASE("emulator: a missing wait for another stream shows", "[emulator]") {
  const bool waits = GENERATE(false, true);
  Gpu gpu;
  float* x = gpu.upload({1, 0});
  const float* next = gpu.pinned(2);
  const auto order = [&](cudaStream_t first, cudaStream_t second) {
    ok(cudaEventRecord(gpu.event, first));
    if (waits) ok(cudaStreamWaitEvent(second, gpu.event, 0));
  };
  const auto consume = [=](Index) { x[1] = x[0]; };

  SECTION("a read before the upload") {
    ok(send(x, next, gpu.side));
    order(gpu.side, gpu.stream);
    launch_each(gpu.stream, 1, consume);
    CHECK(gpu.download(x + 1)[0] == (waits ? 2.0F : 1.0F));
  }
  SECTION("an upload before the read") {
    set_schedule(Schedule::others_first);
    launch_each(gpu.stream, 1, consume);
    order(gpu.stream, gpu.side);
    ok(send(x, next, gpu.side));
    CHECK(gpu.download(x + 1)[0] == (waits ? 1.0F : 2.0F));
  }
}

TEST_CASE("emulator: an event covers only the work before it", "[emulator]") {
  Gpu gpu;
  float* x = gpu.allocate(2);
  float* host = gpu.pinned(1);
  ok(cudaEventSynchronize(gpu.event));
  ok(send(x, host, gpu.side));
  ok(cudaEventRecord(gpu.event, gpu.side));
  ok(send(x + 1, host, gpu.side));
  ok(cudaEventSynchronize(gpu.event));
  *host = 2;
  ok(cudaDeviceSynchronize());
  CHECK(gpu.download(x, 2) == Floats{1, 2});
  CHECK(counters().event_synchronizations == 2);
  CHECK(counters().device_synchronizations == 1);
}

TEST_CASE("emulator: the default stream is ordered with blocking streams only", "[emulator]") {
  Gpu gpu;
  float* x = gpu.upload({0});
  launch_each(gpu.side, 1, [=](Index) { *x = 100; });
  launch_each(gpu.stream, 1, [=](Index) { *x += 1; });
  launch_each(nullptr, 1, [=](Index) { *x *= 3; });
  CHECK(gpu.download(x) == Floats{3});
}

TEST_CASE("emulator: a functor holds only what the device can use", "[emulator]") {
  STATIC_REQUIRE(KernelArgument<std::array<char, 4096>>);
  STATIC_REQUIRE_FALSE(KernelArgument<std::array<char, 4097>>);
  STATIC_REQUIRE_FALSE(KernelArgument<Floats>);

  struct Zero {
    float* target;
    void operator()(Index) const { *target = 0; }
  };
  Gpu gpu;
  static float in_program = 0;
  float on_stack = 0;
  Floats on_heap(1);
  for (float* host : {&in_program, &on_stack, on_heap.data(), gpu.pinned(0)})
    CHECK_THAT(in_child([&] { gpu.run(1, Zero{host}); }), aborts_with("holds a host pointer"));
  CHECK_THAT(in_child([&] { gpu.run(1, [](Index) { cudaDeviceSynchronize(); }); }),
             aborts_with("a kernel called the host's API"));
}

TEST_CASE("emulator: a stale address in a functor's padding is no pointer", "[emulator]") {
  struct Padded {
    char first;
    float* target;
    void operator()(Index) const { *target = 7; }
  };
  Gpu gpu;
  float* x = gpu.allocate(1);
  const std::array<void*, 2> words{&gpu, x};
  Padded functor{};
  std::memcpy(&functor, static_cast<const void*>(words.data()), sizeof functor);
  launch_each(gpu.stream, 1, functor);
  CHECK(gpu.download(x) == Floats{7});
}

TEST_CASE("emulator: a race between indices shows within two launches", "[emulator]") {
  Gpu gpu;
  float* x = gpu.allocate(2);
  const auto race = [&](float* target) {
    launch_each(gpu.stream, 4, [=](Index i) { *target = static_cast<float>(i); });
  };
  race(x);
  race(x + 1);
  const Floats launched = gpu.download(x, 2);
  CHECK(launched[0] != launched[1]);

  cudaGraphExec_t graph = gpu.capture([&] {
    race(x);
    race(x + 1);
  });
  ok(cudaGraphLaunch(graph, gpu.stream));
  const Floats replayed = gpu.download(x);
  ok(cudaGraphLaunch(graph, gpu.stream));
  CHECK(gpu.download(x) != replayed);
}

TEST_CASE("emulator: the limits of a launch are reported once", "[emulator]") {
  const Gpu gpu;
  const auto status = [&](Index blocks, int threads, std::size_t shared_bytes) {
    launch_blocks(gpu.stream, blocks, threads, shared_bytes, [](Index, int, void*) {});
    return cudaGetLastError();
  };
  CHECK(status(0, 1, 0) == cudaErrorInvalidConfiguration);
  CHECK(status(Index{1} << 31, 1, 0) == cudaErrorInvalidConfiguration);
  CHECK(status(1, 0, 0) == cudaErrorInvalidConfiguration);
  CHECK(status(1, 1025, 0) == cudaErrorInvalidConfiguration);
  CHECK(status(1, 1, 49153) == cudaErrorInvalidValue);
  CHECK(status(1, 1024, 49152) == cudaSuccess);
  CHECK(counters().launches == 1);
}

/// Block b sums b + t over its threads t, with a tree.
struct TreeSum {
  float* sums;
  int threads;
  bool barriers;

  void operator()(Index block, int thread, void* shared) const {
    auto* partial = static_cast<float*>(shared);
    partial[thread] = static_cast<float>(block + thread);
    __syncthreads();
    for (int half = threads / 2; half > 0; half /= 2) {
      if (thread < half) partial[thread] += partial[thread + half];
      if (barriers) __syncthreads();
    }
    if (thread == 0) sums[block] = partial[0];
  }
};

TEST_CASE("emulator: a missing barrier shows within two launches", "[emulator]") {
  const bool barriers = GENERATE(false, true);
  Gpu gpu;
  float* sums = gpu.allocate(4);
  for (float* pair : {sums, sums + 2})
    gpu.run(2, 1024, 1024 * sizeof(float), TreeSum{pair, 1024, barriers});
  CHECK((gpu.download(sums, 4) == Floats{523776, 524800, 523776, 524800}) == barriers);
}

TEST_CASE("emulator: shared memory is poisoned for every block, and bounded", "[emulator]") {
  Gpu gpu;
  float* seen = gpu.allocate(2);
  gpu.run(2, 1, sizeof(float), [=](Index block, int, void* shared) {
    seen[block] = std::isnan(std::exchange(*static_cast<float*>(shared), 1.0F)) ? 1 : 0;
  });
  CHECK(gpu.download(seen, 2) == Floats{1, 1});

  const auto fill = [](Index, int thread, void* shared) {
    static_cast<float*>(shared)[thread] = 0;
  };
  CHECK_THAT(in_child([&] { gpu.run(1, 2, 4, fill); }), aborts_with("shared memory"));
  CHECK_THAT(in_child([&] { gpu.run(1, 5, 16, fill); }), aborts_with("illegal address"));
}

TEST_CASE("emulator: a divergent barrier is caught", "[emulator]") {
  const Gpu gpu;
  const int odd_one = GENERATE(0, 1, 3);
  const auto outcome = [&](auto kernel) { return in_child([&] { gpu.run(1, 4, 0, kernel); }); };
  const auto one_waits = [=](Index, int thread, void*) {
    if (thread == odd_one) __syncthreads();
  };
  const auto one_leaves = [=](Index, int thread, void*) {
    if (thread != odd_one) __syncthreads();
  };
  const auto two_barriers = [=](Index, int thread, void*) {
    if (thread == odd_one) __syncthreads();
    if (thread != odd_one) __syncthreads();
  };
  CHECK_THAT(outcome(one_waits), aborts_with("divergent barrier"));
  CHECK_THAT(outcome(one_leaves), aborts_with("divergent barrier"));
  CHECK_THAT(outcome(two_barriers), aborts_with("divergent barrier"));
  CHECK_THAT(in_child([&] { gpu.run(1, [](Index) { __syncthreads(); }); }),
             aborts_with("outside a block-level kernel"));
}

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
  CHECK(rounded(1 + 0x1p-8F, CUBLAS_COMPUTE_32F_FAST_16BF) == 1);
  CHECK(rounded(1 + 0x3p-8F, CUBLAS_COMPUTE_32F_FAST_16BF) == 1 + 0x1p-6F);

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

TEST_CASE("emulator: a graph replays its work with the values that it captured", "[emulator]") {
  Gpu gpu;
  float* x = gpu.upload({0});
  float step = 1;
  cudaGraphExec_t graph =
      gpu.capture([&] { launch_each(gpu.stream, 1, [x, step](Index) { *x += step; }); });
  step = 10;
  CHECK(gpu.download(x) == Floats{0});
  ok(cudaGraphLaunch(graph, gpu.side));
  ok(cudaGraphLaunch(graph, gpu.stream));  // which follows the first launch
  ok(cudaGraphExecDestroy(graph));
  CHECK(gpu.download(x) == Floats{2});
  CHECK(cudaGraphLaunch(graph, gpu.stream) == cudaErrorInvalidValue);
  CHECK(counters().launches == 0);
  CHECK(counters().graph_instantiations == 1);
  CHECK(counters().graph_launches == 2);
}

TEST_CASE("emulator: an allocation or a wait invalidates a capture", "[emulator]") {
  Gpu gpu;
  void* memory = gpu.allocate(1);
  const auto during_capture = [&](auto mistake) {
    ok(cudaStreamBeginCapture(gpu.stream, cudaStreamCaptureModeThreadLocal));
    const cudaError_t status = mistake();
    launch_each(gpu.stream, 1, [](Index) {});
    CHECK(cudaGetLastError() == cudaErrorStreamCaptureInvalidated);
    cudaGraph_t graph = nullptr;
    CHECK(cudaStreamEndCapture(gpu.stream, &graph) == cudaErrorStreamCaptureInvalidated);
    CHECK(graph == nullptr);
    return status;
  };
  constexpr cudaError_t unsupported = cudaErrorStreamCaptureUnsupported;
  ok(cudaEventRecord(gpu.event, gpu.side));
  CHECK(during_capture([&] { return cudaMalloc(&memory, 4); }) == unsupported);
  CHECK(during_capture([&] { return cudaMallocHost(&memory, 4); }) == unsupported);
  CHECK(during_capture([&] { return cudaFree(memory); }) == unsupported);
  CHECK(during_capture([&] { return cudaStreamSynchronize(gpu.stream); }) == unsupported);
  CHECK(during_capture([&] { return cudaEventSynchronize(gpu.event); }) == unsupported);
  CHECK(during_capture(cudaDeviceSynchronize) == unsupported);
  CHECK(during_capture([&] { return cudaStreamWaitEvent(gpu.stream, gpu.event, 0); }) ==
        cudaErrorStreamCaptureIsolation);
  CHECK(during_capture([&] { return cudaMemsetAsync(memory, 0, 4, nullptr); }) ==
        cudaErrorStreamCaptureImplicit);
  during_capture([] {
    const HostAccess access;
    return cudaSuccess;
  });
}

TEST_CASE("emulator: a thread-local capture lets other threads allocate", "[emulator]") {
  Gpu gpu;
  gpu.capture([&] { std::thread{[&] { gpu.allocate(1); }}.join(); });
  CHECK(counters().device_allocations == 1);
}

TEST_CASE("emulator: several threads can share a stream", "[emulator]") {
  Gpu gpu;
  float* x = gpu.upload({0});
  const auto count = [&] {
    for (int i = 0; i < 100; ++i) {
      gpu.run(1, 2, 0, [=](Index, int thread, void*) {
        __syncthreads();
        if (thread == 0) *x += 1;
      });
    }
  };
  std::thread other{count};
  count();
  other.join();
  CHECK(gpu.download(x) == Floats{200});
}

TEST_CASE("emulator: memory runs out", "[emulator]") {
  Gpu gpu;
  const std::size_t before = set_free_memory(100);
  gpu.allocate(20);
  void* memory = nullptr;
  CHECK(cudaMalloc(&memory, 21) == cudaErrorMemoryAllocation);
  CHECK(cudaGetLastError() == cudaErrorMemoryAllocation);
  std::size_t free = 0;
  std::size_t total = 0;
  ok(cudaMemGetInfo(&free, &total));
  CHECK(free == 20);
  set_free_memory(before - 80);
}

TEST_CASE("emulator: a chosen call fails", "[emulator]") {
  const Gpu gpu;
  fail_call(2);
  CHECK(cudaDeviceSynchronize() == cudaSuccess);
  CHECK(cudaDeviceSynchronize() == cudaErrorUnknown);
  CHECK_FALSE(cancel_failure());

  fail_call("cublasSetStream");
  CHECK(cudaDeviceSynchronize() == cudaSuccess);
  CHECK(cublasSetStream(gpu.blas, gpu.side) == CUBLAS_STATUS_EXECUTION_FAILED);

  fail_call(1);
  CHECK(cancel_failure());
  CHECK(cudaDeviceSynchronize() == cudaSuccess);
}

TEST_CASE("emulator: the environment describes the machine", "[emulator]") {
  const auto count_with = [](const char* name, const char* value) {
    return in_child([&] {
      unsetenv("CUDA_VISIBLE_DEVICES");
      setenv("LAMINA_EMULATOR_DEVICES", "3", 1);
      setenv(name, value, 1);
      int count = -1;
      const cudaError_t status = cudaGetDeviceCount(&count);
      std::fprintf(stderr, "%s %d, ", cudaGetErrorName(status), count);
    });
  };
  CHECK(count_with("LAMINA_EMULATOR_NO_DRIVER", "1") == "cudaErrorInsufficientDriver -1, exit 0");
  CHECK(count_with("LAMINA_EMULATOR_DEVICES", "2") == "cudaSuccess 2, exit 0");
  CHECK(count_with("CUDA_VISIBLE_DEVICES", "2,0") == "cudaSuccess 2, exit 0");
  CHECK(count_with("CUDA_VISIBLE_DEVICES", "1,7,0") == "cudaSuccess 1, exit 0");
  CHECK_THAT(count_with("CUDA_VISIBLE_DEVICES", ""), Contains("cudaErrorNoDevice"));
}

TEST_CASE("emulator: streams and memory belong to one device", "[emulator]") {
  Gpu gpu;
  float* x = gpu.allocate(1);
  const std::string outcome = in_child([&] {
    unsetenv("CUDA_VISIBLE_DEVICES");
    setenv("LAMINA_EMULATOR_DEVICES", "2", 1);
    std::fputs(cudaGetErrorName(cudaSetDevice(2)), stderr);
    ok(cudaSetDevice(1));
    launch_each(gpu.stream, 1, [](Index) {});
    std::fputs(cudaGetErrorName(cudaGetLastError()), stderr);
    launch_each(nullptr, 1, [=](Index) { *x = 0; });
  });
  CHECK_THAT(outcome, Contains("cudaErrorInvalidDevice") && Contains("InvalidResourceHandle"));
  CHECK_THAT(outcome, aborts_with("a kernel on device 1 was given memory of device 0"));
}

void* early_memory = nullptr;
const cudaError_t early_status = cudaMalloc(&early_memory, 4);
bool report_at_exit = false;

/// Runs after every exit handler, as the destructor of an object made before the first call does.
[[gnu::destructor]] void free_late() {
  if (!report_at_exit) return;
  std::fputs(cudaGetErrorName(cudaFree(early_memory)), stderr);
  _exit(0);
}

TEST_CASE("emulator: it works before main, and unloads at exit", "[emulator]") {
  CHECK(early_status == cudaSuccess);
  const auto exit_normally = [] {
    report_at_exit = true;
    std::exit(0);
  };
  CHECK_THAT(in_child(exit_normally), Contains("cudaErrorCudartUnloading"));
}

}  // namespace emulator_test
