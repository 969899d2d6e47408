// Provides messages and collectives among the ranks of an `MpiWorld`, which do not hang if a rank
// has gone.
//
// If a rank is killed, or exits without finalising MPI, the launcher ends the job, and an error
// inside MPI ends it too. MPI does not notice a host that stops answering, so a wait that exceeds a
// timeout aborts the job. The remaining case is a rank that just returns early. To detect it, the
// ranks form a ring and count their collectives. When a channel is destroyed, it tells the next
// rank how many it completed. Waits poll for that message, and a rank that finds itself waiting in
// a later collective aborts the job.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <exception>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <thread>
#include <utility>

#include "lamina/core/shape.hpp"
#include "lamina/distributed/mpi/session.hpp"

namespace lamina::inline LAMINA_ISA::detail::mpi {

template <class T>
MPI_Datatype type_of() {
  if constexpr (std::same_as<T, float>) return MPI_FLOAT;
  if constexpr (std::same_as<T, double>) return MPI_DOUBLE;
  if constexpr (std::same_as<T, int>) return MPI_INT;
  if constexpr (std::same_as<T, std::uint16_t>) return MPI_UINT16_T;
  if constexpr (std::same_as<T, std::uint64_t>) return MPI_UINT64_T;
  return MPI_DATATYPE_NULL;
}

inline std::string message_of(const std::exception_ptr& error) {
  try {
    std::rethrow_exception(error);
  } catch (const std::exception& known) {
    return known.what();
  } catch (...) {
    return "an exception that is no std::exception";
  }
}

using Seconds = std::chrono::duration<double>;

// State that all the trainers of a world share, which is NCCL's communicator.
class ChannelAttachment {
 public:
  ChannelAttachment() = default;
  ChannelAttachment(const ChannelAttachment&) = delete;
  ChannelAttachment& operator=(const ChannelAttachment&) = delete;
  virtual ~ChannelAttachment() = default;

  // This is called if the channel ends normally after all its trainers, and may wait for the other
  // ranks. Otherwise the resources are left to the end of the process.
  virtual void close() = 0;
};

// Wraps private duplicates of a communicator, so Lamina's messages never mix with the user's.
class Channel {
 public:
  // MPI's counts are ints, so longer data is sent in chunks of this size.
  static constexpr std::size_t max_message_bytes = std::size_t{1} << 30U;

  // Turns the timeout off while it exists, for a wait on the user's own work, which has no bound.
  class Untimed {
   public:
    explicit Untimed(Channel& channel)
        : channel_(channel), timeout_(std::exchange(channel.timeout_, (Seconds::max)())) {}
    Untimed(const Untimed&) = delete;
    Untimed& operator=(const Untimed&) = delete;
    ~Untimed() { channel_.timeout_ = timeout_; }

   private:
    Channel& channel_;
    Seconds timeout_;
  };

  Channel(MPI_Comm ranks, Seconds timeout) : timeout_(timeout) {
    for (MPI_Comm* copy : {&main_, &side_}) {
      MPI_Comm_dup(ranks, copy);
      MPI_Comm_set_errhandler(*copy, MPI_ERRORS_ARE_FATAL);
    }
    MPI_Comm_rank(main_, &rank_);
    MPI_Comm_size(main_, &size_);
    ++Session::instance().open_worlds;
  }
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;

  ~Channel() {
    --Session::instance().open_worlds;
    if (Session::finalised()) return;
    if (size_ > 1 && !leave(std::uncaught_exceptions() > exceptions_before_)) return;
    if (attachment.use_count() == 1) attachment->close();
    MPI_Comm_free(&main_);
    MPI_Comm_free(&side_);
  }

  int rank() const { return rank_; }
  int size() const { return size_; }
  // Returns a second communicator, for collectives that are in flight at the same time as the
  // channel's own, such as those of gradient buckets. MPI matches collectives by their order on a
  // communicator, and the ranks need not interleave the two kinds in the same way.
  MPI_Comm side_communicator() const { return side_; }

  // Every rank calls these two around any exchange that all ranks must complete. They keep the
  // counts by which an early exit is detected.
  void begin_collective() { ++begun_; }
  void end_collective() { ++ended_; }

  // Calls test(&done) until it sets `done`. Meanwhile it keeps MPI's messages moving, and aborts
  // the job if the previous rank has left or the timeout has passed.
  void poll_until(const std::invocable<int*> auto& test) {
    Seconds waited{0};
    auto last_check = std::chrono::steady_clock::now();
    int done = 0;
    for (unsigned tries = 1; test(&done), done == 0; ++tries) {
      if (tries % 256 != 0) continue;
      abort_if_previous_left();
      // A long gap means that this process was suspended, and most likely the whole job with it.
      const auto now = std::chrono::steady_clock::now();
      waited += (std::min)(Seconds{now - std::exchange(last_check, now)}, Seconds{1});
      if (waited > timeout_) {
        abort_job(text("rank ", rank_, " waited for the other ranks for more than the timeout of ",
                       timeout_.count(), " s. A host may be down, or cut off from the network"));
      }
      std::this_thread::yield();
    }
  }

  // Prints the reason, and ends all the ranks with a failure status.
  [[noreturn]] static void abort_job(std::string_view reason) {
    std::cerr << text("Lamina: ", reason, '\n');
    flush_output();
    MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    std::abort();
  }

  void wait(MPI_Request& request) {
    poll_until([&](int* done) { MPI_Test(&request, done, MPI_STATUS_IGNORE); });
  }

  // Runs a collective to completion. `start` must begin a non-blocking call with the given request.
  void collective(const std::invocable<MPI_Request*> auto& start) {
    MPI_Request request = MPI_REQUEST_NULL;
    begin_collective();
    start(&request);
    wait(request);
    end_collective();
  }

