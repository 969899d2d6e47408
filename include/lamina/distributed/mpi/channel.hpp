// Messages and collectives among the ranks of a world. No wait here outlasts a rank that has left.
//
// A rank that is killed, or exits without finalising, makes the launcher end the job. One that just
// returns early does not, so each tells the next in a ring how many collectives it finished. If
// that one is waiting for a later collective, it ends the job. An error in MPI itself does too.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <optional>
#include <span>
#include <string>
#include <thread>

#include "lamina/core/shape.hpp"
#include "lamina/distributed/mpi/session.hpp"

namespace lamina::inline LAMINA_ISA::detail::mpi {

template <class T>
MPI_Datatype type_of() {
  if constexpr (std::same_as<T, float>) return MPI_FLOAT;
  if constexpr (std::same_as<T, double>) return MPI_DOUBLE;
  if constexpr (std::same_as<T, int>) return MPI_INT;
  if constexpr (std::same_as<T, std::uint16_t>) return MPI_UINT16_T;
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

class Channel {
 public:
  // MPI counts in ints.
  static constexpr std::size_t most_bytes = std::size_t{1} << 30U;

  explicit Channel(MPI_Comm ranks) {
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
    if (size_ > 1 && !take_leave(std::uncaught_exceptions() > exceptions_before_)) return;
    MPI_Comm_free(&main_);
    MPI_Comm_free(&side_);
  }

  int rank() const { return rank_; }
  int size() const { return size_; }
  // For collectives that are in flight beside the others, in an order of their own.
  MPI_Comm side() const { return side_; }

  // These bracket anything that all ranks must see through.
  void begin() { ++begun_; }
  void end() { ++ended_; }

  void wait(MPI_Request& request) {
    until([&](int* done) { MPI_Test(&request, done, MPI_STATUS_IGNORE); });
  }

  // `start` is given where to put its request.
  void collective(const std::invocable<MPI_Request*> auto& start) {
    MPI_Request request = MPI_REQUEST_NULL;
    begin();
    start(&request);
    wait(request);
    end();
  }

  void barrier() {
    collective([&](MPI_Request* request) { MPI_Ibarrier(main_, request); });
  }

  template <class T>
  void reduce(std::span<T> numbers, MPI_Op operation = MPI_SUM) {
    collective([&](MPI_Request* request) {
      MPI_Iallreduce(MPI_IN_PLACE, numbers.data(), static_cast<int>(numbers.size()), type_of<T>(),
                     operation, main_, request);
    });
  }

  void broadcast(std::span<std::byte> bytes, int from = 0) {
    in_pieces(bytes, [&](std::byte* data, int count) {
      collective(
          [&](MPI_Request* request) { MPI_Ibcast(data, count, MPI_BYTE, from, main_, request); });
    });
  }

  void broadcast(std::string& words, int from = 0) {
    std::uint64_t length = words.size();
    broadcast(std::as_writable_bytes(std::span{&length, 1}), from);
    words.resize(length);
    broadcast(std::as_writable_bytes(std::span{words}), from);
  }

  // Called by all ranks once they know that one has an error. That one throws it, and the others
  // the first one's message.
  [[noreturn]] void spread(const std::exception_ptr& error) {
    int first = error ? rank_ : size_;
    reduce(std::span{&first, 1}, MPI_MIN);
    std::string message = first == rank_ ? message_of(error) : "";
    broadcast(message, first);
    if (error) std::rethrow_exception(error);
    fail("rank ", first, " failed: ", message);
  }

  // Messages go between `begin` and `end`. The receiver knows their lengths.
  void send(std::span<const std::byte> bytes, int to) {
    in_pieces(bytes, [&](const std::byte* data, int count) {
      MPI_Request request = MPI_REQUEST_NULL;
      MPI_Isend(data, count, MPI_BYTE, to, message_tag, main_, &request);
      wait(request);
    });
  }

  void receive(std::span<std::byte> bytes, int from) {
    in_pieces(bytes, [&](std::byte* data, int count) {
      MPI_Request request = MPI_REQUEST_NULL;
      MPI_Irecv(data, count, MPI_BYTE, from, message_tag, main_, &request);
      wait(request);
    });
  }

  // A rank whose message is waiting, if there is one.
  std::optional<int> sender() {
    int found = 0;
    MPI_Status status;
    MPI_Iprobe(MPI_ANY_SOURCE, message_tag, main_, &found, &status);
    if (found != 0) return status.MPI_SOURCE;
    watch_neighbour();
    return {};
  }

 private:
  static constexpr int message_tag = 1;
  static constexpr int leave_tag = 2;

  template <class Byte>
  static void in_pieces(std::span<Byte> bytes, const auto& move) {
    for (std::size_t first = 0; first < bytes.size(); first += most_bytes) {
      move(bytes.data() + first, static_cast<int>((std::min)(most_bytes, bytes.size() - first)));
    }
  }

  void until(const std::invocable<int*> auto& test) {
    int done = 0;
    for (unsigned tries = 1; test(&done), done == 0; ++tries) {
      if (tries % 256 == 0) watch_neighbour();
    }
  }

  int previous() const { return (rank_ + size_ - 1) % size_; }

  void hear_leave() {
    MPI_Recv(&neighbours_.emplace(), 1, MPI_UINT64_T, previous(), leave_tag, main_,
             MPI_STATUS_IGNORE);
  }

  void watch_neighbour() {
    int left = 0;
    if (!neighbours_) MPI_Iprobe(previous(), leave_tag, main_, &left, MPI_STATUS_IGNORE);
    if (left != 0) hear_leave();
    if (!neighbours_ || *neighbours_ >= begun_) return;
    std::this_thread::sleep_for(std::chrono::seconds{1});  // for it to print why
    std::cerr << text("Lamina: rank ", previous(), " left while rank ", rank_,
                      " was waiting for it\n");
    flush_output();
    MPI_Abort(main_, EXIT_FAILURE);
  }

  // Returns whether the communicators can be freed.
  bool take_leave(bool failing) {
    static std::uint64_t count = 0;  // the message may outlive the channel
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
    if (!neighbours_) hear_leave();
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    return true;
  }

  MPI_Comm main_ = MPI_COMM_NULL;
  MPI_Comm side_ = MPI_COMM_NULL;
  int rank_ = 0;
  int size_ = 1;
  std::uint64_t begun_ = 0;
  std::uint64_t ended_ = 0;
  std::optional<std::uint64_t> neighbours_;  // its count, once the rank before this one has left
  int exceptions_before_ = std::uncaught_exceptions();
};

}  // namespace lamina::inline LAMINA_ISA::detail::mpi
