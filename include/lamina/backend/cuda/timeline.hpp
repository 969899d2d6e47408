// Implements the GPU's events, background copies and CUDA graphs. They make up its `Timeline`,
// whose members are described in backend/timeline.hpp.
#pragma once

#include <cstddef>
#include <memory>
#include <type_traits>

#include "lamina/backend/cuda/transfers.hpp"
#include "lamina/backend/timeline.hpp"

namespace lamina::inline LAMINA_ISA::detail {
namespace cuda {

// Owns a CUDA event, which marks a point in a stream.
class Event {
 public:
  Event() {
    const RuntimeLock runtime;
    check(cudaEventCreateWithFlags(&event_, cudaEventDisableTiming), "cudaEventCreate");
  }
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;
  ~Event() {
    release_unless_exiting([this] { cudaEventDestroy(event_); });
  }

  void record() const {
    const RuntimeLock runtime;
    record_on(runtime->stream);
  }
  // Blocks the host until the event has happened. It returns at once if the event was never
  // recorded.
  void wait() const {
    const RuntimeLock runtime;
    check(cudaEventSynchronize(event_), "waiting for the GPU");
  }

  // Returns whether `wait` would return at once.
  bool has_happened() const {
    const cudaError_t status = cudaEventQuery(event_);
    if (status != cudaErrorNotReady) check(status, "waiting for the GPU");
    // This clears cudaErrorNotReady, so that the next kernel launch does not report it.
    cudaGetLastError();
    return status == cudaSuccess;
  }

  void record_on(cudaStream_t stream) const {
    check(cudaEventRecord(event_, stream), "cudaEventRecord");
  }
  // Makes the work that is queued on `stream` from here on wait for this event.
  void make_stream_wait(cudaStream_t stream) const {
    check(cudaStreamWaitEvent(stream, event_, cudaEventWaitDefault), "cudaStreamWaitEvent");
  }

 private:
  cudaEvent_t event_ = nullptr;
};

// Owns a CUDA graph, which launches many kernels with a single call. Capturing fixes every kernel's
// arguments, so anything that changes between replays must be read from a fixed address on the
// device.
class Graph {
 public:
  // Captures the work that `work()` queues, without running it. It captures on the side stream,
  // because other threads could not use the default stream while the main stream was capturing.
  explicit Graph(const std::invocable auto& work) {
    const RuntimeLock runtime;
    cudaGraph_t graph = nullptr;
    try {
      runtime->captured_transfer = Transfer::launch;
      runtime->use_stream(runtime->side);
      graph = capture(runtime->side, work);
      cudaGraphExec_t executable = nullptr;
      check(cudaGraphInstantiate(&executable, graph, 0), "cudaGraphInstantiate");
      executable_.reset(executable);
    } catch (...) {
      if (graph != nullptr) cudaGraphDestroy(graph);
      runtime->use_stream(runtime->main);
      throw;
    }
    runtime->use_stream(runtime->main);
    check(cudaGraphDestroy(graph), "cudaGraphDestroy");
  }

  void replay() const {
    const RuntimeLock runtime;
    check(cudaGraphLaunch(executable_.get(), runtime->stream), "cudaGraphLaunch");
  }

 private:
  static cudaGraph_t capture(cudaStream_t stream, const std::invocable auto& work) {
    cudaGraph_t graph = nullptr;
    check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal),
          "cudaStreamBeginCapture");
    try {
      work();
    } catch (...) {
      if (cudaStreamEndCapture(stream, &graph) == cudaSuccess) cudaGraphDestroy(graph);
      cudaGetLastError();
      throw;
    }
    check(cudaStreamEndCapture(stream, &graph), "cudaStreamEndCapture");
    return graph;
  }

  struct Destroy {
    void operator()(cudaGraphExec_t executable) const {
      release_when_idle([=] { cudaGraphExecDestroy(executable); });
    }
  };

  std::unique_ptr<std::remove_pointer_t<cudaGraphExec_t>, Destroy> executable_;
};

}  // namespace cuda

template <>
struct Timeline<Cuda> {
  using Lock = cuda::RuntimeLock;
  using Host = cuda::Pinned;
  using Event = cuda::Event;
  using Graph = cuda::Graph;
  using Transfers = cuda::Transfers;

  static void send(void* to, const void* host, std::size_t bytes) {
    cuda::copy(to, host, bytes, cudaMemcpyHostToDevice);
  }
  static void receive(void* host, const void* from, std::size_t bytes) {
    cuda::copy(host, from, bytes, cudaMemcpyDeviceToHost);
  }

  static void send_ahead(void* to, const void* host, std::size_t bytes, const Event& free,
                         const Event& sent) {
    const Lock runtime;
    free.make_stream_wait(runtime->side);
    cuda::check(cudaMemcpyAsync(to, host, bytes, cudaMemcpyHostToDevice, runtime->side),
                "cudaMemcpyAsync");
    try {
      sent.record_on(runtime->side);
      sent.make_stream_wait(runtime->main);
    } catch (...) {
      // The main stream could otherwise free and reuse the memory during the copy.
      cudaStreamSynchronize(runtime->side);
      throw;
    }
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail
