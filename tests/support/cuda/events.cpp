// Events: marks in a stream that the host or another stream can wait for.
#include <algorithm>
#include <cstdlib>

#include "support/cuda/streams.hpp"

using namespace emulator::detail;

namespace {

struct Event {
  int device;
  Mark mark{};
  bool captured = false;  // last recorded in a capturing stream
  std::size_t nodes = 0;  // which had captured this many nodes by then
  bool queried = false;
};

using Events = Handles<cudaEvent_t, Event>;

/// Makes a stream join the capture in which the event was recorded, or a capture wait for its fork.
cudaError_t wait_across_streams(Stream& stream, const Event& event) {
  Stream& source = *event.mark.stream;
  if (source.capture->origin == &stream) {
    source.capture->rejoined = std::max(source.capture->rejoined, event.nodes);
    return cudaSuccess;
  }
  if (source.capture->origin) fault("a capture that spans three streams is not emulated");
  if (!stream.capture) stream.capture = Capture{.mode = source.capture->mode, .origin = &source};
  if (stream.capture->origin != &source) return cudaErrorStreamCaptureMerge;
  stream.capture->awaited = std::max(stream.capture->awaited, event.nodes);
  return cudaSuccess;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* handle, unsigned flags) {
  return call(__func__, [&] {
    constexpr unsigned known = cudaEventBlockingSync | cudaEventDisableTiming;
    if (handle == nullptr || (flags & ~known) != 0) return cudaErrorInvalidValue;
    *handle = global<Events>().add({current_device()});
    return cudaSuccess;
  });
}

cudaError_t cudaEventDestroy(cudaEvent_t handle) {
  return call(__func__, [&] {
    return global<Events>().remove(handle) ? cudaSuccess : cudaErrorInvalidResourceHandle;
  });
}

cudaError_t cudaEventRecord(cudaEvent_t handle, cudaStream_t stream_handle) {
  return call(__func__, [&] {
    Event* event = global<Events>().find(handle);
    Stream* stream = find_stream(stream_handle);
    if (event == nullptr || stream == nullptr || event->device != stream->device)
      return cudaErrorInvalidResourceHandle;
    if (const cudaError_t status = submit(*stream, {})) return status;
    event->mark = stream->end();
    event->captured = stream->capture.has_value();
    event->nodes = event->captured ? stream->capture->nodes.size() : 0;
    event->queried = false;
    return cudaSuccess;
  });
}

// An event has never happened at its first query, and has at its second.
cudaError_t cudaEventQuery(cudaEvent_t handle) {
  return call(__func__, [&] {
    Event* event = global<Events>().find(handle);
    if (event == nullptr) return cudaErrorInvalidResourceHandle;
    if (event->captured) return cudaErrorCapturedEvent;
    if (const cudaError_t status = refuse_during_capture()) return status;
    if (!std::exchange(event->queried, true) || std::getenv("LAMINA_EMULATOR_STALLS"))
      return cudaErrorNotReady;
    run_until(event->mark);
    return cudaSuccess;
  });
}

cudaError_t cudaEventSynchronize(cudaEvent_t handle) {
  return call(__func__, [&] {
    const Event* event = global<Events>().find(handle);
    if (event == nullptr) return cudaErrorInvalidResourceHandle;
    if (event->captured) {
      if (auto& capture = event->mark.stream->capture) capture->invalidated = true;
      return cudaErrorCapturedEvent;
    }
    if (const cudaError_t status = refuse_during_capture()) return status;
    run_until(event->mark);
    ++global<emulator::Counters>().event_synchronizations;
    return cudaSuccess;
  });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream_handle, cudaEvent_t handle, unsigned flags) {
  return call(__func__, [&] {
    const Event* event = global<Events>().find(handle);
    Stream* stream = find_stream(stream_handle);
    if (event == nullptr || stream == nullptr) return cudaErrorInvalidResourceHandle;
    if (flags != cudaEventWaitDefault) return cudaErrorInvalidValue;
    if (event->captured) {
      if (!event->mark.stream->capture) return cudaErrorCapturedEvent;
      if (event->mark.stream != stream) return wait_across_streams(*stream, *event);
      return submit(*stream, {});
    }
    if (!stream->capture) return submit_wait(*stream, event->mark);
    if (event->mark.stream == nullptr) return submit(*stream, {});
    stream->capture->invalidated = true;
    return cudaErrorStreamCaptureIsolation;
  });
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
