// Streams hold work until the host waits for it, or hand it to the graph that they are capturing.
#pragma once

#include <cstddef>
#include <deque>
#include <optional>
#include <thread>

#include "support/cuda/runtime.hpp"
#include "support/cuda/work.hpp"

namespace emulator::detail {

struct Stream;

/// A point in a stream: the end of its first `count` items. Without a stream it is always reached.
struct Mark {
  Stream* stream = nullptr;
  std::size_t count = 0;

  bool reached() const;
};

struct Capture {
  cudaStreamCaptureMode mode;
  std::thread::id thread = std::this_thread::get_id();
  bool invalidated = false;
  List<Work> nodes{};

  /// A stream joins the capture of `origin` when it waits for one of its events. Each of its nodes
  /// then runs as early as it may, which is after as many of the origin's as `places` says. Work
  /// that is not captured shows the other extreme, under Schedule::only_needed.
  Stream* origin = nullptr;
  List<std::size_t> places{};
  /// The next node waits for this many of the origin's.
  std::size_t awaited = 0;
  /// The origin has waited for this many of `nodes`.
  std::size_t rejoined = 0;
};

struct Stream {
  /// Work that may start once `after` has been reached.
  struct Item {
    Mark after;
    Work work;
  };

  /// The legacy default stream and the blocking streams of a device wait for each other.
  enum class Kind { legacy, blocking, non_blocking };

  int device;
  Kind kind;
  std::size_t finished = 0;
  std::deque<Item, Uncounted<Item>> queue{};
  std::optional<Capture> capture{};

  Mark end() { return {this, finished + queue.size()}; }
};

/// Null unless the handle is live, or names the legacy default stream.
Stream* find_stream(cudaStream_t handle);

/// Queues or captures the work. Adds one to `counter`, if there is one, when it is queued.
cudaError_t submit(Stream& stream, Work work, std::size_t Counters::* counter = nullptr);

/// Queues a wait, in a stream that is not capturing.
cudaError_t submit_wait(Stream& stream, Mark mark);

/// Ends the captures of the streams that joined this one's, and moves their nodes to `capture`.
cudaError_t collect_forks(const Stream& origin, Capture& capture);

/// Runs work until the mark is reached.
void run_until(Mark mark);

/// Runs the work of every stream.
void run_everything();

/// The check made by a call that a graph cannot replay, such as an allocation or a wait. It fails,
/// and invalidates the capture, if a capture's mode forbids such calls on this thread.
cudaError_t refuse_during_capture();

}  // namespace emulator::detail
