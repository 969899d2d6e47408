#include "support/cuda/streams.hpp"

#include <list>

#include "support/cuda/memory.hpp"

namespace emulator::detail {
namespace {

// A stream outlives its handle, since its work still runs and events point into it.
using Streams = std::list<Stream>;
using StreamHandles = Handles<cudaStream_t, Stream*>;

Schedule chosen_schedule = Schedule::only_needed;

void run_next(Stream& stream) {
  stream.queue.front().work();
  stream.queue.pop_front();
  ++stream.finished;
}

/// Runs every stream but one as far as it can go while that one stands still.
void run_others(const Stream& held) {
  for (bool moved = true; std::exchange(moved, false);) {
    for (Stream& other : global<Streams>()) {
      while (&other != &held && !other.queue.empty() && other.queue.front().after.reached()) {
        run_next(other);
        moved = true;
      }
    }
  }
}

void advance(Mark mark) {
  while (!mark.reached()) {
    if (chosen_schedule == Schedule::others_first) run_others(*mark.stream);
    const Mark needed = mark.stream->queue.front().after;
    if (needed.reached())
      run_next(*mark.stream);
    else
      advance(needed);
  }
}

bool wait_for_each_other(const Stream& a, const Stream& b) {
  using enum Stream::Kind;
  return a.device == b.device &&
         ((a.kind == legacy && b.kind == blocking) || (a.kind == blocking && b.kind == legacy));
}

/// Invalidates the captures of the streams that `conflicts` picks, and says whether there were any.
template <class Predicate>
bool invalidate_captures(Predicate conflicts) {
  bool any = false;
  for (Stream& stream : global<Streams>())
    if (stream.capture && conflicts(stream)) any = stream.capture->invalidated = true;
  return any;
}

cudaError_t enqueue(Stream& stream, Stream::Item item) {
  if (invalidate_captures([&](const Stream& other) { return wait_for_each_other(stream, other); }))
    return cudaErrorStreamCaptureImplicit;
  for (Stream& other : global<Streams>())
    if (wait_for_each_other(stream, other) && !other.queue.empty())
      stream.queue.push_back({other.end(), {}});
  stream.queue.push_back(std::move(item));
  return cudaSuccess;
}

}  // namespace

bool Mark::reached() const { return stream == nullptr || stream->finished >= count; }

Stream* find_stream(cudaStream_t handle) {
  if (handle != nullptr && handle != cudaStreamLegacy) {
    Stream** found = global<StreamHandles>().find(handle);
    return found ? *found : nullptr;
  }
  for (Stream& stream : global<Streams>())
    if (stream.kind == Stream::Kind::legacy && stream.device == current_device()) return &stream;
  return &global<Streams>().emplace_back(Stream{current_device(), Stream::Kind::legacy});
}

cudaError_t submit(Stream& stream, Work work, std::size_t Counters::* counter) {
  if (stream.capture) {
    if (stream.capture->invalidated) return cudaErrorStreamCaptureInvalidated;
    stream.capture->nodes.push_back(std::move(work));
    if (stream.capture->origin) stream.capture->places.push_back(stream.capture->awaited);
    return cudaSuccess;
  }
  const cudaError_t status = enqueue(stream, {{}, std::move(work)});
  if (status == cudaSuccess && counter != nullptr) ++(global<Counters>().*counter);
  return status;
}

cudaError_t submit_wait(Stream& stream, Mark mark) { return enqueue(stream, {mark, {}}); }

cudaError_t collect_forks(const Stream& origin, Capture& capture) {
  cudaError_t status = cudaSuccess;
  int forks = 0;
  for (Stream& stream : global<Streams>()) {
    if (!stream.capture || stream.capture->origin != &origin) continue;
    if (++forks > 1) fault("a capture that spans three streams is not emulated");
    const Capture fork = *std::exchange(stream.capture, std::nullopt);
    if (fork.invalidated) capture.invalidated = true;
    if (fork.rejoined < fork.nodes.size()) status = cudaErrorStreamCaptureUnjoined;
    for (std::size_t i = fork.nodes.size(); i-- > 0;) {
      const auto place = static_cast<std::ptrdiff_t>(fork.places[i]);
      capture.nodes.insert(capture.nodes.begin() + place, fork.nodes[i]);
    }
  }
  return status;
}

void run_until(Mark mark) {
  if (mark.reached()) return;
  const Running as_device;
  advance(mark);
}

void run_everything() {
  for (Stream& stream : global<Streams>()) run_until(stream.end());
}

cudaError_t refuse_during_capture() {
  const bool forbidden = invalidate_captures([](const Stream& stream) {
    const Capture& capture = *stream.capture;
    return capture.mode == cudaStreamCaptureModeGlobal ||
           (capture.mode == cudaStreamCaptureModeThreadLocal &&
            capture.thread == std::this_thread::get_id());
  });
  return forbidden ? cudaErrorStreamCaptureUnsupported : cudaSuccess;
}

}  // namespace emulator::detail

using namespace emulator::detail;

emulator::Schedule emulator::set_schedule(Schedule schedule) {
  const auto guard = lock();
  return std::exchange(chosen_schedule, schedule);
}

emulator::HostAccess::HostAccess() {
  const auto guard = lock();
  leave(refuse_during_capture());
  run_everything();
  begin_host_access();
}

emulator::HostAccess::~HostAccess() {
  const auto guard = lock();
  end_host_access();
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
cudaError_t cudaStreamCreateWithFlags(cudaStream_t* handle, unsigned flags) {
  return call(__func__, [&] {
    if (handle == nullptr || flags > cudaStreamNonBlocking) return cudaErrorInvalidValue;
    const auto kind =
        flags == cudaStreamNonBlocking ? Stream::Kind::non_blocking : Stream::Kind::blocking;
    Stream& stream = global<Streams>().emplace_back(Stream{current_device(), kind});
    *handle = global<StreamHandles>().add(&stream);
    return cudaSuccess;
  });
}

cudaError_t cudaStreamDestroy(cudaStream_t handle) {
  return call(__func__, [&] {
    Stream** stream = global<StreamHandles>().find(handle);
    if (stream == nullptr) return cudaErrorInvalidResourceHandle;
    (*stream)->capture.reset();
    global<StreamHandles>().remove(handle);
    return cudaSuccess;
  });
}

cudaError_t cudaStreamSynchronize(cudaStream_t handle) {
  return call(__func__, [&] {
    Stream* stream = find_stream(handle);
    if (stream == nullptr) return cudaErrorInvalidResourceHandle;
    if (invalidate_captures([&](const Stream& other) { return &other == stream; }))
      return cudaErrorStreamCaptureUnsupported;
    if (const cudaError_t status = refuse_during_capture()) return status;
    if (stream->kind == Stream::Kind::legacy)
      if (const cudaError_t status = submit_wait(*stream, {})) return status;
    run_until(stream->end());
    ++global<emulator::Counters>().stream_synchronizations;
    return cudaSuccess;
  });
}

cudaError_t cudaDeviceSynchronize() {
  return call(__func__, [] {
    // This covers a capturing stream whichever thread began the capture, and in every mode.
    const auto on_this_device = [](const Stream& stream) {
      return stream.device == current_device();
    };
    if (invalidate_captures(on_this_device)) return cudaErrorStreamCaptureUnsupported;
    for (Stream& stream : global<Streams>())
      if (on_this_device(stream)) run_until(stream.end());
    ++global<emulator::Counters>().device_synchronizations;
    return cudaSuccess;
  });
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
