// The emulator catches mistakes in kernels and their launches, and accepts the correct versions.
#include <array>
#include <cmath>
#include <cstddef>
#include <cstring>
#include <utility>
#include <vector>

#include "support/catch.hpp"
#include "support/cuda/child.hpp"
#include "support/cuda/gpu.hpp"

namespace emulator_kernels_test {

using namespace emulator;
using emulator::launch_blocks;
using emulator::launch_each;
using Floats = std::vector<float>;
using Index = std::ptrdiff_t;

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
  CHECK(status(1, 1, (224 << 10) + 1) == cudaErrorInvalidValue);
  CHECK(status(1, 1024, 224 << 10) == cudaSuccess);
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

TEST_CASE("emulator: a divergent shuffle and a misaligned access are caught", "[emulator]") {
  const Gpu gpu;
  const int odd_one = GENERATE(0, 7, 31);
  const auto outcome = [&](auto kernel) { return in_child([&] { gpu.run(1, 64, 32, kernel); }); };
  const auto one_leaves = [=](Index, int thread, void*) {
    if (thread != odd_one) gather_in_warp(thread);
  };
  const auto misaligned = [](Index, int, void* shared) {
    copy_aligned<16>(shared, static_cast<float*>(shared) + 1, 4);
  };
  CHECK_THAT(outcome(one_leaves), aborts_with("divergent shuffle"));
  CHECK_THAT(outcome(misaligned), aborts_with("misaligned address"));
}

}  // namespace emulator_kernels_test
