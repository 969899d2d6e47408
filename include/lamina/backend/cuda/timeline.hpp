// Events, background copies and CUDA graphs.
#pragma once

#include <cstddef>
#include <memory>
#include <type_traits>

#include "lamina/backend/cuda/memory.hpp"
#include "lamina/backend/timeline.hpp"

namespace lamina::inline LAMINA_ISA::detail {
namespace cuda {

class Event {
 public:
  Event() {
    const RuntimeLock turn;
    check(cudaEventCreateWithFlags(&event_, cudaEventDisableTiming), "cudaEventCreate");
  }
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;
  ~Event() {
    release_unless_exiting([this] { cudaEventDestroy(event_); });
  }

  void record() const {
    const RuntimeLock turn;
    record_on(turn->stream);
  }
  // Returns at once if it was never recorded.
  void wait() const {
    const RuntimeLock turn;
    check(cudaEventSynchronize(event_), "waiting for the GPU");
  }

  void record_on(cudaStream_t stream) const {
    check(cudaEventRecord(event_, stream), "cudaEventRecord");
  }
  void hold_back(cudaStream_t stream) const {
    check(cudaStreamWaitEvent(stream, event_, cudaEventWaitDefault), "cudaStreamWaitEvent");
  }

 private:
  cudaEvent_t event_ = nullptr;
};

class Graph {
 public:
  // The side stream records. While the main one did, other threads could not use the default
  // stream.
  explicit Graph(const std::invocable auto& work) {
    const RuntimeLock turn;
    cudaGraph_t graph = nullptr;
    try {
      turn->direct_to(turn->side);
      graph = capture(turn->side, work);
      cudaGraphExec_t executable = nullptr;
      check(cudaGraphInstantiate(&executable, graph, 0), "cudaGraphInstantiate");
      executable_.reset(executable);
    } catch (...) {
      if (graph != nullptr) cudaGraphDestroy(graph);
      turn->direct_to(turn->main);
      throw;
    }
    turn->direct_to(turn->main);
    check(cudaGraphDestroy(graph), "cudaGraphDestroy");
  }

  void replay() const {
    const RuntimeLock turn;
    check(cudaGraphLaunch(executable_.get(), turn->stream), "cudaGraphLaunch");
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
  using Recording = cuda::Graph;

  static void send(void* to, const void* host, std::size_t bytes) {
    cuda::copy(to, host, bytes, cudaMemcpyHostToDevice);
  }
  static void receive(void* host, const void* from, std::size_t bytes) {
    cuda::copy(host, from, bytes, cudaMemcpyDeviceToHost);
  }

  static void send_ahead(void* to, const void* host, std::size_t bytes, const Event& free,
                         const Event& sent) {
    const Lock turn;
    free.hold_back(turn->side);
    cuda::check(cudaMemcpyAsync(to, host, bytes, cudaMemcpyHostToDevice, turn->side),
                "cudaMemcpyAsync");
    sent.record_on(turn->side);
    sent.hold_back(turn->main);
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail
