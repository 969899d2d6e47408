// A fixture for tests that call the emulated runtime directly.
#pragma once

#include <cstddef>
#include <new>
#include <stdexcept>
#include <string>
#include <vector>

#include "support/cuda/emulator.hpp"
#include "support/cuda/launch.hpp"

namespace emulator {

/// Unlike REQUIRE, this may be used in a child process and on any thread.
inline void ok(int status) {
  if (status != 0) throw std::runtime_error{"status " + std::to_string(status)};
}

/// Queues the upload of one float.
inline cudaError_t send(float* target, const float* source, cudaStream_t stream) {
  return cudaMemcpyAsync(target, source, sizeof(float), cudaMemcpyHostToDevice, stream);
}

/// A stream, a side stream, an event and a cuBLAS handle, and memory that lives as long as they do.
class Gpu {
 public:
  cudaStream_t stream = nullptr;
  cudaStream_t side = nullptr;
  cudaEvent_t event = nullptr;
  cublasHandle_t blas = nullptr;

  Gpu() {
    ok(cudaStreamCreateWithFlags(&stream, cudaStreamDefault));
    ok(cudaStreamCreateWithFlags(&side, cudaStreamNonBlocking));
    ok(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    ok(cublasCreate(&blas));
    ok(cublasSetStream(blas, stream));
    reset_counters();
  }
  Gpu(const Gpu&) = delete;
  Gpu& operator=(const Gpu&) = delete;
  ~Gpu() {
    cublasDestroy(blas);
    for (cudaGraphExec_t graph : graphs_) cudaGraphExecDestroy(graph);
    for (void* memory : device_) cudaFree(memory);
    for (void* memory : pinned_) cudaFreeHost(memory);
    cudaEventDestroy(event);
    cudaStreamDestroy(side);
    cudaStreamDestroy(stream);
    set_schedule(schedule_);
    cudaGetLastError();
  }

  template <class T = float>
  T* allocate(std::size_t count) {
    ok(cudaMalloc(&device_.emplace_back(), count * sizeof(T)));
    return static_cast<T*>(device_.back());
  }

  float* pinned(float value) {
    ok(cudaMallocHost(&pinned_.emplace_back(), sizeof value));
    return new (pinned_.back()) float{value};
  }

  template <class T = float>
  T* upload(const std::vector<T>& values) {
    T* data = allocate<T>(values.size());
    const std::size_t bytes = values.size() * sizeof(T);
    ok(cudaMemcpyAsync(data, values.data(), bytes, cudaMemcpyHostToDevice, stream));
    wait();
    return data;
  }

  template <class T>
  std::vector<T> download(const T* data, std::size_t count = 1) const {
    std::vector<T> values(count);
    ok(cudaMemcpyAsync(values.data(), data, count * sizeof(T), cudaMemcpyDeviceToHost, stream));
    wait();
    return values;
  }

  void wait() const { ok(cudaStreamSynchronize(stream)); }

  template <class Functor>
  void run(std::ptrdiff_t count, Functor functor) const {
    launch_each(stream, count, functor);
    wait();
  }

  template <class Kernel>
  void run(std::ptrdiff_t blocks, int threads, std::size_t shared_bytes, Kernel kernel) const {
    launch_blocks(stream, blocks, threads, shared_bytes, kernel);
    wait();
  }

  template <class Body>
  cudaGraphExec_t capture(Body body) {
    cudaGraph_t graph = nullptr;
    ok(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
    body();
    ok(cudaStreamEndCapture(stream, &graph));
    ok(cudaGraphInstantiate(&graphs_.emplace_back(), graph, 0));
    ok(cudaGraphDestroy(graph));
    return graphs_.back();
  }

 private:
  Schedule schedule_ = set_schedule(Schedule::only_needed);
  std::vector<void*> device_;
  std::vector<void*> pinned_;
  std::vector<cudaGraphExec_t> graphs_;
};

}  // namespace emulator
