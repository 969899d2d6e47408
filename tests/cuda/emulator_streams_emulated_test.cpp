// The emulator keeps the rules of streams, events and graphs, and shows a missing wait.
#include <cstddef>
#include <thread>
#include <vector>

#include "support/catch.hpp"
#include "support/cuda/gpu.hpp"

namespace emulator_streams_test {

using namespace emulator;
using emulator::launch_each;
using Floats = std::vector<float>;
using Index = std::ptrdiff_t;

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

}  // namespace emulator_streams_test