  void barrier() {
    const Untimed untimed{*this};
    collective([&](MPI_Request* request) { MPI_Ibarrier(main_, request); });
  }

  // Combines all the ranks' `values` elementwise, in place.
  template <class T>
  void all_reduce(std::span<T> values, MPI_Op operation = MPI_SUM) {
    collective([&](MPI_Request* request) {
      MPI_Iallreduce(MPI_IN_PLACE, values.data(), static_cast<int>(values.size()), type_of<T>(),
                     operation, main_, request);
    });
  }

  void broadcast(std::span<std::byte> bytes, int from = 0) {
    in_chunks(bytes, [&](std::byte* data, int count) {
      collective(
          [&](MPI_Request* request) { MPI_Ibcast(data, count, MPI_BYTE, from, main_, request); });
    });
  }

  void broadcast(std::string& characters, int from = 0) {
    std::uint64_t length = characters.size();
    broadcast(std::as_writable_bytes(std::span{&length, 1}), from);
    characters.resize(length);
    broadcast(std::as_writable_bytes(std::span{characters}), from);
  }

  // Throws on every rank. All ranks must call it, once they know that at least one has an error. A
  // rank with an error rethrows its own, and the others throw the message of the lowest such rank.
  [[noreturn]] void throw_on_all_ranks(const std::exception_ptr& error) {
    int first = error ? rank_ : size_;
    all_reduce(std::span{&first, 1}, MPI_MIN);
    std::string message = first == rank_ ? message_of(error) : "";
    broadcast(message, first);
    if (error) std::rethrow_exception(error);
    fail("rank ", first, " failed: ", message);
  }

  // `send` and `receive` must be called between `begin_collective` and `end_collective`. The
  // receiver must already know the length of the message.
  void send(std::span<const std::byte> bytes, int to) {
    in_chunks(bytes, [&](const std::byte* data, int count) {
      MPI_Request request = MPI_REQUEST_NULL;
      MPI_Isend(data, count, MPI_BYTE, to, message_tag, main_, &request);
      wait(request);
    });
  }

  void receive(std::span<std::byte> bytes, int from) {
    in_chunks(bytes, [&](std::byte* data, int count) {
      MPI_Request request = MPI_REQUEST_NULL;
      MPI_Irecv(data, count, MPI_BYTE, from, message_tag, main_, &request);
      wait(request);
    });
  }

  // Returns a rank whose message is waiting to be received, if there is one. It does not block.
  std::optional<int> pending_sender() {
    int found = 0;
    MPI_Status status;
    MPI_Iprobe(MPI_ANY_SOURCE, message_tag, main_, &found, &status);
    if (found != 0) return status.MPI_SOURCE;
    abort_if_previous_left();
    return {};
  }

  std::shared_ptr<ChannelAttachment> attachment;

 private:
  static constexpr int message_tag = 1;
  static constexpr int leave_tag = 2;

  template <class Byte>
  static void in_chunks(std::span<Byte> bytes, const auto& transfer_chunk) {
    for (std::size_t first = 0; first < bytes.size(); first += max_message_bytes) {
      transfer_chunk(bytes.data() + first,
                     static_cast<int>((std::min)(max_message_bytes, bytes.size() - first)));
    }
  }

  int previous() const { return (rank_ + size_ - 1) % size_; }

  void receive_leave_message() {
    MPI_Recv(&ended_by_previous_.emplace(), 1, MPI_UINT64_T, previous(), leave_tag, main_,
             MPI_STATUS_IGNORE);
  }

  // Aborts the job if the previous rank has left without completing a collective that this rank has
  // begun.
  void abort_if_previous_left() {
    int left = 0;
    if (!ended_by_previous_) MPI_Iprobe(previous(), leave_tag, main_, &left, MPI_STATUS_IGNORE);
    if (left != 0) receive_leave_message();
    if (!ended_by_previous_ || *ended_by_previous_ >= begun_) return;
    // The pause gives the rank that left time to print its own error.
    std::this_thread::sleep_for(std::chrono::seconds{1});
    abort_job(text("rank ", previous(), " left while rank ", rank_, " was waiting for it"));
  }

  // Sends the next rank the number of completed collectives, and returns whether the communicators
  // can be freed. Normally it waits for the previous rank to leave too. If an exception is
  // unwinding the stack (`failing`), it waits at most half a second, and the job is aborted at
  // exit.
  bool leave(bool failing) {
    // The count is static because the send may still be pending after the channel is destroyed.
    static std::uint64_t count = 0;
    count = ended_;
    flush_output();
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Isend(&count, 1, MPI_UINT64_T, (rank_ + 1) % size_, leave_tag, main_, &request);
    if (failing) {
      Session::instance().failed = true;
      const double start = MPI_Wtime();
      for (int done = 0; done == 0 && MPI_Wtime() < start + 0.5;) {
        MPI_Test(&request, &done, MPI_STATUS_IGNORE);
      }
      return false;
    }
    if (!ended_by_previous_) receive_leave_message();
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    return true;
  }

  Seconds timeout_;
  MPI_Comm main_ = MPI_COMM_NULL;
  MPI_Comm side_ = MPI_COMM_NULL;
  int rank_ = 0;
  int size_ = 1;
  std::uint64_t begun_ = 0;
  std::uint64_t ended_ = 0;
  // Once the previous rank has left, this holds the number of collectives that it completed.
  std::optional<std::uint64_t> ended_by_previous_;
  int exceptions_before_ = std::uncaught_exceptions();
};

}  // namespace lamina::inline LAMINA_ISA::detail::mpi
