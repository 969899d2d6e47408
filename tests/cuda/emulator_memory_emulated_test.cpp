// The emulator catches mistakes with memory and copies, and accepts the correct versions.
#include <thrust/device_ptr.h>
#include <thrust/reduce.h>

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <vector>

#include "support/catch.hpp"
#include "support/cuda/child.hpp"
#include "support/cuda/gpu.hpp"

namespace emulator_memory_test {

using namespace emulator;
using emulator::launch_each;
using Floats = std::vector<float>;
using Index = std::ptrdiff_t;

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

TEST_CASE("emulator: pool memory exists only between its allocation and its free", "[emulator]") {
  Gpu gpu;
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location.type = cudaMemLocationTypeDevice;
  cudaMemPool_t pool = nullptr;
  ok(cudaMemPoolCreate(&pool, &properties));
  void* memory = nullptr;
  ok(cudaMallocFromPoolAsync(&memory, sizeof(float), pool, gpu.stream));
  const auto write = [x = static_cast<float*>(memory)](Index) { *x = 1; };
  const auto write_on_side = [&] {
    launch_each(gpu.side, 1, write);
    ok(cudaStreamSynchronize(gpu.side));
  };
  CHECK_THAT(in_child(write_on_side), aborts_with("before its stream has allocated it"));

  launch_each(gpu.stream, 1, write);
  ok(cudaFreeAsync(memory, gpu.stream));
  CHECK(cudaFreeAsync(memory, gpu.stream) == cudaErrorInvalidValue);
  cudaGetLastError();
  CHECK_THAT(in_child([&] { gpu.run(1, write); }), aborts_with("use after cudaFree"));
  gpu.wait();
  CHECK_THAT(in_child(write_on_side), aborts_with("use after cudaFree"));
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

}  // namespace emulator_memory_test
