// Stream capture and graphs. A graph is the work that was captured, in one of the orders it allows.
#include <algorithm>
#include <functional>

#include "support/cuda/streams.hpp"

using namespace emulator::detail;

namespace {

struct Executable {
  Work replay;
  std::size_t nodes;
  Mark last_launch{};
};

using Graphs = Handles<cudaGraph_t, List<Work>>;
using Executables = Handles<cudaGraphExec_t, Executable>;

/// Ends the capture even if it fails, so that the stream can be used again.
cudaError_t end_capture(cudaStream_t handle, cudaGraph_t* graph, cudaError_t on_entry) {
  Stream* stream = find_stream(handle);
  if (stream == nullptr) return cudaErrorInvalidResourceHandle;
  if (graph == nullptr) return cudaErrorInvalidValue;
  *graph = nullptr;
  std::optional<Capture> capture = std::exchange(stream->capture, std::nullopt);
  const cudaError_t of_forks = capture ? collect_forks(*stream, *capture) : cudaSuccess;
  if (on_entry != cudaSuccess) return on_entry;
  if (!capture) return cudaErrorIllegalState;
  if (capture->mode != cudaStreamCaptureModeRelaxed &&
      capture->thread != std::this_thread::get_id())
    return cudaErrorStreamCaptureWrongThread;
  if (capture->invalidated) return cudaErrorStreamCaptureInvalidated;
  if (of_forks != cudaSuccess) return of_forks;
  *graph = global<Graphs>().add(std::move(capture->nodes));
  return cudaSuccess;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
cudaError_t cudaStreamBeginCapture(cudaStream_t handle, cudaStreamCaptureMode mode) {
  return call(__func__, [&] {
    Stream* stream = find_stream(handle);
    if (stream == nullptr) return cudaErrorInvalidResourceHandle;
    if (stream->kind == Stream::Kind::legacy) return cudaErrorStreamCaptureUnsupported;
    if (stream->capture) return cudaErrorIllegalState;
    stream->capture = Capture{mode};
    return cudaSuccess;
  });
}

cudaError_t cudaStreamEndCapture(cudaStream_t handle, cudaGraph_t* graph) {
  const auto guard = lock();
  return leave(end_capture(handle, graph, enter(__func__)));
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* handle, cudaGraph_t graph,
                                 unsigned long long flags) {
  return call(__func__, [&] {
    const List<Work>* found = global<Graphs>().find(graph);
    if (handle == nullptr || found == nullptr) return cudaErrorInvalidValue;
    if (flags != 0) fault("the flags of cudaGraphInstantiate are not emulated");
    *handle =
        global<Executables>().add({Work::from([nodes = *found] {
                                     for (const Work& node : nodes) node();
                                   }),
                                   static_cast<std::size_t>(std::count_if(
                                       found->begin(), found->end(), std::mem_fn(&Work::exists)))});
    ++global<emulator::Counters>().graph_instantiations;
    return cudaSuccess;
  });
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t handle, cudaStream_t stream_handle) {
  return call(__func__, [&] {
    Executable* executable = global<Executables>().find(handle);
    Stream* stream = find_stream(stream_handle);
    if (executable == nullptr) return cudaErrorInvalidValue;
    if (stream == nullptr) return cudaErrorInvalidResourceHandle;
    if (stream->capture) {
      stream->capture->invalidated = true;
      return cudaErrorStreamCaptureUnsupported;
    }
    if (const cudaError_t status = submit_wait(*stream, executable->last_launch)) return status;
    const cudaError_t status =
        submit(*stream, executable->replay, &emulator::Counters::graph_launches);
    executable->last_launch = stream->end();
    if (status == cudaSuccess) global<emulator::Counters>().graph_nodes += executable->nodes;
    return status;
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  return call(__func__,
              [&] { return global<Graphs>().remove(graph) ? cudaSuccess : cudaErrorInvalidValue; });
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t handle) {
  return call(__func__, [&] {
    if (!global<Executables>().remove(handle)) return cudaErrorInvalidValue;
    ++global<emulator::Counters>().executable_graph_frees;
    return cudaSuccess;
  });
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
