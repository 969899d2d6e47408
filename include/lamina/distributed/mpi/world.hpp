// Defines `MpiWorld`, a user's handle on the processes of an MPI job. The MPI training policies and
// the distributed `sweep` take one, and communicate through its `Channel`.
#pragma once

#include <chrono>

#include "lamina/core/tracked.hpp"
#include "lamina/distributed/mpi/channel.hpp"
#include "lamina/distributed/mpi/host.hpp"

namespace lamina::inline LAMINA_ISA {

class MpiWorld;

namespace detail::mpi {

// A `WorldRef` refers to a world, and throws if it is used after that world has been destroyed.
using WorldRef = TrackedRef<const MpiWorld>;

inline Channel& channel_of(const MpiWorld& world);
inline WorldRef refer_to(const MpiWorld& world);

}  // namespace detail::mpi

/// The settings of `MpiWorld`.
struct MpiWorldOptions {
  /// How long a rank may wait for the others inside a trainer's call, before it aborts the job.
  /// This is how a host that has stopped answering is noticed. It does not limit `barrier` or
  /// `sweep`.
  std::chrono::duration<double> timeout = std::chrono::minutes{30};
};

/// The processes (ranks) of an MPI job. Construct one on every rank before creating any model, and
/// use it only from the thread that constructed it.
///
/// The constructor divides each host's cores among the ranks on that host, unless a thread count
/// has been chosen, and selects a GPU for each rank. The whole job is aborted if a rank destroys
/// its world while another rank still needs it, or because of an exception.
class MpiWorld {
 public:
  /// Includes all the ranks that `mpirun` started, or only this process if there was no launcher.
  /// If MPI is not running yet, this initialises it, and finalises it when the process exits.
  MpiWorld() : MpiWorld(MpiWorldOptions{}) {}

  /// Works like the default constructor. Throws unless the timeout is positive.
  explicit MpiWorld(const MpiWorldOptions& options)
      : MpiWorld(MPI_COMM_WORLD, options, /*may_start=*/true) {}

  /// Includes the ranks of a communicator, which the caller still owns. Throws if MPI is not
  /// running, or if the communicator is null or an intercommunicator.
  explicit MpiWorld(MPI_Comm ranks, const MpiWorldOptions& options = {})
      : MpiWorld(ranks, options, /*may_start=*/false) {}

  /// Returns this process's rank, counting from 0.
  int rank() const { return channel_.rank(); }
  /// Returns the number of ranks.
  int size() const { return channel_.size(); }

  /// Waits until every rank has called it, for example before reading a file that one rank writes.
  void barrier() const { channel_.barrier(); }

 private:
  friend detail::mpi::Channel& detail::mpi::channel_of(const MpiWorld& world);
  friend detail::mpi::WorldRef detail::mpi::refer_to(const MpiWorld& world);

  MpiWorld(MPI_Comm ranks, const MpiWorldOptions& options, bool may_start)
      : channel_(checked(ranks, options, may_start), options.timeout) {
    detail::mpi::share_host(channel_.side_communicator());
  }

  static MPI_Comm checked(MPI_Comm ranks, const MpiWorldOptions& options, bool may_start) {
    if (!(options.timeout.count() > 0)) {
      detail::fail("MpiWorld needs a positive timeout, not ", options.timeout.count(), " s");
    }
    detail::mpi::Session::ensure_started(may_start);
    int is_intercommunicator = 0;
    if (ranks != MPI_COMM_NULL) MPI_Comm_test_inter(ranks, &is_intercommunicator);
    if (ranks == MPI_COMM_NULL || is_intercommunicator != 0) {
      detail::fail("MpiWorld needs a communicator of one group, with this process in it");
    }
    return ranks;
  }

  mutable detail::mpi::Channel channel_;
  mutable detail::Trackable trackable_;
};

inline detail::mpi::Channel& detail::mpi::channel_of(const MpiWorld& world) {
  return world.channel_;
}

inline detail::mpi::WorldRef detail::mpi::refer_to(const MpiWorld& world) {
  return {world, world.trackable_, "the MpiWorld of this policy was destroyed"};
}

}  // namespace lamina::inline LAMINA_ISA
